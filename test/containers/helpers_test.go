package containers

import (
	"errors"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const job = `
egress:
  kept: {to: ["tcp://203.0.113.1:7", "tcp://named.test:7"]}
  cut: {to: ["tcp://203.0.113.2:7"]}
ratchet:
  restricted: {after: [protected], keep: [kept]}
`

const (
	kept   = "tcp://203.0.113.1:7"
	cut    = "tcp://203.0.113.2:7"
	denied = "tcp://203.0.113.3:7"
	named  = "tcp://named.test:7"
)

func (h *host) attach(dir cgroup.Dir) lab.Result {
	h.t.Helper()
	return h.Run("task", "attach", "--cgroup", string(dir), "--template", "job")
}

// mustAttach returns the task's id.
func (h *host) mustAttach(dir cgroup.Dir) string {
	h.t.Helper()
	result := h.attach(dir)
	if result.Status != 0 {
		h.t.Fatalf("attach %s: %v", dir, result)
	}
	return strings.TrimSpace(result.Stdout)
}

// emptyCgroup makes one, as for docker run --cgroup-parent.
func (h *host) emptyCgroup(name string) cgroup.Dir {
	h.t.Helper()
	dir := h.tree.Join(name)
	lab.Check(h.t, dir.Make())
	return dir
}

func (h *host) tasks() []client.Task {
	h.t.Helper()
	return lab.Decode[client.Task](h.t, h.Must("task", "list", "--json"))
}

// task returns the one live task of the container's cgroup.
func (c *container) task() client.Task {
	c.t.Helper()
	tasks := slices.DeleteFunc(c.tasks(), func(task client.Task) bool { return task.Cgroup != string(c.cgroup()) })
	if len(tasks) != 1 {
		c.t.Fatalf("want one task in %s, got %+v", c.cgroup(), c.tasks())
	}
	return tasks[0]
}

// awaitDNS waits for papd to find a container that was started after its attach.
func (h *host) awaitDNS(probe *lab.Probe) {
	h.t.Helper()
	lab.Eventually(h.t, "DNS in the container", func() bool {
		_, err := probe.Lookup("named.test")
		return err == nil
	})
}

// confined wants the job's rules to hold, for addresses and for names.
func (h *host) confined(probe *lab.Probe) {
	h.t.Helper()
	h.cannotReach(probe, denied)
	if addresses, err := probe.Lookup("unlisted.test"); err == nil || h.DNS.Asked("unlisted.test") {
		h.t.Errorf("an unlisted name gave %v, and the name server saw %v", addresses, h.DNS.Queries())
	}
	lab.Check(h.t, errors.Join(probe.Reach(kept), probe.Reach(named)))
}

// cannotReach wants the kernel's refusal, and nothing new at the other end.
func (h *host) cannotReach(probe *lab.Probe, destination string) {
	h.t.Helper()
	before := len(h.servers[destination].Conns())
	if err := probe.Reach(destination); !errors.Is(err, syscall.EPERM) {
		h.t.Errorf("%s should be refused, but gave: %v", destination, err)
	}
	lab.Equal(h.t, "arrivals at "+destination, len(h.servers[destination].Conns()), before)
}

// open returns a connection that has been seen to work.
func (h *host) open(probe *lab.Probe, destination string) net.Conn {
	h.t.Helper()
	conn, err := probe.Open(destination)
	lab.Check(h.t, err)
	lab.Check(h.t, lab.RoundTrip(conn, "before"))
	return conn
}

// cuts wants a transition to close conn, at both its ends.
func (h *host) cuts(id string, probe *lab.Probe, conn net.Conn) {
	h.t.Helper()
	transition, err := h.Client().Ratchet(h.t.Context(), id, "protected")
	lab.Check(h.t, err)
	lab.Equal(h.t, "closed", transition.Closed, 1)
	if err := lab.RoundTrip(conn, "revoked"); err == nil || errors.Is(err, lab.ErrNoAnswer) {
		h.t.Errorf("a revoked connection gave: %v", err)
	}
	h.servers[cut].WaitClosed()
	lab.Equal(h.t, "revoked data arrived", h.servers[cut].Saw("revoked"), false)
	h.cannotReach(probe, cut)
	h.confined(probe)
}

// fails wants an orderly failure that explains itself with each of the words.
func fails(t *testing.T, result lab.Result, words ...string) {
	t.Helper()
	if result.Status <= 0 || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(result.Stderr, word) }) {
		t.Errorf("want a failure that says %q, got %v", words, result)
	}
}
