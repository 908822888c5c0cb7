package policy

import (
	"path/filepath"
	"strings"
)

// IsFileName reports whether name ends as a template's file does.
func IsFileName(name string) bool {
	extension := strings.ToLower(filepath.Ext(name))
	return extension == ".yaml" || extension == ".yml"
}
