package activity

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/papd/papd/pkg/event"
)

func init() { _ = flag.Set("rapid.seed", "1") } // the command line still wins

func TestFilterAgreesWithANaiveOne(t *testing.T) {
	names := rapid.SampledFrom([]string{"", "a", "ab", "deny", `"<a>\`, "é\u202e"})
	moments := rapid.Map(rapid.IntRange(0, 8), func(n int) time.Time {
		return time.Unix(2e9, 0).Add(time.Duration(n) * 250 * time.Millisecond).In(time.FixedZone("", 3600*n))
	})
	rapid.Check(t, func(t *rapid.T) {
		f := Filter{
			Task: names.Draw(t, "task"), Template: names.Draw(t, "template"), Principal: names.Draw(t, "principal"),
			Denied: rapid.Bool().Draw(t, "denied"), Since: moments.Draw(t, "since"),
		}
		user := f.Principal
		if user != "" && rapid.Bool().Draw(t, "prefixed") {
			f.Principal = "user:" + user
		}
		for range 50 {
			e := event.Event{
				Time: moments.Draw(t, "time"), Task: names.Draw(t, "task"), Graph: names.Draw(t, "graph"),
				Template: names.Draw(t, "template"), Principal: "user:" + names.Draw(t, "user"), Resource: names.Draw(t, "resource"),
				Decision: rapid.SampledFrom([]event.Decision{event.Allow, event.Deny}).Draw(t, "decision"),
			}
			want := slices.Contains([]string{"", e.Task, e.Graph}, f.Task) && slices.Contains([]string{"", e.Template}, f.Template) &&
				(user == "" || e.Principal == "user:"+user) && (!f.Denied || e.Decision == event.Deny) && !f.Since.After(e.Time)
			line, _ := encode(e)
			if got, err := newMatcher(f).matches(line[:len(line)-1]); got != want || err != nil {
				t.Fatalf("%+v on %s: got %t, %v", f, line, got, err)
			}
		}
	})
}

func TestBadLinesAreReportedAfterTheRest(t *testing.T) {
	a, b := lineOf(t, "a"), lineOf(t, "b")
	for bad, want := range map[string]string{
		a[:60] + "\n":                           "00000002.jsonl:2: not an event",
		"{}\n[]\n":                              "(2 lines skipped in all)",
		`{"schema":"papd.event/2"}` + "\n":      `00000002.jsonl:2: unknown schema "papd.event/2"`,
		strings.Repeat(" ", 3*maxLineBytes) + a: "00000002.jsonl:2: not an event",
	} {
		dir := t.TempDir()
		writeSegment(t, dir, 2, a+bad+b)
		writeSegment(t, dir, 10, a+b[:50]) // the writer is in the middle of a line
		events, err := tryRead(t, dir, Filter{})
		if outline(events) != "a b a" || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: got %s and %v, want %s", bad, outline(events), err, want)
		}
		if _, err := tryRead(t, dir, Filter{Task: "other"}); err == nil {
			t.Errorf("%.80q: a filter hid the error", bad)
		}
	}
}

func TestReadsASegmentSavedByAnEditor(t *testing.T) {
	dir := t.TempDir()
	writeSegment(t, dir, 1, strings.ReplaceAll("\ufeff"+lineOf(t, "a")+"\n"+lineOf(t, "b"), "\n", "\r\n"))
	check(t, os.WriteFile(segmentPath(dir, 1)+"~", []byte("a backup"), 0o600))
	if got := outline(read(t, dir, Filter{Task: "t"})); got != "a b" {
		t.Errorf("got %s", got)
	}
	stop := errors.New("stop")
	if err := Read(t.Context(), dir, Filter{}, true, func([]byte) error { return stop }); !errors.Is(err, stop) {
		t.Errorf("the callback's error became %v", err)
	}
}

func TestFollowCrossesRolls(t *testing.T) {
	const total = 300
	dir := t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	got, result := make(chan string, total), make(chan error, 1)
	go func() {
		defer close(got)
		result <- Read(ctx, dir, Filter{}, true, func(line []byte) error {
			var e event.Event
			err := json.Unmarshal(line, &e)
			got <- e.Resource
			return err
		})
	}()
	l := open(t, dir)
	l.store.limit = 10 << 10
	for next, i := 0, 0; i < total; i++ {
		check(t, l.Commit(denial("t", strconv.Itoa(i))))
		for ; i%50 == 49 && next <= i; next++ {
			if resource := <-got; resource != strconv.Itoa(next) {
				t.Fatalf("got %q in place %d", resource, next)
			}
		}
	}
	cancel()
	check(t, <-result)
	if segments, _ := listFiles(dir, segmentSuffix); len(segments) < 5 {
		t.Errorf("only %d segments", len(segments))
	}
}

func FuzzRepairAndRead(f *testing.F) {
	f.Add(lineOf(f, "a") + lineOf(f, "b")[:70])
	f.Add("\n{}\n\x00")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		writeSegment(t, dir, 1, text)
		before, _ := tryRead(t, dir, Filter{})
		check(t, repair(segmentPath(dir, 1)))
		repaired, err := os.ReadFile(segmentPath(dir, 1))
		check(t, err)
		writeSegment(t, dir, 1, string(repaired)+lineOf(t, "new"))
		if after, _ := tryRead(t, dir, Filter{}); len(after) <= len(before) || after[len(after)-1].Resource != "new" {
			t.Errorf("had %s, and then %s", outline(before), outline(after))
		}
	})
}
