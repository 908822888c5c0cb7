package activity

import (
	"container/list"

	"github.com/papd/papd/pkg/event"
)

const (
	// budgetBytes bounds the unwritten lines, and separately the windows.
	budgetBytes = 16 << 20
	// maxQueues bounds the tasks that have something pending. The losses of
	// any more are recorded with no task.
	maxQueues = 1 << 16
)

// fairShare says whether a task that holds own of the used bytes may have more.
// It may hold as much as is still free, so n flooding tasks leave 1/(n+1) of
// the budget to the others.
func fairShare(more, own, used int) bool {
	return own+more <= budgetBytes-used
}

// A line is an encoded event.
type line struct {
	text   []byte
	count  uint64
	loss   bool   // it reports count losses, which are already in Log.lost
	result *error // where a Commit waits for the outcome, under Log.turn
}

// A queue is all that is pending for one task.
type queue struct {
	lines  []line
	bytes  int
	place  *list.Element // in backlog.ready, while there are lines
	pushed uint64        // lines so far
	ended  uint64        // those of them that have been written or lost

	repeating   list.List // of the windows with repeats that are not yet lines
	windowBytes int

	loss event.Event // the record to write while its Count is not zero
}

// A backlog holds the queues of the tasks that have something pending.
type backlog struct {
	tasks  map[string]*queue
	ready  list.List // of the queues that have lines, served round-robin
	losers map[*queue]struct{}
	bytes  int
}

// queueOf returns the queue of e's task, or past maxQueues a shared one.
func (b *backlog) queueOf(e *event.Event) (q *queue, own bool) {
	if own = len(b.tasks) < maxQueues || b.tasks[e.Task] != nil; !own {
		e = &event.Event{}
	}
	if q = b.tasks[e.Task]; q == nil {
		q = &queue{loss: event.Event{
			Task: e.Task, Graph: e.Graph, Template: e.Template, Principal: e.Principal, Actor: e.Actor,
			Component: event.Engine, Operation: event.Lose, Decision: event.Deny, Reason: event.Overflow,
		}}
		b.tasks[e.Task] = q
	}
	q.loss.State, q.loss.Version = e.State, e.Version
	return q, own
}

// release forgets q if nothing is pending in it.
func (b *backlog) release(q *queue) {
	if q.ended == q.pushed && q.windowBytes == 0 && q.loss.Count == 0 && b.tasks[q.loss.Task] == q {
		delete(b.tasks, q.loss.Task)
	}
}

func (b *backlog) push(q *queue, ln line) {
	q.lines = append(q.lines, ln)
	q.pushed++
	q.bytes += len(ln.text)
	b.bytes += len(ln.text)
	if len(q.lines) == 1 {
		q.place = b.ready.PushBack(q)
	}
}

// take moves q's oldest lines to a batch, until that is full.
func (b *backlog) take(q *queue, to *batch) {
	for len(q.lines) > 0 && len(to.text) < batchBytes {
		ln := q.lines[0]
		q.lines[0], q.lines = line{}, q.lines[1:]
		q.bytes -= len(ln.text)
		b.bytes -= len(ln.text)
		to.text = appendNumbered(to.text, ln.text, to.after+uint64(len(to.lines))+1)
		to.lines = append(to.lines, queuedLine{ln, q, len(to.text)})
	}
	if len(q.lines) == 0 {
		b.ready.Remove(q.place)
	} else {
		b.ready.MoveToBack(q.place)
	}
}

// takeNext fills a batch from the queues that have waited longest.
func (b *backlog) takeNext(to *batch) {
	for b.ready.Len() > 0 && len(to.text) < batchBytes {
		b.take(b.ready.Front().Value.(*queue), to)
	}
}
