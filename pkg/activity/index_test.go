package activity

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/papd/papd/pkg/event"
)

var indexEpoch = time.Unix(2e9, 0)

// variedLog writes six segments, with runs of one task and single lines of many.
func variedLog(t *testing.T) (dir string) {
	dir = t.TempDir()
	random := rand.New(rand.NewPCG(1, 1))
	for segment := range 6 {
		var text []byte
		for i := range 700 {
			task := random.IntN(200)
			if segment == 2 {
				task = 7 // longer than one read
			}
			e := denial(fmt.Sprint("t", task), "a&b"[:1+task%3])
			e.Time, e.Principal, e.Template = indexEpoch.Add(time.Duration(segment*700+i)*time.Second), fmt.Sprint("user:p", task%9), fmt.Sprint("<", task%2)[task%4/2:]
			if task%5 > 0 {
				e.Decision, e.Graph = event.Allow, fmt.Sprint("t", task-task%5)
			}
			line, err := encode(e)
			check(t, err)
			text = append(text, line...)
		}
		writeSegment(t, dir, uint64(segment+1), string(text))
	}
	return dir
}

var indexFilters = []Filter{
	{Task: "t7"}, {Task: "t5"}, {Task: "none"}, {Principal: "p3"}, {Principal: "user:p3", Denied: true}, {Template: "<1"}, {Template: "0"},
	{Denied: true}, {Since: indexEpoch.Add(1399 * time.Second)}, {Template: "1", Since: indexEpoch.Add(2200 * time.Second)},
}

// wantRightAnswers compares each query with a filter on all the lines.
func wantRightAnswers(t *testing.T, when, dir string, read func(Filter, func([]byte) error) error) {
	t.Helper()
	var all []string
	check(t, read(Filter{}, func(line []byte) error { all = append(all, string(line)); return nil }))
	for _, f := range indexFilters {
		m := newMatcher(f)
		want := slices.DeleteFunc(slices.Clone(all), func(line string) bool { ok, _ := m.matches([]byte(line)); return !ok })
		var got []string
		check(t, read(f, func(line []byte) error { got = append(got, string(line)); return nil }))
		if !slices.Equal(got, want) || len(want) == 0 != (f.Task == "none") {
			t.Fatalf("%s: %+v gave %d lines, want %d", when, f, len(got), len(want))
		}
	}
}

func indexIsWhole(dir string) bool {
	return !slices.ContainsFunc(indexFilters, func(f Filter) bool {
		_, whole := newMatcher(f).plan(dir, []uint64{1, 2, 3, 4, 5})
		return !whole
	})
}

func TestNoIndexMakesAQueryWrongAndEachMendsItself(t *testing.T) {
	dir := variedLog(t)
	sql := func(statement string) func() {
		return func() {
			check(t, withIndex(dir, sqlite3.OPEN_READWRITE, func(x index) error { return x.Exec(statement) }))
		}
	}
	scribble := func(seed uint64) func() {
		return func() {
			text, err := os.ReadFile(indexPath(dir))
			check(t, err)
			for random := rand.New(rand.NewPCG(seed, 0)); random.IntN(400) > 0; {
				text[random.IntN(len(text))] = byte(random.Uint32())
			}
			check(t, os.WriteFile(indexPath(dir), text, 0o600))
		}
	}
	for _, c := range []struct {
		name  string
		spoil func()
	}{
		{"missing", func() {}},
		{"not a database", func() { check(t, os.WriteFile(indexPath(dir), []byte(strings.Repeat("text", 2000)), 0o600)) }},
		{"cut short", func() { check(t, os.Truncate(indexPath(dir), sizeOf(indexPath(dir))/2)) }},
		{"rows gone", sql("DELETE FROM entries WHERE segment = 2")},
		{"rows emptied", sql("UPDATE entries SET keys = NULL")},
		{"times changed", sql("UPDATE entries SET latest = 0")},
		{"another table", sql("DROP TABLE entries; CREATE TABLE entries (other)")},
		{"a segment edited", func() { editLines(t, dir, 4, func(l []string) []string { return l[1:] }) }},
		{"scribbled on", scribble(1)}, {"and again", scribble(2)},
	} {
		c.spoil()
		wantRightAnswers(t, c.name, dir, func(f Filter, each func([]byte) error) error { return Read(t.Context(), dir, f, false, each) })
		if !indexIsWhole(dir) {
			t.Errorf("%s: the index was not mended", c.name)
		}
	}
	if info, err := os.Stat(indexPath(dir)); err != nil || info.Mode() != 0o600 {
		t.Errorf("the index is %v, %v", info, err)
	}
}

func TestALogKeepsItsIndexAndQueriesReadLittle(t *testing.T) {
	dir := variedLog(t)
	l := open(t, dir)
	l.Maintain(Limits{})
	for _, when := range []string{"at first", "once it was removed"} {
		wantRightAnswers(t, when, dir, func(f Filter, each func([]byte) error) error { return l.Read(t.Context(), f, false, each) })
		eventually(t, "the index is whole", func() bool { return indexIsWhole(dir) })
		plan, _ := newMatcher(Filter{Task: "t8"}).plan(dir, []uint64{1, 2, 3, 4, 5})
		if len(plan) != 5 || len(plan[1]) == 0 || len(plan[1]) > 50 || len(plan[3]) != 0 {
			t.Errorf("%s: the plan is %v", when, plan)
		}
		check(t, os.Remove(indexPath(dir)))
	}
}

func TestTheIndexHidesNoCorruptLine(t *testing.T) {
	dir := variedLog(t)
	editLines(t, dir, 2, func(l []string) []string { l[4] = l[4][:50] + "\n"; return l })
	if _, err := tryRead(t, dir, Filter{Task: "none"}); !indexIsWhole(dir) || err == nil || !strings.Contains(err.Error(), "00000002.jsonl:5") {
		t.Errorf("got %v", err)
	}
}

func FuzzPlainHeadAgreesWithTheDecoder(f *testing.F) {
	f.Add("t", "", `a","decision":"allow`)
	f.Add(`a\`, "g", "é")
	f.Add("", `,"graph":"`, "")
	f.Fuzz(func(t *testing.T, task, graph, other string) {
		e := denial(task, other)
		e.Time, e.Graph, e.Template, e.State, e.Host = indexEpoch, graph, other, other, other
		line, err := encode(e)
		if err != nil {
			return // past the limit
		}
		var h head
		_ = h.readPlain(line[:len(line)/2]) // it must not panic
		check(t, h.read(trim(line)))
		check(t, json.Unmarshal(line, &e))
		if got, want := fmt.Sprintf("%s %q", h.time, [][]byte{h.task, h.graph, h.template, h.principal, h.decision}),
			fmt.Sprintf("%s %q", e.Time, []string{e.Task, e.Graph, e.Template, e.Principal, string(e.Decision)}); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}
