package containers

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/test/lab"
)

// A host has an instance of papd and one runtime.
type host struct {
	*lab.Papd
	t       *testing.T
	runtime string
	// tree is all that the runtime sees of the machine's cgroups.
	tree    cgroup.Dir
	rootfs  string
	servers map[string]*lab.Server
}

// withEachRuntime runs a test on a host of its own for each.
func withEachRuntime(t *testing.T, test func(t *testing.T, h *host)) {
	t.Parallel()
	for _, runtime := range []string{"runc", "crun"} {
		t.Run(runtime, func(t *testing.T) {
			t.Parallel()
			test(t, newHost(t, runtime))
		})
	}
}

// newBareHost has no runtime yet.
func newBareHost(t *testing.T) *host {
	t.Helper()
	p := lab.Start(t, lab.Options{Templates: map[string]string{"job": job}})
	p.DNS.Set("named.test", "203.0.113.4")
	p.DNS.Set("unlisted.test", "203.0.113.3")
	return &host{Papd: p, t: t, tree: p.NewCgroup(), servers: map[string]*lab.Server{
		kept: p.TCP("203.0.113.1:7"), cut: p.TCP("203.0.113.2:7"), denied: p.TCP("203.0.113.3:7"), named: p.TCP("203.0.113.4:7"),
	}}
}

func newHost(t *testing.T, runtime string) *host {
	t.Helper()
	h := newBareHost(t)
	h.runtime, h.rootfs = runtime, h.Dir+"/rootfs"
	busybox, err := exec.LookPath("busybox")
	lab.Check(t, err)
	h.Program("install", "-D", busybox, h.rootfs+"/bin/busybox").Must()
	for _, applet := range []string{"sh", "nc", "nslookup", "true"} {
		lab.Check(t, os.Symlink("busybox", h.rootfs+"/bin/"+applet))
	}
	// Where Docker has its own resolver. Nothing listens there.
	h.WriteFile(lab.Root, h.rootfs+"/etc/resolv.conf", "nameserver 127.0.0.11\noptions timeout:30\n")
	return h
}

// command prepares a call of the runtime. With the tree as its cgroup mount it
// sees a host that has only v2, and enables no controller on the real one.
func (h *host) command(args ...string) *lab.Cmd {
	const script = `mount --bind "$0" /sys/fs/cgroup && exec "$@"`
	return h.Program("unshare", slices.Concat(
		[]string{"--mount", "sh", "-c", script, string(h.tree), h.runtime, "--root", h.Dir + "/runtime"}, args)...)
}

// A container is a bundle, and then what its runtime makes of it.
type container struct {
	*host
	id   string
	spec *specs.Spec
	// inside runs a function in its network namespace.
	inside   func(func() error) error
	greeting func() *lab.Probe
}

// newContainer describes one like Docker's, less NET_RAW, that runs a probe.
func (h *host) newContainer(id string) *container {
	capabilities := []string{
		"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FSETID", "CAP_FOWNER", "CAP_MKNOD", "CAP_SETGID", "CAP_SETUID",
		"CAP_SETFCAP", "CAP_SETPCAP", "CAP_NET_BIND_SERVICE", "CAP_SYS_CHROOT", "CAP_KILL", "CAP_AUDIT_WRITE",
	}
	c := &container{host: h, id: id, spec: &specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: h.rootfs},
		Process: &specs.Process{
			Args: []string{lab.ProbePath}, Cwd: "/", Env: []string{"PATH=/bin", "GORACE=atexit_sleep_ms=0"},
			Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Permitted: capabilities, Effective: capabilities},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs"},
			{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"ro"}},
			{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup", Options: []string{"ro"}},
		},
		Linux: &specs.Linux{CgroupsPath: "/" + id, Namespaces: []specs.LinuxNamespace{
			{Type: specs.PIDNamespace}, {Type: specs.NetworkNamespace}, {Type: specs.MountNamespace},
			{Type: specs.IPCNamespace}, {Type: specs.UTSNamespace}, {Type: specs.CgroupNamespace},
		}},
	}}
	// The probe may be linked with the C library.
	for _, path := range []string{lab.ProbePath, "/lib", "/lib64"} {
		if _, err := os.Stat(h.Path(path)); err == nil {
			c.bind(path, path)
		}
	}
	return c
}

func (c *container) bind(source, destination string) {
	c.spec.Mounts = append(c.spec.Mounts, specs.Mount{Destination: destination, Type: "bind", Source: source, Options: []string{"rbind", "ro"}})
}

// share leaves the container in its runtime's namespace of that kind.
func (c *container) share(kind specs.LinuxNamespaceType) {
	c.spec.Linux.Namespaces = slices.DeleteFunc(c.spec.Linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == kind })
}

func (c *container) grant(capability string) {
	sets := c.spec.Process.Capabilities
	all := slices.Concat(sets.Bounding, []string{"CAP_" + capability})
	sets.Bounding, sets.Permitted, sets.Effective = all, all, all
}

func (c *container) script(text string) *container {
	c.spec.Process.Args = []string{"sh", "-c", text}
	return c
}

// hooked adds papd hook, with these flags.
func (c *container) hooked(flags ...string) *container {
	c.spec.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{{
		Path: lab.PapdPath, Args: slices.Concat([]string{"papd", "hook"}, flags),
		Env: []string{"PAPD_SOCKET=" + c.Socket, "GORACE=atexit_sleep_ms=0"},
	}}}
	return c
}

func (c *container) cgroup() cgroup.Dir { return c.tree.Join(c.spec.Linux.CgroupsPath) }

func (c *container) bundle() string {
	c.t.Helper()
	text, err := json.Marshal(c.spec)
	lab.Check(c.t, err)
	dir := c.Dir + "/bundles/" + c.id
	c.WriteFile(lab.Root, dir+"/config.json", string(text))
	return dir
}

// run takes the container from creation to removal, with no link to the world.
func (c *container) run() lab.Result {
	c.t.Helper()
	return c.command("run", "--bundle", c.bundle(), c.id).Run()
}

// create makes the container and plugs it into the world.
func (c *container) create() *container {
	c.t.Helper()
	pidFile := c.bundle() + "/pid"
	result, greeting := c.command("create", "--bundle", c.bundle(), "--pid-file", pidFile, c.id).Create()
	if c.greeting = greeting; result.Status != 0 {
		c.t.Fatalf("create %s: %v", c.id, result)
	}
	if slices.Contains(c.spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.NetworkNamespace}) {
		var pid int
		_, err := fmt.Sscan(c.ReadFile(pidFile), &pid)
		lab.Check(c.t, err)
		c.inside = c.Plug(pid)
	}
	return c
}

// do has the runtime do something to the container.
func (c *container) do(verb ...string) {
	c.t.Helper()
	c.command(append(verb, c.id)...).Must()
}

func (c *container) start() *lab.Probe {
	c.t.Helper()
	c.do("start")
	return c.greeting()
}
