package review

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/papd/papd/pkg/event"
)

// FuzzScan also puts the text where a task's arguments go, whose keys must not count.
func FuzzScan(f *testing.F) {
	for _, text := range []string{"", "a.test", `a\`, `","reason":"granted`, "\x1b[2J\u202e<é>", `{"task":"x","count":7,"a":["}",{"reason":"\"]"}]}`, `{"operation":`} {
		f.Add(text, uint64(3))
	}
	f.Fuzz(func(t *testing.T, text string, count uint64) {
		var r record
		r.scan([]byte(text)) // it must not panic

		e := event.Event{
			Task: "t1", Actor: text, Operation: event.Read, Resource: text, Reason: event.Unlisted, Version: 2, Capability: text,
			Process: event.Process{Name: text}, Labels: []string{text}, Outcome: "ok", Count: count,
		}
		if json.Valid([]byte(text)) {
			e.Requested = []byte(text)
		}
		line, _ := json.Marshal(e)
		if err := json.Unmarshal(line, &e); err != nil {
			t.Fatal(err)
		}
		ok := r.scan(line)
		got := fmt.Sprintf("%s|%s|%s|%s|%s|%s|%d|%d", r.task, r.actor, r.resource, r.reason, r.capability, r.outcome, r.version, r.count)
		want := fmt.Sprintf("t1|%s|%[1]s|unlisted|%[1]s|ok|2|%d", e.Resource, e.Occurrences())
		if !ok || got != want {
			t.Fatalf("%s: got %q, want %q", line, got, want)
		}
	})
}

func TestCorruptLineIsAGap(t *testing.T) {
	for _, line := range []string{"", "{}", `{"operation":"rea`, `{"operation":`} {
		h := newHistory(t, twoSites)
		k := h.start()
		h.Add([]byte(line))
		k.exit(0)
		says(t, h.proposes(), "1 corrupt line", "1 with lost events")
	}
}
