package e2e

import (
	"net"
	"testing"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

func ratchet(t *testing.T, p *lab.Papd, task, label string) client.Transition {
	t.Helper()
	return lab.Decode[client.Transition](t, p.Must("task", "ratchet", task, "--label", label, "--json"))[0]
}

// isCut wants a connection to be dead, and nothing more to arrive over it.
func isCut(t *testing.T, conn net.Conn, server *lab.Server) {
	t.Helper()
	refused(t, "a write after the transition", lab.RoundTrip(conn, "after"))
	seen := server.Wait("the connection to close", func(c lab.Conn) bool {
		return c.Remote == conn.LocalAddr().String() && c.Closed
	})
	lab.Lacks(t, string(seen.Data), "after")
}

func TestTransitionClosesBusyAndIdleConnections(t *testing.T) {
	p := start(t, withTemplate(`
egress:
  kept: {to: ["tcp://kept.test:7"]}
  cut: {to: ["tcp://cut.test:7", "tcp://cut.test:9", "udp://cut.test:7", "tcp://[2001:db8:1::2]:7"]}
ratchet: {restricted: {after: [protected], keep: [kept]}}
`))
	_, cut := twoEchoes(p)
	sink, six, datagrams := p.Serve(p.World, ":9", lab.Discard), p.TCP("[2001:db8:1::2]:7"), p.UDP(cut.Address)
	probe, bystander := p.Probe("--template", "job"), p.Probe("--template", "job")
	kept, untouched := open(t, probe, keptEcho), open(t, bystander, cutEcho)
	idle, idle6, udp := open(t, probe, cutEcho), open(t, probe, "tcp://"+six.Address), open(t, probe, "udp://cut.test:7")
	busy, err := probe.Dial("tcp", "cut.test:9")
	lab.Check(t, err)
	writer, reader := make(chan error, 1), make(chan error, 1)
	go func() { writer <- busy.Repeat([]byte("busy ")) }()
	go func() {
		_, err := idle.Read(make([]byte, 1))
		reader <- err
	}()
	sink.WaitText("busy busy")

	transition := ratchet(t, p, probe.ID, "protected")
	if transition.Closed < 3 {
		t.Errorf("closed %d connections, want at least the three of TCP", transition.Closed)
	}
	isCut(t, busy, sink)
	refused(t, "the busy writer", <-writer)
	refused(t, "the blocked reader", <-reader)
	isCut(t, idle, cut)
	isCut(t, idle6, six)
	refused(t, "a datagram", lab.RoundTrip(udp, "after"))
	cannotReach(t, probe, cutEcho, "tcp://"+cut.Address)

	lab.Check(t, lab.RoundTrip(kept, "still here"))
	lab.Check(t, lab.RoundTrip(untouched, "still here"))
	reaches(t, probe, keptEcho)
	reaches(t, bystander, cutEcho, "udp://cut.test:7")
	arrivals(t, cut, 3)
	neverSaw(t, datagrams, "after")
	lab.Equal(t, "operation", p.WaitEvent(probe.ID, "tcp://cut.test:9", event.Ratcheted).Operation, event.Close)
	lab.Equal(t, "the bystander's state", p.Task(bystander.ID).State, "baseline")
}

func TestTwoNamesOnOneAddressOneRevoked(t *testing.T) {
	p := start(t, withTemplate(`
egress: {kept: {to: kept.test}, cut: {to: cut.test}}
ratchet: {restricted: {after: protected, keep: kept}}
`))
	p.DNS.Set("kept.test", "203.0.113.1")
	p.DNS.Set("cut.test", "203.0.113.1")
	server := p.TLS(":443")
	probe := p.Probe("--template", "job")
	kept, cut := open(t, probe, "tls://kept.test:443"), open(t, probe, "tls://cut.test:443")

	lab.Equal(t, "connections closed", ratchet(t, p, probe.ID, "protected").Closed, 1)
	before := server.Bytes()
	isCut(t, cut, server)
	_, err := probe.DialTLS("203.0.113.1:443", "cut.test")
	refused(t, "the revoked name at the kept address", err)
	lab.Equal(t, "bytes at the server", server.Bytes(), before)
	lab.Check(t, lab.RoundTrip(kept, "still here"))
	reaches(t, probe, "tls://kept.test:443")
}

func TestRatchetCommand(t *testing.T) {
	p := start(t, withTemplate(ratchetTemplate))
	twoEchoes(p)
	probe := p.Probe("--template", "job")

	fails(t, p.Run("task", "ratchet", probe.ID, "--label", "protectd"), "protectd", "protected")
	fails(t, p.Run("task", "ratchet", probe.ID), "label")
	fails(t, p.Run("task", "ratchet", "no-such-task", "--label", "protected"), "no-such-task")
	lab.Equal(t, "version after the errors", p.Task(probe.ID).Version, 1)
	reaches(t, probe, cutEcho)

	for _, changed := range []bool{true, false} {
		got := ratchet(t, p, probe.ID, "protected")
		lab.Equal(t, "changed", got.Changed, changed)
		lab.Equal(t, "state", got.State, "restricted")
		lab.Equal(t, "version", got.Version, 2)
		sameSet(t, "live", got.Live, "kept")
		sameSet(t, "removed", got.Removed, "cut")
	}
	events := p.Events("--task", probe.ID)
	lab.Equal(t, "transitions in the log", count(events, event.Labelled), 1)
	sameSet(t, "removed, in the log", p.WaitEvent(probe.ID, "", event.Labelled).Removed, "cut")
	reaches(t, probe, keptEcho)

	lab.Contains(t, p.Must("task", "ratchet", probe.ID, "--label", "secret"), "sealed")
	lab.Equal(t, "version", ratchet(t, p, probe.ID, "protected").Version, 3)
	cannotReach(t, probe, keptEcho, cutEcho)
}

func TestReportOffersNoLineForWhatTheRatchetRemoved(t *testing.T) {
	p := start(t, withTemplate(ratchetTemplate))
	_, cut := twoEchoes(p)
	probe := p.Probe("--template", "job")
	reaches(t, probe, cutEcho)
	ratchet(t, p, probe.ID, "protected")
	cannotReach(t, probe, cutEcho, "tcp://"+cut.Address)
	result := probe.Exit()
	exits(t, result, 0, "cut.test", "ratchet")
	lab.Lacks(t, result.Stderr, "--allow", "to:")
}
