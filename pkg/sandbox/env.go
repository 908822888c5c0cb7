package sandbox

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// inherited reports whether a task gets the caller's variable unasked.
func inherited(name string) bool {
	switch name {
	case "PATH", "SHELL", "LANG", "LANGUAGE", "TERM", "COLORTERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION",
		"TERMINFO", "TERMINFO_DIRS", "COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE":
		return true
	// Not all of LC_*: ssh forwards those, so people put other things in them.
	case "LC_ALL", "LC_ADDRESS", "LC_COLLATE", "LC_CTYPE", "LC_IDENTIFICATION", "LC_MEASUREMENT", "LC_MESSAGES",
		"LC_MONETARY", "LC_NAME", "LC_NUMERIC", "LC_PAPER", "LC_TELEPHONE", "LC_TIME":
		return true
	}
	return slices.Contains(trustVariables, name)
}

// environment returns the command's variables, sorted. scratch lists the
// private directories that it can write.
func environment(spec Spec, dir string, scratch []string) []string {
	vars := map[string]string{
		"SHELL": "/bin/sh", "HOME": taskHome, "TMPDIR": taskTemp, "USER": spec.User.Name, "LOGNAME": spec.User.Name,
	}
	if slices.Contains(scratch, "/tmp") {
		vars["TMPDIR"] = "/tmp"
	}
	for _, entry := range os.Environ() {
		if name, value, _ := strings.Cut(entry, "="); inherited(name) {
			vars[name] = value
		}
	}
	for _, entry := range spec.PassEnv {
		name, value, set := strings.Cut(entry, "=")
		if !set {
			value, set = os.LookupEnv(name)
		}
		if set {
			vars[name] = value
		}
	}
	maps.Copy(vars, spec.SetEnv)
	vars["PWD"], vars["PAPD_TASK"] = dir, spec.Task
	vars["PATH"] = cmp.Or(vars["PATH"], "/usr/local/bin:/usr/bin:/bin")
	if !slices.Contains(filepath.SplitList(vars["PATH"]), taskBin) {
		vars["PATH"] = taskBin + ":" + vars["PATH"]
	}
	var env []string
	for name, value := range vars {
		env = append(env, name+"="+value)
	}
	slices.Sort(env)
	return env
}

func lookupEnv(env []string, name string) string {
	for _, entry := range env {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return value
		}
	}
	return ""
}
