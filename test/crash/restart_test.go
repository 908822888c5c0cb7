package crash

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

func TestEnforcementOutlivesTheDaemon(t *testing.T) {
	b := start(t)
	secure := b.TLS("203.0.113.4:443")
	probe := b.Probe("--template", "job")
	b.ratchet(probe.ID, "protected")
	byAddress, byName := b.open(probe, kept), b.open(probe, "tls://named.test:443")
	b.Kill()

	b.cannotReach(probe, denied, deniedUDP, cut)
	b.reaches(probe, kept, keptUDP)
	lab.Check(t, lab.RoundTrip(byAddress, "still here"))
	lab.Check(t, lab.RoundTrip(byName, "still here"))

	// No lookup works, and none leaves the host. What was resolved stays open,
	// under its own name only.
	b.DNS.Set("unlisted.test", "203.0.113.3")
	if addresses, err := probe.Lookup("unlisted.test"); err == nil || b.DNS.Asked("unlisted.test") {
		t.Errorf("a lookup with no daemon gave %v, and the name server saw %v", addresses, b.DNS.Queries())
	}
	refused := make(chan error, 1)
	go func() {
		_, err := probe.DialTLS("203.0.113.4:443", "other.test")
		refused <- err
	}()
	secure.WaitConns(2)
	again, err := probe.DialTLS("203.0.113.4:443", "named.test")
	lab.Check(t, err)
	lab.Check(t, lab.RoundTrip(again, "a new connection"))

	// The refused hello has been waiting for a daemon to close its socket.
	b.Start()
	if err := <-refused; err == nil || errors.Is(err, lab.ErrNoAnswer) {
		t.Errorf("a hello for another name gave %v", err)
	}
	lab.Equal(t, "the other name arrived", secure.Saw("other.test"), false)
	for resource, reason := range map[string]event.Reason{denied: event.Unlisted, deniedUDP: event.Unlisted, cut: event.Ratcheted} {
		b.WaitEvent(probe.ID, resource, reason)
	}
	lab.Equal(t, "status", probe.Exit().Status, 0)
	lab.Equal(t, "outcome", b.WaitEvent(probe.ID, "", event.Exited).Outcome, "status 0")
}

func TestDeadlineFallsWithNoDaemon(t *testing.T) {
	b := start(t)
	b.Must("run", "--", "true") // so that the next ones are quick, on a slow machine too
	const ttl = 8 * time.Second
	twin := b.bare(client.Dispatch{Template: "job"})
	bare := b.bare(client.Dispatch{Template: "job", TTL: ttl})
	conn := b.open(bare, cut)
	sandboxed := b.Probe("--template", "job", "--ttl", ttl.String())
	b.Kill()

	lab.Equal(t, "status", sandboxed.Cmd.Wait().Status, 124)
	// Nobody is there to kill the other, whose deadline came first.
	_, _ = conn.Write([]byte("too late"))
	b.cannotReach(bare, kept, keptUDP)
	b.reaches(twin, kept, cut)

	b.Start()
	lab.Equal(t, "status", bare.Cmd.Wait().Status, -int(syscall.SIGKILL))
	b.WaitEvent(bare.ID, "", event.Deadline)
	b.servers[cut].WaitClosed()
	lab.Equal(t, "it sent after its deadline", b.servers[cut].Saw("too late"), false)
}

func TestRestartReadoptsTheWholeGraph(t *testing.T) {
	b := start(t)
	noLeak := b.leakCheck()
	parent := b.ProbeCommand("--template", "job").As(lab.Alice).Probe()
	child := b.subtask(parent, "--allow", named, "--allow", cut)
	grandchild := b.subtask(child, "--allow", cut)
	graph := []*lab.Probe{parent, child, grandchild}
	revoked := b.open(grandchild, cut)
	var before []client.Task
	for _, probe := range graph {
		before = append(before, b.Task(probe.ID))
	}

	b.restart()
	for i, probe := range graph {
		lab.Equal(t, "the task", fmt.Sprintf("%+v", b.Task(probe.ID)), fmt.Sprintf("%+v", before[i]))
		lab.Equal(t, "operation", b.WaitEvent(probe.ID, "", event.Restarted).Operation, event.Readopt)
	}
	lab.Equal(t, "tasks that Bob sees", b.Command("task", "list", "--json").As(lab.Bob).Must(), "")
	b.reaches(parent, named)
	b.reaches(child, named)
	b.cannotReach(child, kept)
	if addresses, err := grandchild.Lookup("named.test"); err == nil {
		t.Errorf("the grandchild resolved its parent's name to %v", addresses)
	}
	b.reaches(b.subtask(child, "--allow", named), named)

	// They still share one ratchet, and it finds a connection older than the daemon.
	lab.Equal(t, "closed", b.ratchet(child.ID, "protected").Closed, 1)
	if lab.RoundTrip(revoked, "after") == nil {
		t.Error("a revoked connection still works")
	}
	b.restart()
	for _, probe := range graph {
		b.cannotReach(probe, cut)
		task := b.Task(probe.ID)
		lab.Equal(t, "state", fmt.Sprint(task.State, task.Version, task.Labels), "restricted2 [protected]")
	}
	lab.Equal(t, "a repeat changes something", b.ratchet(parent.ID, "protected").Changed, false)

	b.Must("task", "end", parent.ID)
	noLeak()
}

func TestRestartIgnoresWhatBecameOfTheTemplate(t *testing.T) {
	// Wider, with the capabilities in another order and nothing to lose.
	const widened = `
ttl: 24h
egress:
  all: {to: ["tcp://203.0.113.0/24:7", "tcp://unlisted.test:7"]}
  cut: {to: ["tcp://203.0.113.2:7"]}
ratchet: {restricted: {after: [protected], keep: [all, cut]}}
`
	for name, change := range map[string]func(b *bench){
		"widened": func(b *bench) { b.Install("job", widened) },
		"deleted": func(b *bench) { lab.Check(b.t, os.Remove(b.PolicyDir+"/job.yaml")) },
		"broken":  func(b *bench) { b.Install("job", "egres: {}") },
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t)
			b.DNS.Set("unlisted.test", "203.0.113.3")
			narrowed, whole := b.Probe("--template", "job"), b.Probe("--template", "job")
			before := b.ratchet(narrowed.ID, "protected").Task
			b.Kill()
			change(b)
			b.Start()

			lab.Equal(t, "the task", fmt.Sprintf("%+v", b.Task(narrowed.ID)), fmt.Sprintf("%+v", before))
			b.cannotReach(narrowed, denied, cut)
			b.reaches(narrowed, kept, named)
			if _, err := narrowed.Lookup("unlisted.test"); err == nil || b.DNS.Asked("unlisted.test") {
				t.Error("a name of the new template was resolved")
			}
			b.reaches(whole, cut)
			b.ratchet(whole.ID, "protected")
			b.cannotReach(whole, cut)
			if name == "widened" {
				b.reaches(b.Probe("--template", "job"), denied)
			}
		})
	}
}

func TestRestartEndsTasksThatExitedMeanwhile(t *testing.T) {
	b := start(t)
	noLeak := b.leakCheck()
	probe := b.Probe("--template", "job")
	b.reaches(probe, named)
	b.Kill()
	lab.Equal(t, "status", probe.Exit().Status, 0)
	b.Start()
	b.WaitEvent(probe.ID, "", event.Exited)
	noLeak()
}

// editRecord changes what the state directory says of a task.
func (b *bench) editRecord(id string, edit func(lines []string) []string) {
	b.t.Helper()
	path := b.StateDir + "/tasks/" + id
	b.WriteFile(lab.Root, path, strings.Join(edit(strings.Split(strings.TrimSpace(b.ReadFile(path)), "\n")), "\n"))
}

// A sub-task whose slot was merely freed would count as its parent.
func TestRestartEndsATaskThatItCannotRead(t *testing.T) {
	for name, damage := range map[string]func([]string) []string{
		"torn record": func(lines []string) []string { return []string{lines[0][:40]} },
		"other meaning": func(lines []string) []string {
			return []string{strings.Replace(lines[0], `"policy":"sha256:`, `"policy":"sha256:0`, 1)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t)
			parent := b.Probe("--template", "job")
			child := b.subtask(parent, "--allow", cut)
			b.open(child, cut)
			dir := cgroup.Dir(b.Task(child.ID).Cgroup)
			b.Kill()
			b.editRecord(child.ID, damage)
			b.Start()

			sameSet(t, "tasks", b.tasks(), parent.ID)
			if _, err := dir.ID(); !errors.Is(err, os.ErrNotExist) {
				t.Errorf("the sub-task's cgroup is left, with processes %v", dir.Processes())
			}
			b.servers[cut].WaitClosed()
			b.reaches(parent, kept, named)
		})
	}
}

func TestRestartFinishesATransition(t *testing.T) {
	b := start(t)
	parent := b.Probe("--template", "job")
	child := b.subtask(parent, "--allow", cut)
	b.open(child, cut)
	b.Kill()
	// This is all that a daemon leaves if it dies just before it narrows.
	b.editRecord(parent.ID, func(lines []string) []string { return append(lines, `{"meeting":"protected"}`) })
	b.Start()

	b.servers[cut].WaitClosed()
	b.restart()
	for _, probe := range []*lab.Probe{parent, child} {
		b.cannotReach(probe, cut)
		transitions := only(b.log(probe.ID), event.Transition)
		if len(transitions) != 1 || transitions[0].Version != 2 || len(transitions[0].Removed) != 1 {
			t.Errorf("want one transition, which removes one capability: %+v", transitions)
		}
	}
	b.reaches(parent, kept)
}

func TestLabelThatMissedTheDiskCountsAsEveryLabel(t *testing.T) {
	b := start(t)
	probe, other := b.Probe("--template", "job"), b.Probe("--template", "job")
	b.ratchet(probe.ID, "protected")
	b.Kill()
	b.editRecord(probe.ID, func(lines []string) []string { return lines[:1] })
	b.Start()

	task := b.Task(probe.ID)
	lab.Equal(t, "state", fmt.Sprint(task.State, task.Version, task.Labels), "restricted+sealed3 [protected secret]")
	b.cannotReach(probe, kept, cut)
	b.reaches(other, kept, cut)
}

// accounted reports whether the log has, or admits to having lost, so many of a
// task's decisions on traffic.
func (b *bench) accounted(id string, want uint64) bool {
	var total uint64
	for _, e := range b.log(id) {
		if e.Component == event.Network || e.Operation == event.Lose {
			total += e.Occurrences()
		}
	}
	return total >= want
}

func TestEventsThatDieWithTheDaemonAreCounted(t *testing.T) {
	b := start(t)
	probe := b.Probe("--template", "job")
	// Repeats wait in memory for up to a second, so a kill soon meets some.
	var attempts uint64
	lab.Eventually(t, "a kill that loses events", func() bool {
		for range 20 {
			b.cannotReach(probe, denied)
			attempts++
		}
		b.Metrics() // reads the ring
		b.restart()
		lab.Eventually(t, "every denial to be logged, or counted as lost", func() bool { return b.accounted(probe.ID, attempts) })
		return slices.ContainsFunc(only(b.log(probe.ID), event.Lose), func(e event.Event) bool { return e.Reason == event.Restarted })
	})
	lab.Equal(t, "denials", b.Task(probe.ID).Denied, attempts)
	lab.Equal(t, "the metric counts a loss", b.Metric("papd_events_lost_total") > 0, true)

	// No later daemon counts them again.
	b.Stop()
	b.Start()
	b.Must("task", "end", probe.ID)
	lab.Equal(t, "more is logged than happened", b.accounted(probe.ID, attempts+1), false)
}
