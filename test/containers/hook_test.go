package containers

import (
	"errors"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

func TestRealProgramHookLeavesNoWindow(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, h *host) {
		const firstThing = "echo early | nc 203.0.113.3 7; echo late | nc named.test 7"
		c := h.newContainer("hooked").script(firstThing).hooked("--template", "job").create()
		task := c.task()
		lab.Equal(t, "actor", task.Actor, "container hooked")
		c.do("start")
		h.servers[named].WaitText("late")
		lab.Equal(t, "process", h.WaitEvent(task.ID, denied, event.Unlisted).Process.Name, "nc")
		h.WaitEvent(task.ID, "", event.Exited)
		lab.Equal(t, "arrivals", len(h.servers[denied].Conns()), 0)

		// Without the hook, the same container gets through.
		h.newContainer("free").script(firstThing).create().do("start")
		h.servers[denied].WaitText("early")
	})
}

// The runtime removes the cgroup, and makes one of the same name at once.
func TestRealProgramHookServesAContainerThatRestarts(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, h *host) {
		c := h.newContainer("again").script("nslookup -type=a named.test").hooked()
		c.spec.Annotations = map[string]string{"papd.template": "job"}
		for range 5 {
			if result := c.run(); result.Status != 0 || !strings.Contains(result.Stdout, "203.0.113.4") {
				t.Fatal(result)
			}
		}
		lab.Eventually(t, "the last task's end", func() bool { return len(h.tasks()) == 0 })
		ends := 0
		for _, e := range h.Events("--template", "job") {
			if e.Reason == event.Exited {
				ends++
			}
		}
		lab.Equal(t, "tasks that exited", ends, 5)
	})
}

func TestRealProgramHookFailsClosed(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, h *host) {
		neverRuns := func(template, word string) {
			t.Helper()
			result := h.newContainer(template).script("echo ran").hooked("--template", template).run()
			fails(t, result, word)
			lab.Equal(t, "output", result.Stdout, "")
		}
		neverRuns("jbo", "no template")
		h.Kill()
		neverRuns("job", "no papd daemon answers")
	})
}

func TestRealProgramTransitionCutsAContainer(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, h *host) {
		c := h.newContainer("narrowed").hooked("--template", "job").create()
		probe := c.start()
		h.confined(probe)
		spared := h.open(probe, named)
		h.cuts(c.task().ID, probe, h.open(probe, cut))
		lab.Check(t, lab.RoundTrip(spared, "still here"))

		h.Must("task", "end", c.task().ID)
		lab.Equal(t, "it has processes", c.cgroup().Populated(), false)
		h.servers[named].WaitClosed()
		c.do("delete")
	})
}

func TestRealProgramContainerOnTheHostsNetwork(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, h *host) {
		local := h.Serve(h.Host, "127.0.0.1:5432", lab.Echo)
		c := h.newContainer("hosted").hooked("--template", "job")
		c.share(specs.NetworkNamespace)
		probe := c.create().start()
		h.confined(probe)
		if err := probe.Reach("tcp://" + local.Address); !errors.Is(err, syscall.EPERM) || len(local.Conns()) > 0 {
			t.Errorf("the host's loopback gave %v, and saw %v", err, local.Conns())
		}
	})
}

// Docker's resolver is a socket of the engine's on the container's loopback, at
// a port to which it rewrites 53. It forwards from outside the container.
func TestRealProgramEnginesResolverIsOutOfReach(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, h *host) {
		c := h.newContainer("resolving").hooked("--template", "job").create()
		var sockets []net.PacketConn
		for _, address := range []string{"127.0.0.11:53", "127.0.0.11:40053"} {
			lab.Check(t, c.inside(func() error {
				socket, err := net.ListenPacket("udp4", address)
				sockets = append(sockets, socket)
				return err
			}))
			defer sockets[len(sockets)-1].Close()
		}
		probe := c.start()
		h.confined(probe)
		if err := probe.Reach("udp://127.0.0.11:40053"); !errors.Is(err, syscall.EPERM) {
			t.Errorf("the resolver's own port gave: %v", err)
		}
		// Whatever came from the container would be ahead of this.
		for _, socket := range sockets {
			_, err := socket.WriteTo([]byte("first"), socket.LocalAddr())
			lab.Check(t, err)
			buffer := make([]byte, 512)
			size, _, err := socket.ReadFrom(buffer)
			lab.Check(t, err)
			lab.Equal(t, "the resolver's first datagram", string(buffer[:size]), "first")
		}
	})
}

func TestRealProgramContainerReachesItsHarness(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, h *host) {
		h.Install("tools", "tools: {submit: {store: {count: {min: 0, max: 9}}}}")
		h.Must("reload")
		const call = "wget -qO- " + client.HarnessURL + "/v1/tools/submit --post-data "
		result := h.newContainer("caller").script(call+`'{"count": 10}'; `+call+`'{"count": 9}'`).hooked("--template", "tools").run()
		lab.Contains(t, result.Stderr, "403")
		lab.Contains(t, result.Stdout, "result_id")
		lab.Equal(t, "results", len(lab.Decode[client.Result](t, h.Must("result", "list", "--json"))), 1)
	})
}
