package lab

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/island"
)

// Options vary a [Papd].
type Options struct {
	// Templates are installed, by name.
	Templates map[string]string
	// Config is YAML to add to the configuration.
	Config string
	// HostResolver leaves dns.upstreams out, so that resolv.conf decides.
	HostResolver bool
	// Etc replaces files in the machine's /etc, by name.
	Etc map[string]string
}

// A Papd is one instance of papd on a machine.
type Papd struct {
	*Machine
	// These paths look the same from the machine and from the test.
	Config, Socket, StateDir, PolicyDir, Cgroup string
	// MetricsAddress is on the host's loopback.
	MetricsAddress string
	// Daemon is the latest `papd serve`.
	Daemon *Cmd
}

// Start builds a network, a machine and an instance, and starts its daemon.
func Start(t testing.TB, options Options) *Papd {
	t.Helper()
	p := NewNetwork(t).NewMachine(options.Etc).NewPapd(options)
	p.Start()
	return p
}

// NewPapd configures an instance that shares nothing with the machine's others.
func (m *Machine) NewPapd(options Options) *Papd {
	m.t.Helper()
	dir, err := os.MkdirTemp(m.Dir, "papd-lab-")
	Check(m.t, err)
	Check(m.t, os.Chmod(dir, 0o755))
	m.instances++
	p := &Papd{
		Machine: m, Config: dir + "/papd.yaml", Socket: dir + "/run/papd.sock",
		StateDir: dir + "/state", PolicyDir: dir + "/policy",
		Cgroup:         filepath.Join(CgroupRoot(m.t), filepath.Base(dir)),
		MetricsAddress: fmt.Sprint("127.0.0.1:", 9736+m.instances),
	}
	config := fmt.Sprintf("socket: %s\nstate_dir: %s\npolicy_dir: %s\ncgroup: %s\nmetrics: %s\n",
		p.Socket, p.StateDir, p.PolicyDir, filepath.Base(p.Cgroup), p.MetricsAddress)
	if !options.HostResolver {
		config += fmt.Sprintf("dns: {upstreams: [%q]}\n", island.DNSAddress)
	}
	Check(m.t, create(p.Config, config+options.Config))
	Check(m.t, os.Mkdir(p.PolicyDir, 0o755))
	for name, text := range options.Templates {
		p.Install(name, text)
	}
	m.t.Cleanup(p.remove)
	return p
}

func (p *Papd) remove() {
	if p.Daemon != nil {
		_ = p.Daemon.Process.Kill()
		if result := p.Daemon.Wait(); p.t.Failed() {
			p.t.Logf("the daemon said:\n%s", result.Stderr)
		}
	}
	if result := p.Run("unload", "--force", "--config", p.Config); result.Status != 0 || exists(p.Cgroup) {
		p.t.Errorf("papd unload --force should remove %s: %v", p.Cgroup, result)
	}
}

// For returns the same instance, failing t instead and ending with t what it
// starts. It is for subtests.
func (p *Papd) For(t testing.TB) *Papd {
	network, machine, papd := *p.Network, *p.Machine, *p
	network.t, machine.Network, papd.Machine = t, &network, &machine
	return &papd
}

// Install writes a template. The daemon reads it at its next start or reload.
func (p *Papd) Install(name, text string) {
	p.t.Helper()
	Check(p.t, create(filepath.Join(p.PolicyDir, name+".yaml"), text))
}

// Start starts the daemon and waits until it is ready.
func (p *Papd) Start() { p.StartWith() }

// StartWith is Start with NAME=VALUE pairs added to the daemon's environment.
func (p *Papd) StartWith(env ...string) {
	p.t.Helper()
	p.Daemon = p.Command("serve", "--config", p.Config).With(env...).Start()
	p.Daemon.WaitUntil("answer to papd task list", func() bool {
		conn, err := net.Dial("unix", p.Socket) // far cheaper than a process
		return err == nil && conn.Close() == nil && p.Run("task", "list").Status == 0
	})
}

// Stop asks the daemon to stop, and waits for it.
func (p *Papd) Stop() Result {
	p.t.Helper()
	p.Daemon.Signal(syscall.SIGTERM)
	return p.Daemon.Wait()
}

// Kill is kill -9 of the daemon.
func (p *Papd) Kill() {
	p.t.Helper()
	p.Daemon.Signal(syscall.SIGKILL)
	p.Daemon.Wait()
}

// Client returns a client that calls the daemon as root. It calls from outside the
// machine, so a dispatch needs NetworkOf: p.Daemon.Process.Pid.
func (p *Papd) Client() *client.Client {
	c := client.New(p.Socket)
	p.t.Cleanup(c.Close)
	return c
}

// Command prepares `papd ARGS` for this instance.
func (p *Papd) Command(args ...string) *Cmd {
	return p.Program(PapdPath, args...).With("PAPD_SOCKET=" + p.Socket)
}

// Run runs `papd ARGS` as root.
func (p *Papd) Run(args ...string) Result {
	p.t.Helper()
	return p.Command(args...).Run()
}

// Must runs `papd ARGS` as root, and returns its output if it succeeds.
func (p *Papd) Must(args ...string) string {
	p.t.Helper()
	return p.Command(args...).Must()
}

// Task returns what `papd task show` says.
func (p *Papd) Task(id string) client.Task {
	p.t.Helper()
	tasks := Decode[client.Task](p.t, p.Must("task", "show", "--json", id))
	if len(tasks) != 1 {
		p.t.Fatalf("papd task show %s gave %v", id, tasks)
	}
	return tasks[0]
}

// Harnesses returns the pids of a task's harnesses, or with no task of all.
func (p *Papd) Harnesses(task string) (pids []int) {
	for _, dir := range cgroup.Dir(p.Cgroup).Children() {
		for _, pid := range dir.Processes() {
			line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			if strings.Contains(filepath.Base(string(dir)), task+"-") && strings.HasSuffix(string(line), "\x00harness\x00") {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// Events returns what `papd log FILTERS` says.
func (p *Papd) Events(filters ...string) []event.Event {
	p.t.Helper()
	return Decode[event.Event](p.t, p.Must(append([]string{"log", "--json"}, filters...)...))
}

// WaitEvent returns the task's first event with this resource and reason, once
// there is one. An empty resource matches any.
func (p *Papd) WaitEvent(task, resource string, reason event.Reason) event.Event {
	p.t.Helper()
	var events []event.Event
	found := -1
	if !poll(func() bool {
		events = p.Events("--task", task)
		found = slices.IndexFunc(events, func(e event.Event) bool {
			return e.Reason == reason && (resource == "" || e.Resource == resource)
		})
		return found >= 0
	}) {
		p.t.Fatalf("no event for %q with reason %s in:\n%s", resource, reason, p.Must("log", "--task", task))
	}
	return events[found]
}

// Metric sums the series of a metric that have all the labels, each given as
// `name="value"`. There must be at least one.
func (p *Papd) Metric(name string, labels ...string) (sum float64) {
	p.t.Helper()
	page, found := p.Metrics(), false
	for line := range strings.Lines(page) {
		if !strings.HasPrefix(line, name+"{") && !strings.HasPrefix(line, name+" ") ||
			slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(line, label) }) {
			continue
		}
		fields := strings.Fields(line)
		value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
		Check(p.t, err)
		sum, found = sum+value, true
	}
	if !found {
		p.t.Fatalf("no series %s%v in:\n%s", name, labels, page)
	}
	return sum
}

// Metrics returns the whole metrics page.
func (p *Papd) Metrics() string {
	p.t.Helper()
	page, err := get(p.Host.DialContext, p.Network, "http://"+p.MetricsAddress+"/metrics")
	Check(p.t, err)
	return page
}

// get fetches a page over connections that dial makes.
func get(dial func(context.Context, string, string) (net.Conn, error), n *Network, url string) (string, error) {
	transport := &http.Transport{DialContext: dial, TLSClientConfig: n.clientConfig(""), DisableKeepAlives: true}
	response, err := (&http.Client{Transport: transport, Timeout: Patience}).Get(url)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	page, err := io.ReadAll(response.Body)
	return string(page), err
}
