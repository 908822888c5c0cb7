package sandbox

import (
	"io"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// When papd run is killed, the daemon may kill the task's cgroup before init
// has swept. A standby outside the cgroup sweeps then.

// standbyDelay spares a brief command the cost of one more process.
const standbyDelay = 10 * time.Millisecond

// startStandby returns the function that dismisses it.
func startStandby(init int, p *plan) (dismiss func()) {
	// With no standby, init and Run still cover each other.
	dismiss = func() {}
	if p.Watch.Since == 0 {
		return dismiss
	}
	pidfd, err := unix.PidfdOpen(init, 0)
	if err != nil {
		return dismiss
	}
	defer unix.Close(pidfd)
	standby, err := startHelper(standbyName, &syscall.SysProcAttr{Setsid: true}, uintptr(pidfd), 2, 2)
	if err != nil {
		return dismiss
	}
	_ = standby.send(&plan{User: p.User, SwitchUser: p.SwitchUser, ABI: p.ABI, Write: p.Write, Watch: p.Watch})
	return func() {
		_ = unix.Kill(standby.pid, unix.SIGKILL)
		standby.release()
	}
}

func runStandby() error {
	p := new(plan)
	caller, err := openParent(3, p)
	if err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, caller.in)
	// Init outlives every process of its PID namespace.
	init := []unix.PollFd{{Fd: 0, Events: unix.POLLIN}}
	if _, err := retry(func() (int, error) { return unix.Poll(init, -1) }); err != nil {
		return err
	}
	printNotices(p.sweep(sweepLimit))
	return nil
}
