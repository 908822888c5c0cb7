package containers

import (
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

func TestRealProgramRequestsOfAnObservedContainer(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, h *host) {
		// The container's own routes don't show that this is the host's.
		own, err := netlink.ParseAddr("203.0.113.3/32")
		lab.Check(t, err)
		lab.Check(t, h.Host.Do(func() error { return netlink.AddrAdd(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}, own) }))
		h.Install("web", `{mode: observe, egress: {web: {to: "http://named.test", paths: /twin}}}`)
		h.Must("reload")
		web := h.HTTP(":80", nil)

		c := h.newContainer("web").hooked("--template", "web").create()
		probe := c.start()
		h.cannotReach(probe, denied)
		lab.Check(t, probe.Reach(cut))
		h.WaitEvent(c.task().ID, cut, event.WouldDeny)
		for path, want := range map[string]string{"/twin": "hello from named.test", "/other": "reason: path"} {
			page, err := probe.Get("http://named.test" + path)
			lab.Check(t, err)
			lab.Contains(t, page, want)
		}
		lab.Equal(t, "requests", strings.Join(web.Requests(), " "), "named.test/twin")
		lab.Equal(t, "arrivals at the host's address", len(h.servers[denied].Conns()), 0)
	})
}
