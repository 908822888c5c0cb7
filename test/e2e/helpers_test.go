package e2e

import (
	"errors"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// ratchetTemplate loses cut.test at the label "protected", and everything at
// "secret". Its destinations are those of twoEchoes.
const ratchetTemplate = `
egress:
  kept: {to: ["tcp://kept.test:7"]}
  cut: {to: ["tcp://cut.test:7"]}
ratchet:
  restricted: {after: [protected], keep: [kept]}
  sealed: {after: [secret], keep: []}
`

const keptEcho, cutEcho = "tcp://kept.test:7", "tcp://cut.test:7"

// start gives a parallel test its own network and daemon.
func start(t *testing.T, options lab.Options) *lab.Papd {
	t.Helper()
	t.Parallel()
	return lab.Start(t, options)
}

// withTemplate installs text as the template "job".
func withTemplate(text string) lab.Options {
	return lab.Options{Templates: map[string]string{"job": text}}
}

// echoAt starts an echo server on port 7 of an address, and names it.
func echoAt(p *lab.Papd, name, address string) *lab.Server {
	p.DNS.Set(name, address)
	return p.TCP(net.JoinHostPort(address, "7"))
}

func twoEchoes(p *lab.Papd) (kept, cut *lab.Server) {
	return echoAt(p, "kept.test", "203.0.113.1"), echoAt(p, "cut.test", "203.0.113.2")
}

func reaches(t *testing.T, probe *lab.Probe, destinations ...string) {
	t.Helper()
	for _, destination := range destinations {
		if err := probe.Reach(destination); err != nil {
			t.Errorf("%s should work: %v", destination, err)
		}
	}
}

func cannotReach(t *testing.T, probe *lab.Probe, destinations ...string) {
	t.Helper()
	for _, destination := range destinations {
		refused(t, destination, probe.Reach(destination))
	}
}

// refused wants an outright error. A time-out is not a proper denial.
func refused(t *testing.T, what string, err error) {
	t.Helper()
	if err == nil || errors.Is(err, lab.ErrNoAnswer) || strings.Contains(err.Error(), "timeout") {
		t.Errorf("%s should be refused, but gave: %v", what, err)
	}
}

// open returns a connection that has been seen to work.
func open(t *testing.T, probe *lab.Probe, destination string) net.Conn {
	t.Helper()
	conn, err := probe.Open(destination)
	lab.Check(t, err)
	lab.Check(t, lab.RoundTrip(conn, "before"))
	return conn
}

func lookup(t *testing.T, probe *lab.Probe, name string) []string {
	t.Helper()
	addresses, err := probe.Lookup(name)
	lab.Check(t, err)
	return addresses
}

// arrivals wants exactly so many connections or datagrams at a server.
func arrivals(t *testing.T, server *lab.Server, want int) {
	t.Helper()
	server.WaitConns(want)
	if conns := server.Conns(); len(conns) != want {
		t.Errorf("%s should have had %d arrivals, but had %v", server.Address, want, conns)
	}
}

func neverSaw(t *testing.T, server *lab.Server, text string) {
	t.Helper()
	if server.Saw(text) {
		t.Errorf("%q reached %s: %v", text, server.Address, server.Conns())
	}
}

func neverAsked(t *testing.T, p *lab.Papd, part string) {
	t.Helper()
	for _, query := range p.DNS.Queries() {
		if strings.Contains(query.Name, part) {
			t.Errorf("a query for %q left the host", query.Name)
		}
	}
}

// exits wants a status, and each of the words on standard error.
func exits(t *testing.T, result lab.Result, status int, words ...string) {
	t.Helper()
	if result.Status != status {
		t.Errorf("want status %d, got %v", status, result)
	}
	lab.Contains(t, result.Stderr, words...)
}

// fails wants an orderly failure that explains itself with each of the words.
func fails(t *testing.T, result lab.Result, words ...string) {
	t.Helper()
	if result.Status <= 0 || result.Stderr == "" {
		t.Errorf("want a failure with a message, got %v", result)
	}
	lab.Contains(t, result.Stderr, words...)
}

// sameSet ignores order and repeats.
func sameSet(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	set := func(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }
	if !slices.Equal(set(got), set(want)) {
		t.Errorf("%s: got %q, want %q", what, set(got), set(want))
	}
}

// count adds up the occurrences of the events with a reason.
func count(events []event.Event, reason event.Reason) (total uint64) {
	for _, e := range events {
		if e.Reason == reason {
			total += e.Occurrences()
		}
	}
	return total
}

func tasksOf(events []event.Event) (ids []string) {
	for _, e := range events {
		if e.Task != "" {
			ids = append(ids, e.Task)
		}
	}
	return ids
}
