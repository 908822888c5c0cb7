package config

import "github.com/papd/papd/pkg/strictyaml"

// Log holds the settings of the activity log.
type Log struct{}

func readLog(v strictyaml.Value) Log {
	v.Fields()
	return Log{}
}
