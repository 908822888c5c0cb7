package activity

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/papd/papd/pkg/event"
)

func prunings(t *testing.T, dir string) (list []string) {
	for _, e := range read(t, dir, Filter{}) {
		if e.Operation == event.Prune {
			list = append(list, fmt.Sprint(e.Decision, " ", e.Reason, " ", e.Records, " ", e.Outcome))
		}
	}
	return list
}

// tail returns the position after each record that follows one.
func tail(t *testing.T, dir string, after Position) (positions []Position, err error) {
	err = Tail(t.Context(), dir, after, false, func(_ []byte, next Position) error {
		positions = append(positions, next)
		return nil
	})
	return positions, err
}

func TestAgeWaitsForDeliveryAndKeepsTheLogVerifiable(t *testing.T) {
	dir := closedLog(t)
	early := checkpointOf(t, dir)
	positions, err := tail(t, dir, Position{})
	check(t, err)
	l, delivered, day := open(t, dir), positions[14], Limits{MaxAge: 24 * time.Hour}
	l.Retain(func() Position { return delivered })
	for _, segment := range []uint64{1, 2} {
		check(t, os.Chtimes(segmentPath(dir, segment), time.Time{}, time.Now().Add(-25*time.Hour)))
	}
	check(t, l.prune(day, time.Now()))
	wantSound(t, dir, 21, early)
	delivered = positions[19]
	check(t, l.prune(day, time.Now()))
	wantSound(t, dir, 12, early)
	if got := fmt.Sprint(prunings(t, dir)); got != "[allow max_age 10 removed records 1 to 10 allow max_age 10 removed records 11 to 20]" {
		t.Errorf("got %s", got)
	}
	if rest, err := tail(t, dir, delivered); err != nil || len(rest) != 12 {
		t.Errorf("%d records after the last that was removed, and %v", len(rest), err)
	}

	// The segment in use ages too.
	delivered = Position{Segment: 99}
	check(t, l.prune(day, time.Now().Add(48*time.Hour)))
	wantSound(t, dir, 1)
	if got, v := verify(t, dir, early); got != "unverifiable 0-0 :0" || v.Pruned != 32 {
		t.Errorf("against a checkpoint of what is gone: %+v: %s", v, got)
	}
}

func TestSizeWinsOverDeliveryAndSaysSo(t *testing.T) {
	const limit = 128 << 10
	dir := closedLog(t)
	positions, err := tail(t, dir, Position{})
	check(t, err)
	l := open(t, dir)
	l.Retain(func() Position { return positions[4] })
	l.Maintain(Limits{MaxSize: limit})
	for i := range 1000 {
		check(t, l.Commit(denial("t", strconv.Itoa(i))))
	}
	check(t, l.Sign())
	eventually(t, "the log fits", func() bool {
		numbers, err := listFiles(dir, segmentSuffix, hashesSuffix)
		check(t, err)
		var total int64
		for _, n := range numbers {
			total += sizeOf(segmentPath(dir, n)) + sizeOf(hashesPath(dir, n))
		}
		return total <= limit
	})
	check(t, l.Close())
	events, last := read(t, dir, Filter{}), checkpointOf(t, dir)
	wantSound(t, dir, uint64(len(events)))
	said := prunings(t, dir)
	if len(events) < 100 || len(said) == 0 || said[0][:13] != "deny max_size" {
		t.Errorf("%d events are left, with %q", len(events), said)
	}

	_, err = tail(t, dir, positions[4])
	removed, ok := errors.AsType[*RemovedError](err)
	if !ok || removed.Records != events[0].Seq-6 {
		t.Fatalf("the log starts at %d, and Tail gave %#v", events[0].Seq, err)
	}
	if rest, err := tail(t, dir, removed.Resume); err != nil || len(rest) != len(events) || rest[len(rest)-1].Seq != last.Records {
		t.Errorf("%d records of %d, and %v", len(rest), len(events), err)
	}
}

func TestTailResumesAnywhereAndRepeatsWhatAPowerLossReplaced(t *testing.T) {
	dir := closedLog(t)
	all, err := tail(t, dir, Position{})
	check(t, err)
	for i, after := range all {
		if rest, err := tail(t, dir, after); err != nil || after.Seq != uint64(i+1) || fmt.Sprint(rest) != fmt.Sprint(all[i+1:]) {
			t.Fatalf("after %+v: %v, %v", after, rest, err)
		}
	}
	if rest, err := tail(t, dir, Position{Segment: 9, Offset: 500, Seq: 81}); err != nil || len(rest) != len(all) {
		t.Errorf("after a position in an earlier log: %v, %v", rest, err)
	}
	editLines(t, dir, 3, func(l []string) []string { return append(l[:7], lineOf(t, "other")) })
	for _, lost := range all[27:] {
		if rest, err := tail(t, dir, lost); err != nil || len(rest) != 8 {
			t.Errorf("after %+v: %v, %v", lost, rest, err)
		}
	}
}
