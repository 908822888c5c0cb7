package resolver

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/papd/papd/pkg/event"
)

// patience bounds every wait, so that a fault fails the test instead of hanging it.
const patience = 20 * time.Second

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !ok(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// listenPair listens on one loopback port for both UDP and TCP.
func listenPair(t testing.TB) (*net.UDPConn, net.Listener) {
	t.Helper()
	for range 100 {
		tcp, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(tcp.Addr().(*net.TCPAddr).AddrPort()))
		if err == nil {
			t.Cleanup(func() { _, _ = udp.Close(), tcp.Close() })
			return udp, tcp
		}
		check(t, tcp.Close())
	}
	t.Fatal("no port is free for both UDP and TCP")
	return nil, nil
}

// An upstream is a DNS server that remembers what it was asked.
type upstream struct {
	addr string
	mu   sync.Mutex
	got  []*dns.Msg
}

// startUpstream serves what fill puts in each reply.
func startUpstream(t testing.TB, fill func(name string, reply *dns.Msg)) *upstream {
	udp, tcp := listenPair(t)
	u := &upstream{addr: tcp.Addr().String()}
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, q *dns.Msg) {
		u.mu.Lock()
		u.got = append(u.got, q)
		u.mu.Unlock()
		reply := new(dns.Msg).SetReply(q)
		fill(q.Question[0].Name, reply)
		if reply.Compress = true; w.LocalAddr().Network() == "udp" {
			reply.Truncate(advertisedSize)
		}
		_ = w.WriteMsg(reply)
	})
	go func() { _ = dns.ActivateAndServe(nil, udp, handler) }()
	go func() { _ = dns.ActivateAndServe(tcp, nil, handler) }()
	return u
}

func (u *upstream) queries() []*dns.Msg {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Clone(u.got)
}

func records(lines ...string) (rrs []dns.RR) {
	for _, line := range lines {
		rr, err := dns.NewRR(line)
		if err != nil {
			panic(err)
		}
		rrs = append(rrs, rr)
	}
	return rrs
}

func oneAddress(name string, reply *dns.Msg) { reply.Answer = records(name + " 300 A 198.51.100.1") }

// A fakeTask may resolve the names below ok.test.
type fakeTask struct {
	refuse event.Reason // if set, why Learn hands out nothing

	mu      sync.Mutex
	learned []netip.Addr
	lookups []Lookup
}

func (*fakeTask) Admit(name string) event.Reason {
	if _, ok := cutDomain(name, "ok.test"); ok {
		return event.Granted
	}
	if name == "revoked.test" {
		return event.Ratcheted
	}
	return event.Unlisted
}

func (*fakeTask) StandIn(string) (netip.Addr, event.Reason) { return netip.Addr{}, event.Granted }

func (f *fakeTask) Learn(_ string, addrs []netip.Addr) ([]netip.Addr, event.Reason) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.refuse != "" {
		return nil, f.refuse
	}
	addrs = slices.DeleteFunc(addrs, netip.Addr.IsPrivate)
	f.learned = append(f.learned, addrs...)
	return addrs, event.Granted
}

func (f *fakeTask) Record(l Lookup) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lookups = append(f.lookups, l)
}

func (f *fakeTask) seen() ([]Lookup, []netip.Addr) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.lookups), slices.Clone(f.learned)
}

func (f *fakeTask) count(reason event.Reason) int {
	lookups, _ := f.seen()
	return len(slices.DeleteFunc(lookups, func(l Lookup) bool { return l.Reason != reason }))
}

// newResolver never sees the machine's own files or servers.
func newResolver(t testing.TB, upstreams ...string) *Resolver {
	t.Helper()
	dir := t.TempDir()
	c := Config{Upstreams: upstreams, ResolvConf: filepath.Join(dir, "resolv.conf"), Hosts: filepath.Join(dir, "hosts")}
	writeFile(t, c.ResolvConf, "search corp.test Lab.Test.\n")
	writeFile(t, c.Hosts, "198.51.100.9 listed.ok.test\n")
	r, err := New(c)
	check(t, err)
	return r
}

func writeFile(t testing.TB, path, text string) {
	t.Helper()
	check(t, os.WriteFile(path, []byte(text), 0o600))
}

// An endpoint is a task's service, as its programs see it.
type endpoint struct {
	*Service
	t    testing.TB
	addr string
}

func serve(t testing.TB, r *Resolver, task Task) *endpoint {
	udp, tcp := listenPair(t)
	s := r.Serve(udp, task)
	t.Cleanup(s.Close)
	go func() {
		for c, err := tcp.Accept(); err == nil; c, err = tcp.Accept() {
			go s.ServeStream(c)
		}
	}()
	return &endpoint{s, t, tcp.Addr().String()}
}

func (e *endpoint) dial(network string) *dns.Conn {
	e.t.Helper()
	c, err := dns.Dial(network, e.addr)
	check(e.t, err)
	c.UDPSize = dns.MaxMsgSize
	check(e.t, c.SetDeadline(time.Now().Add(patience)))
	e.t.Cleanup(func() { _ = c.Close() })
	return c
}

func queryFor(name string, qtype uint16) *dns.Msg {
	return new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype)
}

func exchange(t testing.TB, c *dns.Conn, q *dns.Msg) *dns.Msg {
	t.Helper()
	check(t, c.WriteMsg(q))
	reply, err := c.ReadMsg()
	check(t, err)
	if reply.Id != q.Id {
		t.Fatalf("reply has id %d, want %d", reply.Id, q.Id)
	}
	return reply
}

// summary is a reply's code and addresses.
func summary(reply *dns.Msg) string {
	words := []string{dns.RcodeToString[reply.Rcode]}
	for _, rr := range reply.Answer {
		words = append(words, strings.TrimPrefix(rr.String(), rr.Header().String()))
	}
	return strings.Join(words, " ")
}

func (e *endpoint) expect(network, name string, qtype uint16, want string) *dns.Msg {
	e.t.Helper()
	reply := exchange(e.t, e.dial(network), queryFor(name, qtype))
	if got := summary(reply); got != want {
		e.t.Errorf("%s %s over %s: got %q, want %q", name, dns.TypeToString[qtype], network, got, want)
	}
	return reply
}
