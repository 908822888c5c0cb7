package activity

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/tlog"
	"pgregory.net/rapid"

	"github.com/papd/papd/pkg/event"
)

// fill logs so many records in segments of ten.
func fill(t testing.TB, l *Log, records int) {
	t.Helper()
	for range records {
		l.turn <- struct{}{}
		seq := l.store.records + 1
		if seq%10 == 1 && sizeOf(l.store.file.Name()) > 0 {
			check(t, l.store.roll())
		}
		<-l.turn
		check(t, l.Commit(denial("t", fmt.Sprint("r", seq))))
	}
}

// closedLog makes a log of 30 records in three segments.
func closedLog(t testing.TB) (dir string) {
	dir = filepath.Join(t.TempDir(), "log")
	l := open(t, dir)
	fill(t, l, 30)
	check(t, l.Close())
	return dir
}

// copyOf returns a copy of a log and its key, as a kill would leave them.
func copyOf(t testing.TB, dir string) string {
	to := t.TempDir()
	check(t, os.CopyFS(to, os.DirFS(filepath.Dir(dir))))
	return filepath.Join(to, "log")
}

func editLines(t testing.TB, dir string, segment uint64, edit func(lines []string) []string) {
	text, err := os.ReadFile(segmentPath(dir, segment))
	check(t, err)
	writeSegment(t, dir, segment, strings.Join(edit(slices.Collect(strings.Lines(string(text)))), ""))
}

func checkpointOf(t testing.TB, dir string) Checkpoint {
	key, err := KeyOf(dir)
	check(t, err)
	c, err := LastCheckpoint(dir, key)
	check(t, err)
	return c
}

// verify returns the problems as "KIND FIRST-LAST FILE:LINE", and the verdict.
func verify(t testing.TB, dir string, exported ...Checkpoint) (string, Verdict) {
	t.Helper()
	key, err := KeyOf(dir)
	check(t, err)
	var found []string
	var done, total int64
	verdict, err := Verification{Dir: dir, Key: key, Exported: exported, Progress: func(d, t int64) { done, total = d, t }, Found: func(p Problem) {
		found = append(found, fmt.Sprintf("%s %d-%d %s:%d", p.Kind, p.First, p.Last, strings.TrimLeft(p.File, "0"), p.Line))
	}}.Run(t.Context())
	check(t, err)
	if done != total || verdict.Problems != len(found) {
		t.Errorf("progress ended at %d of %d, with %+v for %q", done, total, verdict, found)
	}
	return strings.Join(found, ", "), verdict
}

func wantSound(t testing.TB, dir string, records uint64, exported ...Checkpoint) {
	t.Helper()
	if problems, v := verify(t, dir, exported...); problems != "" || v.Records != records {
		t.Errorf("want %d sound records, got %+v: %s", records, v, problems)
	}
}

func TestTreeAgreesWithTlog(t *testing.T) {
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, i := range indexes {
			hashes = append(hashes, stored[i])
		}
		return hashes, nil
	})
	var ours tree
	for n := range int64(300) {
		if want, err := tlog.TreeHash(n, reader); err != nil || ours.root() != want {
			t.Fatalf("the root of %d is %v, want %v (%v)", n, ours.root(), want, err)
		}
		record := fmt.Append(nil, n)
		hashes, err := tlog.StoredHashes(n, record, reader)
		check(t, err)
		stored = append(stored, hashes...)
		ours.add(tlog.RecordHash(record))
	}
}

func TestVerifyNamesWhatWasDoneAndARestartHidesNothing(t *testing.T) {
	original := closedLog(t)
	lines := func(segment uint64, edit func([]string) []string) func(string) {
		return func(dir string) { editLines(t, dir, segment, edit) }
	}
	replace := func(segment uint64, at int, old, new string) func(string) {
		return lines(segment, func(l []string) []string { l[at] = strings.Replace(l[at], old, new, 1); return l })
	}
	remove := func(names ...string) func(string) {
		return func(dir string) {
			for _, name := range names {
				check(t, os.Remove(filepath.Join(dir, "0000000"+name)))
			}
		}
	}
	flip := func(name string, offset int) func(string) {
		return func(dir string) {
			text, err := os.ReadFile(filepath.Join(dir, name))
			check(t, err)
			text[offset] ^= 1
			check(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
		}
	}
	for name, c := range map[string]struct {
		tamper func(dir string)
		want   string
	}{
		"a verdict":           {replace(2, 3, "deny", "allow"), "edited 14-14 2.jsonl:4"},
		"a number":            {replace(2, 3, `"seq":14`, `"seq":41`), "edited 14-14 2.jsonl:4"},
		"the last record":     {replace(3, 9, "r30", "r03"), "edited 30-30 3.jsonl:10"},
		"a long line":         {replace(1, 0, "r1", strings.Repeat("x", 2*maxLineBytes)), "edited 1-1 1.jsonl:1"},
		"three lines gone":    {lines(2, func(l []string) []string { return slices.Delete(l, 2, 5) }), "removed 13-15 2.jsonl:3"},
		"the end gone":        {lines(3, func(l []string) []string { return l[:8] }), "removed 29-30 3.jsonl:0"},
		"cut in a line":       {lines(3, func(l []string) []string { return append(l[:9], l[9][:50]) }), "removed 30-30 3.jsonl:0"},
		"a line moved":        {lines(1, func(l []string) []string { return slices.Concat(l[1:7], l[:1], l[7:]) }), "reordered 1-1 1.jsonl:7"},
		"a line twice":        {lines(1, func(l []string) []string { return slices.Insert(l, 5, l[4]) }), "added 0-0 1.jsonl:6"},
		"a line at the end":   {lines(3, func(l []string) []string { return append(l, strings.Replace(l[9], ":30}", ":31}", 1)) }), "added 0-0 3.jsonl:11"},
		"a segment":           {remove("2.jsonl"), "removed 11-20 2.jsonl:0"},
		"with its hashes":     {remove("2.jsonl", "2.hashes"), "removed 11-20 :0"},
		"the first segment":   {remove("1.jsonl", "1.hashes"), "removed 1-10 :0"},
		"the last segment":    {remove("3.jsonl", "3.hashes"), "truncated 21-0 :0"},
		"hashes":              {remove("2.hashes"), "unverifiable 0-0 2.jsonl:0"},
		"the last hashes":     {remove("3.hashes"), "unverifiable 0-0 3.jsonl:0, truncated 21-0 :0"},
		"a hash":              {flip("00000002.hashes", headerBytes+40), "unverifiable 11-20 2.hashes:0"},
		"the last header":     {flip("00000003.hashes", 0), "unverifiable 0-0 3.hashes:0"},
		"a segment of theirs": {func(dir string) { writeSegment(t, dir, 4, lineOf(t, "forged")) }, "unverifiable 0-0 4.jsonl:0"},
	} {
		dir := copyOf(t, original)
		c.tamper(dir)
		if got, _ := verify(t, dir); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		l := open(t, dir)
		check(t, l.Commit(denial("t", "later")))
		check(t, l.Close())
		// That a truncated log went on shows as a break in its tree.
		want := strings.TrimSuffix(strings.TrimSuffix(c.want, "truncated 21-0 :0"), ", ")
		if got, _ := verify(t, dir); got == "" || !strings.HasPrefix(got, want) {
			t.Errorf("%s, after a restart: got %q, want %q", name, got, c.want)
		}
	}
}

func TestALineAddedBehindTheWritersBackIsNeverSigned(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "log")
	l := open(t, dir)
	fill(t, l, 3)
	editLines(t, dir, 1, func(lines []string) []string { return append(lines, strings.Replace(lines[2], ":3}", ":4}", 1)) })
	check(t, l.Sign())
	killed := copyOf(t, dir)
	check(t, open(t, killed).Close())
	for _, dir := range []string{dir, killed} {
		if got, _ := verify(t, dir); got != "added 0-0 1.jsonl:4" {
			t.Errorf("got %q", got)
		}
	}
}

func TestARestartDoesNotSignALogWhoseHashesAreGone(t *testing.T) {
	dir := closedLog(t)
	for n := range uint64(3) {
		check(t, os.Remove(hashesPath(dir, n+1)))
	}
	check(t, open(t, dir).Close())
	events := read(t, dir, Filter{})
	if gap := events[len(events)-1]; gap.Operation != event.Gap || gap.Seq != 31 || gap.Outcome == "" {
		t.Errorf("the last event is %+v", gap)
	}
	if problems, _ := verify(t, dir); strings.Count(problems, "unverifiable") != 3 {
		t.Errorf("got %s", problems)
	}
}

func TestComparisonFindsEveryChangeAndNoOther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const before = 100
		var leaves []tlog.Hash
		var lines []string
		want := map[uint64]ProblemKind{}
		for i := range uint64(rapid.IntRange(1, 40).Draw(t, "records")) {
			seq := before + i + 1
			line := fmt.Sprintf(`{"a":1,"seq":%d}`, seq)
			leaves = append(leaves, tlog.RecordHash([]byte(line)))
			switch kind := rapid.SampledFrom([]ProblemKind{"", "", "", Edited, Removed}).Draw(t, "fate"); kind {
			case Edited:
				lines, want[seq] = append(lines, strings.Replace(line, "a", "b", 1)), kind
			case Removed:
				want[seq] = kind
			default:
				lines = append(lines, line)
			}
		}
		shuffled := rapid.Permutation(lines).Draw(t, "order")
		for _, order := range [][]string{lines, shuffled} {
			c, got := newComparison(before, leaves), map[uint64]ProblemKind{}
			for i, line := range order {
				_ = c.add([]byte(line), &cursor{lines: i + 1})
			}
			problems := c.problems()
			for _, p := range problems {
				for seq := p.First; seq <= p.Last && (p.Kind != Reordered || slices.Equal(order, lines)); seq++ {
					got[seq] = p.Kind
				}
			}
			if fmt.Sprint(got) != fmt.Sprint(want) || len(problems) == 0 && !slices.Equal(order, lines) {
				t.Fatalf("%q: got %+v, want %v", order, problems, want)
			}
		}
	})
}

func TestAnEditorsLineEndsChangeNothing(t *testing.T) {
	dir := closedLog(t)
	for segment := range uint64(3) {
		editLines(t, dir, segment+1, func(l []string) []string {
			return []string{"\ufeff", strings.TrimSpace(strings.ReplaceAll(strings.Join(l, "\n"), "\n", "\r\n"))}
		})
	}
	wantSound(t, dir, 30)
	key, err := KeyOf(dir)
	check(t, err)
	saved := func(text string) []byte { return []byte("\ufeff\r\n" + strings.ReplaceAll(text, "\n", " \r\n\r\n")) }
	want := checkpointOf(t, dir)
	key, err = ParseKey(saved(key.String() + "\n"))
	check(t, err)
	if got, err := ParseCheckpoint(saved(want.Note), key); err != nil || got != want {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
}

func TestOnlyAnExportedCheckpointCatchesTheKeysHolder(t *testing.T) {
	dir := closedLog(t)
	early, rolledBack := checkpointOf(t, dir), copyOf(t, dir)
	l := open(t, dir)
	fill(t, l, 15)
	check(t, l.Close())
	late := checkpointOf(t, dir)
	wantSound(t, dir, 45, early, late)

	wantSound(t, rolledBack, 30, early)
	if got, _ := verify(t, rolledBack, late); got != "truncated 31-45 :0" {
		t.Errorf("rolled back: %s", got)
	}
	l = open(t, rolledBack)
	fill(t, l, 20)
	check(t, l.Close())
	wantSound(t, rolledBack, 50, early)
	if got, _ := verify(t, rolledBack, early, late); got != "rewritten 1-45 :0" {
		t.Errorf("written again: %s", got)
	}
}

func TestWhatAKillLeavesVerifiesAndIsSignedLater(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "log")
	l := open(t, dir)
	fill(t, l, 5)
	check(t, l.Sign())
	l.store.signer.work.Lock() // it gets no further
	fill(t, l, 20)
	killed, lostPower := copyOf(t, dir), copyOf(t, dir)
	l.store.signer.work.Unlock()

	editLines(t, killed, 3, func(l []string) []string { return append(l, l[0][:70]) })
	if problems, v := verify(t, killed); problems != "" || v.Records != 5 || v.Unsigned != 20 {
		t.Errorf("got %+v: %s", v, problems)
	}
	check(t, open(t, killed).Close())
	wantSound(t, killed, 26)
	events := read(t, killed, Filter{})
	for i, e := range events {
		if e.Seq != uint64(i+1) {
			t.Fatalf("record %d is numbered %d", i+1, e.Seq)
		}
	}
	if gap := events[25]; gap.Reason != event.Killed || gap.Gap.From.Before(events[4].Time) || gap.Gap.To.Before(gap.Gap.From) {
		t.Errorf("got %+v", gap)
	}

	editLines(t, lostPower, 2, func(l []string) []string { return l[:8] })
	check(t, open(t, lostPower).Close())
	if got, v := verify(t, lostPower); got != "removed 19-20 3.jsonl:1" || v.Records != 26 {
		t.Errorf("after a power loss: %+v: %s", v, got)
	}
}

func TestALogFromBeforeSigningIsAdopted(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "log")
	check(t, os.Mkdir(dir, 0o700))
	same := lineOf(t, "same")
	writeSegment(t, dir, 4, same+same+lineOf(t, "a"))
	writeSegment(t, dir, 7, lineOf(t, "b")+same)
	l := open(t, dir)
	check(t, l.Commit(denial("t", "new")))
	check(t, l.Close())
	wantSound(t, dir, 6)
	if events := read(t, dir, Filter{}); events[4].Seq != 0 || events[5].Seq != 6 {
		t.Errorf("got %+v", events)
	}
	editLines(t, dir, 4, func(l []string) []string { return []string{l[0], lineOf(t, "other"), l[2]} })
	if got, _ := verify(t, dir); got != "edited 2-2 4.jsonl:2" {
		t.Errorf("got %s", got)
	}
}

func TestVerifyBesideAWriterThatPrunes(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "log")
	l := open(t, dir)
	l.Maintain(Limits{MaxSize: 64 << 10})
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i := range 1500 {
			if l.Record(denial("t", strconv.Itoa(i))); i%10 == 0 {
				_ = l.Sign()
			}
		}
	}()
	for writing := true; writing; {
		select {
		case <-done:
			writing = false
		default:
		}
		if problems, _ := verify(t, dir); problems != "" {
			t.Error(problems)
			<-done
		}
	}
}

// testdata/format1 is never regenerated: every later papd has to verify it.
func TestFormat1Verifies(t *testing.T) {
	text, err := os.ReadFile("testdata/format1/key.pub")
	check(t, err)
	key, err := ParseKey(text)
	check(t, err)
	v, err := Verification{Dir: "testdata/format1", Key: key, Found: func(p Problem) { t.Error(p) }, Progress: func(_, _ int64) {}}.Run(t.Context())
	if err != nil || v.Records != 3 {
		t.Errorf("got %+v, %v", v, err)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	dir := closedLog(t)
	check(t, os.WriteFile(hashesPath(dir, 3), fmt.Appendf(nil, "%-*s", headerBytes, `{"format":2,"before":"otherwise"}`), 0o600))
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}

func FuzzHashesAndCheckpoints(f *testing.F) {
	dir := closedLog(f)
	key, err := KeyOf(dir)
	check(f, err)
	signed := checkpointOf(f, dir)
	hashes, err := os.ReadFile(hashesPath(dir, 2))
	check(f, err)
	f.Add(hashes)
	f.Add([]byte(signed.Note))
	f.Fuzz(func(t *testing.T, text []byte) {
		if c, err := ParseCheckpoint(text, key); err == nil && c.Root != signed.Root {
			t.Errorf("%q passed for a checkpoint", text)
		}
		check(t, os.WriteFile(hashesPath(dir, 2), text, 0o600))
		var h header
		if _ = json.Unmarshal(text[:min(len(text), headerBytes)], &h); h.Format > hashesFormat {
			return
		}
		if problems, v := verify(t, dir); problems == "" && (v.Records != 30 || !strings.Contains(string(text), string(hashes[headerBytes:]))) {
			t.Errorf("%q passed for the hashes", text)
		}
	})
}
