package activity

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/papd/papd/pkg/event"
)

// The layers report at different speeds, and repeats come a second late, so a
// Timeline holds events back to put them in order.
const (
	reorderTime   = 2 * windowLength
	reorderEvents = 10_000
)

// A Timeline prints the events of one task and its sub-tasks in the order in
// which they happened, each with its time from the first.
type Timeline struct {
	Out  io.Writer
	Task string
	Live bool // print each event as it comes

	held  []*event.Event
	began time.Time
}

// Add takes an event, and keeps it.
func (t *Timeline) Add(e *event.Event) error {
	at := len(t.held)
	for at > 0 && t.held[at-1].Time.After(e.Time) {
		at--
	}
	t.held = slices.Insert(t.held, at, e)
	return t.printWhile(func(first *event.Event) bool {
		return t.Live || e.Time.Sub(first.Time) > reorderTime || len(t.held) > reorderEvents
	})
}

// Flush prints what is held back.
func (t *Timeline) Flush() error { return t.printWhile(func(*event.Event) bool { return true }) }

func (t *Timeline) printWhile(due func(*event.Event) bool) error {
	for ; len(t.held) > 0 && due(t.held[0]); t.held = t.held[1:] {
		if _, err := io.WriteString(t.Out, t.lines(t.held[0])); err != nil {
			return err
		}
	}
	return nil
}

func (t *Timeline) lines(e *event.Event) (text string) {
	if t.began.IsZero() {
		t.began = e.Time
		text = fmt.Sprintf("task %s: %s for %s, template %s, from %s\n", word(e.Task), word(e.Actor), word(e.Principal), word(e.Template), formatTime(e.Time))
	}
	mark, who := " ", ""
	if e.Operation == event.Transition {
		mark = ">"
	} else if e.Decision == event.Deny {
		mark = "!"
	}
	if e.Task != t.Task {
		who = " sub-task=" + word(e.Task)
	}
	return text + fmt.Sprintf("%+9.3fs %s %-7s %s%s\n", e.Time.Sub(t.began).Seconds(), mark, word(string(e.Component)), describe(e), who)
}
