package resolver

import (
	"net"
	"net/netip"
	"testing"

	"github.com/miekg/dns"

	"github.com/papd/papd/pkg/event"
)

// A quietTask allows everything and remembers nothing.
type quietTask struct{}

func (quietTask) Admit(string) event.Reason { return event.Granted }
func (quietTask) Record(Lookup)             {}

func (quietTask) StandIn(string) (netip.Addr, event.Reason) { return netip.Addr{}, event.Granted }

func (quietTask) Learn(_ string, addrs []netip.Addr) ([]netip.Addr, event.Reason) {
	return addrs, event.Granted
}

func BenchmarkCachedLookup(b *testing.B) {
	c, err := net.Dial("udp", serve(b, newResolver(b, startUpstream(b, oneAddress).addr), quietTask{}).addr)
	check(b, err)
	defer func() { _ = c.Close() }()
	msg, buf := packed(b, func(*dns.Msg) {}), make([]byte, dns.MinMsgSize)
	b.ReportAllocs()
	for b.Loop() {
		_, err := c.Write(msg)
		check(b, err)
		_, err = c.Read(buf)
		check(b, err)
	}
}
