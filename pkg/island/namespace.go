package island

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// A Namespace is one of an island's network namespaces.
type Namespace struct{ file *os.File }

func newNamespace() (*Namespace, error) {
	ns := new(Namespace)
	err := visit(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("make a network namespace (this needs root): %w", err)
		}
		ns.file, err = os.Open(threadNamespace)
		return err
	})
	if err != nil {
		return nil, err
	}
	return ns, nil
}

// File returns the namespace's descriptor, which stays the island's to close.
func (n *Namespace) File() *os.File { return n.file }

// Do runs f on a thread inside the namespace. The sockets and processes that
// f makes stay there; the goroutines that it starts are outside.
func (n *Namespace) Do(f func() error) error {
	return visit(func() error {
		if err := unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter a network namespace: %w", err)
		}
		return f()
	})
}

// visit runs f, which changes its thread's namespace, and brings the thread
// back. Letting the thread die instead would send its children their
// parent-death signal.
func visit(f func() error) error {
	runtime.LockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer func() {
		// A thread that can't go home stays locked, and ends with its goroutine.
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		_ = home.Close()
	}()
	return f()
}

// Start starts cmd inside the namespace.
func (n *Namespace) Start(cmd *exec.Cmd) error { return n.Do(cmd.Start) }

// Listen opens a plain TCP listener. ":PORT" serves every address.
func (n *Namespace) Listen(address string) (listener net.Listener, err error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	err = n.Do(func() error {
		listener, err = config.Listen(context.Background(), "tcp", address)
		return err
	})
	return listener, err
}

// ListenPacket opens a UDP socket. To reply from the address that was called,
// it must be bound to that address.
func (n *Namespace) ListenPacket(address string) (conn net.PacketConn, err error) {
	err = n.Do(func() error {
		conn, err = net.ListenPacket("udp", address)
		return err
	})
	return conn, err
}

// DialContext connects from inside the namespace. It refuses names, which Go
// would look up and dial on other threads, outside.
func (n *Namespace) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, fmt.Errorf("dial %s on an island: give an IP address and a port: %w", address, err)
	}
	err = n.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}
