package review

import (
	"container/list"
	"slices"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/ratchet"
)

const (
	// maxOpen bounds the runs that have no end yet. Past it the oldest counts as unfinished.
	maxOpen = 65536
	// maxEnded is how many runs wait after their end for a late report of lost events.
	maxEnded    = 256
	maxParents  = 65536
	maxExamples = 3
)

// Runs counts runs by what they are evidence of.
type Runs struct {
	// Succeeded and Failed ran the template as it now is. Only they are evidence for a change.
	Succeeded int `json:"succeeded"`
	Failed    int `json:"failed"`
	// Incomplete succeeded, but the log may lack some of their events.
	Incomplete int `json:"incomplete,omitempty"`
	// NoStatus ended with no exit status: by an operator, or as a container.
	NoStatus int `json:"no_status,omitempty"`
	// Unfinished are live, or their start or end is not in the part of the log that was read.
	Unfinished  int `json:"unfinished,omitempty"`
	OtherPolicy int `json:"other_policy,omitempty"`
	WithAllow   int `json:"with_allow,omitempty"`
}

func (r Runs) total() int {
	return r.Succeeded + r.Failed + r.Incomplete + r.NoStatus + r.Unfinished + r.OtherPolicy + r.WithAllow
}

// A tally counts the runs in which something happened.
type tally struct {
	Runs
	times    uint64
	entered  ratchet.Bits // the states that those runs entered, before or after
	examples []string     // the latest tasks that are evidence
	// bySuccess says that the examples are of successful runs, and not of failed ones.
	bySuccess bool
}

// A run is one task of the template, with its sub-tasks.
type run struct {
	id, root, actor string
	// Its start was read, its policy is the template's, and --allow added to it.
	started, current, widened bool
	isSubTask, hasGaps        bool
	ended, succeeded, failed  bool

	entered ratchet.Bits
	version uint64
	noted   map[*tally]struct{}
	denials int // those that it was the first to meet
	place   *list.Element
}

// A role says what a task's denials are evidence of.
type role byte

const (
	bystander role = iota // nothing: they are another policy's
	witness
	subTask
	widened
)

func (run *run) role() role {
	switch {
	case run.widened:
		return widened
	case !run.current:
		return bystander
	case run.isSubTask:
		return subTask
	}
	return witness
}

func (run *run) note(t *tally) { run.noted[t] = struct{}{} }

// noteParent learns the digest that the template has as a sub-task of a policy.
func (v *Review) noteParent(digest []byte) {
	if !v.parents[string(digest)] && len(v.parents) < maxParents {
		v.parents[string(digest)], v.digests[v.template.DigestUnder(string(digest))] = true, true
	}
}

func (v *Review) begin(root string, r *record) *run {
	if v.open.Len() == maxOpen {
		v.settle(&v.open)
	}
	run := &run{
		id: string(r.task), root: root, started: r.is(event.Start), current: v.digests[string(r.policy)],
		widened: string(r.template) == v.widenedName, isSubTask: len(r.graph) > 0, noted: map[*tally]struct{}{&v.all: {}},
	}
	if run.started {
		run.actor = string(r.actor)
	}
	v.graphs[root], run.place = append(v.graphs[root], run), v.open.PushBack(run)
	if v.last = r.when(); v.first.IsZero() {
		v.first = v.last
	}
	return run
}

func (v *Review) end(run *run, r *record) {
	if run.ended {
		return
	}
	switch run.ended, v.last = true, r.when(); event.Reason(r.reason) {
	case event.Exited:
		run.succeeded = string(r.outcome) == "status 0"
		run.failed = !run.succeeded && len(r.outcome) > 0
	case event.Deadline:
		run.failed = true
	}
	v.ended.PushBack(v.open.Remove(run.place))
	if v.ended.Len() > maxEnded {
		v.settle(&v.ended)
	}
}

// noteGap is for a loss that is no one task's.
func (v *Review) noteGap() {
	for place := v.open.Front(); place != nil; place = place.Next() {
		place.Value.(*run).hasGaps = true
	}
}

// settle counts the oldest of runs, and forgets it.
func (v *Review) settle(runs *list.List) {
	oldest := runs.Remove(runs.Front()).(*run)
	others := slices.DeleteFunc(v.graphs[oldest.root], func(other *run) bool { return other == oldest })
	if v.graphs[oldest.root] = others; len(others) == 0 {
		delete(v.graphs, oldest.root)
	}
	for i := range v.states {
		if oldest.entered&(1<<i) != 0 {
			oldest.note(&v.states[i])
		}
	}
	for t := range oldest.noted {
		t.add(oldest)
	}
	if v.latest = oldest.id; oldest.entered != 0 {
		v.latestInTransition = oldest.id
	}
}

func (t *tally) add(run *run) {
	t.entered |= run.entered
	switch {
	case run.widened:
		t.WithAllow++
	case !run.started || !run.ended:
		t.Unfinished++
	case !run.current:
		t.OtherPolicy++
	case run.failed:
		t.Failed++
		t.cite(run)
	case !run.succeeded:
		t.NoStatus++
	case run.hasGaps:
		t.Incomplete++
	default:
		t.Succeeded++
		t.cite(run)
	}
}

func (t *tally) cite(run *run) {
	if run.succeeded == t.bySuccess {
		t.examples = append(slices.Delete(t.examples, 0, len(t.examples)/maxExamples), run.id)
	}
}
