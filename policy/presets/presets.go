// Package presets embeds the presets that papd ships: NAME.yaml is the preset
// NAME.
//
// This package is not promised to importers.
package presets

import "embed"

// Files holds the presets.
//
//go:embed *.yaml
var Files embed.FS
