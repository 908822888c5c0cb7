// Package export translates events to OCSF and OTLP, and delivers them.
//
// This package is not promised to importers.
package export

import (
	"errors"

	"github.com/papd/papd/pkg/event"
)

// OCSF returns an event as one line of OCSF JSON, with no newline.
func OCSF(*event.Event) ([]byte, error) { return nil, errors.ErrUnsupported }
