package containers

import (
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

func TestRealProgramContainerOutlivesTheDaemon(t *testing.T) {
	for name, begin := range map[string]func(c *container) *lab.Probe{
		"hook": func(c *container) *lab.Probe { return c.hooked("--template", "job").create().start() },
		"attach": func(c *container) *lab.Probe {
			c.mustAttach(c.emptyCgroup(c.id))
			probe := c.create().start()
			c.awaitDNS(probe)
			return probe
		},
	} {
		t.Run(name, func(t *testing.T) {
			withEachRuntime(t, func(t *testing.T, h *host) {
				c := h.newContainer("lasting")
				probe := begin(c)
				id := c.task().ID
				spared, revoked := h.open(probe, named), h.open(probe, cut)
				h.Kill()
				h.cannotReach(probe, denied)
				lab.Check(t, lab.RoundTrip(spared, "with no daemon"))

				h.Start()
				h.confined(probe)
				h.cuts(id, probe, revoked)
				h.Kill()
				h.Start()
				h.cannotReach(probe, cut)
				h.confined(probe)
				lab.Check(t, lab.RoundTrip(spared, "with a third"))

				h.Kill()
				lab.Check(t, c.cgroup().Kill())
				h.Start()
				h.WaitEvent(id, "", event.Exited)
			})
		})
	}
}

func TestRealProgramContainerStartsWithNoDaemon(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, h *host) {
		c := h.newContainer("late")
		id := h.mustAttach(h.emptyCgroup(c.id))
		h.Kill()
		h.Start() // an empty cgroup goes on waiting
		h.Kill()
		probe := c.create().start()
		h.cannotReach(probe, denied)
		conn := h.open(probe, cut)

		h.Start()
		h.awaitDNS(probe)
		h.cuts(id, probe, conn)
	})
}

func TestRealProgramUnloadEndsAContainer(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, h *host) {
		c := h.newContainer("unloaded").hooked("--template", "job").create()
		probe := c.start()
		h.Kill()
		fails(t, h.Run("unload", "--config", h.Config), "--force")
		lab.Check(t, probe.Reach(kept))
		h.Must("unload", "--force", "--config", h.Config)
		lab.Equal(t, "it has processes", c.cgroup().Populated(), false)
	})
}
