package activity

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/papd/papd/pkg/event"
)

// Limits say how much of the log to keep. The zero value keeps all.
type Limits struct {
	MaxAge  time.Duration
	MaxSize int64 // of the segments and their hashes
}

// slivers is how finely retention, which removes whole segments, follows its limits.
const slivers = 8

// Maintain keeps the log within limits, and its index current, until Close.
// Calls of Retain come first.
func (l *Log) Maintain(limits Limits) {
	if limits.MaxSize > 0 {
		l.turn <- struct{}{}
		l.store.limit = min(l.store.limit, limits.MaxSize/slivers)
		<-l.turn
	}
	var ticks <-chan time.Time
	if limits.MaxAge > 0 {
		ticks = time.Tick(min(limits.MaxAge/slivers, time.Hour))
	}
	l.background.Go(func() {
		for stale := taskBuckets; ; {
			if err := errors.Join(l.prune(limits, time.Now()), updateIndex(l.ctx, l.store.path, stale)); err != nil && l.ctx.Err() == nil {
				slog.Warn("maintain the activity log", "error", err)
			}
			select {
			case <-l.ctx.Done():
				return
			case stale = <-l.staleIndex:
			case <-l.store.signer.changed:
			case <-ticks:
			}
		}
	})
}

// Retain keeps retention by age from removing what comes after the position
// that delivered returns. The limit on size still applies.
func (l *Log) Retain(delivered func() Position) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retainers = append(l.retainers, delivered)
}

// delivered reports whether every reader that asked to be waited for is done with a segment.
func (l *Log) delivered(segment uint64) bool {
	l.mu.Lock()
	retainers := l.retainers
	l.mu.Unlock()
	return !slices.ContainsFunc(retainers, func(position func() Position) bool {
		at := position()
		return at.Segment < segment || at.Segment == segment && at.Offset < sizeOf(segmentPath(l.store.path, segment))
	})
}

// prune removes the oldest segments that are past a limit. It first logs that,
// and signs it, so that verification can tell it from any other removal.
func (l *Log) prune(limits Limits, now time.Time) error {
	dir, signer := l.store.path, l.store.signer
	if limits == (Limits{}) || signer.newest() == nil {
		return nil
	}
	// A quiet log's records would otherwise stay in the segment in use for ever.
	if limits.MaxAge > 0 {
		if err := l.rollIfBegun(now.Add(-limits.MaxAge / slivers)); err != nil {
			return err
		}
	}
	numbers, err := listFiles(dir, segmentSuffix, hashesSuffix)
	if err != nil {
		return err
	}
	newest := signer.newest()
	finished, _ := slices.BinarySearch(numbers, newest.segment)
	size := func(n uint64) int64 { return sizeOf(segmentPath(dir, n)) + sizeOf(hashesPath(dir, n)) }
	total := limits.MaxSize / slivers // room for the segment in use to grow
	for _, n := range numbers {
		total += size(n)
	}

	e, doomed, undelivered := DaemonEvent(event.Prune, "log", event.MaxAge), 0, false
	for _, n := range numbers[:finished] {
		delivered := l.delivered(n)
		// A segment that is gone has no time, and its hashes are as old as it was.
		written := lastWrite(segmentPath(dir, n), hashesPath(dir, n))
		if old := limits.MaxAge > 0 && now.Sub(written) > limits.MaxAge && delivered; !old {
			if limits.MaxSize == 0 || total <= limits.MaxSize {
				break
			}
			e.Reason, undelivered = event.MaxSize, undelivered || !delivered
		}
		total, doomed = total-size(n), doomed+1
	}
	if doomed == 0 {
		return nil
	}

	kept := newest
	for _, n := range numbers[doomed:finished] {
		if h, err := readHeader(dir, n, signer.public); err == nil {
			kept = h
			break
		}
	}
	if pruned := kept.Before.Size; pruned > newest.Pruned {
		e.Records, e.Outcome = pruned-newest.Pruned, "removed "+recordRange(newest.Pruned+1, pruned)
		if undelivered {
			e.Decision, e.Outcome = event.Deny, e.Outcome+", not all of them exported"
		}
		_ = l.Commit(e) // on a full disk it is counted as lost, and the checkpoint still says it
		if err := signer.prune(pruned); err != nil {
			return err
		}
	}
	for _, n := range numbers[:doomed] {
		if err := errors.Join(unlessAbsent(os.Remove(segmentPath(dir, n))), unlessAbsent(os.Remove(hashesPath(dir, n)))); err != nil {
			return err
		}
	}
	return nil
}

// rollIfBegun finishes the segment in use if its first record is from before a time.
func (l *Log) rollIfBegun(before time.Time) error {
	l.turn <- struct{}{}
	var first head
	err := eachRecord(context.Background(), segmentPath(l.store.path, l.store.number), 0, func(record []byte, _ *cursor) error {
		_ = first.read(record) // a corrupt one counts as old
		return io.EOF
	})
	if errors.Is(err, io.EOF) && first.time.Before(before) {
		err = l.store.roll()
	} else {
		err = nil
	}
	<-l.turn
	_ = l.store.signer.sign() // the timer reports a failure, which must not keep a full disk full
	return err
}

func recordRange(first, last uint64) string {
	if first == last {
		return fmt.Sprint("record ", first)
	}
	return fmt.Sprintf("records %d to %d", first, last)
}
