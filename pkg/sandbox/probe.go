package sandbox

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Feature is something that the sandbox uses of the kernel.
type Feature struct {
	Name    string `json:"name"`
	Present bool   `json:"present"`
	// Required is set if no task starts without the feature.
	Required bool `json:"required"`
	// Without says what follows if the feature is missing, and Error how trying it failed.
	Without string `json:"without"`
	Error   string `json:"error,omitempty"`
}

// Probe tries each feature. Like [Run], it needs main to call [Init].
func Probe() []Feature {
	const noTask = "no task can start"
	var features []Feature
	add := func(name string, required bool, without string, err error) {
		f := Feature{Name: name, Present: err == nil, Required: required, Without: without}
		if err != nil {
			f.Error = err.Error()
		}
		features = append(features, f)
	}
	if os.Geteuid() == 0 {
		add("mount, PID and IPC namespaces", true, noTask, tryNamespaces(initAttributes(false)))
	}
	add("unprivileged user namespaces", false,
		"papd run needs sudo, and Chromium can't use its own sandbox in a task", tryUserNamespaces())
	add("seccomp filters", true, noTask, tryRestriction(func() error { return installFilter(systemCallFilter(abiFloor)) }))
	add("Landlock (ABI 2, Linux 6.1)", true, noTask, tryLandlock(abiFloor))
	add("Landlock truncation rules (ABI 3, Linux 6.2)", false,
		"a file on standard input becomes a pipe, and a sub-task can truncate what its parent can write", tryLandlock(abiTruncate))
	add("Landlock signal scope (ABI 6, Linux 6.12)", false, "a sub-task can signal its parent's processes", tryLandlock(abiScopes))
	add("Landlock unix socket rules (ABI 9)", false,
		"a task gets no unix socket but connected pairs, and templates with `sockets` are refused", tryLandlock(abiPathSockets))
	return features
}

// tryUserNamespaces asks for a task's namespaces as a user would, since the
// limits that distributions put on them don't apply to root.
func tryUserNamespaces() error {
	if os.Geteuid() != 0 {
		return tryNamespaces(initAttributes(false))
	}
	const nobody = 65534
	return tryNamespaces(&syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}})
}

func tryNamespaces(attr *syscall.SysProcAttr) error {
	probe, err := startHelper(probeName, attr, 0, 1, 2)
	if err != nil {
		return err
	}
	defer probe.release()
	if probe.wait() != 0 {
		return errors.New("the namespaces, or mounts in them, were refused")
	}
	return nil
}

// tryMounts runs in the namespaces that tryNamespaces made, or makes them first.
func tryMounts() error {
	if os.Getpid() != 1 {
		return tryNamespaces(initAttributes(false))
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := setAttributes(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, attrReadOnly); err != nil {
		return err
	}
	return new(plan).mountProc()
}

func tryRestriction(restrict func() error) error {
	return onSpareThread(func() error {
		if err := new(plan).becomeUser(0); err != nil {
			return err
		}
		return restrict()
	})
}

func tryLandlock(want int) error {
	abi, err := landlockABI()
	if err != nil {
		return err
	}
	if abi < want {
		return fmt.Errorf("this kernel has ABI %d", abi)
	}
	rules, err := newRuleset(want)
	if err != nil {
		return err
	}
	defer rules.close()
	return tryRestriction(rules.enforce)
}
