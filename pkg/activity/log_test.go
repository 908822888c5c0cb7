package activity

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/papd/papd/pkg/event"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func open(t testing.TB, dir string) *Log {
	t.Helper()
	l, err := Open(dir)
	check(t, err)
	t.Cleanup(func() { check(t, l.Close()) })
	return l
}

func denial(task, resource string) event.Event {
	return event.Event{
		Task: task, Template: "build", Principal: "user:builder", Actor: "curl", Component: event.Network,
		Operation: event.Connect, Resource: resource, Decision: event.Deny, Reason: event.Unlisted,
		State: "baseline", Version: 1, Address: "198.51.100.7:443", Process: event.Process{PID: 4242, Name: "curl"},
	}
}

func tryRead(t testing.TB, dir string, f Filter) (events []event.Event, err error) {
	err = Read(t.Context(), dir, f, false, func(line []byte) error {
		events = append(events, event.Event{})
		return json.Unmarshal(line, &events[len(events)-1])
	})
	return events, err
}

func read(t testing.TB, dir string, f Filter) []event.Event {
	t.Helper()
	events, err := tryRead(t, dir, f)
	check(t, err)
	return events
}

// outline is each event's resource, with its count if it has one.
func outline(events []event.Event) string {
	var words []string
	for _, e := range events {
		words = append(words, strings.TrimSuffix(fmt.Sprintf("%s*%d", e.Resource, e.Count), "*0"))
	}
	return strings.Join(words, " ")
}

func totals(events []event.Event) (logged, lost uint64) {
	for _, e := range events {
		if e.Operation == event.Lose && e.Reason == event.Overflow {
			lost += e.Occurrences()
		} else {
			logged += e.Occurrences()
		}
	}
	return logged, lost
}

// stall stops all writing, as a slow disk would, until resume is called.
func stall(l *Log) (resume func()) {
	l.turn <- struct{}{}
	return func() { <-l.turn }
}

func TestCommitFollowsEarlierEventsAndRepeats(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	resume := stall(l) // no window closes, however slow the machine
	for pid := range uint32(100) {
		e := denial("t", "a")
		e.Process.PID, e.Count = pid, uint64(pid%2*3)
		l.Record(e)
	}
	l.Record(denial("t", "b"))
	resume()
	end := denial("t", "end")
	end.Time = time.Date(2030, 1, 1, 12, 0, 0, 0, time.FixedZone("", 3600))
	check(t, l.Commit(end))
	check(t, l.Commit(end))
	events := read(t, dir, Filter{})
	if got := outline(events); got != "a b a*199 end end" {
		t.Fatalf("got %s", got)
	}
	if events[0].Schema != event.Schema || events[0].Time.IsZero() || events[3].Time.Format(time.RFC3339) != "2030-01-01T11:00:00Z" {
		t.Errorf("got %+v", events)
	}
	if info, err := os.Stat(segmentPath(dir, 1)); err != nil || info.Mode() != 0o600 {
		t.Errorf("the segment is %v, %v", info, err)
	}
}

func TestWritesUnpromptedAndThenSleeps(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	resume := stall(l)
	for range 3 {
		l.Record(denial("t", "a"))
	}
	resume()
	eventually(t, "the repeats are written", func() bool { return outline(read(t, dir, Filter{})) == "a a*2" })
	eventually(t, "nothing is held and no timer is set", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.due.IsZero() && len(l.backlog.tasks)+len(l.repeats.windows)+l.backlog.bytes+l.repeats.bytes == 0
	})
	l.Record(denial("t", "a"))
	eventually(t, "the event is new again", func() bool { return outline(read(t, dir, Filter{})) == "a a*2 a" })
}

func TestFloodsLoseOnlyTheirOwnEvents(t *testing.T) {
	const floods, each = 3, 4000
	dir, padding := t.TempDir(), strings.Repeat("x", 2000)
	l := open(t, dir)
	resume := stall(l)
	for task := range floods {
		for i := range each {
			l.Record(denial(fmt.Sprint("flood", task), fmt.Sprint(padding, i)))
		}
	}
	for i := range 100 {
		l.Record(denial("calm", strconv.Itoa(i)))
	}
	l.mu.Lock()
	held := max(l.backlog.bytes, l.repeats.bytes)
	l.mu.Unlock()
	if resume(); held > budgetBytes {
		t.Errorf("%d bytes are held", held)
	}
	check(t, l.Flush())
	var allLost uint64
	for task := range floods {
		logged, lost := totals(read(t, dir, Filter{Task: fmt.Sprint("flood", task), Principal: "builder"}))
		if allLost += lost; logged+lost != each || lost == 0 {
			t.Errorf("flood %d: %d logged and %d lost of %d", task, logged, lost, each)
		}
	}
	if logged, lost := totals(read(t, dir, Filter{Task: "calm"})); logged != 100 || lost != 0 || l.Lost() != allLost {
		t.Errorf("the calm task has %d logged and %d lost; Lost is %d, the records say %d", logged, lost, l.Lost(), allLost)
	}
}

func TestConcurrentUseKeepsSumsAndOrder(t *testing.T) {
	const tasks, rounds = 4, 2000
	dir := t.TempDir()
	l := open(t, dir)
	l.store.limit = 256 << 10
	var wg sync.WaitGroup
	for task := range tasks {
		name := strconv.Itoa(task)
		wg.Go(func() {
			for i := range rounds {
				l.Record(denial(name, "repeat"))
				if e := denial(name, strconv.Itoa(i)); i%97 != 0 {
					l.Record(e)
				} else if err := errors.Join(l.Commit(e), l.Flush()); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	check(t, l.Close())
	for task := range tasks {
		next, repeats := 0, 0
		for _, e := range read(t, dir, Filter{Task: strconv.Itoa(task)}) {
			if e.Resource == "repeat" {
				repeats += int(e.Occurrences())
			} else if e.Resource != strconv.Itoa(next) || next%97 == 0 && repeats != next+1 {
				t.Fatalf("task %d: %s came in place %d, after %d repeats", task, e.Resource, next, repeats)
			} else {
				next++
			}
		}
		if next != rounds || repeats != rounds {
			t.Errorf("task %d has %d events and %d repeats", task, next, repeats)
		}
	}
}

func TestOversizedAndLateEventsAreCounted(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	huge := denial("t", strings.Repeat("x", maxLineBytes))
	l.Record(huge)
	if err := l.Commit(huge); err == nil {
		t.Error("an oversized event was committed")
	}
	large := strings.Repeat("x", maxLineBytes-1000)
	l.Record(denial("t", large))
	l.Record(denial("t", "a"))
	check(t, l.Close())
	l.Record(denial("t", "a"))
	if err := l.Commit(denial("t", "a")); !errors.Is(err, os.ErrClosed) {
		t.Errorf("Commit after Close: %v", err)
	}
	text, err := os.ReadFile(segmentPath(dir, 1))
	check(t, err)
	if logged, lost := totals(read(t, dir, Filter{})); logged != 2 || lost != 2 || l.Lost() != 4 || !bytes.Contains(text, []byte(large)) {
		t.Errorf("%d logged, %d recorded as lost, Lost is %d", logged, lost, l.Lost())
	}
}
