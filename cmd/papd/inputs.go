package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// realInputs follows the links of input files, so that none passes for another.
func realInputs(names []string) (inputs []string, err error) {
	for _, name := range names {
		if !strings.HasPrefix(name, "result:") {
			if name, err = filepath.EvalSymlinks(name); err == nil {
				name, err = realPath(name)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("--input: %w", err)
		}
		inputs = append(inputs, name)
	}
	return inputs, nil
}

// realPath makes a path with no links absolute. The working directory may have some.
func realPath(name string) (string, error) {
	if filepath.IsAbs(name) {
		return name, nil
	}
	dir, err := unix.Getwd()
	return filepath.Join(dir, name), err
}

// stdinOrigin returns the path of standard input, "-" for a stream, or "" for a
// terminal or /dev/null.
func stdinOrigin() string {
	info, err := os.Stdin.Stat()
	if err != nil || info.Mode()&fs.ModeCharDevice != 0 {
		return ""
	}
	if path, err := os.Readlink("/proc/self/fd/0"); err == nil && info.Mode().IsRegular() {
		return path
	}
	return "-"
}
