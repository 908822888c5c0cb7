package sandbox

import (
	"bytes"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// killPatience is how long init waits for processes that are stuck in the kernel.
const killPatience = 2 * time.Second

// supervise is init's life: it reaps, forwards signals, and ends the task with
// the command, with the caller or at the deadline.
func (p *plan) supervise(caller *parent, command int, expired <-chan struct{}) report {
	started := time.Now()
	exited, childless := make(chan int, 1), make(chan struct{})
	go func() {
		defer close(childless)
		reap(caller, command, exited)
	}()
	abandoned := make(chan struct{})
	go func() {
		defer close(abandoned)
		forwardSignals(caller, command)
	}()

	result := Result{Status: statusKilled}
	select {
	case result.Status = <-exited:
	case <-expired:
		result.TimedOut = true
	case <-abandoned:
	}
	p.killAll(childless)
	return report{Result: result, Notices: p.sweep(sweepBudget(time.Since(started)))}
}

// reap returns when init has no child left.
func reap(caller *parent, command int, exited chan<- int) {
	for {
		var status unix.WaitStatus
		pid, err := retry(func() (int, error) { return unix.Wait4(-1, &status, unix.WUNTRACED|unix.WALL, nil) })
		switch {
		case err != nil:
			return
		case pid != command:
		case status.Stopped():
			_ = caller.tell(msgStopped) // forwardSignals notices a caller that has gone
		case status.Signaled():
			command = 0
			exited <- statusSignal + int(status.Signal())
		default:
			command = 0
			exited <- status.ExitStatus()
		}
	}
}

// forwardSignals returns when the caller has gone.
func forwardSignals(caller *parent, command int) {
	for {
		number, err := caller.in.ReadByte()
		if err != nil {
			return
		}
		// What a terminal would send goes to the whole job, unless the command has left it.
		sig := unix.Signal(number)
		if sig == unix.SIGTERM || sig == unix.SIGUSR1 || sig == unix.SIGUSR2 || unix.Kill(-command, sig) != nil {
			_ = unix.Kill(command, sig)
		}
	}
}

// killAll ends every process of the task.
func (p *plan) killAll(childless <-chan struct{}) {
	for start := time.Now(); time.Since(start) < killPatience; {
		if !p.Nested && os.Getpid() == 1 {
			_ = unix.Kill(-1, unix.SIGKILL) // fails when there is nobody left
		}
		select {
		case <-childless:
			return
		case <-time.After(time.Millisecond):
		}
		if p.Nested {
			killChildren()
		}
	}
}

// killChildren kills a subreaper's children, whose own children then become its.
func killChildren() {
	self := strconv.Itoa(os.Getpid())
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// The line is "pid (name) state parent …", and the name may hold anything.
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 1 && string(fields[1]) == self {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
}
