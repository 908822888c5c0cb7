package e2e

import (
	"net"
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/island"
	"github.com/papd/papd/test/lab"
)

func TestHostLoopbackNeedsAHostRule(t *testing.T) {
	p := start(t, lab.Options{})
	database, other := p.Serve(p.Host, ":5432", lab.Echo), p.Serve(p.Host, ":6379", lab.Echo)
	datagrams, remote := p.ServeUDP(p.Host, "127.0.0.1:5432"), p.TCP(":5432")

	closed := p.Probe()
	cannotReach(t, closed, "tcp://127.0.0.1:5432", "tcp://[::1]:5432", "udp://127.0.0.1:5432", "tcp://"+p.MetricsAddress)
	p.WaitEvent(closed.ID, "host://5432", event.Loopback)
	exits(t, closed.Exit(), 0, "--allow host://5432")

	probe := p.Probe("--allow", "host://5432")
	cannotReach(t, probe, "tcp://127.0.0.1:6379", "tcp://203.0.113.1:5432", "tcp://"+island.HostIPv4+":5432")
	reaches(t, probe, "tcp://127.0.0.1:5432", "tcp://[::1]:5432", "udp://127.0.0.1:5432")
	arrivals(t, database, 2)
	arrivals(t, datagrams, 1)
	arrivals(t, other, 0)
	arrivals(t, remote, 0)
}

func TestOneTasksLoopbackIsNotAnothers(t *testing.T) {
	p := start(t, lab.Options{})
	remote := p.TCP(":3000")
	owner, stranger := p.Probe(), p.Probe()
	lab.Check(t, owner.Listen("tcp", ":3000"))
	lab.Check(t, owner.Listen("udp", ":3000"))
	cannotReach(t, stranger, "tcp://127.0.0.1:3000", "udp://127.0.0.1:3000")
	cannotReach(t, owner, "tcp://203.0.113.1:3000")
	reaches(t, owner, "tcp://127.0.0.1:3000", "udp://127.0.0.1:3000")
	arrivals(t, remote, 0)
}

func TestListenLetsOnlyTheHostIn(t *testing.T) {
	p := start(t, withTemplate("listen: [3000]"))
	probe := p.Probe("--template", "job")
	lab.Check(t, probe.Listen("tcp", ":3000"))
	lab.Check(t, probe.Listen("tcp", ":3001"))

	// A dropped SYN tells its sender nothing, so the count shows when the
	// verdict has fallen.
	keptOut := func(from *island.Namespace, address string) {
		t.Helper()
		inbound := func() float64 { return p.Metric("papd_egress_denied_total", `reason="inbound"`) }
		before, connected := inbound(), make(chan net.Conn, 1)
		go func() {
			if conn, err := from.DialContext(t.Context(), "tcp", address); err == nil {
				connected <- conn
			}
		}()
		lab.Eventually(t, "a verdict on "+address, func() bool { return len(connected) > 0 || inbound() > before })
		t.Cleanup(func() { lab.Equal(t, "connections to "+address, len(connected), 0) })
	}
	keptOut(p.Host, "127.0.0.1:3001")
	keptOut(p.World, island.HostIPv4+":3000")
	cannotReach(t, p.Probe(), "tcp://127.0.0.1:3000")
	reaches(t, p.Program(lab.ProbePath).Probe(), "tcp://127.0.0.1:3000", "tcp://[::1]:3000")
	p.WaitEvent(probe.ID, "", event.Inbound)
}
