package sandbox

import (
	"encoding/gob"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// foregroundPoll is how often a background job asks whether it has the
// terminal: a shell's fg sends no signal to a job that is running.
const foregroundPoll = 200 * time.Millisecond

// follow passes signals and the terminal to a task until it ends.
func follow(init *helper, p *plan, streams *stdio) (report, error) {
	signals := make(chan os.Signal, 32)
	for _, sig := range []os.Signal{
		unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2,
		unix.SIGWINCH, unix.SIGTSTP, unix.SIGCONT,
	} {
		if !signal.Ignored(sig) { // as under nohup
			signal.Notify(signals, sig)
		}
	}
	defer signal.Stop(signals)

	message, master := init.receiveByte()
	if message != msgStarting {
		switch end := readReport(init, message); {
		case end == nil:
			return report{}, errors.New("the sandbox ended before the command started")
		case end.Failure != "":
			return report{}, errors.New(end.Failure)
		default:
			return *end, nil
		}
	}
	var poll <-chan time.Time
	tty := streams.terminal
	if tty != nil {
		if err := tty.attach(master); err != nil {
			return report{Result: Result{Status: statusKilled}, Notices: []string{err.Error()}}, nil
		}
		poll = time.Tick(foregroundPoll)
	}

	stops, ended := make(chan struct{}, 1), make(chan *report, 1)
	go func() { ended <- awaitReport(init, stops) }()
	// Init may be gone at any time; ended says so.
	forward := func(sig unix.Signal) { _, _ = init.conn.Write([]byte{byte(sig)}) }
	suspend := func() {
		stopSelf(tty.detach())
		tty.resume()
		forward(unix.SIGCONT)
	}
	standbyDue := time.After(standbyDelay)
	for {
		select {
		case sig := <-signals:
			switch {
			case tty != nil && (sig == unix.SIGWINCH || sig == unix.SIGCONT):
				tty.resume()
			case tty == nil && sig == unix.SIGTSTP:
				forward(unix.SIGTSTP)
				suspend()
			default:
				forward(sig.(unix.Signal))
			}
		case <-stops:
			if tty != nil {
				suspend()
			}
		case <-poll:
			tty.takeIfForeground()
		case <-standbyDue:
			defer startStandby(init.pid, p)()
		case end := <-ended:
			if end == nil {
				return afterKill(init, p), nil
			}
			return *end, nil
		}
	}
}

// awaitReport returns nil if init is killed first.
func awaitReport(init *helper, stops chan<- struct{}) *report {
	message, _ := init.receiveByte()
	for ; message == msgStopped; message, _ = init.receiveByte() {
		select {
		case stops <- struct{}{}:
		default:
		}
	}
	return readReport(init, message)
}

func readReport(init *helper, message byte) *report {
	end := new(report)
	if message != msgEnded || gob.NewDecoder(init.conn).Decode(end) != nil {
		return nil
	}
	return end
}

// afterKill does what init had no chance to, when the daemon ends the task by
// killing its cgroup.
func afterKill(init *helper, p *plan) report {
	init.wait()
	late := p.Deadline != 0 && time.Now().UnixNano() >= p.Deadline
	return report{Result: Result{Status: statusKilled, TimedOut: late}, Notices: p.sweep(sweepLimit)}
}

// stopSelf stops this process, or its whole job, until it is continued. It uses
// SIGTSTP, which unlike SIGSTOP is dropped when no shell is there to continue it.
func stopSelf(job bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// The runtime never gives a signal that it has caught its default action back.
	swap := func(action [4]uint64) (old [4]uint64) {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGTSTP),
			uintptr(unsafe.Pointer(&action)), uintptr(unsafe.Pointer(&old)), 8, 0, 0)
		return old
	}
	const defaultAction, ignore = 0, 1
	defer swap(swap([4]uint64{ignore}))
	if job {
		_ = unix.Kill(0, unix.SIGTSTP)
	}
	swap([4]uint64{defaultAction})
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGTSTP)
}
