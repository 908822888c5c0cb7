package config

import (
	"github.com/papd/papd/pkg/strictyaml"
	"github.com/papd/papd/pkg/upstream"
)

// Export says where events are sent.
type Export struct{}

func readExport(v strictyaml.Value, _ map[string]*upstream.Credential) Export {
	v.Fields()
	return Export{}
}
