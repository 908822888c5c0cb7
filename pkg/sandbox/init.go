package sandbox

import (
	"encoding/gob"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// IsInit reports whether this process was started by this package, in which
// case main must call [Init] before anything else.
func IsInit() bool {
	return len(os.Args) == 1 && (os.Args[0] == initName || os.Args[0] == standbyName || os.Args[0] == probeName)
}

// Init is the main function of the processes that this package starts. It
// never returns.
//
// When the caller of [Run] is not root, or starts a sub-task, Init calls enter
// with Spec.Ticket. enter must have connected to the daemon by the time it
// returns, because the daemon's socket is hidden next. It should also have sent
// its request to move this process into the task's cgroup, so that the move
// overlaps with the set-up. wait returns once the move is done; the command
// starts only if both succeed. The environment holds the caller's PAPD_SOCKET
// and PAPD_TASK, and the working directory is the caller's.
func Init(enter func(ticket string) (wait func() error, err error)) {
	var err error
	switch os.Args[0] {
	case initName:
		err = runInit(enter)
	case standbyName:
		err = runStandby()
	case probeName:
		err = tryMounts()
	}
	if err != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

func runInit(enter func(string) (func() error, error)) error {
	// The caller's signals come over the socket. These are the task's own, or the pty's.
	shielded := make(chan struct{})
	go func() {
		signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM)
		close(shielded)
	}()
	p := new(plan)
	caller, err := openParent(3, p)
	if err != nil {
		return err
	}
	var end report
	if err = p.prepare(enter); err == nil {
		<-shielded
		end, err = p.run(caller)
	}
	if err != nil {
		end.Failure = err.Error()
	}
	if err := caller.tell(msgEnded); err != nil {
		printNotices(end.Notices)
		return err
	}
	return gob.NewEncoder(caller.conn).Encode(end)
}

// printNotices stands in for a papd run that has died.
func printNotices(notices []string) {
	for _, notice := range notices {
		fmt.Fprintln(os.Stderr, "papd:", notice)
	}
}

// prepare puts init into the task's cgroup and the task's view of the files.
func (p *plan) prepare(enter func(string) (func() error, error)) (err error) {
	entered := func() error { return nil }
	if p.Enter {
		if entered, err = enter(p.Ticket); err != nil {
			return fmt.Errorf("entering the task: %w", err)
		}
	}
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("closing inherited descriptors: %w", err)
	}
	if p.Nested {
		err = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	} else {
		err = p.buildView()
	}
	if err != nil {
		return err
	}
	if err := entered(); err != nil {
		return fmt.Errorf("entering the task: %w", err)
	}
	// Init keeps its privileges, so the task must not trace it or read its /proc files.
	return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}

// run starts the command and sees the task to its end.
func (p *plan) run(caller *parent) (report, error) {
	if p.Deadline != 0 && time.Now().UnixNano() >= p.Deadline {
		return report{Result: Result{Status: statusKilled, TimedOut: true}}, nil
	}
	expired, err := bootTimer(p.Deadline)
	if err != nil {
		return report{}, fmt.Errorf("setting the deadline: %w", err)
	}
	attr := &syscall.ProcAttr{Env: p.Env, Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setpgid: true}}
	masters, err := p.connectStdio(attr)
	if err != nil {
		return report{}, err
	}
	var pid int
	var execErr error
	err = onSpareThread(func() error {
		if err := p.confine(attr.Files); err != nil {
			return err
		}
		if err := caller.tell(msgStarting, masters...); err != nil {
			return err
		}
		var path string
		if path, execErr = lookPath(p.Command[0], p.Env); execErr == nil {
			pid, execErr = syscall.ForkExec(path, p.Command, attr)
		}
		return nil
	})
	switch {
	case err != nil:
		return report{}, err
	case execErr != nil:
		return execFailure(p.Command[0], execErr), nil
	}
	// A command that closes its input must be seen to have done so.
	for _, fd := range append(masters, 0, 1) {
		unix.Close(fd)
	}
	return p.supervise(caller, pid, expired), nil
}

func execFailure(name string, err error) report {
	status, why := statusNotExecutable, err.Error()
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		status, why = statusNotFound, "command not found"
	}
	return report{Result: Result{Status: status}, Notices: []string{fmt.Sprintf("%q: %s", name, why)}}
}

// bootTimer returns a channel that closes at the deadline. Unlike the
// runtime's timers, it counts the time that the machine spends suspended.
func bootTimer(deadline int64) (<-chan struct{}, error) {
	if deadline == 0 {
		return nil, nil
	}
	fd, err := unix.TimerfdCreate(unix.CLOCK_BOOTTIME, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	left := unix.ItimerSpec{Value: unix.NsecToTimespec(max(deadline-time.Now().UnixNano(), 1))}
	if err := unix.TimerfdSettime(fd, 0, &left, nil); err != nil {
		return nil, err
	}
	expired := make(chan struct{})
	go func() {
		_, _ = os.NewFile(uintptr(fd), "deadline").Read(make([]byte, 8))
		close(expired)
	}()
	return expired, nil
}
