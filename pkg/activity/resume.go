package activity

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/papd/papd/pkg/event"
)

// Numbers that unsigned records claim are believed only so far.
const (
	maxSeq  = 1 << 36
	maxHole = 1 << 20
)

// A downtime is the time for which no Log had the directory open.
type downtime struct {
	period  event.Period // zero for a new log
	reason  event.Reason
	outcome string // what was wrong with the log, if anything
}

// resume takes up the log where the last writer left it. It signs what a crash
// or an older papd left unsigned, and nothing else: where the log is not as its
// checkpoint says, it leaves the evidence and goes on in a new segment.
func (s *signer) resume(segments []uint64, written time.Time) (down downtime, err error) {
	s.work.Lock()
	defer s.work.Unlock()
	defer func() {
		if err != nil {
			_ = s.file.Close()
			s.head, s.file = nil, nil
		}
	}()
	if s.public, s.private, err = readOrMakeKey(s.dir); err != nil {
		return down, err
	}
	last, err := newestHeader(s.dir, s.public)
	if err != nil && !errors.As(err, new(damageError)) {
		return down, err
	}
	down = downtime{period: event.Period{From: written}, reason: event.Restarted}
	unused := slices.Max(append([]uint64{0}, segments...)) + 1
	if last != nil {
		unused = max(unused, last.segment+1)
		if last.state == stateClosed || last.Time.After(written) {
			down.period.From = last.Time
		}
	}
	// The time stays, so that a crash just now does not shorten the next gap.
	fresh := header{Checkpoint: Checkpoint{Time: down.period.From}}
	if down.period.From.IsZero() {
		fresh.Time = time.Now()
	}

	switch {
	case last == nil && s.lastSeq(segments) == 0: // a new log, or one from before signing
		first := slices.Min(append([]uint64{unused}, segments...))
		if err = s.begin(first, fresh); err == nil {
			err = s.adopt(segments)
		}
		return down, err
	case last == nil || err != nil || last.state == stateContinued: // no tree to go on from, but the numbers do
		if last != nil {
			fresh.Pruned, fresh.Records = last.Pruned, last.Records
		}
		fresh.After = unknownTree(max(fresh.Records, s.lastSeq(segments)))
		down.outcome = "the last checkpoint is missing or damaged; see papd log verify"
		return down, s.begin(unused, fresh)
	}

	if err := s.use(last); err != nil {
		return down, err
	}
	size := sizeOf(segmentPath(s.dir, last.segment))
	intact := size >= last.offset
	if last.Time = fresh.Time; last.state == stateClosed {
		down.reason, intact = event.Stopped, size == last.offset && unused == last.segment+1
	} else {
		down.reason, err = event.Killed, s.adopt(segments)
	}
	switch {
	case err != nil:
	case !intact:
		down.outcome = fileName(last.segment, segmentSuffix) + " was changed meanwhile; see papd log verify"
		err = s.begin(unused, *s.head)
	default:
		next := *s.head
		next.state = stateOpen
		// Synced before any record is, or after a power loss that would look forged.
		err = errors.Join(s.rewrite(next), s.file.Sync())
	}
	return down, err
}

// adopt signs the records after the checkpoint.
func (s *signer) adopt(segments []uint64) error {
	for _, segment := range segments {
		r, records := run{segment: segment}, s.head.Records
		if segment < s.head.segment {
			continue
		} else if segment == s.head.segment {
			r.end = s.head.offset
		}
		err := eachRecord(context.Background(), segmentPath(s.dir, segment), r.end, func(record []byte, c *cursor) error {
			seq := seqOf(record)
			if seq != 0 && seq <= records {
				return nil
			}
			// Those that a power loss took keep their numbers, and show as removed.
			for ; seq > records+1 && seq-records < maxHole; records++ {
				r.add(tlog.Hash{})
			}
			r.add(tlog.RecordHash(record))
			records, r.end = records+1, c.offset
			return nil
		})
		if err == nil && (len(r.leaves) > 0 || segment != s.head.segment) {
			if err = s.syncSegments(r); err == nil {
				err = s.signRun(r, s.head.Time)
			}
		}
		if err != nil {
			return fmt.Errorf("signing %s: %w", segmentPath(s.dir, segment), err)
		}
	}
	return nil
}

// lastSeq returns the highest number that a record claims, in the last segment that has any.
func (s *signer) lastSeq(segments []uint64) (last uint64) {
	found := false
	for i := len(segments) - 1; i >= 0 && !found; i-- {
		_ = eachRecord(context.Background(), segmentPath(s.dir, segments[i]), 0, func(record []byte, _ *cursor) error {
			if seq := seqOf(record); seq < maxSeq {
				last, found = max(last, seq), true
			}
			return nil
		})
	}
	return last
}

// RecordDowntime logs, once, the time before the log was opened as a gap, and
// returns that time. Open has done so already unless all was closed in order.
func (l *Log) RecordDowntime() event.Period {
	l.turn <- struct{}{}
	period, noted := l.store.down.period, l.downtimeNoted
	l.noteDowntime()
	if <-l.turn; !noted {
		_ = l.Flush() // a failure is counted as a loss
	}
	return period
}

// noteDowntime needs turn.
func (l *Log) noteDowntime() {
	down, noted := l.store.down, l.downtimeNoted
	if l.downtimeNoted = l.store.file != nil; !noted && !down.period.From.IsZero() {
		e := DaemonEvent(event.Gap, "daemon", down.reason)
		e.Time, e.Gap, e.Outcome = down.period.To, down.period, down.outcome
		l.Record(e)
	}
}

// DaemonEvent starts an event that belongs to no task.
func DaemonEvent(operation event.Operation, resource string, reason event.Reason) event.Event {
	return event.Event{Actor: "papd", Component: event.Engine, Operation: operation, Resource: resource, Decision: event.Allow, Reason: reason}
}
