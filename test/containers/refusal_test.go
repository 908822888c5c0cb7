package containers

import (
	"net"
	"os"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

// mockEngine makes a directory with a socket that has the name of Docker's.
func (h *host) mockEngine() string {
	h.t.Helper()
	dir, err := os.MkdirTemp(h.Dir, "engine")
	lab.Check(h.t, err)
	listener, err := net.Listen("unix", dir+"/docker.sock")
	lab.Check(h.t, err)
	h.t.Cleanup(func() { _ = listener.Close() })
	return dir
}

var bypasses = []struct {
	name, remedy string
	open         func(c *container)
}{
	{"raw", "--cap-drop NET_RAW", func(c *container) { c.grant("NET_RAW") }},
	{"net-admin", "--cap-drop NET_ADMIN", func(c *container) { c.grant("NET_ADMIN") }},
	{"sys-admin", "--cap-drop SYS_ADMIN", func(c *container) { c.grant("SYS_ADMIN") }},
	{"socket", "/engine it can start others: remove that --volume", func(c *container) { c.bind(c.mockEngine()+"/docker.sock", "/engine") }},
	{"socket-dir", "/host it can start others: remove that --volume", func(c *container) { c.bind(c.mockEngine(), "/host") }},
	{"host-pids", "remove --pid", func(c *container) { c.share(specs.PIDNamespace) }},
	{"host-cgroups", "add --cgroupns private", func(c *container) { c.share(specs.CgroupNamespace) }},
	{"cgroup-volume", "remove that --volume", func(c *container) { c.bind("/sys/fs/cgroup", "/cgroups") }},
}

func TestRealProgramHookRefusesBypasses(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, h *host) {
		for _, bypass := range bypasses {
			c := h.newContainer(bypass.name).script("echo ran").hooked("--template", "job")
			bypass.open(c)
			result := c.run()
			fails(t, result, "could bypass the filter", bypass.remedy)
			lab.Equal(t, bypass.name+"'s output", result.Stdout, "")
		}
		lab.Equal(t, "events besides the template's", len(h.Events()), 1)
	})
}

func TestRealProgramAttachRefusesBypasses(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, h *host) {
		for _, bypass := range bypasses {
			c := h.newContainer(bypass.name).script("true")
			bypass.open(c)
			fails(t, h.attach(c.create().cgroup()), "could bypass the filter", bypass.remedy)
			c.do("delete", "--force")
		}
		lab.Equal(t, "events besides the template's", len(h.Events()), 1)
	})
}

func TestRealProgramBypassInAnAttachedCgroupIsKilled(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, h *host) {
		c := h.newContainer("raw")
		c.grant("NET_RAW")
		id := h.mustAttach(h.emptyCgroup(c.id))
		c.create().command("start", c.id).Run() // the runtime may see it die
		if outcome := h.WaitEvent(id, "", event.Ended).Outcome; !strings.Contains(outcome, "--cap-drop NET_RAW") {
			t.Errorf("the task ended with %q", outcome)
		}
		lab.Eventually(t, "its processes to go", func() bool { return !c.cgroup().Populated() })
	})
}

// These look like bypasses, and are none.
func TestRealProgramOwnCgroupsAndSocketsAreAllowed(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, h *host) {
		c := h.newContainer("systemd-like").hooked("--template", "job")
		for i, mount := range c.spec.Mounts {
			if mount.Type == "cgroup" {
				c.spec.Mounts[i].Options = []string{"rw"}
			}
		}
		c.spec.Mounts = append(c.spec.Mounts, specs.Mount{Destination: "/run/dbus", Type: "tmpfs", Source: "tmpfs"})
		probe := c.create().start()
		lab.Check(t, probe.Listen("unix", "/run/dbus/system_bus_socket"))
		moved := probe.Exec("sh", "-c", "busybox mkdir /sys/fs/cgroup/sub && echo 1 >/sys/fs/cgroup/sub/cgroup.procs")
		lab.Equal(t, "moving to a cgroup of its own", moved, lab.Result{})
		h.confined(probe)

		// A new daemon vets the running container.
		h.Stop()
		h.Start()
		h.Stop()
		h.Start()
		h.confined(probe)
	})
}
