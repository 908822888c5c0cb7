package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

func subtask(t *testing.T, parent *lab.Probe, flags ...string) *lab.Probe {
	t.Helper()
	child, err := parent.Spawn(slices.Concat([]string{lab.PapdPath, "run"}, flags, []string{"--", lab.ProbePath})...)
	if err != nil {
		t.Fatalf("a sub-task with %q: %v: %v", flags, err, parent.Cmd.Output())
	}
	return child
}

func TestSubtaskIsOnlyNarrower(t *testing.T) {
	p := start(t, lab.Options{Templates: map[string]string{"job": ratchetTemplate, "wide": allowing("tcp://wide.test:7")}})
	_, cut := twoEchoes(p)
	wide := echoAt(p, "wide.test", "203.0.113.3")
	p.WriteFile(lab.Root, "wide.yaml", allowing("tcp://203.0.113.0/24:7"))
	parent := p.Probe("--template", "job", "--ttl", "30m")
	lookup(t, parent, "cut.test")

	child := subtask(t, parent, "--allow", keptEcho, "--ttl", "50m")
	cannotReach(t, child, cutEcho, "tcp://"+cut.Address)
	reaches(t, child, keptEcho)
	reaches(t, parent, cutEcho)
	arrivals(t, cut, 1)
	task, above := p.Task(child.ID), p.Task(parent.ID)
	lab.Equal(t, "parent", task.Parent, parent.ID)
	lab.Equal(t, "principal", task.Principal, above.Principal)
	lab.Equal(t, "it outlives its parent", task.Deadline.After(above.Deadline), false)
	lab.Equal(t, "graph", p.WaitEvent(child.ID, keptEcho, event.Granted).Graph, parent.ID)

	run := func(from *lab.Probe, prefix, flags string) lab.Result {
		return from.Exec(strings.Fields(prefix + lab.PapdPath + " run " + flags + " -- true")...)
	}
	for _, flags := range []string{"--allow tcp://wide.test:7", "--allow tcp://kept.test:8", "--template wide", "--template wide.yaml", "--user alice"} {
		exits(t, run(parent, "", flags), 125)
		exits(t, run(parent, "env -u PAPD_TASK ", flags), 125)
	}
	exits(t, run(child, "", "--allow "+cutEcho), 125)
	exits(t, run(child, "env PAPD_TASK="+parent.ID+" ", "--allow "+cutEcho), 125)
	exits(t, run(child, "", "--allow "+keptEcho), 0)
	arrivals(t, wide, 0)
}

func TestRatchetCoversTheWholeGraph(t *testing.T) {
	p := start(t, withTemplate(ratchetTemplate))
	_, cut := twoEchoes(p)
	both := []string{"--allow", keptEcho, "--allow", cutEcho}
	for name, meetLabel := range map[string]func(t *testing.T, parent, child *lab.Probe){
		"from the parent": func(t *testing.T, parent, _ *lab.Probe) { ratchet(t, p.For(t), parent.ID, "protected") },
		"from a child":    func(t *testing.T, _, child *lab.Probe) { ratchet(t, p.For(t), child.ID, "protected") },
		"from a new sibling": func(t *testing.T, parent, _ *lab.Probe) {
			subtask(t, parent, "--allow", keptEcho, "--label", "protected")
		},
	} {
		t.Run(name, func(t *testing.T) {
			parent := p.For(t).Probe("--template", "job")
			child, sibling := subtask(t, parent, both...), subtask(t, parent, both...)
			graph := []*lab.Probe{parent, child, sibling, subtask(t, child, both...)}
			var checks []func()
			for _, probe := range graph {
				kept, revoked := open(t, probe, keptEcho), open(t, probe, cutEcho)
				checks = append(checks, func() {
					isCut(t, revoked, cut)
					cannotReach(t, probe, cutEcho, "tcp://"+cut.Address)
					lab.Check(t, lab.RoundTrip(kept, "still here"))
				})
			}
			meetLabel(t, parent, child)
			for _, check := range checks {
				check()
			}
			// A later sub-task is refused or starts narrowed; it gets nothing back.
			if late, err := parent.Spawn(lab.PapdPath, "run", "--allow", cutEcho, "--", lab.ProbePath); err == nil {
				cannotReach(t, late, cutEcho)
			}
			reaches(t, subtask(t, parent, "--allow", keptEcho), keptEcho)
		})
	}
	arrivals(t, cut, 3*4)
}

func TestSubtaskEndsWithItsParent(t *testing.T) {
	p := start(t, lab.Options{})
	kept, _ := twoEchoes(p)
	parent := p.ProbeCommand("--allow", keptEcho).As(lab.Alice).Probe()
	first, second := subtask(t, parent, "--allow", keptEcho), subtask(t, parent, "--allow", keptEcho)
	p.Must("task", "end", first.ID)
	reaches(t, parent, keptEcho)
	open(t, second, keptEcho)

	p.Must("task", "end", parent.ID)
	kept.WaitClosed()
	p.WaitEvent(second.ID, "", event.Ended)
	sameSet(t, "tasks", listTasks(t, p.Command("task", "list", "--json")))
}
