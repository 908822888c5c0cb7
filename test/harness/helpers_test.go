package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
	"github.com/papd/papd/test/toolserver"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == toolserver.Role {
		toolserver.Main(os.Args[2:])
	} else if len(os.Args) > 1 && os.Args[1] == racerRole {
		race(os.Args[2:])
	}
	lab.Main(m)
}

const secret = toolserver.Secret

// kinds are the ways to reach the server "s".
var kinds = []string{"stdio-legacy", "stdio-modern", "http-legacy", "http-modern"}

// A bench is a daemon with the template "job", and the test server as "s".
type bench struct {
	*lab.Papd
	t *testing.T

	mu       sync.Mutex
	received []string
	// guard, if set, may answer an HTTP request before the server does.
	guard func(http.ResponseWriter, *http.Request) bool
}

// A setup says what a bench is made of. server holds more keys for "s", and config
// begins with more servers, indented.
type setup struct{ kind, template, server, config string }

func start(t *testing.T, s setup) *bench {
	t.Helper()
	t.Parallel()
	b := prepare(t, lab.NewNetwork(t).NewMachine(nil), s)
	b.Start()
	return b
}

func prepare(t *testing.T, m *lab.Machine, s setup) *bench {
	t.Helper()
	b := &bench{t: t}
	transport, era, _ := strings.Cut(s.kind, "-")
	declaration := fmt.Sprintf("command: [%s, %s, %s, /home/record], write: /home/record", lab.ProbePath, toolserver.Role, era)
	m.WriteFile(lab.Root, "/home/record", "")
	m.WriteFile(lab.Root, "/home/token", "\ufeffs3cr3t/T0ken+value\r\n")
	lab.Check(t, os.Chmod(m.Path("/home/record"), 0o666))
	if transport == "http" {
		declaration = `url: "https://tools.test/mcp"`
		server := &toolserver.Server{Modern: era == "modern", Record: b.note}
		m.DNS.Set("tools.test", "203.0.113.5")
		m.HTTPS("203.0.113.5:443", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if b.guard == nil || !b.guard(w, r) {
				server.ServeHTTP(w, r)
			}
		}))
	}
	b.Papd = m.NewPapd(lab.Options{
		Templates: map[string]string{"job": s.template},
		Config:    fmt.Sprintf("trust_roots: %s\nservers:\n  s: {%s, %s}\n%s", m.CAFile, declaration, s.server, s.config),
	})
	return b
}

// eachKind runs a test against every way to reach a server.
func eachKind(t *testing.T, s setup, test func(*testing.T, *bench)) {
	t.Parallel()
	for _, s.kind = range kinds {
		own := s
		t.Run(s.kind, func(t *testing.T) { test(t, start(t, own)) })
	}
}

func (b *bench) note(text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.received = append(b.received, text)
}

// arrivals counts the messages with that text which reached a server.
func (b *bench) arrivals(text string) (count int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, line := range slices.Concat(b.received, strings.Split(b.ReadFile("/home/record"), "\n")) {
		if strings.Contains(line, text) {
			count++
		}
	}
	return count
}

// helpers returns the cgroups of a task's harness and servers that have a process.
func (b *bench) helpers(task string) []cgroup.Dir {
	return slices.DeleteFunc(cgroup.Dir(b.Cgroup).Children(), func(dir cgroup.Dir) bool {
		return !strings.Contains(string(dir), task+"-") || !dir.Populated()
	})
}

// An agent is a task, with the Go client inside it.
type agent struct {
	*lab.Probe
	*client.Harness
	t *testing.T
}

func (b *bench) agent(flags ...string) *agent {
	b.t.Helper()
	return b.agentOf(b.Probe(append([]string{"--template", "job"}, flags...)...))
}

func (b *bench) agentOf(probe *lab.Probe) *agent {
	network, address := "unix", probe.Getenv("PAPD_HARNESS")
	if !lab.HasPathSockets() {
		network, address = "tcp", strings.TrimPrefix(probe.Getenv("PAPD_HARNESS_URL"), "http://")
	}
	dial := func(context.Context, string, string) (net.Conn, error) { return probe.Dial(network, address) }
	return &agent{probe, &client.Harness{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}, b.t}
}

// call returns the whole result of a call that must be allowed.
func (a *agent) call(name, args string) string {
	a.t.Helper()
	result, err := a.Call(a.t.Context(), name, json.RawMessage(args))
	if err != nil {
		a.t.Fatalf("%s %.200s: %v", name, args, err)
	}
	return string(result.Raw)
}

// refused returns the refusal of a call that must get one, for that reason.
func (a *agent) refused(name, args string, reason event.Reason, ran event.Ran) client.Refusal {
	a.t.Helper()
	result, err := a.Call(a.t.Context(), name, json.RawMessage(args))
	refusal, ok := errors.AsType[*client.Refusal](err)
	if !ok || refusal.Reason != reason || refusal.Ran != ran || strings.Contains(err.Error(), secret) {
		a.t.Errorf("%s %.200s: got %.200v, %v; want %s, ran %s", name, args, result, err, reason, ran)
		return client.Refusal{}
	}
	return *refusal
}

func (a *agent) toolNames() string {
	a.t.Helper()
	catalog, err := a.Tools(a.t.Context())
	lab.Check(a.t, err)
	var names []string
	for _, tool := range catalog.Tools {
		names = append(names, tool.Name)
	}
	return strings.Join(names, " ")
}
