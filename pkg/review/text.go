package review

import (
	"fmt"
	"strings"

	"github.com/papd/papd/pkg/activity"
)

const dateLayout = "2006-01-02 15:04 UTC"

// Text returns the report for a terminal.
func (r *Report) Text() string {
	var b strings.Builder
	line := func(format string, args ...any) { b.WriteString(activity.Inert(fmt.Sprintf(format, args...)) + "\n") }
	s := r.Summary
	line("%s (%s)", s.Template, s.File)
	if s.Runs.total() > 0 {
		line("%s, %s: %s", count(s.Runs.total(), "run"), s.Period(), s.Runs)
	}
	line("confidence: %s", s.Confidence)
	for _, note := range s.Notes {
		line("note: %s", note)
	}
	if len(r.Proposals) == 0 {
		line("")
		line("Nothing to propose.")
	}
	for _, p := range r.Proposals {
		line("")
		line("%s %s (%s)", p.Action, p.Subject, p.Details())
		line("    %s", p.Evidence)
		if len(p.Tasks) > 0 {
			line("    tasks: %s", strings.Join(p.Tasks, " "))
		}
		for _, caution := range r.Particular(p) {
			line("    caution: %s", caution)
		}
	}
	if len(r.General) > 0 {
		line("")
	}
	for _, caution := range r.General {
		line("caution: %s", caution)
	}
	if len(r.Observations) > 0 {
		line("")
		line("Not proposed:")
	}
	for _, o := range r.Observations {
		line("    %s: %s (%s)", o.Subject, o.Why, o.Seen())
	}
	return b.String()
}

// Period says when the runs were.
func (s Summary) Period() string {
	return s.From.UTC().Format(dateLayout) + " to " + s.To.UTC().Format(dateLayout)
}

// Details gives a proposal's place or reason, and its confidence.
func (p Proposal) Details() string {
	confidence := string(p.Confidence) + " confidence"
	switch {
	case p.Line > 0:
		return fmt.Sprintf("line %d, %s", p.Line, confidence)
	case p.Reason != "":
		return fmt.Sprintf("%s, %s", p.Reason, confidence)
	}
	return confidence
}

// Seen says how often, and in which runs.
func (o Observation) Seen() string {
	if o.Times == 0 {
		return "never used"
	}
	seen := count(o.Times, "time") + "; runs: " + o.Runs.String()
	if o.Reason != "" {
		seen = string(o.Reason) + " " + seen
	}
	return seen
}
