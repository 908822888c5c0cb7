package doctor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// WitnessArgs are the arguments on which the program must call [Witness].
var WitnessArgs = []string{"doctor", "--witness"}

// sockets are the witness's. The kernel judges a socket by the cgroup that it
// was made in, whoever uses it.
type sockets struct{ stream, spare, datagram int }

// Witness is the one process of the trial's task. It hands its sockets over on
// standard input, and waits to be killed.
func Witness() error {
	var made []int
	for _, kind := range []int{unix.SOCK_STREAM, unix.SOCK_STREAM, unix.SOCK_DGRAM} {
		socket, err := unix.Socket(unix.AF_INET, kind, 0)
		if err != nil {
			return fmt.Errorf("make a socket: %w", err)
		}
		made = append(made, socket)
	}
	if err := unix.Sendmsg(0, []byte{0}, unix.UnixRights(made...), nil, 0); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

func (t *trial) startWitness(*Finding) error {
	dir, err := os.Open(string(t.taskCgroup))
	if err != nil {
		return err
	}
	defer dir.Close()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	t.channel = os.NewFile(uintptr(pair[0]), "witness")
	theirs := os.NewFile(uintptr(pair[1]), "doctor")

	t.witness = exec.Command("/proc/self/exe", WitnessArgs...)
	t.witness.Stdin, t.witness.Stderr = theirs, theirs
	// In a group of its own, Ctrl-C doesn't reach it.
	t.witness.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd()), Setpgid: true}
	t.later(func() error { t.stopWitness(); return nil })
	if err := errors.Join(t.witness.Start(), theirs.Close()); err != nil {
		return err
	}
	return t.receiveSockets()
}

func (t *trial) receiveSockets() error {
	said, control := make([]byte, 512), make([]byte, unix.CmsgSpace(3*4))
	n, size, _, _, err := unix.Recvmsg(int(t.channel.Fd()), said, control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return err
	}
	var received []int
	if messages, _ := unix.ParseSocketControlMessage(control[:size]); len(messages) == 1 {
		received, _ = unix.ParseUnixRights(&messages[0])
	}
	for _, socket := range received {
		t.later(func() error { return abort(socket) })
	}
	if len(received) != 3 {
		return fmt.Errorf("the process in the cgroup sent no sockets, and said %q", said[:n])
	}
	t.sockets = sockets{stream: received[0], spare: received[1], datagram: received[2]}
	return nil
}

// abort closes with a reset. A revoked connection's FIN would be dropped, and
// while it is sent again the socket holds the cgroup and the namespace.
func abort(socket int) error {
	return errors.Join(unix.SetsockoptLinger(socket, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}), unix.Close(socket))
}

// stopWitness may be called again, and for a witness that never started.
func (t *trial) stopWitness() {
	_ = t.channel.Close()
	_ = t.witness.Wait()
}
