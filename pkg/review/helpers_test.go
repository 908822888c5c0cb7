package review

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
)

// TestMain fixes rapid's defaults. Flags on the command line still win.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// A tester is a test, or one case of a property.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

func parse(t tester, text string) *policy.Template {
	t.Helper()
	template, err := policy.Parse(policy.Source{File: "/policy/job.yaml", Text: []byte(text)}, nil)
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return template
}

// A history is the log of the template "job", which a review reads as it is written.
type history struct {
	*Review
	t     tester
	tasks int
}

func newHistory(t tester, template string) *history {
	t.Helper()
	return &history{Review: New("job", parse(t, template), Scope{}), t: t}
}

func (h *history) write(e event.Event) {
	e.Schema, e.Time = event.Schema, time.Unix(2e9+int64(h.tasks), 0).UTC()
	line, _ := json.Marshal(e)
	h.Add(line)
}

// A task holds what all its events say.
type task struct {
	h      *history
	always event.Event
}

func (h *history) start(changes ...func(*event.Event)) *task {
	h.tasks++
	k := &task{h, event.Event{
		Task: fmt.Sprint("t", h.tasks), Template: "job", Policy: h.template.Digest, Principal: "user:alice", Actor: "agent",
		State: "baseline", Version: 1,
	}}
	for _, change := range changes {
		change(&k.always)
	}
	k.log(event.Event{Component: event.Engine, Operation: event.Start, Reason: event.Dispatched})
	return k
}

func (k *task) log(e event.Event) {
	whole := k.always
	whole.Component, whole.Operation, whole.Resource, whole.Reason = e.Component, e.Operation, e.Resource, e.Reason
	whole.Capability, whole.Address, whole.Outcome, whole.Count = e.Capability, e.Address, e.Outcome, e.Count
	k.h.write(whole)
}

// do logs steps, each "RESOURCE [REASON [CAPABILITY or ADDRESS]]", or "enter STATE". A
// resource with no scheme is looked up.
func (k *task) do(steps ...string) *task {
	for _, step := range steps {
		words := append(strings.Split(step, " "), "", "")
		e := event.Event{Component: event.DNS, Operation: event.Resolve, Resource: words[0], Reason: event.Reason(words[1])}
		if e.Reason == "" {
			e.Reason = event.Granted
		}
		switch scheme, _, _ := strings.Cut(e.Resource, ":"); scheme {
		case "enter":
			k.always.State, k.always.Version = words[1], k.always.Version+1
			e = event.Event{Component: event.Ratchet, Operation: event.Transition, Reason: event.Labelled}
		case "tool", "resource", "http", "https":
			e.Component, e.Operation, e.Capability = event.Harness, event.Read, words[2]
		case "tls", "tcp", "udp", "host":
			e.Component, e.Operation, e.Address = event.Network, event.Connect, words[2]
		}
		k.log(e)
	}
	return k
}

func (k *task) exit(status int) { k.end(event.Exited, fmt.Sprint("status ", status)) }

func (k *task) end(reason event.Reason, outcome string) {
	k.log(event.Event{Component: event.Engine, Operation: event.End, Reason: reason, Outcome: outcome})
}

func (k *task) lose() {
	k.log(event.Event{Component: event.Engine, Operation: event.Lose, Reason: event.Overflow, Count: 9})
}

func (h *history) runs(n, status int, steps ...string) {
	for range n {
		h.start().do(steps...).exit(status)
	}
}

// proposes checks all the proposals, and returns the report.
func (h *history) proposes(want ...string) *Report {
	h.t.Helper()
	r := h.Report()
	var got []string
	for _, p := range r.Proposals {
		line := fmt.Sprint(p.Action, " ", p.Subject)
		if p.Action == Narrow {
			line += " to " + strings.Join(p.To, " ")
		}
		got = append(got, line)
	}
	if !slices.Equal(got, want) {
		h.t.Fatalf("proposed %q, want %q\n%s", got, want, r.Text())
	}
	if _, err := r.Diff(); err != nil {
		h.t.Fatalf("%v\n%s", err, r.Text())
	}
	return r
}

func says(t tester, r *Report, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(r.Text(), word) {
			t.Fatalf("no %q in:\n%s", word, r.Text())
		}
	}
}

func revised(t tester, r *Report) string {
	t.Helper()
	text, err := r.review.template.Revise(r.revision)
	if err != nil {
		t.Fatalf("%v\n%s\n%+v", err, r.review.template.Source.Text, r.revision)
	}
	return string(text)
}
