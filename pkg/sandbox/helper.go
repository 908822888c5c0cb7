package sandbox

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// The roles in which the program re-executes itself, given as argv[0].
const (
	initName    = "papd-init"
	standbyName = "papd-sweep"
	probeName   = "papd-probe"
)

// What init tells Run, one byte each. Run sends the plan, then signal numbers.
const (
	msgStarting = 'b' // carries the pty's master, if there is one
	msgStopped  = 's'
	msgEnded    = 'e' // a report follows
)

// A report is init's last word.
type report struct {
	Result  Result
	Notices []string
	// Failure is why the command never ran.
	Failure string
}

// A helper is a re-executed copy of this program, and the socket to it.
type helper struct {
	pid  int
	conn *os.File
}

// startHelper gives the new process files, and then its end of the socket.
func startHelper(role string, attr *syscall.SysProcAttr, files ...uintptr) (*helper, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pair[1])
	env := []string{"GOMAXPROCS=2"}
	for _, name := range []string{"PAPD_SOCKET", "PAPD_TASK"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	files = append(files[:len(files):len(files)], uintptr(pair[1]))
	pid, err := syscall.ForkExec("/proc/self/exe", []string{role}, &syscall.ProcAttr{Env: env, Files: files, Sys: attr})
	if err != nil {
		unix.Close(pair[0])
		return nil, err
	}
	return &helper{pid: pid, conn: os.NewFile(uintptr(pair[0]), role)}, nil
}

func (h *helper) send(value any) error { return gob.NewEncoder(h.conn).Encode(value) }

// release hangs up, which ends the helper, and does not wait for that.
func (h *helper) release() {
	h.conn.Close()
	go h.wait()
}

func (h *helper) wait() (status unix.WaitStatus) {
	if h.pid != 0 {
		_, _ = retry(func() (int, error) { return unix.Wait4(h.pid, &status, 0, nil) })
		h.pid = 0
	}
	return status
}

// receiveByte returns init's next message and its descriptor, or -1. The
// message is zero when init has gone.
func (h *helper) receiveByte() (message byte, fd int) {
	raw, err := h.conn.SyscallConn()
	if err != nil {
		return 0, -1
	}
	var buf [1]byte
	control, length := make([]byte, unix.CmsgSpace(4)), 0
	_ = raw.Read(func(conn uintptr) bool {
		_, length, _, _, err = unix.Recvmsg(int(conn), buf[:], control, unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(err, unix.EAGAIN)
	})
	if messages, _ := unix.ParseSocketControlMessage(control[:length]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return buf[0], fds[0]
		}
	}
	return buf[0], -1
}

// A parent is a helper's end of the socket.
type parent struct {
	fd   int
	conn *os.File
	in   *bufio.Reader
}

// openParent reads the first value that was sent to this helper.
func openParent(fd int, value any) (*parent, error) {
	conn := os.NewFile(uintptr(fd), "papd run")
	p := &parent{fd: fd, conn: conn, in: bufio.NewReader(conn)}
	if err := gob.NewDecoder(p.in).Decode(value); err != nil {
		return nil, fmt.Errorf("reading from papd run: %w", err)
	}
	return p, nil
}

func (p *parent) tell(message byte, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	return unix.Sendmsg(p.fd, []byte{message}, rights, nil, unix.MSG_NOSIGNAL)
}

// retry repeats a system call that a signal interrupted.
func retry(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}
