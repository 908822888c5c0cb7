package control

import (
	"errors"
	"fmt"
	"net"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/egress"
	"github.com/papd/papd/pkg/policy"
)

// The connections that may be open at once.
const (
	maxUserConnections = 256 // of a user other than root
	maxTaskConnections = 32
)

// A caller is who sent a request, in the kernel's word.
type caller struct {
	pid    int
	uid    uint32
	groups []uint32
	task   *task // the one that the caller is inside, if any
}

func (c *caller) isRoot() bool { return c.task == nil && c.uid == 0 }

// sees reports whether the caller may know of a task.
func (c *caller) sees(owner uint32, parent string) bool {
	if c.task != nil {
		return parent == c.task.ID
	}
	return c.uid == 0 || c.uid == owner
}

// isAmong reports whether the caller may use a template for those principals.
func (c *caller) isAmong(principals []string) bool {
	return c.isRoot() || slices.ContainsFunc(principals, func(principal string) bool {
		name, isGroup := strings.CutPrefix(principal, "group:")
		if !isGroup {
			return principal == principalOf(c.uid) || principal == fmt.Sprint("user:", c.uid)
		}
		if group, err := user.LookupGroup(name); err == nil {
			name = group.Gid
		}
		gid, err := strconv.ParseUint(name, 10, 32)
		return err == nil && slices.Contains(c.groups, uint32(gid))
	})
}

func principalOf(uid uint32) string {
	name := strconv.Itoa(int(uid))
	if account, err := user.LookupId(name); err == nil {
		name = account.Username
	}
	return "user:" + name
}

// A peer is a connection to the API, holding on to the process that made it.
type peer struct {
	net.Conn
	caller
	pidfd  int
	closed sync.Once
	leave  func()
}

func (p *peer) Close() error {
	p.closed.Do(func() {
		p.leave()
		_ = unix.Close(p.pidfd)
	})
	return p.Conn.Close()
}

// identify says who the peer is now. A process can enter a task after it connects.
func (d *Daemon) identify(p *peer) (*caller, error) {
	in, err := d.mount.Of(p.pid)
	// Once the process is gone, its number may be another's.
	if exited, pollErr := unix.Poll([]unix.PollFd{{Fd: int32(p.pidfd), Events: unix.POLLIN}}, 0); errors.Join(err, pollErr) != nil || exited > 0 {
		return nil, forbidden("the process that opened this connection is gone")
	}
	who := p.caller
	who.task = d.taskIn(in)
	if p.task != nil && who.task != p.task || who.task == nil && d.subtree.Holds(in) {
		return nil, forbidden("the caller's task has ended")
	}
	return &who, nil
}

// A quota counts open connections by whose they are.
type quota struct {
	mu   sync.Mutex
	open map[uint64]int
}

func (q *quota) enter(key uint64, limit int) (leave func(), ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.open == nil {
		q.open = map[uint64]int{}
	}
	if limit > 0 && q.open[key] >= limit {
		return nil, false
	}
	q.open[key]++
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.open[key]--; q.open[key] == 0 {
			delete(q.open, key)
		}
	}, true
}

// A peerListener accepts the connections of the control socket.
type peerListener struct {
	*net.UnixListener
	quota quota
}

func (l *peerListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		if p, err := l.admit(conn); err != nil {
			turnAway(conn, err)
		} else {
			return p, nil
		}
	}
}

func (l *peerListener) admit(conn *net.UnixConn) (*peer, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	p := &peer{Conn: conn}
	var readErr error
	if err := errors.Join(raw.Control(func(fd uintptr) { readErr = p.readCredentials(int(fd)) }), readErr); err != nil {
		return nil, forbidden("papd can't tell who is calling: %v", err)
	}
	var ok bool
	if p.leave, ok = l.quota.enter(uint64(p.uid), int(min(p.uid, 1))*maxUserConnections); !ok {
		_ = unix.Close(p.pidfd)
		return nil, overLimit("a user may have %d connections to papd at once", maxUserConnections)
	}
	return p, nil
}

func (p *peer) readCredentials(fd int) error {
	credentials, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return err
	}
	groups, err := peerGroups(fd)
	if err != nil {
		return err
	}
	p.caller = caller{pid: int(credentials.Pid), uid: credentials.Uid, groups: append(groups, credentials.Gid)}

	if p.pidfd, err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PEERPIDFD); !errors.Is(err, unix.ENOPROTOOPT) {
		return err
	}
	// Before Linux 6.5 there is only the number, which must still be the user's.
	if p.pidfd, err = unix.PidfdOpen(p.pid, 0); err != nil {
		return err
	}
	var process unix.Stat_t
	if unix.Stat("/proc/"+strconv.Itoa(p.pid), &process) != nil || process.Uid != p.uid {
		return errors.Join(unix.ESRCH, unix.Close(p.pidfd))
	}
	return nil
}

func peerGroups(fd int) ([]uint32, error) {
	for size := uint32(256); ; {
		groups := make([]uint32, size/4)
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_PEERGROUPS,
			uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
		if errno == 0 {
			return groups[:size/4], nil
		} else if errno != unix.ERANGE {
			return nil, errno
		}
	}
}

// An insideListener accepts the API connections that come from tasks.
type insideListener struct {
	quota  quota
	peers  chan *peer
	closed chan struct{}
	once   sync.Once
}

func newInsideListener() *insideListener {
	return &insideListener{peers: make(chan *peer), closed: make(chan struct{})}
}

func (l *insideListener) Accept() (net.Conn, error) {
	select {
	case p := <-l.peers:
		return p, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *insideListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *insideListener) Addr() net.Addr { return &net.TCPAddr{} }

// serveCall takes a task's TCP connection to the daemon, for DNS, the API, its harness or a relay.
func (d *Daemon) serveCall(conn *net.TCPConn) {
	kernel, wants := d.enforcer.Called(conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr())
	t := d.taskOf(kernel)
	if t == nil {
		_ = conn.Close()
		return
	}
	if wants == egress.ServiceDNS {
		t.served.Load().dns.ServeStream(conn)
		return
	}

	// Only a task's own connection has a caller on record.
	known := kernel.TakeCaller(policy.TCP, conn.RemoteAddr().(*net.TCPAddr).AddrPort())
	if wants == egress.ServiceRelay {
		t.relay(conn, known)
		return
	}
	p := &peer{Conn: conn, caller: caller{uid: t.Owner, task: t}}
	p.pid = int(known.Process.PID)
	var ok bool
	var err error
	if p.pidfd, err = unix.PidfdOpen(p.pid, 0); err != nil {
		turnAway(conn, forbidden("papd can't tell who is calling: %v", err))
		return
	}
	if p.leave, ok = d.inside.quota.enter(t.CgroupID, maxTaskConnections); !ok {
		_ = unix.Close(p.pidfd)
		turnAway(conn, overLimit("a task may have %d connections to papd at once", maxTaskConnections))
		return
	}
	if wants == egress.ServiceHarness {
		if _, err := d.identify(p); err != nil {
			turnAway(p, err)
		} else {
			d.handOver(t, p, nil)
		}
		return
	}
	select {
	case d.inside.peers <- p:
	case <-d.inside.closed:
		_ = p.Close()
	}
}
