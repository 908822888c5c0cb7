package kernel

import (
	"fmt"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/egress"
	"github.com/papd/papd/pkg/event"
)

func TestFlowLimitIsPerTask(t *testing.T) {
	b := newBench(t)
	server := b.TCP(site)
	const template = `egress: {a: {to: ["udp://198.51.100.7:5000", "tcp://198.51.100.7:443"]}}`
	full, other := b.start(t, template), b.start(t, template)
	send := func() (socket, error) {
		s, err := full.dial(unix.SOCK_DGRAM, netip.MustParseAddrPort("198.51.100.7:5000"))
		check(t, err)
		return s, s.write("x")
	}
	for range egress.MaxFlows - 1 {
		full.must(send())
	}
	last, err := send()
	check(t, err)

	excess, err := send()
	excess.close()
	failsWith(t, "one more over UDP", err, unix.EPERM)
	_, err = full.dial(unix.SOCK_STREAM, siteAddress)
	failsWith(t, "one more over TCP", err, unix.EPERM)
	check(t, other.must(other.dial(unix.SOCK_STREAM, siteAddress)).write("the other task"))
	last.close()
	check(t, full.must(full.dial(unix.SOCK_STREAM, siteAddress)).write("room again"))
	server.WaitText("the other task")
	server.WaitText("room again")
	equal(t, "connections", len(server.Conns()), 2)
	full.wasDenied(event.Limit, event.Limit)
}

func TestLearningLimitIsPerTask(t *testing.T) {
	const perName = 1024
	b := newBench(t)
	server := b.TCP(":5000")
	const template = `egress: {a: {to: ["tcp://*.many.test:5000"]}}`
	full, other := b.start(t, template), b.start(t, template)
	var addresses []string
	for i := range perName {
		addresses = append(addresses, fmt.Sprintf("2001:db8:1::1:%x", i))
	}
	resolve := func(k *task, i int) int {
		name := fmt.Sprintf("n%d.many.test", i)
		b.DNS.Set(name, addresses...)
		found, err := k.resolve(name, false)
		check(t, err)
		return len(found)
	}
	for i := range egress.MaxLearned / perName {
		equal(t, "addresses", resolve(full, i), perName)
	}
	equal(t, "addresses past the limit", resolve(full, 1000), 0)
	equal(t, "addresses of a name it knows", resolve(full, 0), perName)
	equal(t, "the other task's addresses", resolve(other, 1000), perName)
	check(t, full.must(full.dial(unix.SOCK_STREAM, netip.MustParseAddrPort("[2001:db8:1::1:0]:5000"))).write("its first address"))
	server.WaitText("its first address")
	full.wasDenied(event.Limit)
}
