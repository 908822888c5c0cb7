// Package review compares a template with what its tasks did, and proposes changes for
// a person to make. It reads lines of the activity log, and does no I/O of its own.
//
// This package is not promised to importers.
package review

import (
	"bytes"
	"container/list"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/ratchet"
)

// A Scope says which part of the log a review is given.
type Scope struct {
	Since time.Time `json:"since,omitzero"`
	// OwnRuns is set if the log is of one person, and not of everyone.
	OwnRuns bool `json:"own_runs,omitempty"`
}

// A Review gathers the evidence on one template.
type Review struct {
	name, widenedName string
	template          *policy.Template
	scope             Scope

	// digests has the template's digests, under each parent seen too; parents has those seen.
	digests, parents map[string]bool
	graphs           map[string][]*run // the runs not yet counted, by root task
	open, ended      list.List         // the same, oldest first

	all          tally   // every run
	delegating   tally   // the runs that started sub-tasks
	states       []tally // the runs that entered each state
	grants       []*grant
	destinations map[*policy.Destination]*destination
	namedPorts   map[port]bool
	hasAddresses bool
	denials      map[denialKey]*denial
	omitted      uint64 // the denials that did not fit

	meanings     map[string][]*tally
	meaningBytes int
	key          []byte
	record       record

	events, corrupt            uint64
	first, last                time.Time
	latest, latestInTransition string // task ids
}

// New begins the review of the template that the log calls name.
func New(name string, t *policy.Template, scope Scope) *Review {
	v := &Review{
		name: name, widenedName: name + "+allow", template: t, scope: scope,
		digests: map[string]bool{t.Digest: true}, parents: map[string]bool{}, graphs: map[string][]*run{},
		states: make([]tally, len(t.Ratchet.Rules)), destinations: map[*policy.Destination]*destination{},
		namedPorts: map[port]bool{}, denials: map[denialKey]*denial{}, meanings: map[string][]*tally{},
	}
	v.listGrants()
	return v
}

// Add takes the log's next line. It needs those of every template: a task's grants are
// also used by its sub-tasks, which have templates of their own.
func (v *Review) Add(line []byte) {
	r := &v.record
	if !r.scan(line) {
		v.corrupt++
		v.noteGap()
		return
	}
	if len(r.task) == 0 {
		if r.is(event.Gap) || r.is(event.Lose) {
			v.noteGap()
		}
		return
	}
	if r.is(event.Start) {
		v.noteParent(r.policy)
	}
	root := r.task
	if len(r.graph) > 0 {
		root = r.graph
	}
	owned := false
	for _, run := range v.graphs[string(root)] {
		if run.id == string(r.task) {
			owned = true
			v.addOwn(run, r)
		} else if len(r.graph) > 0 {
			// The log doesn't name a sub-task's parent, so it may be any run of the graph.
			owned = owned || !run.isSubTask
			v.addSubTasks(run, r)
		}
	}
	if !owned && (string(r.template) == v.name || string(r.template) == v.widenedName) {
		v.addOwn(v.begin(string(root), r), r)
	}
}

// addOwn takes an event of the run's own task.
func (v *Review) addOwn(run *run, r *record) {
	v.events++
	entered := v.entered(r)
	run.entered, run.version = run.entered|entered, max(run.version, r.version)
	switch {
	case r.is(event.End):
		v.end(run, r)
	case r.is(event.Lose), r.is(event.Readopt):
		run.hasGaps = true
	case run.actor != "" && run.actor != string(r.actor) && string(r.component) != string(event.Harness):
		// The traffic of the harness and of tool servers is under the configuration's rules.
	default:
		v.count(run, r, entered, run.role())
	}
}

// addSubTasks takes an event of a sub-task, which has only what the run has.
func (v *Review) addSubTasks(run *run, r *record) {
	v.events++
	entered := run.entered
	if r.version > run.version { // ahead of the run's own transition
		entered = ^ratchet.Bits(0)
	}
	switch {
	case r.is(event.Start):
		run.note(&v.delegating)
	case r.is(event.Lose):
		run.hasGaps = true
	default:
		v.count(run, r, entered, bystander)
	}
}

// entered returns the states that an event's state is made of.
func (v *Review) entered(r *record) (states ratchet.Bits) {
	if r.version <= 1 {
		return 0
	}
	for name := range bytes.SplitSeq(r.state, []byte("+")) {
		for i, rule := range v.template.Ratchet.Rules {
			if bytes.EqualFold(name, []byte(rule.Name)) {
				states |= 1 << i
			}
		}
	}
	return states
}
