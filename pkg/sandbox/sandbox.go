// Package sandbox runs a task's command so that it can't ask anything outside
// the task to act for it.
//
// [Run] works out a plan from a [Spec] and re-executes the program as the
// task's init. [Init] builds the task's view of the files, starts the command
// from a thread that has given up everything, and ends the task. The network is
// left to the filter on the task's cgroup.
//
// This package is not promised to importers.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"
	"unicode"

	"golang.org/x/sys/unix"
)

// A User is who the command runs as.
type User struct {
	UID, GID   uint32
	Groups     []uint32
	Name, Home string
}

// A Spec describes one task's process. In its paths "~" is User.Home, and a
// relative path starts at the working directory.
type Spec struct {
	Command []string
	// User must be the caller, unless the caller is root.
	User User
	// Task is the task's id.
	Task string
	// Cgroup is the absolute path of the task's cgroup, which root starts the
	// task in. Other callers, and sub-tasks, get there by Ticket: see [Init].
	Cgroup string
	Ticket string
	// Nested is set for a sub-task, whose caller is in a sandbox already.
	Nested bool
	// Deadline ends the task, unless it is zero.
	Deadline time.Time

	Write, Hide []string
	// Sockets lists the host's unix sockets that the task may connect to.
	Sockets []string
	// PassEnv holds NAME, for the caller's value, or NAME=value.
	PassEnv []string
	SetEnv  map[string]string
	// Secret lists papd's own state, configuration and socket, which are always
	// hidden. Only a socket named in Sockets shows through a secret directory.
	Secret []string
	// Visible lists files that stay in view even where the host's are covered, as in /tmp.
	Visible []string
	// Harness is the directory that holds HarnessSocket, if the task is to reach that.
	Harness string
	// CA is a certificate, in PEM, that the task's programs are to trust too.
	CA string
	// OwnStdio says that the standard streams were made for this task, and need no relay.
	OwnStdio bool
	// Notify receives one-line notices for the user. It may be nil.
	Notify func(string)
}

// A Result says how the command ended.
type Result struct {
	// Status is the command's own, 128 plus the signal that killed it, 127 if
	// it was not found, or 126 if it could not be executed.
	Status   int
	TimedOut bool
}

const (
	statusNotExecutable = 126
	statusNotFound      = 127
	statusSignal        = 128
	statusKilled        = statusSignal + int(unix.SIGKILL)
)

// Run runs spec.Command with the caller's stdio, terminal and signals. An
// error means that the command never ran.
//
// When Run returns the task's processes are gone, except for its init, which
// stays in the cgroup for the moment that the kernel needs to free the namespaces.
func Run(spec Spec) (Result, error) {
	if len(spec.Command) == 0 {
		return Result{}, errors.New("no command to run")
	}
	notify := spec.Notify
	spec.Notify = func(notice string) {
		if notify != nil {
			notify(printable(notice))
		}
	}
	if uid := uint32(os.Geteuid()); spec.Nested {
		spec.User.UID, spec.User.GID = uid, uint32(os.Getegid())
	} else if uid != 0 && uid != spec.User.UID {
		return Result{}, fmt.Errorf("only root can run a task as uid %d", spec.User.UID)
	}
	abi, err := landlockABI()
	if err != nil {
		return Result{}, err
	}
	streams, err := openStdio(spec.User, abi, spec.OwnStdio)
	if err != nil {
		return Result{}, err
	}
	end, err := launch(spec, abi, streams)
	streams.close()
	for _, notice := range end.Notices {
		spec.Notify(notice)
	}
	if err != nil {
		return Result{}, errors.New(printable(err.Error()))
	}
	return end.Result, nil
}

// printable keeps a file name that a task chose from controlling the terminal.
func printable(message string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, message)
}

// launch starts init and follows it to the task's end.
func launch(spec Spec, abi int, streams *stdio) (report, error) {
	attr := initAttributes(spec.Nested)
	if !needsTicket(spec) {
		cgroup, err := unix.Open(spec.Cgroup, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return report{}, fmt.Errorf("opening the task's cgroup %q: %w", spec.Cgroup, err)
		}
		defer unix.Close(cgroup)
		attr.UseCgroupFD, attr.CgroupFD = true, cgroup
	}
	init, err := startHelper(initName, attr, streams.task[:]...)
	if err != nil {
		return report{}, fmt.Errorf("starting the sandbox: %w%s", err, namespaceHint(attr.Cloneflags&unix.CLONE_NEWUSER != 0))
	}
	defer init.release()
	streams.handedOver()

	// Planning overlaps with init's start-up.
	p, err := newPlan(spec, abi, streams)
	if err != nil {
		return report{}, err
	}
	defer os.RemoveAll(p.TrustDir)
	if err := init.send(p); err != nil {
		return report{}, fmt.Errorf("the sandbox ended before the command started: %w", err)
	}
	return follow(init, p, streams)
}

// needsTicket reports whether only the daemon can put init into the cgroup.
func needsTicket(spec Spec) bool { return spec.Nested || os.Geteuid() != 0 }

func initAttributes(nested bool) *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Setsid: true}
	if nested {
		return attr
	}
	attr.Cloneflags = unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC
	if os.Geteuid() != 0 {
		mapOwnUser(attr)
	}
	return attr
}

// mapOwnUser adds a user namespace in which the caller keeps its ids.
func mapOwnUser(attr *syscall.SysProcAttr) {
	uid, gid := os.Geteuid(), os.Getegid()
	attr.Cloneflags |= unix.CLONE_NEWUSER
	attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
	attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SETPCAP}
}

func namespaceHint(unprivileged bool) string {
	if !unprivileged {
		return ""
	}
	return " (without root papd needs unprivileged user namespaces: see `papd doctor`, or use sudo)"
}
