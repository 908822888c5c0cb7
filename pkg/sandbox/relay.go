package sandbox

import (
	"errors"

	"golang.org/x/sys/unix"
)

// A relay copies between two descriptors. It waits in poll, not in read, so
// that it can stop without taking another byte of the caller's input.
type relay struct {
	from, to int
	// drain makes stop deliver what is left to read. from must not block.
	drain bool
	// peek, between pipes, takes from the one only what was read from the other.
	peek bool
	// saw, if set, is shown what passes; finished is called at the end.
	saw      func([]byte)
	finished func()

	wake int
	done chan struct{}
}

func (r *relay) start() (err error) {
	if r.wake, err = unix.Eventfd(0, unix.EFD_CLOEXEC); err != nil {
		return err
	}
	r.done = make(chan struct{})
	go func() {
		defer close(r.done)
		if !r.peek || !r.lend() {
			r.copy()
		}
		if r.finished != nil {
			r.finished()
		}
	}()
	return nil
}

func (r *relay) stop() {
	_, _ = unix.Write(r.wake, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	<-r.done
	unix.Close(r.wake)
}

func (r *relay) copy() {
	buf := make([]byte, 32<<10)
	for {
		stopping := await(r.from, unix.POLLIN, r.wake)
		if stopping && !r.drain {
			return
		}
		n, err := retry(func() (int, error) { return unix.Read(r.from, buf) })
		if errors.Is(err, unix.EAGAIN) && !stopping {
			continue
		}
		if n <= 0 {
			return
		}
		if r.saw != nil {
			r.saw(buf[:n])
		}
		if !r.write(buf[:n]) {
			return
		}
	}
}

// lend leaves input that the task doesn't read to whoever reads next, as
// handing over the pipe itself would. It returns false if it can't go on so.
func (r *relay) lend() (finished bool) {
	// A pipe with room for one buffer becomes writable only when it is empty.
	size, err := unix.FcntlInt(uintptr(r.to), unix.F_SETPIPE_SZ, 1)
	if err != nil {
		return false
	}
	null, err := unix.Open("/dev/null", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(null)
	// Unlike read, this doesn't block if another reader was quicker.
	take := func(n int) { _, _ = unix.Splice(r.from, nil, null, nil, max(n, 0), unix.SPLICE_F_NONBLOCK) }
	for !await(r.from, unix.POLLIN, r.wake) {
		lent, err := unix.Tee(r.from, r.to, size, unix.SPLICE_F_NONBLOCK)
		if lent <= 0 && !errors.Is(err, unix.EAGAIN) {
			break
		}
		over := await(r.to, unix.POLLOUT, r.wake)
		unread, _ := unix.IoctlGetUint32(r.to, unix.TIOCINQ)
		if over {
			take(int(lent) - int(unread))
			break
		}
		if take(int(lent)); unread > 0 {
			return false // the task has enlarged its pipe
		}
	}
	return true
}

func (r *relay) write(data []byte) bool {
	wake := r.wake
	if r.drain {
		wake = -1
	}
	for len(data) > 0 {
		n, err := retry(func() (int, error) { return unix.Write(r.to, data) })
		switch {
		case err == nil:
			data = data[n:]
		case !errors.Is(err, unix.EAGAIN) || await(r.to, unix.POLLOUT, wake):
			return false
		}
	}
	return true
}

// await waits for fd or for wake, and reports whether the relay is to stop:
// it was told to, or nobody is left to write to.
func await(fd int, events int16, wake int) bool {
	fds := []unix.PollFd{{Fd: int32(fd), Events: events}, {Fd: int32(wake), Events: unix.POLLIN}}
	_, err := retry(func() (int, error) { return unix.Poll(fds, -1) })
	return err != nil || fds[1].Revents != 0 || events == unix.POLLOUT && fds[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
}
