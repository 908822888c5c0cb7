package activity

import (
	"container/list"
	"slices"
	"time"

	"github.com/papd/papd/pkg/event"
)

const (
	windowLength = time.Second
	// windowOverhead is a window's memory beside its text, with a repeat in it.
	windowOverhead = 512
)

// A window follows an event that was written as it is, and gathers its repeats.
type window struct {
	key    string
	queue  *queue
	closes time.Time
	repeat *event.Event  // the latest, with the Count of them all; nil if none
	place  *list.Element // in queue.repeating, while there is a repeat
}

func windowCost(keyBytes int) int { return 2*keyBytes + windowOverhead }

// repeats holds the open windows.
type repeats struct {
	windows map[string]*window
	order   []*window // oldest first
	bytes   int
}

// absorb counts e in its window, if it has one.
func (r *repeats) absorb(key []byte, e *event.Event) bool {
	w := r.windows[string(key)]
	switch {
	case w == nil:
		return false
	case w.repeat == nil:
		w.repeat = new(*e)
		w.repeat.Labels, w.repeat.Removed = slices.Clone(e.Labels), slices.Clone(e.Removed)
		w.repeat.Count = e.Occurrences()
		w.place = w.queue.repeating.PushBack(w)
	default:
		w.repeat.Time, w.repeat.Process.PID = e.Time, e.Process.PID
		w.repeat.Count += e.Occurrences()
	}
	return true
}

// open starts a window. Past the task's share it doesn't, and the event's
// repeats are written one by one.
func (r *repeats) open(key []byte, q *queue, now time.Time) {
	cost := windowCost(len(key))
	if key == nil || !fairShare(cost, q.windowBytes, r.bytes) {
		return
	}
	w := &window{key: string(key), queue: q, closes: now.Add(windowLength)}
	r.windows[w.key] = w
	r.order = append(r.order, w)
	q.windowBytes += cost
	r.bytes += cost
}

// closeOldest removes and returns the oldest window if its time is up.
func (r *repeats) closeOldest(now time.Time) *window {
	if len(r.order) == 0 || now.Before(r.order[0].closes) {
		return nil
	}
	w := r.order[0]
	r.order[0], r.order = nil, r.order[1:]
	delete(r.windows, w.key)
	w.queue.windowBytes -= windowCost(len(w.key))
	r.bytes -= windowCost(len(w.key))
	return w
}
