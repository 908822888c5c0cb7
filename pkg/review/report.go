package review

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
)

// A Report is the outcome of a review.
type Report struct {
	Summary      Summary
	Proposals    []Proposal
	Observations []Observation
	// General holds the cautions that go with all proposals of a kind, which people are told once.
	General []string
	// Task is the one that shows the most: a cited one, or the latest with a transition.
	Task string

	review   *Review
	revision policy.Revision
}

// A Summary says what a review rests on.
type Summary struct {
	Kind     string `json:"kind"` // "summary"
	Template string `json:"template"`
	File     string `json:"file"`
	Policy   string `json:"policy"`
	Scope
	From       time.Time  `json:"from,omitzero"`
	To         time.Time  `json:"to,omitzero"`
	Events     uint64     `json:"events"`
	Runs       Runs       `json:"runs"`
	Confidence Confidence `json:"confidence"`
	Notes      []string   `json:"notes,omitempty"`
}

// An Action is what a proposal would do.
type Action string

// The actions.
const (
	Remove Action = "remove"
	Narrow Action = "narrow"
	Widen  Action = "widen"
)

// A Proposal is one change to the template, with its evidence.
type Proposal struct {
	Kind   string `json:"kind"` // "proposal"
	Action Action `json:"action"`
	Subject
	// To holds the destinations or calls that narrow or widen.
	To []string `json:"to,omitempty"`
	// ByHand is set if a patch leaves it out, as the log doesn't say what the rule should be.
	ByHand     bool       `json:"by_hand,omitempty"`
	Confidence Confidence `json:"confidence"`
	Evidence   string     `json:"evidence"`
	Cautions   []string   `json:"cautions,omitempty"`
	// Runs are those that used the subject or were denied it, and Tasks the latest that matter.
	Runs  Runs     `json:"runs"`
	Tasks []string `json:"tasks,omitempty"`
}

// A Subject is a part of a template, or something that it lacks.
type Subject struct {
	// Type is "capability", "preset", "tool", "destination", "keep" or "call".
	Type       string `json:"type"`
	Capability string `json:"capability,omitempty"`
	State      string `json:"state,omitempty"`
	// Resource is a destination or a call. A task chose one that was denied, so
	// what a terminal would act on is escaped.
	Resource string       `json:"resource,omitempty"`
	Reason   event.Reason `json:"reason,omitempty"`
	Line     int          `json:"line,omitempty"`
}

// The types of subject, besides the kinds of grant.
const (
	typeDestination = "destination"
	typeKeep        = "keep"
	typeCall        = "call"
)

func (s Subject) String() string {
	switch {
	case s.Type == typeKeep:
		return "keep entry " + s.Capability + " in " + s.State
	case s.Resource == "":
		return s.Type + " " + s.Capability
	case s.Capability != "":
		return s.Resource + " in " + s.Capability
	}
	return s.Resource
}

// An Observation is something that might have been proposed, and why it is not.
type Observation struct {
	Kind string `json:"kind"` // "observation"
	Subject
	Why   string `json:"why"`
	Runs  Runs   `json:"runs"`
	Times uint64 `json:"times,omitempty"`
}

// Confidence is how far the number of runs bears a finding out.
type Confidence string

// The grades.
const (
	Low    Confidence = "low"
	Medium Confidence = "medium"
	High   Confidence = "high"
)

// The numbers of runs that the grades take.
const (
	runsForMedium = 10
	runsForHigh   = 50
)

func (v *Review) confidence(runs int) Confidence {
	switch {
	case runs < runsForMedium || v.scope.OwnRuns:
		return Low
	case runs < runsForHigh:
		return Medium
	}
	return High
}

// Report ends the review.
func (v *Review) Report() *Report {
	for v.open.Len() > 0 {
		v.settle(&v.open)
	}
	for v.ended.Len() > 0 {
		v.settle(&v.ended)
	}
	t := v.template
	r := &Report{
		review: v,
		Summary: Summary{
			Kind: "summary", Template: v.name, File: t.Source.File, Policy: t.Digest, Scope: v.scope,
			From: v.first, To: v.last, Events: v.events, Runs: v.all.Runs, Confidence: v.confidence(v.all.Succeeded),
		},
		revision: policy.Revision{Remove: map[string]bool{}, Unkeep: map[policy.Member]bool{}, Replace: map[policy.Member][]string{}},
	}
	r.noteScope()
	if v.all.Succeeded > 0 {
		r.trim()
	}
	r.widen()
	r.Task = cmp.Or(r.Task, v.latestInTransition, v.latest)
	return r
}

func (r *Report) noteScope() {
	runs := r.Summary.Runs
	if r.Summary.OwnRuns {
		r.note("Only your own runs were read. Others may need what you don't use, so have root review before anything is removed or narrowed.")
	}
	switch {
	case runs.total() == 0:
		r.note("The log has no run of this template.")
	case runs.OtherPolicy > 0 && runs.OtherPolicy+runs.WithAllow+runs.Unfinished == runs.total():
		r.note("No finished run had the policy that the file now has. If the file has changed, run papd reload, and review after more runs.")
	case runs.Succeeded == 0:
		r.note("No run succeeded with all its events logged, so no grant can be called unused.")
	case runs.Succeeded < runsForMedium:
		r.note("Too few runs: %s, where medium confidence takes %d.", count(runs.Succeeded, "successful run"), runsForMedium)
	}
	if r.review.template.Mode == event.Observe {
		r.note("The template is in observe mode. Once it has what the work needs, set mode: enforce.")
	}
	if runs.total() > runs.Succeeded+runs.Failed {
		r.note("Only the runs that succeeded or failed are evidence for a change. What the others used stays.")
	}
	if corrupt := r.review.corrupt; corrupt > 0 {
		r.note("Skipped %s of the log; papd log verify says more.", count(corrupt, "corrupt line"))
	}
	if omitted := r.review.omitted; omitted > 0 {
		r.note("%s of further names did not fit in the review; see papd log --denied, or use a shorter --since.", count(omitted, "denial"))
	}
}

func (r *Report) note(format string, args ...any) {
	r.Summary.Notes = append(r.Summary.Notes, fmt.Sprintf(format, args...))
}

func (r *Report) general(caution string) string {
	if !slices.Contains(r.General, caution) {
		r.General = append(r.General, caution)
	}
	return caution
}

// Particular returns a proposal's cautions without the general ones.
func (r *Report) Particular(p Proposal) []string {
	return slices.DeleteFunc(slices.Clone(p.Cautions), func(caution string) bool { return slices.Contains(r.General, caution) })
}

func (r *Report) propose(p Proposal) {
	p.Kind = "proposal"
	r.Proposals = append(r.Proposals, p)
}

func (r *Report) observe(s Subject, t *tally, why string) {
	r.Observations = append(r.Observations, Observation{Kind: "observation", Subject: s, Why: why, Runs: t.Runs, Times: t.times})
}

// count is "1 run" or "1,024 runs".
func count[N int | uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

func number[N int | uint64](n N) string {
	digits := strconv.FormatUint(uint64(n), 10)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func (r Runs) String() string {
	var parts []string
	for _, part := range r.Parts() {
		parts = append(parts, number(part.Runs)+" "+part.Name)
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

// A Part is the runs of one kind.
type Part struct {
	Name string
	Runs int
}

// Parts returns the kinds that there are runs of.
func (r Runs) Parts() (parts []Part) {
	for _, part := range []Part{
		{"succeeded", r.Succeeded}, {"failed", r.Failed}, {"with lost events", r.Incomplete}, {"with no exit status", r.NoStatus},
		{"live or partly read", r.Unfinished}, {"under another policy", r.OtherPolicy}, {"with --allow", r.WithAllow},
	} {
		if part.Runs > 0 {
			parts = append(parts, part)
		}
	}
	return parts
}
