package resolver

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
)

func TestUpstreamQueryCarriesNothingFromTheTask(t *testing.T) {
	up := startUpstream(t, oneAddress)
	c := serve(t, newResolver(t, up.addr), &fakeTask{}).dial("udp")
	sameID := 0
	for i := range 5 {
		q := queryFor(fmt.Sprintf("N%d.Ok.TEST", i), dns.TypeA).SetEdns0(4001, true)
		q.CheckingDisabled, q.AuthenticatedData, q.Zero = true, true, true
		q.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: 65001, Data: []byte("secret")}}
		if reply := exchange(t, c, q); summary(reply) != found || reply.Answer[0].Header().Name != q.Question[0].Name {
			t.Errorf("got %v, want the address under the question's spelling", reply)
		}
		got := up.queries()[i]
		want := queryFor(fmt.Sprintf("n%d.ok.test", i), dns.TypeA).SetEdns0(advertisedSize, false)
		if want.Id = got.Id; got.String() != want.String() {
			t.Errorf("upstream got\n%v\nwant\n%v", got, want)
		}
		if got.Id == q.Id {
			sameID++
		}
	}
	if sameID > 1 {
		t.Error("the task's ids went upstream")
	}
}

func TestAliases(t *testing.T) {
	const soa = "cdn.test. 300 SOA ns. mail. 1 1 1 1 30"
	zone := map[string][]string{
		"chain.ok.test.": {
			"C.cdn.test. 300 A 198.51.100.1", "b.cdn.test. 20 CNAME c.CDN.test.", "unrelated.test. 300 A 203.0.113.6",
			"chain.ok.test. 300 CNAME a.cdn.test.", "a.cdn.test. 300 CNAME b.cdn.test.", "c.cdn.test. 300 CH A 203.0.113.7",
		},
		"partial.ok.test.":   {"partial.ok.test. 300 CNAME end.cdn.test."},
		"end.cdn.test.":      {"end.cdn.test. 300 A 198.51.100.2"},
		"empty.ok.test.":     {"empty.ok.test. 300 CNAME end.cdn.test.", soa},
		"dangling.ok.test.":  {"dangling.ok.test. 300 CNAME gone.cdn.test."},
		"loop.ok.test.":      {"loop.ok.test. 300 CNAME loop.cdn.test."},
		"loop.cdn.test.":     {"loop.cdn.test. 300 CNAME loop.ok.test."},
		"unrelated.ok.test.": {"unrelated.test. 300 A 203.0.113.6"},
	}
	task := &fakeTask{}
	e := serve(t, newResolver(t, startUpstream(t, func(name string, reply *dns.Msg) {
		if zone[name] == nil {
			reply.Rcode = dns.RcodeNameError
		}
		for _, rr := range records(zone[name]...) {
			if rr.Header().Rrtype == dns.TypeSOA {
				reply.Ns = append(reply.Ns, rr)
			} else {
				reply.Answer = append(reply.Answer, rr)
			}
		}
		reply.Extra = records(name + " 300 A 203.0.113.8")
	}).addr), task)
	if ttl := e.expect("udp", "chain.ok.test", dns.TypeA, found).Answer[0].Header().Ttl; ttl > 20 {
		t.Errorf("TTL %d is longer than the chain's shortest", ttl)
	}
	e.expect("udp", "partial.ok.test", dns.TypeA, "NOERROR 198.51.100.2")
	e.expect("udp", "empty.ok.test", dns.TypeA, "NOERROR")
	e.expect("udp", "dangling.ok.test", dns.TypeA, "NXDOMAIN")
	e.expect("udp", "loop.ok.test", dns.TypeA, "SERVFAIL")
	e.expect("udp", "unrelated.ok.test", dns.TypeA, "NOERROR")
	if _, learned := task.seen(); fmt.Sprint(learned) != "[198.51.100.1 198.51.100.2]" {
		t.Errorf("learned %v", learned)
	}
}

func TestAnswerTooLargeForUDP(t *testing.T) {
	e := serve(t, newResolver(t, startUpstream(t, func(name string, reply *dns.Msg) {
		for i := range 200 {
			reply.Answer = append(reply.Answer, records(fmt.Sprintf("%s 300 AAAA 2001:db8::%x", name, i))...)
		}
	}).addr), &fakeTask{})
	for size, limit := range map[uint16]int{0: 512, 100: 512, 1232: 1232, 65535: maxDatagram} {
		c, q := e.dial("udp"), queryFor("big.ok.test", dns.TypeAAAA)
		if size > 0 {
			q.SetEdns0(size, false)
		}
		reply := exchange(t, c, q)
		if reply.Compress = true; !reply.Truncated || reply.Len() > limit || reply.Len() <= limit-28 {
			t.Errorf("size %d: got %d bytes, truncated %t", size, reply.Len(), reply.Truncated)
		}
	}
	if reply := exchange(t, e.dial("tcp"), queryFor("big.ok.test", dns.TypeAAAA)); reply.Truncated || len(reply.Answer) != 200 {
		t.Errorf("over TCP: %d addresses, truncated %t", len(reply.Answer), reply.Truncated)
	}
}

func TestUpstreamsAreTriedInTurn(t *testing.T) {
	silent, _ := listenPair(t)
	failing := startUpstream(t, func(_ string, reply *dns.Msg) { reply.Rcode = dns.RcodeRefused })
	confused := startUpstream(t, func(name string, reply *dns.Msg) {
		reply.Question[0].Name, reply.Answer = "other.test.", records(name+" 300 A 203.0.113.6")
	})
	r := newResolver(t, silent.LocalAddr().String(), failing.addr, confused.addr, startUpstream(t, oneAddress).addr)
	serve(t, r, &fakeTask{}).expect("udp", "a.ok.test", dns.TypeA, found)
	serve(t, newResolver(t, failing.addr), &fakeTask{}).expect("udp", "a.ok.test", dns.TypeA, "SERVFAIL")
}

func TestCacheRespectsTTLs(t *testing.T) {
	up := startUpstream(t, func(name string, reply *dns.Msg) {
		if ttl, _, _ := strings.Cut(name, "."); ttl == "gone" {
			reply.Rcode, reply.Ns = dns.RcodeNameError, records("ok.test. 300 SOA ns. mail. 1 1 1 1 40")
		} else {
			reply.Answer = records(name + " " + ttl + " A 198.51.100.1")
		}
	})
	r := newResolver(t, up.addr)
	for range 3 {
		e := serve(t, r, &fakeTask{})
		e.expect("udp", "40.ok.test", dns.TypeA, found)
		e.expect("udp", "gone.ok.test", dns.TypeA, "NXDOMAIN")
		e.expect("udp", "0.ok.test", dns.TypeA, found)
	}
	if got := len(up.queries()); got != 1+1+3 {
		t.Errorf("upstream got %d queries, want one for each cached name and three for TTL 0", got)
	}
	for _, name := range []string{"40.ok.test", "gone.ok.test"} {
		if _, ok := r.known(question{name, dns.TypeA}, time.Now().Add(40*time.Second)); ok {
			t.Errorf("%s outlives its TTL", name)
		}
	}
}

func TestOneFlightServesAllAndOutlivesItsStarter(t *testing.T) {
	c, q, gate, fetches := newCache(), question{"a.ok.test", dns.TypeA}, make(chan struct{}), 0
	fetch := func() answer {
		<-gate
		fetches++
		return answer{rcode: dns.RcodeNameError, expires: time.Now().Add(time.Hour)}
	}
	c.join(q, fetch)
	second := c.join(q, fetch)
	close(gate)
	<-second.done
	late := c.join(q, fetch)
	if <-late.done; fetches != 1 || second.answer.rcode != dns.RcodeNameError || late.answer.rcode != dns.RcodeNameError {
		t.Errorf("%d fetches gave %v and %v", fetches, second.answer, late.answer)
	}
}

func TestCacheIsBoundedAndKeepsWhatIsInUse(t *testing.T) {
	c, now, hot := newCache(), time.Now(), question{"hot.ok.test", dns.TypeA}
	a := answer{expires: now.Add(time.Hour)}
	c.putLocked(hot, a)
	for i := range 200_000 {
		c.putLocked(question{fmt.Sprint(i), dns.TypeA}, a)
		if _, ok := c.get(hot, now); !ok {
			t.Fatalf("a name in use was evicted after %d others", i)
		}
	}
	if n := len(c.young) + len(c.old); n > 60_000 {
		t.Errorf("the cache holds %d answers", n)
	}
}
