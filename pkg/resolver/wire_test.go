package resolver

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/miekg/dns"
)

func packed(t testing.TB, change func(*dns.Msg)) []byte {
	q := queryFor("A.ok.test", dns.TypeA)
	change(q)
	msg, err := q.Pack()
	check(t, err)
	return msg
}

// faultyQueries maps response codes to queries that deserve them.
func faultyQueries(t testing.TB) map[int][][]byte {
	good := packed(t, func(*dns.Msg) {})
	return map[int][][]byte{
		dns.RcodeFormatError: {
			good[:headerBytes], good[:len(good)-1],
			slices.Concat(good[:headerBytes], []byte{0xc0, headerBytes, 0, 1, 0, 1}),
			slices.Concat(good[:headerBytes], slices.Repeat([]byte{1, 'a'}, 128), []byte{0, 0, 1, 0, 1}),
			packed(t, func(q *dns.Msg) { q.Question = append(q.Question, q.Question[0]) }),
			packed(t, func(q *dns.Msg) { q.Answer = records("a. A 203.0.113.1") }),
			packed(t, func(q *dns.Msg) { q.SetEdns0(512, false) })[:len(good)+5],
		},
		dns.RcodeRefused: {
			packed(t, func(q *dns.Msg) { q.Opcode = dns.OpcodeUpdate }),
			packed(t, func(q *dns.Msg) { q.Question[0].Qclass = dns.ClassCHAOS }),
		},
		dns.RcodeBadVers: {packed(t, func(q *dns.Msg) { q.SetEdns0(512, false).IsEdns0().SetVersion(1) })},
	}
}

func TestFaultyQueries(t *testing.T) {
	up := startUpstream(t, oneAddress)
	e := serve(t, newResolver(t, up.addr), &fakeTask{})
	for _, network := range []string{"udp", "tcp"} {
		c := e.dial(network)
		for rcode, messages := range faultyQueries(t) {
			for _, msg := range messages {
				_, err := c.Write(msg)
				check(t, err)
				if reply, err := c.ReadMsg(); err != nil || reply.Rcode != rcode {
					t.Errorf("%x: got %v, %v, want code %d", msg, reply, err, rcode)
				}
			}
		}
	}
	c := e.dial("udp")
	for _, ignored := range [][]byte{{}, {1, 2, 3}, packed(t, func(q *dns.Msg) { q.Response = true })} {
		_, err := c.Write(ignored)
		check(t, err)
	}
	if exchange(t, c, queryFor("twin.ok.test", dns.TypeA)); len(up.queries()) != 1 {
		t.Errorf("upstream got %v, want the well-formed twin alone", up.queries())
	}
}

// FuzzQuery holds the parser and the reply writer against miekg/dns.
func FuzzQuery(f *testing.F) {
	f.Add(packed(f, func(*dns.Msg) {}), uint8(1))
	f.Add(packed(f, func(q *dns.Msg) { q.SetQuestion(`\000\..test.`, dns.TypeAAAA).SetEdns0(700, true) }), uint8(200))
	for _, messages := range faultyQueries(f) {
		for _, msg := range messages {
			f.Add(msg, uint8(0))
		}
	}
	f.Fuzz(func(t *testing.T, msg []byte, count uint8) {
		q, ok := parseQuery(msg)
		if !ok {
			return
		}
		var addrs []netip.Addr
		if q.fault == 0 {
			addrs = slices.Repeat(loopback(q.qtype).addrs, int(count))
		}
		wire := q.appendReply(nil, q.fault, addrs, 70_000)
		var reply dns.Msg
		check(t, reply.Unpack(wire))
		if len(wire) > q.size || reply.Id != q.id || reply.Rcode != q.fault || reply.Truncated != (len(reply.Answer) < len(addrs)) {
			t.Fatalf("%+v got %d bytes: %v", q, len(wire), &reply)
		}
		if q.fault == 0 && (question{canonical(reply.Question[0].Name), reply.Question[0].Qtype}) != q.question {
			t.Fatalf("decided on %v but answered %v", q.question, reply.Question)
		}
		for _, rr := range reply.Answer {
			if h := rr.Header(); h.Name != reply.Question[0].Name || h.Rrtype != q.qtype || h.Ttl != 70_000 {
				t.Fatalf("%v answers %v", rr, reply.Question)
			}
		}
	})
}
