package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

func listTasks(t *testing.T, list *lab.Cmd) (ids []string) {
	t.Helper()
	for _, task := range lab.Decode[client.Task](t, list.Must()) {
		ids = append(ids, task.ID)
	}
	return ids
}

func TestTaskListShowEnd(t *testing.T) {
	p := start(t, withTemplate(ratchetTemplate))
	kept, _ := twoEchoes(p)
	ending, staying := p.Probe("--template", "job"), p.Probe("--allow", keptEcho)
	sameSet(t, "tasks", listTasks(t, p.Command("task", "list", "--json")), ending.ID, staying.ID)
	lab.Contains(t, p.Must("task", "list"), ending.ID, staying.ID, "job", "baseline")
	lab.Contains(t, p.Must("task", "show", ending.ID), ending.ID, "job", "baseline", "kept", "cut")

	open(t, ending, keptEcho)
	cannotReach(t, ending, "tcp://203.0.113.9:7")
	task := p.Task(ending.ID)
	lab.Equal(t, "template", task.Template, "job")
	lab.Equal(t, "version", task.Version, 1)
	lab.Equal(t, "flows", task.Flows, 1)
	lab.Equal(t, "denied", task.Denied, 1)
	sameSet(t, "live", task.Live, "kept", "cut")

	p.Must("task", "end", ending.ID)
	fails(t, ending.Cmd.Wait())
	kept.WaitClosed()
	p.WaitEvent(ending.ID, "", event.Ended)
	sameSet(t, "tasks", listTasks(t, p.Command("task", "list", "--json")), staying.ID)
	reaches(t, staying, keptEcho)

	fails(t, p.Run("task", "show", "no-such-task"), "no-such-task")
	fails(t, p.Run("task", "end", "no-such-task"), "no-such-task")
}

func allowing(destination string) string { return `egress: {only: {to: "` + destination + `"}}` }

func TestReloadIsAllOrNoneAndForFutureTasks(t *testing.T) {
	p := start(t, withTemplate(allowing(keptEcho)))
	twoEchoes(p)
	follows := func(probe *lab.Probe, allowed, denied string) {
		t.Helper()
		cannotReach(t, probe, denied)
		reaches(t, probe, allowed)
	}
	old := p.Probe("--template", "job")

	p.Install("job", allowing(cutEcho))
	p.Install("added", "")
	p.Install("broken", "ttl: 1m\negres: {}\n")
	fails(t, p.Run("reload"), "broken.yaml:2", "egress")
	follows(p.Probe("--template", "job"), keptEcho, cutEcho)
	exits(t, p.Run("run", "--template", "added", "--", "true"), 125)

	p.Install("broken", "ttl: 1m\n")
	p.Must("reload")
	follows(p.Probe("--template", "job"), cutEcho, keptEcho)
	follows(old, keptEcho, cutEcho)
	p.Must("run", "--template", "added", "--", "true")

	lab.Check(t, os.Remove(p.PolicyDir+"/job.yaml"))
	p.Must("reload")
	exits(t, p.Run("run", "--template", "job", "--", "true"), 125)
	follows(old, keptEcho, cutEcho)
}

func TestReloadBySIGHUP(t *testing.T) {
	p := start(t, withTemplate(""))
	p.Install("added", "egres: {}")
	p.Daemon.Signal(syscall.SIGHUP)
	p.Daemon.WaitOutput("added.yaml:1")
	p.Must("run", "--template", "job", "--", "true")

	p.Install("added", "")
	p.Daemon.Signal(syscall.SIGHUP)
	lab.Eventually(t, "the new template", func() bool { return p.Run("run", "--template", "added", "--", "true").Status == 0 })
}

func TestServeRefusesBadInput(t *testing.T) {
	t.Parallel()
	m := lab.NewNetwork(t).NewMachine(nil)
	for word, options := range map[string]lab.Options{
		"job.yaml:1": withTemplate("egres: {}"),
		"adhock":     {Config: "adhock: false\n"},
	} {
		p := m.NewPapd(options)
		fails(t, p.Run("serve", "--config", p.Config), word)
		p.WriteFile(lab.Root, p.Config, strings.TrimSuffix(p.ReadFile(p.Config), options.Config))
	}
	p := m.NewPapd(lab.Options{})
	fails(t, p.Run("serve", "--config", "missing.yaml"), "missing.yaml")
	fails(t, p.Command("serve", "--config", p.Config).As(lab.Alice).Run(), "root")
	p.Start()
	fails(t, p.Run("serve", "--config", p.Config), "another papd")
	p.Must("run", "--", "true")
}

func TestUnload(t *testing.T) {
	p := start(t, lab.Options{})
	kept, cut := twoEchoes(p)
	probe := p.Probe("--allow", keptEcho)
	conn := open(t, probe, keptEcho)

	fails(t, p.Run("unload", "--config", p.Config), "--force")
	exits(t, p.Stop(), 0)
	fails(t, p.Run("unload", "--config", p.Config), "--force")
	cannotReach(t, probe, "tcp://"+cut.Address)
	lab.Check(t, lab.RoundTrip(conn, "still here"))
	arrivals(t, cut, 0)

	p.Must("unload", "--force", "--config", p.Config)
	lab.Equal(t, "the cgroup is left", exists(p.Cgroup), false)
	fails(t, probe.Cmd.Wait())
	kept.WaitClosed()

	p.Start()
	reaches(t, p.Probe("--allow", keptEcho), keptEcho)
}

func TestUnloadWithNoTasksNeedsNoForce(t *testing.T) {
	p := start(t, lab.Options{})
	p.Must("run", "--", "true")
	exits(t, p.Stop(), 0)
	lab.Equal(t, "the cgroup outlives the daemon", exists(p.Cgroup), true)
	p.Must("unload", "--config", p.Config)
	lab.Equal(t, "the cgroup is left", exists(p.Cgroup), false)
	p.Must("unload", "--config", p.Config)
}

func TestTwoInstancesSideBySide(t *testing.T) {
	first := start(t, withTemplate(allowing(keptEcho)))
	second := first.NewPapd(withTemplate(allowing(cutEcho)))
	second.Start()
	kept, cut := twoEchoes(first)
	one, two := first.Probe("--template", "job"), second.Probe("--template", "job")
	reaches(t, one, keptEcho)
	conn := open(t, two, cutEcho)
	cannotReach(t, one, "tcp://"+cut.Address)
	lab.Equal(t, "the other's denials", second.Metric("papd_egress_denied_total"), 0)
	cannotReach(t, two, "tcp://"+kept.Address)
	sameSet(t, "tasks", listTasks(t, first.Command("task", "list", "--json")), one.ID)
	sameSet(t, "tasks in the log", tasksOf(second.Events()), two.ID)

	first.Stop()
	first.Must("unload", "--force", "--config", first.Config)
	lab.Check(t, lab.RoundTrip(conn, "still here"))
	cannotReach(t, two, "tcp://"+kept.Address)
	reaches(t, two, cutEcho)
	arrivals(t, kept, 1)
	arrivals(t, cut, 2)
}
