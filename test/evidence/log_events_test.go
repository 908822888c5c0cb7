package evidence

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

const loggedJob = `
egress:
  echo: {to: ["tcp://echo.test:7"]}
ratchet:
  restricted: {after: [protected], keep: []}
`

func startLogging(t *testing.T, config string) *lab.Papd {
	t.Helper()
	t.Parallel()
	p := lab.Start(t, lab.Options{Templates: map[string]string{"job": loggedJob}, Config: config})
	p.DNS.Set("echo.test", "203.0.113.1")
	p.TCP("203.0.113.1:7")
	return p
}

// liveATask runs one that is allowed, narrowed and then denied.
func liveATask(t *testing.T, p *lab.Papd, user lab.User) (id string) {
	t.Helper()
	probe := p.ProbeCommand("--template", "job").Sudo(user).Probe()
	lab.Check(t, probe.Reach("tcp://echo.test:7"))
	p.Must("task", "ratchet", probe.ID, "--label", "protected")
	lab.Equal(t, "it is cut off", probe.Reach("tcp://203.0.113.1:7") != nil, true)
	probe.Exit()
	return probe.ID
}

func ofOperation(events []event.Event, operations ...event.Operation) []event.Event {
	return slices.DeleteFunc(events, func(e event.Event) bool { return !slices.Contains(operations, e.Operation) })
}

func TestLogEventsAreValidByThePrintedSchema(t *testing.T) {
	p := startLogging(t, "")
	liveATask(t, p, lab.Alice)
	p.Probe()
	p.Kill()
	p.Install("job", "")
	p.Start()
	lines := p.Must("log", "--json") + p.Program(lab.PapdPath, "demo", "reconcile", "--json").Must()

	document, err := jsonschema.UnmarshalJSON(strings.NewReader(p.Must("log", "schema")))
	lab.Check(t, err)
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	lab.Check(t, compiler.AddResource("urn:papd:event:1", document))
	schema, err := compiler.Compile("urn:papd:event:1")
	lab.Check(t, err)
	validate := func(line string) error {
		record, err := jsonschema.UnmarshalJSON(strings.NewReader(line))
		lab.Check(t, err)
		return schema.Validate(record)
	}
	for line := range strings.Lines(lines) {
		if err := validate(line); err != nil {
			t.Errorf("%s%v", line, err)
		}
		lab.Equal(t, "a record with no verdict is refused", validate(strings.Replace(line, `"decision"`, `"other"`, 1)) != nil, true)
	}
	lab.Contains(t, lines, `"install"`, `"previous_policy"`, `"gap"`, `"readopt"`, `"resolve"`, `"connect"`, `"transition"`, `"read"`, `"release"`, `"end"`)
}

func TestLogSaysWhoChangedATemplate(t *testing.T) {
	p := startLogging(t, "")
	// As a login does, whoever runs the test.
	reloadAs := func(login uint32) *lab.Cmd {
		return p.Program("sh", "-ec", fmt.Sprintf("printf %d >/proc/self/loginuid; exec %s reload", login, lab.PapdPath)).With("PAPD_SOCKET=" + p.Socket)
	}
	const nobodyLoggedIn = 1<<32 - 1
	p.Install("job", loggedJob+"ttl: 5m\n")
	reloadAs(lab.Bob.UID).Sudo(lab.Alice).Must()
	p.Install("extra", "")
	reloadAs(nobodyLoggedIn).Sudo(lab.Alice).Must()
	p.Install("job", "# a comment changes nothing\n"+loggedJob+"ttl: 5m\n")
	p.Must("reload")
	p.Install("extra", "no such key: 1")
	lab.Equal(t, "a reload of a mistake fails", p.Run("reload").Status, 1)
	lab.Check(t, os.Remove(p.PolicyDir+"/extra.yaml"))
	reloadAs(nobodyLoggedIn).Must()
	p.Install("signalled", "")
	p.Daemon.Signal(syscall.SIGHUP)
	p.Daemon.WaitOutput("reloaded")
	p.Stop()
	p.Install("job", loggedJob)
	p.Start()

	var story []string
	changes := ofOperation(p.Events(), event.Install, event.Uninstall)
	for _, e := range changes {
		story = append(story, fmt.Sprint(e.Resource, " ", e.Reason, " by ", e.Principal, "/", e.Actor))
		lab.Equal(t, "resource", e.Resource, "template:"+e.Template)
	}
	lab.Equal(t, "changes", strings.Join(story, "\n"), `template:job added by /papd
template:job changed by user:bob/papd reload
template:extra added by user:alice/papd reload
template:extra removed by user:root/papd reload
template:signalled added by /SIGHUP
template:job changed by /papd`)
	first, second, last := changes[0], changes[1], changes[len(changes)-1]
	lab.Equal(t, "the digests chain", second.PreviousPolicy+last.PreviousPolicy+last.Policy, first.Policy+second.Policy+first.Policy)
	lab.Equal(t, "a task's digest", p.Task(p.Probe("--template", "job").ID).Policy, last.Policy)
	lab.Contains(t, last.Evidence, "start-up", "job.yaml was last written at")
}

func TestLogHasAGapForEachDowntime(t *testing.T) {
	p := startLogging(t, "")
	probe := p.Probe()
	for i, reason := range []event.Reason{event.Stopped, event.Killed} {
		up := time.Now().Add(-time.Second) // a file's time is coarse
		p.Must("task", "end", p.Probe().ID)
		if reason == event.Stopped {
			p.Stop()
		} else {
			p.Kill()
		}
		down := time.Now()
		p.Start()
		gaps, returns := ofOperation(p.Events(), event.Gap), ofOperation(p.Events("--task", probe.ID), event.Readopt)
		if len(gaps) != i+1 || gaps[i].Reason != reason || gaps[i].Gap.From.Before(up) || gaps[i].Gap.From.After(down) || gaps[i].Gap.To.Before(down) {
			t.Fatalf("%s between %v and %v: %+v", reason, up, down, gaps)
		}
		lab.Equal(t, "the gap in the task's timeline", returns[i].Gap, gaps[i].Gap)
	}
}

func TestLogOfAnUnconfiguredHostHoldsOnlyItsTasks(t *testing.T) {
	t.Parallel()
	m := lab.NewNetwork(t).NewMachine(nil)
	// The default paths must be the test's, and so must the cgroup.
	m.Program("sh", "-ec", "mount -t tmpfs -o mode=755 tmpfs /var; [ ! -d /etc/papd ] || mount -t tmpfs tmpfs /etc/papd").Must()
	papd := func(args ...string) string {
		return m.Program(lab.PapdPath, args...).With("PAPD_CGROUP=" + filepath.Base(m.Dir)).Must()
	}
	t.Cleanup(func() { papd("unload", "--force") })
	for range 3 {
		papd("run", "--", "true")
	}
	events := lab.Decode[event.Event](t, papd("log", "--json"))
	lab.Equal(t, "events", fmt.Sprint(len(events), len(ofOperation(events, event.Start, event.End))), "6 6")
	lab.Contains(t, papd("log", "verify"), "ok: 6 records")
}

func TestLogTellsWhatATaskDidAndWhatWasDoneForAPerson(t *testing.T) {
	p := startLogging(t, "")
	hers, his := liveATask(t, p, lab.Alice), liveATask(t, p, lab.Bob)
	liveATask(t, p, lab.Alice)

	rest := p.Must("log", "--task", hers)
	for _, next := range []string{
		"task " + hers, "for user:alice, template job", "+0.000s   engine  allow start", "dns     allow resolve    echo.test", "network allow connect    tcp://echo.test:7",
		"> ratchet allow transition protected", "! network deny  connect", "ratcheted", "engine  allow end", "\n\nran          1x template:job\nreached      1x tcp://echo.test:7\ndenied ",
	} {
		_, after, found := strings.Cut(rest, next)
		if !found {
			t.Fatalf("no %q in what is left of the timeline:\n%s", next, rest)
		}
		rest = after
	}
	forHer := p.Must("log", "--principal", "alice", "--since", "7d")
	lab.Contains(t, forHer, hers, "ran          2x template:job\n", "reached      2x tcp://echo.test:7\n")
	lab.Lacks(t, forHer, his)

	probe := p.Probe()
	follower := p.Command("log", "-f", "--task", probe.ID).Start()
	follower.WaitOutput("allow start")
	_, _ = probe.Lookup("later.test")
	follower.WaitOutput("! dns     deny  resolve    later.test")
}
