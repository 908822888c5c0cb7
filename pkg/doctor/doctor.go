// Package doctor tries each kernel feature that papd uses, and says what
// follows from those that are missing.
//
// This package is not promised to importers.
package doctor

import (
	"context"
	"slices"

	"github.com/papd/papd/pkg/sandbox"
)

// A Status is the outcome of trying one feature.
type Status string

// The statuses. A feature is untried for want of root, or of another feature.
const (
	OK      Status = "ok"
	Missing Status = "missing"
	Untried Status = "untried"
)

// A Finding is what was learned about one feature.
type Finding struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	// Required is set if papd can't enforce without the feature.
	Required bool `json:"required"`
	// Detail is what was found, how trying failed, or why it was not tried.
	Detail string `json:"detail,omitempty"`
	// Without says what follows if the feature is missing.
	Without string `json:"without"`
	// Instructions is the verifier's work for each kernel program.
	Instructions map[string]uint32 `json:"instructions,omitempty"`
}

const (
	noTask    = "no task can start"
	needsRoot = "needs sudo"
)

// Examine tries every feature that the caller's privileges allow, and removes
// what it made for that. It starts copies of this program: main must call
// [sandbox.Init], and [Witness] when it is given [WitnessArgs].
func Examine(ctx context.Context) []Finding {
	return slices.Concat(
		[]Finding{examineKernel()}, examineEnforcement(), examineSandbox(),
		[]Finding{examinePeerPIDFD(), examineDaemon(ctx)},
	)
}

// Fatal reports whether the finding means that papd can't enforce.
func (f Finding) Fatal() bool { return f.Required && f.Status == Missing }

func (f Finding) concluded(err error) Finding {
	f.Status = OK
	if err != nil {
		f.Status, f.Detail = Missing, err.Error()
	}
	return f
}

func examineSandbox() (findings []Finding) {
	for _, feature := range sandbox.Probe() {
		f := Finding{Name: feature.Name, Status: OK, Required: feature.Required, Detail: feature.Error, Without: feature.Without}
		if !feature.Present {
			f.Status = Missing
		}
		findings = append(findings, f)
	}
	return findings
}
