package activity

import (
	"fmt"
	"time"

	"github.com/papd/papd/pkg/event"
)

// A batch is the lines of one write.
type batch struct {
	text  []byte
	lines []queuedLine
	after uint64 // the number of the record before it
}

type queuedLine struct {
	line
	queue *queue
	end   int // in the batch's text
}

// write writes the batch that fill makes, and says whether there was one. It
// calls fill with mu held, when no other line is on its way to the disk.
func (l *Log) write(fill func(*batch)) (bool, error) {
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	b := &l.batch
	err := l.resume()
	b.after = l.store.records
	l.mu.Lock()
	fill(b)
	l.mu.Unlock()
	if len(b.lines) == 0 {
		return false, nil
	}

	written := 0
	if err == nil {
		written, err = l.store.append(b.text)
	}
	if err != nil {
		err = fmt.Errorf("writing the activity log: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, ln := range b.lines {
		if ln.end > written {
			l.lose(ln.queue, ln.line)
			if ln.result != nil {
				*ln.result = err
			}
		}
		ln.queue.ended++
		l.backlog.release(ln.queue)
	}
	clear(b.lines)
	b.text, b.lines = b.text[:0], b.lines[:0]
	return true, err
}

// resume readies the store, unless it is ready. It needs turn.
func (l *Log) resume() error {
	if l.store.file != nil {
		return nil
	}
	err := l.store.resume()
	if down := l.store.down; down.reason == event.Killed || down.outcome != "" {
		l.noteDowntime()
	}
	return err
}

// writeThrough returns when the first goal lines of q are written or lost.
// Other tasks get their turns between its batches.
func (l *Log) writeThrough(q *queue, goal uint64) (first error) {
	for more := true; more; {
		_, err := l.write(func(b *batch) {
			if q.ended < goal {
				l.backlog.take(q, b)
			}
			more = q.ended+uint64(len(b.lines)) < goal
		})
		if first == nil {
			first = err
		}
	}
	return first
}

// writeInBackground sleeps until the timer says that something is due.
func (l *Log) writeInBackground() {
	var lossesDue time.Time
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-l.timer.C:
		}
		_, _ = l.write(func(b *batch) { // failures are counted as losses
			now := time.Now()
			l.due = time.Time{}
			l.closeWindows(now)
			if len(l.backlog.losers) > 0 && !now.Before(lossesDue) {
				for q := range l.backlog.losers {
					l.queueLoss(q)
				}
				lossesDue = now.Add(lossInterval)
			}
			l.backlog.takeNext(b)
			l.planNext(now, lossesDue)
		})
	}
}

// The methods below need mu.

// planNext sets the timer for what is still pending. With nothing, it stays off.
func (l *Log) planNext(now, lossesDue time.Time) {
	if l.backlog.ready.Len() > 0 {
		l.wakeBy(now)
	}
	if len(l.backlog.losers) > 0 {
		l.wakeBy(lossesDue)
	}
	if len(l.repeats.order) > 0 {
		l.wakeBy(l.repeats.order[0].closes.Add(writeDelay))
	}
}

func (l *Log) wakeBy(t time.Time) {
	if l.due.IsZero() || t.Before(l.due) {
		l.due = t
		l.timer.Reset(time.Until(t))
	}
}

// closeWindows closes a few of the windows whose time is up: a flood leaves
// thousands, and a Commit may be waiting.
func (l *Log) closeWindows(now time.Time) {
	for range 128 {
		w := l.repeats.closeOldest(now)
		if w == nil {
			return
		}
		l.queueRepeats(w)
		l.backlog.release(w.queue)
	}
}

// settle turns all else that is pending for q into lines.
func (l *Log) settle(q *queue) {
	for q.repeating.Len() > 0 {
		l.queueRepeats(q.repeating.Front().Value.(*window))
	}
	l.queueLoss(q)
}

func (l *Log) queueRepeats(w *window) {
	if w.repeat != nil {
		l.queueSummary(w.queue, *w.repeat, false)
		w.queue.repeating.Remove(w.place)
		w.repeat = nil
	}
}

func (l *Log) queueLoss(q *queue) {
	if e := q.loss; e.Count > 0 {
		q.loss.Count = 0
		delete(l.backlog.losers, q)
		e.Time = time.Now()
		l.queueSummary(q, e, true)
	}
}

// queueSummary queues e even past the task's share, since it replaces state
// that was within one.
func (l *Log) queueSummary(q *queue, e event.Event, loss bool) {
	text, err := encode(e)
	switch ln := (line{text: text, count: e.Count, loss: loss}); {
	case err == nil:
		l.backlog.push(q, ln)
	case loss: // the task's own description is too long for a line
		l.backlog.release(q)
	default:
		l.lose(q, ln)
	}
}

func (l *Log) lose(q *queue, ln line) {
	if !ln.loss {
		l.lost.Add(ln.count)
	}
	if q.loss.Count == 0 {
		l.backlog.losers[q] = struct{}{}
		l.wakeBy(time.Now().Add(writeDelay))
	}
	q.loss.Count += ln.count
}
