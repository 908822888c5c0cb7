package crash

import (
	"encoding/json"
	"errors"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// The job has an address and a name to keep, and an address to lose.
const job = `
egress:
  kept: {to: ["tcp://203.0.113.1:7", "udp://203.0.113.1:7", "tcp://named.test:7", "tls://named.test:443"]}
  cut: {to: ["tcp://203.0.113.2:7"]}
ratchet:
  restricted: {after: [protected], keep: [kept]}
  sealed: {after: [secret], keep: []}
`

const (
	kept      = "tcp://203.0.113.1:7"
	cut       = "tcp://203.0.113.2:7"
	denied    = "tcp://203.0.113.3:7"
	named     = "tcp://named.test:7"
	keptUDP   = "udp://203.0.113.1:7"
	deniedUDP = "udp://203.0.113.3:7"
)

// A bench is an instance with the job installed, and a server at each destination.
type bench struct {
	*lab.Papd
	t       *testing.T
	api     *client.Client
	servers map[string]*lab.Server
}

// newBench leaves the daemon for the test to start.
func newBench(t *testing.T) *bench {
	t.Helper()
	t.Parallel()
	p := lab.NewNetwork(t).NewMachine(nil).NewPapd(lab.Options{Templates: map[string]string{"job": job}})
	p.DNS.Set("named.test", "203.0.113.4")
	return &bench{Papd: p, t: t, api: p.Client(), servers: map[string]*lab.Server{
		kept: p.TCP("203.0.113.1:7"), cut: p.TCP("203.0.113.2:7"), denied: p.TCP("203.0.113.3:7"), named: p.TCP("203.0.113.4:7"),
		keptUDP: p.UDP("203.0.113.1:7"), deniedUDP: p.UDP("203.0.113.3:7"),
	}}
}

func start(t *testing.T) *bench {
	t.Helper()
	b := newBench(t)
	b.Start()
	return b
}

// Start also drops the connections to the last daemon.
func (b *bench) Start() {
	b.t.Helper()
	b.api.Close()
	b.Papd.Start()
}

func (b *bench) restart() {
	b.t.Helper()
	b.Kill()
	b.Start()
}

// bare starts a task with no papd run, so that only the kernel and the daemon
// look after it.
func (b *bench) bare(request client.Dispatch) *lab.Probe {
	b.t.Helper()
	launch, err := b.api.Dispatch(b.t.Context(), request)
	lab.Check(b.t, err)
	probe := b.ProbeIn(launch.Cgroup)
	probe.ID = launch.ID
	return probe
}

func (b *bench) subtask(parent *lab.Probe, flags ...string) *lab.Probe {
	b.t.Helper()
	child, err := parent.Spawn(slices.Concat([]string{lab.PapdPath, "run"}, flags, []string{"--", lab.ProbePath})...)
	if err != nil {
		b.t.Fatalf("a sub-task with %q: %v: %v", flags, err, parent.Cmd.Output())
	}
	return child
}

func (b *bench) ratchet(id, label string) *client.Transition {
	b.t.Helper()
	transition, err := b.api.Ratchet(b.t.Context(), id, label)
	lab.Check(b.t, err)
	return transition
}

func (b *bench) tasks() (ids []string) {
	b.t.Helper()
	tasks, err := b.api.Tasks(b.t.Context())
	lab.Check(b.t, err)
	for _, task := range tasks {
		ids = append(ids, task.ID)
	}
	return ids
}

// log returns a task's events, or with no id everyone's.
func (b *bench) log(id string) (events []event.Event) {
	b.t.Helper()
	lab.Check(b.t, b.api.Log(b.t.Context(), client.LogQuery{Task: id}, func(line []byte) error {
		events = append(events, event.Event{})
		return json.Unmarshal(line, &events[len(events)-1])
	}))
	// The daemon gives its sub-tasks' too.
	return slices.DeleteFunc(events, func(e event.Event) bool { return id != "" && e.Task != id })
}

// open returns a connection that has been seen to work.
func (b *bench) open(probe *lab.Probe, destination string) net.Conn {
	b.t.Helper()
	conn, err := probe.Open(destination)
	lab.Check(b.t, err)
	lab.Check(b.t, lab.RoundTrip(conn, "before"))
	return conn
}

func (b *bench) reaches(probe *lab.Probe, destinations ...string) {
	b.t.Helper()
	for _, destination := range destinations {
		if err := probe.Reach(destination); err != nil {
			b.t.Errorf("%s should work: %v", destination, err)
		}
	}
}

// cannotReach wants the kernel's refusal, and nothing new at the other end.
func (b *bench) cannotReach(probe *lab.Probe, destinations ...string) {
	b.t.Helper()
	for _, destination := range destinations {
		before := len(b.servers[destination].Conns())
		if err := probe.Reach(destination); !errors.Is(err, syscall.EPERM) {
			b.t.Errorf("%s should be refused, but gave: %v", destination, err)
		}
		lab.Equal(b.t, "arrivals at "+destination, len(b.servers[destination].Conns()), before)
	}
}

// fails wants an orderly failure that explains itself with each of the words.
func fails(t *testing.T, result lab.Result, words ...string) {
	t.Helper()
	if result.Status <= 0 || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(result.Stderr, word) }) {
		t.Errorf("want a failure that says %q, got %v", words, result)
	}
}

func sameSet(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

// only returns the events of one operation.
func only(events []event.Event, operation event.Operation) []event.Event {
	return slices.DeleteFunc(slices.Clone(events), func(e event.Event) bool { return e.Operation != operation })
}
