package containers

import (
	"errors"
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

func TestRealProgramAttachAnEmptyCgroup(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, h *host) {
		id := h.mustAttach(h.emptyCgroup("parent"))
		c := h.newContainer("child")
		c.spec.Linux.CgroupsPath = "/parent/child"
		probe := c.create().start()
		h.cannotReach(probe, denied)
		h.awaitDNS(probe)
		h.confined(probe)

		// Freezing wakes the daemon, which must not mind the sockets by now.
		conn := h.open(probe, cut)
		for _, frozen := range []string{"1", "0"} {
			lab.Check(t, c.cgroup().Parent().Set("cgroup.freeze", frozen))
		}
		h.cuts(id, probe, conn)

		c.do("delete", "--force")
		h.WaitEvent(id, "", event.Exited)

		// The cgroup stays shut until it is attached again.
		probe = c.create().start()
		h.cannotReach(probe, kept)
		c.do("delete", "--force")
		h.mustAttach(c.cgroup().Parent())
		probe = c.create().start()
		h.awaitDNS(probe)
		h.confined(probe)
	})
}

func TestRealProgramAttachACreatedContainer(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, h *host) {
		c := h.newContainer("created").create()
		fails(t, h.Command("task", "attach", "--cgroup", string(c.cgroup()), "--template", "job").As(lab.Alice).Run(), "only root")
		id := h.mustAttach(c.cgroup())
		fails(t, h.attach(c.cgroup()), id)
		probe := c.start()
		h.confined(probe)
		h.cuts(id, probe, h.open(probe, cut))
	})
}

func TestRealProgramAttachRefusesAContainerWithAConnection(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, h *host) {
		c := h.newContainer("running").create()
		conn := h.open(c.start(), denied)
		fails(t, h.attach(c.cgroup()), "attach before the container starts")
		lab.Check(t, lab.RoundTrip(conn, "untouched"))
	})
}

func TestAttachRefusesWhatIsNotItsToTake(t *testing.T) {
	t.Parallel()
	h := newBareHost(t)
	fails(t, h.attach(h.tree.Join("missing")), "make the cgroup first")
	fails(t, h.Run("task", "attach", "--cgroup", h.Cgroup, "--template", "job"), "papd's own cgroup")

	dir := h.emptyCgroup("outer/taken")
	id := h.mustAttach(dir)
	probe := h.ProbeIn(string(dir))
	inner := h.emptyCgroup("outer/taken/inner")
	fails(t, h.attach(inner), id)
	fails(t, h.attach(dir.Parent()), id)

	other := *h
	other.Papd = h.NewPapd(lab.Options{Templates: map[string]string{"job": `egress: {all: {to: "` + denied + `"}}`}})
	other.Start()
	fails(t, other.attach(dir), "another instance")
	fails(t, other.attach(inner), "a cgroup above it")
	fails(t, other.attach(dir.Parent()), string(dir))
	h.confined(probe)

	// Its own programs, left on a cgroup above, would judge each packet twice.
	h.Must("task", "end", id)
	fails(t, h.attach(inner), "a cgroup above it")
	lab.Equal(t, "tasks", len(h.tasks())+len(other.tasks()), 0)
}

// The name may be someone else's by the time that the task ends.
func TestTaskEndsWithItsCgroupAndSparesTheNext(t *testing.T) {
	t.Parallel()
	h := newBareHost(t)
	dir := h.emptyCgroup("reused")
	id := h.mustAttach(dir)
	lab.Check(t, errors.Join(dir.Remove(), dir.Make()))
	stranger := h.ProbeIn(string(dir))
	h.WaitEvent(id, "", event.Exited)
	h.Must("unload", "--force", "--config", h.Config)
	lab.Check(t, stranger.Reach(denied))
}
