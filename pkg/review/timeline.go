package review

import (
	"cmp"
	"slices"
	"time"

	"github.com/papd/papd/pkg/event"
)

// maxSteps bounds a timeline's rows. The steps in the task's own life always fit.
const maxSteps = 300

// A Timeline is what one task and its sub-tasks did. Within a state, events that are
// alike are one step.
type Timeline struct {
	Task, Template, Principal, Actor string
	Steps                            []*Step
	Omitted                          uint64 // events

	alike  map[stepKey]*Step
	record record
}

// A Step is an event and its repeats.
type Step struct {
	stepKey
	First, Last time.Time
	Times       uint64
}

type stepKey struct {
	SubTask, Component, Operation, Resource, Decision, Reason, Capability, Outcome, State string
	Version                                                                               uint64
}

// NewTimeline begins a task's timeline.
func NewTimeline(task string) *Timeline { return &Timeline{Task: task, alike: map[stepKey]*Step{}} }

// Add takes the next line of the task's log.
func (t *Timeline) Add(line []byte) {
	r := &t.record
	if !r.scan(line) {
		return // the review says so
	}
	key := stepKey{
		Component: string(r.component), Operation: string(r.operation), Resource: clip(r.resource), Decision: string(r.decision),
		Reason: string(r.reason), Capability: clip(r.capability), Outcome: clip(r.outcome), State: string(r.state), Version: r.version,
	}
	if string(r.task) != t.Task {
		key.SubTask = string(r.task)
	} else if t.Template == "" {
		t.Template, t.Principal, t.Actor = clip(r.template), clip(r.principal), clip(r.actor)
	}
	step := t.alike[key]
	if step == nil {
		isMilestone := key.SubTask == "" && (r.is(event.Transition) || r.is(event.End))
		if len(t.Steps) >= maxSteps && !isMilestone {
			t.Omitted += r.count
			return
		}
		step = &Step{stepKey: key, First: r.when()}
		t.alike[key], t.Steps = step, append(t.Steps, step)
	}
	step.Last, step.Times = r.when(), step.Times+r.count
}

// A Phase is a task's time in one version of its state.
type Phase struct {
	State      string
	Version    uint64
	Start, End time.Time
	Steps      []*Step
}

// Phases returns the steps by state, in order.
func (t *Timeline) Phases() (phases []*Phase) {
	steps := slices.SortedStableFunc(slices.Values(t.Steps), func(a, b *Step) int {
		return cmp.Or(cmp.Compare(a.Version, b.Version), a.First.Compare(b.First))
	})
	var phase *Phase
	for _, step := range steps {
		if phase == nil || phase.Version != step.Version {
			if phase != nil {
				phase.End = step.First
			}
			phase = &Phase{State: step.State, Version: step.Version, Start: step.First}
			phases = append(phases, phase)
		}
		if step.SubTask == "" {
			phase.State = step.State
		}
		if phase.Steps = append(phase.Steps, step); step.Last.After(phase.End) {
			phase.End = step.Last
		}
	}
	return phases
}
