package kernel

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/island"
	"github.com/papd/papd/test/lab"
)

const makerName = "socket-maker"

func TestMain(m *testing.M) {
	if os.Args[0] == makerName {
		makeSockets()
	}
	lab.Main(m)
}

// makeSockets is the only process of a task. A socket is judged by where it was
// made, so the test can then use it as it likes, with no sandbox in the way.
func makeSockets() {
	for {
		var request [6]byte
		if n, _ := unix.Read(0, request[:]); n != len(request) {
			os.Exit(0)
		}
		word := func(i int) int { return int(binary.NativeEndian.Uint16(request[2*i:])) }
		fd, err := unix.Socket(word(0), word(1), word(2))
		if errno, failed := errors.AsType[unix.Errno](err); failed {
			_, _ = unix.Write(0, []byte{byte(errno)})
			continue
		}
		_ = unix.Sendmsg(0, []byte{0}, unix.UnixRights(fd), nil, 0)
		_ = unix.Close(fd)
	}
}

// A maker hands out the sockets of one cgroup.
type maker struct {
	mu      sync.Mutex
	channel int
	process *exec.Cmd
}

func startMaker(host *island.Namespace, cgroup string) (*maker, error) {
	dir, err := os.Open(cgroup)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(pair[1]), makerName)
	defer theirs.Close()
	m := &maker{channel: pair[0], process: &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{makerName}, Stdin: theirs, Env: []string{"GORACE=atexit_sleep_ms=0"},
		SysProcAttr: &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())},
	}}
	return m, host.Start(m.process)
}

func (m *maker) stop() {
	if m.process.ProcessState == nil {
		_ = unix.Close(m.channel)
		_ = m.process.Wait()
	}
}

func (m *maker) socket(family, kind, protocol int) (socket, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	request, _ := binary.Append(nil, binary.NativeEndian, []uint16{uint16(family), uint16(kind), uint16(protocol)})
	if _, err := unix.Write(m.channel, request); err != nil {
		return -1, err
	}
	errno, rights := make([]byte, 1), make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := unix.Recvmsg(m.channel, errno, rights, unix.MSG_CMSG_CLOEXEC)
	if err != nil || size == 0 {
		return -1, errors.Join(err, unix.Errno(errno[0]))
	}
	return socket(binary.NativeEndian.Uint32(rights[unix.CmsgLen(0):])), nil
}

// open returns a socket for that address's family, not yet connected.
func (m *maker) open(kind int, to netip.AddrPort) (socket, error) {
	if to.Addr().Is4() {
		return m.socket(unix.AF_INET, kind, 0)
	}
	return m.socket(unix.AF_INET6, kind, 0)
}

func (m *maker) dial(kind int, to netip.AddrPort) (socket, error) {
	s, err := m.open(kind, to)
	if err != nil {
		return s, err
	}
	if err := s.connect(to); err != nil {
		s.close()
		return -1, err
	}
	return s, nil
}

// resolve asks for a name's addresses of one family, at a server that isn't there.
func (m *maker) resolve(name string, ipv4 bool) (found []netip.Addr, err error) {
	s, err := m.dial(unix.SOCK_STREAM, netip.MustParseAddrPort("203.0.113.53:53"))
	if err != nil {
		return nil, err
	}
	conn, err := s.conn()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	question := new(dns.Msg).SetQuestion(name+".", dns.TypeAAAA)
	if ipv4 {
		question.Question[0].Qtype = dns.TypeA
	}
	answer, _, err := (&dns.Client{Timeout: lab.Patience}).ExchangeWithConn(question, &dns.Conn{Conn: conn})
	if err != nil {
		return nil, err
	}
	for _, record := range answer.Answer {
		found = append(found, netip.MustParseAddr(dns.Field(record, 1)))
	}
	return found, nil
}

// A socket is a blocking descriptor.
type socket int

func sockaddr(at netip.AddrPort) unix.Sockaddr {
	if at.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}
	}
	return &unix.SockaddrInet6{Addr: at.Addr().As16(), Port: int(at.Port())}
}

func (s socket) connect(to netip.AddrPort) error { return unix.Connect(int(s), sockaddr(to)) }
func (s socket) close()                          { _ = unix.Close(int(s)) }

func (s socket) set(level, option, value int) error {
	return unix.SetsockoptInt(int(s), level, option, value)
}

func (s socket) send(data []byte, flags int, to unix.Sockaddr) error {
	for {
		n, err := unix.SendmsgN(int(s), data, nil, to, flags|unix.MSG_NOSIGNAL)
		if data = data[n:]; err != nil || len(data) == 0 {
			return err
		}
	}
}

func (s socket) write(text string) error { return s.send([]byte(text), 0, nil) }

// finish says that no more is coming, and returns nil if the server then hangs
// up in good order.
func (s socket) finish() error {
	if err := unix.Shutdown(int(s), unix.SHUT_WR); err != nil {
		return err
	}
	for {
		if n, err := unix.Read(int(s), make([]byte, 4096)); n <= 0 {
			return err
		}
	}
}

// conn turns the socket into a net.Conn, which then owns it.
func (s socket) conn() (net.Conn, error) {
	file := os.NewFile(uintptr(s), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err == nil {
		err = conn.SetDeadline(time.Now().Add(lab.Patience))
	}
	return conn, err
}

// A bench is a daemon to start tasks on.
type bench struct {
	*lab.Papd
	api *client.Client
}

func newBench(t testing.TB) *bench {
	p := lab.Start(t, lab.Options{})
	return &bench{p, p.Client()}
}

// A task fails its test when it can't do as it is told.
type task struct {
	*maker
	id    string
	t     tester
	bench *bench
}

// tester is what testing.T and rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(string, ...any)
	Cleanup(func())
	Context() context.Context
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func equal[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func failsWith(t tester, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("%s: got %v, want %v", what, err, want)
	}
}

func (b *bench) start(t tester, template string, args ...any) *task {
	t.Helper()
	launch, err := b.api.Dispatch(t.Context(), client.Dispatch{
		File: "t.yaml", Text: fmt.Appendf(nil, template, args...), NetworkOf: b.Daemon.Process.Pid,
	})
	check(t, err)
	m, err := startMaker(b.Host, launch.Cgroup)
	check(t, err)
	t.Cleanup(m.stop)
	return &task{m, launch.ID, t, b}
}

func (k *task) must(s socket, err error) socket {
	k.t.Helper()
	check(k.t, err)
	k.t.Cleanup(s.close)
	return s
}

// learn points a name at an address, and has the task look it up.
func (k *task) learn(name string, address netip.Addr) {
	k.t.Helper()
	k.bench.DNS.SetTTL(name, 0, address.String())
	found, err := k.resolve(name, address.Is4())
	check(k.t, err)
	equal(k.t, name+" resolves", slices.Contains(found, address), true)
}

func (k *task) ratchet(label string) *client.Transition {
	k.t.Helper()
	transition, err := k.bench.api.Ratchet(k.t.Context(), k.id, label)
	check(k.t, err)
	return transition
}

// end ends the task as its command's exit would, and returns the reasons for
// which it was denied, in order.
func (k *task) end() (reasons []event.Reason) {
	k.t.Helper()
	report, err := k.bench.api.Exited(k.t.Context(), k.id, 0)
	check(k.t, err)
	k.stop()
	for _, denial := range report.Denials {
		reasons = append(reasons, denial.Reason)
	}
	return reasons
}

func (k *task) wasDenied(want ...event.Reason) {
	k.t.Helper()
	equal(k.t, "denials", fmt.Sprint(k.end()), fmt.Sprint(want))
}
