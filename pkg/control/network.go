package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/egress"
)

// A network is the daemon's foothold in a network namespace that has tasks.
type network struct {
	inode     uint64
	file      *os.File // nil for the daemon's own
	listener  *net.TCPListener
	destroyer *egress.Destroyer
	routes    *netlink.Handle
	holders   int // under networks.mu
}

type networks struct {
	enforcer *egress.Enforcer
	serve    func(*net.TCPConn)
	own      *network

	mu      sync.Mutex
	byInode map[uint64]*network
}

func newNetworks(enforcer *egress.Enforcer, serve func(*net.TCPConn)) (*networks, error) {
	inode, err := networkOf(os.Getpid())
	if err != nil {
		return nil, err
	}
	ns := &networks{enforcer: enforcer, serve: serve, own: &network{inode: inode, holders: 1}}
	ns.byInode = map[uint64]*network{inode: ns.own}
	return ns, ns.open(ns.own)
}

func namespacePath(pid int) string { return "/proc/" + strconv.Itoa(pid) + "/ns/net" }

func networkOf(pid int) (uint64, error) {
	var stat unix.Stat_t
	if err := unix.Stat(namespacePath(pid), &stat); err != nil {
		return 0, fmt.Errorf("find the network namespace of process %d: %w", pid, err)
	}
	return stat.Ino, nil
}

// of returns the network of a process, which the caller must release.
func (ns *networks) of(pid int) (*network, error) {
	file, err := os.Open(namespacePath(pid))
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return nil, errors.Join(err, file.Close())
	}

	ns.mu.Lock()
	defer ns.mu.Unlock()
	if n := ns.byInode[stat.Ino]; n != nil {
		n.holders++
		return n, file.Close()
	}
	n := &network{inode: stat.Ino, file: file, holders: 1}
	if err := ns.open(n); err != nil {
		return nil, err
	}
	ns.byInode[n.inode] = n
	return n, nil
}

func (ns *networks) hold(n *network) *network {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	n.holders++
	return n
}

func (ns *networks) release(n *network) error {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	if n.holders--; n.holders > 0 {
		return nil
	}
	delete(ns.byInode, n.inode)
	return n.close()
}

func (ns *networks) close() (err error) {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	for _, n := range ns.byInode {
		err = errors.Join(err, n.close())
	}
	return err
}

func (ns *networks) open(n *network) error {
	err := n.inside(func() (err error) {
		if n.destroyer, err = egress.NewDestroyer(); err != nil {
			return err
		}
		if n.routes, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
			return err
		}
		listener, err := onLoopback().Listen(context.Background(), "tcp4", ":0")
		if err != nil {
			return err
		}
		n.listener = listener.(*net.TCPListener)
		return ns.enforcer.MarkService(n.listener)
	})
	if err != nil {
		return errors.Join(fmt.Errorf("serve the task's network namespace: %w", err), n.close())
	}
	go func() {
		for {
			conn, err := n.listener.AcceptTCP()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(10 * time.Millisecond) // out of descriptors, most likely
				continue
			}
			go ns.serve(conn)
		}
	}()
	return nil
}

func (n *network) close() (err error) {
	if n.listener != nil {
		err = n.listener.Close()
	}
	if n.routes != nil {
		n.routes.Close()
	}
	if n.destroyer != nil {
		err = errors.Join(err, n.destroyer.Close())
	}
	if n.file != nil {
		err = errors.Join(err, n.file.Close())
	}
	return err
}

// inside runs f on a thread in the namespace.
func (n *network) inside(f func() error) error {
	if n.file == nil {
		return f()
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with f
		if unix.Gettid() == os.Getpid() {
			// The main thread can't end, and speaks for the process in /proc.
			done <- n.inside(f)
			runtime.UnlockOSThread()
			return
		}
		if err := unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET); err != nil {
			done <- fmt.Errorf("setns: %w", err)
			return
		}
		done <- f()
	}()
	return <-done
}

// onLoopback listens on every loopback address and on no other.
func onLoopback() *net.ListenConfig {
	config := &net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var bindErr error
		err := raw.Control(func(fd uintptr) { bindErr = unix.BindToDevice(int(fd), "lo") })
		return errors.Join(err, bindErr)
	}}
	config.SetMultipathTCP(false)
	return config
}

// listenUDP opens a socket at that port, or at any if it is zero or taken.
func (n *network) listenUDP(port uint16) (*net.UDPConn, error) {
	var socket net.PacketConn
	err := n.inside(func() (err error) {
		socket, err = onLoopback().ListenPacket(context.Background(), "udp", ":"+strconv.Itoa(int(port)))
		return err
	})
	if errors.Is(err, unix.EADDRINUSE) && port != 0 {
		return n.listenUDP(0)
	} else if err != nil {
		return nil, fmt.Errorf("open the task's DNS socket: %w", err)
	}
	return socket.(*net.UDPConn), nil
}

// hasAddress reports whether an address is local, or may be.
func (n *network) hasAddress(address netip.Addr) bool {
	routes, err := n.routes.RouteGet(address.AsSlice())
	if errors.Is(err, unix.ENETUNREACH) || errors.Is(err, unix.EHOSTUNREACH) {
		return false
	}
	return err != nil || len(routes) == 0 || routes[0].Type != unix.RTN_UNICAST
}
