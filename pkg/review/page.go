package review

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"slices"
	"strings"
	"time"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/ratchet"
)

var (
	//go:embed page.html
	pageSource string
	//go:embed page.css
	pageStyle string
)

// maxPatchLines bounds the patch that a page shows.
const maxPatchLines = 2000

// HTML returns the report as one page, which has no script and loads nothing. The
// timeline may be nil.
func (r *Report) HTML(timeline *Timeline) ([]byte, error) {
	page, err := template.New("").Funcs(template.FuncMap{
		"inert": func(value any) string { return activity.Inert(fmt.Sprint(value)) },
		"count": count[int], "events": count[uint64], "number": number[int], "times": number[uint64],
	}).Parse(pageSource)
	if err != nil {
		return nil, err
	}
	hash := sha256.Sum256([]byte(pageStyle))
	data := map[string]any{
		"Report": r, "Total": r.Summary.Runs.total(), "Matrix": r.matrix(),
		"Style": template.CSS(pageStyle), "StyleHash": base64.StdEncoding.EncodeToString(hash[:]),
	}
	patch, err := r.Diff()
	data["Patch"], data["PatchError"] = patchLines(patch), err
	if timeline != nil && len(timeline.Steps) > 0 {
		data["Chart"] = newChart(timeline)
	}
	var text bytes.Buffer
	err = page.Execute(&text, data)
	return text.Bytes(), err
}

type patchLine struct{ Class, Text string }

func patchLines(patch []byte) (lines []patchLine) {
	for line := range strings.Lines(string(patch)) {
		if len(lines) == maxPatchLines {
			return append(lines, patchLine{Class: "hunk", Text: "The rest is in papd review --diff."})
		}
		class := map[byte]string{'+': "added", '-': "removed", '@': "hunk"}[line[0]]
		if len(lines) < 2 {
			class = "hunk"
		}
		lines = append(lines, patchLine{class, strings.NewReplacer("\t", " ", "\ufeff", "", "\r", "", "\n", "").Replace(line)})
	}
	return lines
}

// A matrix shows each capability in each state.
type matrix struct {
	States []column
	Rows   []matrixRow
}

type column struct {
	Name, After string
	Runs        int // that succeeded, and entered it
}

type matrixRow struct {
	Name, Kind string
	Cells      []cell
}

type cell struct {
	Live, Goes        bool // the state has it; that is proposed for removal
	Runs, Of, Another int  // the successful runs that used it, all those, and the others that used it
}

func (r *Report) matrix() matrix {
	v := r.review
	m := matrix{States: []column{{Name: ratchet.Baseline, Runs: v.all.Succeeded}}}
	for i, state := range v.template.Ratchet.Rules {
		m.States = append(m.States, column{state.Name, strings.Join(state.After, " or "), v.states[i].Succeeded})
	}
	for _, g := range v.grants {
		row := matrixRow{Name: g.name, Kind: g.kind}
		for i, used := range append([]tally{g.baseline}, g.inState...) {
			state := m.States[i]
			row.Cells = append(row.Cells, cell{
				Live: i == 0 || g.keptBy&(1<<(i-1)) != 0,
				Goes: r.revision.Remove[g.name] || r.revision.Unkeep[policy.Member{Of: state.Name, Item: g.name}],
				Runs: used.Succeeded, Of: state.Runs, Another: used.total() - used.Succeeded,
			})
		}
		m.Rows = append(m.Rows, row)
	}
	return m
}

// A chart lays a timeline out along its duration.
type chart struct {
	*Timeline
	Phases     []*Phase
	Start, End time.Time
}

func newChart(t *Timeline) *chart {
	c := &chart{Timeline: t, Phases: t.Phases()}
	c.Start = slices.MinFunc(t.Steps, func(a, b *Step) int { return a.First.Compare(b.First) }).First
	c.End = slices.MaxFunc(t.Steps, func(a, b *Step) int { return a.Last.Compare(b.Last) }).Last
	return c
}

// X returns a time's place on the axis.
func (c *chart) X(t time.Time) string {
	return fmt.Sprintf("%.2f%%", 100*float64(t.Sub(c.Start))/float64(max(c.End.Sub(c.Start), 1)))
}

// Since returns the time from the task's start.
func (c *chart) Since(t time.Time) string {
	return fmt.Sprintf("%.3f s", t.Sub(c.Start).Seconds())
}

// Verdict is what a step is shown as.
func (s *Step) Verdict() string {
	switch {
	case s.Reason == string(event.WouldDeny):
		return "observed"
	case s.Decision == string(event.Allow) && (s.Component == string(event.Engine) || s.Component == string(event.Ratchet)):
		return "step"
	}
	return s.Decision
}
