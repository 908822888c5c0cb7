package activity

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func lineOf(t testing.TB, resource string) string {
	text, err := encode(denial("t", resource))
	check(t, err)
	return string(text)
}

func writeSegment(t testing.TB, dir string, number uint64, text string) {
	check(t, os.WriteFile(segmentPath(dir, number), []byte(text), 0o600))
}

func TestOpenRepairsATornLine(t *testing.T) {
	a, b := lineOf(t, "a"), lineOf(t, "b")
	for text, want := range map[string]string{
		"":                                 "new",
		a[:40]:                             "new",
		a + b:                              "a b new",
		a + b[:len(b)-1]:                   "a b new",
		a + b[:len(b)-2]:                   "a new",
		a + strings.Repeat("\x00", 10_000): "a new",
	} {
		dir := t.TempDir()
		writeSegment(t, dir, 7, text)
		check(t, open(t, dir).Commit(denial("t", "new")))
		if got := outline(read(t, dir, Filter{})); got != want {
			t.Errorf("after %.500q: got %s, want %s", text, got, want)
		}
	}
}

func TestOneWriterAtATime(t *testing.T) {
	dir := t.TempDir()
	first := open(t, dir)
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), dir) {
		t.Errorf("a second Open: %v", err)
	}
	check(t, first.Close())
	open(t, dir)
}

func TestDeletingTheSegmentInUseStartsAnother(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	check(t, l.Commit(denial("t", "a")))
	check(t, os.Remove(segmentPath(dir, 1)))
	check(t, l.Commit(denial("t", "b")))
	if got := outline(read(t, dir, Filter{})); got != "b" {
		t.Errorf("got %q", got)
	}
}

func TestFullDisk(t *testing.T) {
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=128k"); err != nil {
		t.Fatalf("mounting a small tmpfs, which needs root: %v", err)
	}
	t.Cleanup(func() { check(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	ballast := filepath.Join(dir, "ballast")
	check(t, os.WriteFile(ballast, make([]byte, 108<<10), 0o600))
	l := open(t, dir)

	const recorded = 200
	for i := range recorded {
		l.Record(denial("t", strconv.Itoa(i)))
	}
	if err := l.Commit(denial("t", strings.Repeat("refused", 1000))); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("Commit on a full disk: %v", err)
	}
	if logged, _ := totals(read(t, dir, Filter{})); logged == 0 || logged+l.Lost() != recorded+1 {
		t.Fatalf("%d logged and %d lost of %d", logged, l.Lost(), recorded+1)
	}
	resume := stall(l)
	text, err := os.ReadFile(segmentPath(dir, 1))
	if resume(); err != nil || !bytes.HasSuffix(text, []byte("}\n")) {
		t.Errorf("the segment ends in a torn line, or can't be read: %v", err)
	}

	check(t, os.Remove(ballast))
	eventually(t, "the losses are written", func() bool {
		_, lost := totals(read(t, dir, Filter{Task: "t"}))
		return lost == l.Lost()
	})
	check(t, l.Commit(denial("t", "again")))
	events := read(t, dir, Filter{})
	if logged, lost := totals(events); logged+lost != recorded+2 || events[len(events)-1].Resource != "again" {
		t.Errorf("with room again: %d logged and %d lost of %d", logged, lost, recorded+2)
	}
	check(t, l.Sign())
	wantSound(t, dir, uint64(len(events)))
}
