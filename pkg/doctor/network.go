package doctor

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/egress"
)

// The servers in the trial's namespace. They are not on 127.0.0.1, for which
// the programs have rules of their own.
const (
	server  = "198.51.100.1"
	allowed = server + ":7001"
	denied  = server + ":7002"
)

// seal moves this thread into a new namespace, and starts the servers there.
func (t *trial) seal(*Finding) error {
	if err := t.unshare(); err != nil {
		return err
	}
	loopback := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "lo"}}
	address := &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(server))}
	if err := errors.Join(netlink.LinkSetUp(loopback), netlink.AddrAdd(loopback, address)); err != nil {
		return fmt.Errorf("set up the loopback: %w", err)
	}
	for _, address := range []string{allowed, denied} {
		listener, err := net.Listen("tcp4", address)
		if err != nil {
			return err
		}
		t.later(listener.Close)
	}
	datagrams, err := net.ListenPacket("udp4", allowed)
	if err == nil {
		t.later(datagrams.Close)
	}
	return err
}

func (t *trial) unshare() error {
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err == nil {
		t.later(home.Close)
		err = unix.Unshare(unix.CLONE_NEWNET)
	}
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	t.later(func() error {
		err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			runtime.UnlockOSThread()
		}
		return err
	})
	return nil
}

func (t *trial) allow(*Finding) error {
	return errors.Join(connect(t.sockets.stream, allowed), connect(t.sockets.datagram, allowed), send(t.sockets.datagram))
}

func (t *trial) deny(*Finding) error {
	return refused("a connection that no rule allows", connect(t.sockets.spare, denied))
}

// revoke takes the task's capabilities away, and sends on a socket that is open.
func (t *trial) revoke(*Finding) error {
	t.task.Narrow(0, 2)
	return refused("a packet whose rule was revoked", send(t.sockets.datagram))
}

func refused(what string, err error) error {
	switch {
	case errors.Is(err, unix.EPERM):
		return nil
	case err == nil:
		return errors.New(what + " got through")
	default:
		return fmt.Errorf("%s failed, but not as a denial: %w", what, err)
	}
}

func (t *trial) destroyTCP(*Finding) error {
	return t.cut(t.sockets.stream, "CONFIG_INET_DIAG_DESTROY and the module tcp_diag")
}

func (t *trial) destroyUDP(*Finding) error {
	return t.cut(t.sockets.datagram, "CONFIG_INET_DIAG_DESTROY and the module udp_diag")
}

// cut destroys the revoked connections, and asks socket whether it was one.
func (t *trial) cut(socket int, needs string) error {
	destroyer, err := egress.NewDestroyer()
	if err != nil {
		return err
	}
	defer destroyer.Close()
	t.task.Watch(destroyer, func(egress.Decision) {})
	cutErr := t.task.CutRevoked()
	pending, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_ERROR)
	if unix.Errno(pending) != unix.ECONNABORTED {
		return errors.Join(errors.New("the socket stayed open; the kernel needs "+needs), cutErr, err)
	}
	return nil
}

func connect(socket int, address string) error {
	timeout := unix.NsecToTimeval(patience.Nanoseconds())
	if err := unix.SetsockoptTimeval(socket, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout); err != nil {
		return err
	}
	to := netip.MustParseAddrPort(address)
	for {
		err := unix.Connect(socket, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())})
		if !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("connect", err)
		}
	}
}

func send(socket int) error {
	_, err := unix.Write(socket, []byte("papd"))
	return os.NewSyscallError("send", err)
}
