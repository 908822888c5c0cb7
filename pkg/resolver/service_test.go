package resolver

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"

	"github.com/papd/papd/pkg/event"
)

const found = "NOERROR 198.51.100.1"

func TestDeniedNamesNeverLeave(t *testing.T) {
	up := startUpstream(t, oneAddress)
	task := &fakeTask{}
	e := serve(t, newResolver(t, up.addr), task)
	sent := 0
	for _, network := range []string{"udp", "tcp"} {
		for name, want := range map[string]Lookup{
			"Secret.Evil.Test":        {Name: "secret.evil.test", Reason: event.Unlisted},
			"revoked.test":            {Name: "revoked.test", Reason: event.Ratcheted},
			"a.ok.test.lab.test":      {Name: "a.ok.test.lab.test", Reason: event.SearchDomain},
			"evil.test.corp.test":     {Name: "evil.test.corp.test", Reason: event.Unlisted},
			`a.ok.test\.corp.test`:    {Name: `a.ok.test\.corp.test`, Reason: event.Unlisted},
			`a\.localhost`:            {Name: `a\.localhost`, Reason: event.Unlisted},
			`\027[2J\255.test`:        {Name: `\027[2j\255.test`, Reason: event.Unlisted},
			"app.localhost.corp.test": {Name: "app.localhost.corp.test", Reason: event.SearchDomain},
			".":                       {Name: ".", Reason: event.Unlisted},
		} {
			c := e.dial(network)
			reply := exchange(t, c, queryFor(name, dns.TypeA))
			want.From, want.TCP = netip.MustParseAddrPort(c.LocalAddr().String()), network == "tcp"
			sent++
			if got, _ := task.seen(); summary(reply) != "NXDOMAIN" || len(got) != sent || got[sent-1] != want {
				t.Fatalf("%s: got %s after %+v, want NXDOMAIN after %+v", name, summary(reply), got, want)
			}
		}
	}
	e.expect("udp", "evil.test", dns.TypeTXT, "NXDOMAIN")
	e.expect("udp", "a.ok.test", dns.TypeTXT, "NOERROR")
	e.expect("udp", "twin.ok.test", dns.TypeA, found)
	if got := up.queries(); len(got) != 1 || got[0].Question[0].Name != "twin.ok.test." {
		t.Errorf("upstream got %v, want the allowed twin alone", got)
	}
}

func TestLocalhostNeedsNoTask(t *testing.T) {
	e := serve(t, newResolver(t, startUpstream(t, oneAddress).addr), nil)
	e.expect("udp", "LocalHost", dns.TypeA, "NOERROR 127.0.0.1")
	e.expect("tcp", "app.localhost", dns.TypeAAAA, "NOERROR ::1")
	e.expect("udp", "localhost", dns.TypeMX, "NOERROR")
}

func TestOnlyLearnedAddressesAreHandedOut(t *testing.T) {
	r := newResolver(t, startUpstream(t, func(name string, reply *dns.Msg) {
		reply.Answer = records(name+" 300 A 10.0.0.1", name+" 300 A 198.51.100.1", name+" 300 AAAA ::ffff:10.0.0.2")
	}).addr)
	for range 2 { // the second task is served from the cache
		task := &fakeTask{}
		e := serve(t, r, task)
		e.expect("udp", "a.ok.test", dns.TypeA, found)
		e.expect("udp", "a.ok.test", dns.TypeAAAA, "NOERROR")
		if _, learned := task.seen(); fmt.Sprint(learned) != "[198.51.100.1]" {
			t.Errorf("learned %v before the answers", learned)
		}
	}
	for reason, want := range map[event.Reason]string{event.PrivateAddress: "NOERROR", event.Limit: "SERVFAIL"} {
		task := &fakeTask{refuse: reason}
		serve(t, r, task).expect("udp", "a.ok.test", dns.TypeA, want)
		if task.count(reason) != 1 {
			t.Errorf("%s was not recorded before the reply", reason)
		}
	}
}

func TestReplyComesFromTheAddressThatWasAsked(t *testing.T) {
	conn, err := net.ListenUDP("udp", nil)
	check(t, err)
	s := newResolver(t, startUpstream(t, oneAddress).addr).Serve(conn, &fakeTask{})
	defer s.Close()
	for _, host := range []string{"127.0.0.1", "127.0.0.77", "[::1]"} {
		e := &endpoint{s, t, fmt.Sprintf("%s:%d", host, conn.LocalAddr().(*net.UDPAddr).Port)}
		e.expect("udp", "a.ok.test", dns.TypeA, found)
	}
}

// stallingUpstream doesn't answer the names that start with "slow" until release.
func stallingUpstream(t *testing.T) (up *upstream, release func()) {
	gate := make(chan struct{})
	release = sync.OnceFunc(func() { close(gate) })
	t.Cleanup(release)
	return startUpstream(t, func(name string, reply *dns.Msg) {
		if strings.HasPrefix(name, "slow") {
			<-gate
		}
		oneAddress(name, reply)
	}), release
}

func TestSlowNamesHoldUpOnlyThemselves(t *testing.T) {
	up, _ := stallingUpstream(t)
	r, task := newResolver(t, up.addr), &fakeTask{}
	e := serve(t, r, task)
	c := e.dial("udp")
	for i := range maxWaiting {
		check(t, c.WriteMsg(queryFor(fmt.Sprintf("slow%d.ok.test", i), dns.TypeA)))
	}
	e.expect("udp", "a.ok.test", dns.TypeA, "REFUSED")
	serve(t, r, &fakeTask{}).expect("udp", "a.ok.test", dns.TypeA, found)
	e.expect("udp", "a.ok.test", dns.TypeA, found)

	e.Close()
	if _, learned := task.seen(); task.count(event.Limit) != 1 || task.count(event.Granted) != maxWaiting+1 || len(learned) != 1 {
		t.Errorf("after Close: %d refused, %d granted, learned %v", task.count(event.Limit), task.count(event.Granted), learned)
	}
}

func TestPipelinedQueriesOvertakeAndOutliveAHalfClose(t *testing.T) {
	up, release := stallingUpstream(t)
	c := serve(t, newResolver(t, up.addr), &fakeTask{}).dial("tcp")
	check(t, c.WriteMsg(queryFor("slow.ok.test", dns.TypeA)))
	exchange(t, c, queryFor("quick.ok.test", dns.TypeA))
	check(t, c.Conn.(*net.TCPConn).CloseWrite())
	release()
	reply, err := c.ReadMsg()
	check(t, err)
	if reply.Question[0].Name != "slow.ok.test." || summary(reply) != found {
		t.Errorf("got %v", reply)
	}
}

func TestStreamLimit(t *testing.T) {
	r, task := newResolver(t, startUpstream(t, oneAddress).addr), &fakeTask{}
	e := serve(t, r, task)
	var last *dns.Conn
	for range maxStreams {
		last = e.dial("tcp")
		if got := summary(exchange(t, last, queryFor("a.ok.test", dns.TypeA))); got != found {
			t.Fatalf("within the limit: %s", got)
		}
	}
	e.expect("tcp", "a.ok.test", dns.TypeA, "REFUSED")
	if task.count(event.Limit) != 1 {
		t.Error("the refusal was not recorded")
	}
	serve(t, r, &fakeTask{}).expect("tcp", "a.ok.test", dns.TypeA, found)
	e.Close()
	for _, c := range []*dns.Conn{last, e.dial("tcp")} {
		if _, err := c.ReadMsg(); !errors.Is(err, io.EOF) {
			t.Errorf("reading a stream after Close: %v", err)
		}
	}
}

func TestCloseRecordsWhatIsInTheSocket(t *testing.T) {
	r := newResolver(t, startUpstream(t, oneAddress).addr)
	for range 20 {
		udp, _ := listenPair(t)
		c := (&endpoint{t: t, addr: udp.LocalAddr().String()}).dial("udp")
		for i := range 50 {
			check(t, c.WriteMsg(queryFor(fmt.Sprintf("n%d.evil.test", i), dns.TypeA)))
			check(t, c.WriteMsg(queryFor(fmt.Sprintf("n%d.ok.test", i), dns.TypeA)))
		}
		task := &fakeTask{}
		r.Serve(udp, task).Close()
		if denied, granted := task.count(event.Unlisted), task.count(event.Granted); denied != 50 || granted != 50 {
			t.Fatalf("recorded %d denied and %d granted, want 50 of each", denied, granted)
		}
	}
}

func TestIdleTasksAreSmall(t *testing.T) {
	const tasks, budget = 500, 12 << 10
	r := newResolver(t, startUpstream(t, oneAddress).addr)
	inUse := func() int {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&m)
		return int(m.HeapAlloc + m.StackInuse)
	}
	before, goroutines := inUse(), runtime.NumGoroutine()
	var services []*Service
	for range tasks {
		conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		check(t, err)
		services = append(services, r.Serve(conn, quietTask{}))
		_, err = dns.Exchange(queryFor("a.ok.test", dns.TypeA), conn.LocalAddr().String())
		check(t, err)
	}
	each := (inUse() - before) / tasks
	if t.Logf("%d bytes for each idle task", each); each > budget {
		t.Errorf("that is over %d", budget)
	}
	for _, s := range services {
		s.Close()
	}
	eventually(t, "the goroutines have ended", func() bool { return runtime.NumGoroutine() <= goroutines })
}
