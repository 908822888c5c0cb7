package resolver

import (
	"sync"
	"time"
)

// generationBytes bounds each of the cache's two generations.
const generationBytes = 4 << 20

// A cache keeps answers until they expire or fall out of use. When the young
// generation is full it replaces the old one, and a hit makes an answer young
// again, so a flood of names used once doesn't push out those in use.
type cache struct {
	mu         sync.Mutex
	young, old map[question]answer
	youngBytes int
	flights    map[question]*flight
}

// A flight is an upstream lookup that any number of tasks wait for.
type flight struct {
	done   chan struct{}
	answer answer // set before done is closed
}

func newCache() *cache {
	return &cache{young: map[question]answer{}, flights: map[question]*flight{}}
}

func (c *cache) get(q question, now time.Time) (answer, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.getLocked(q, now)
}

func (c *cache) getLocked(q question, now time.Time) (answer, bool) {
	if a, ok := c.young[q]; ok {
		return a, now.Before(a.expires)
	}
	a := c.old[q]
	if !now.Before(a.expires) {
		return answer{}, false
	}
	c.putLocked(q, a)
	return a, true
}

func (c *cache) putLocked(q question, a answer) {
	const entryBytes, addrBytes = 160, 24
	if c.youngBytes >= generationBytes {
		c.old, c.young, c.youngBytes = c.young, map[question]answer{}, 0
	}
	c.young[q] = a
	c.youngBytes += entryBytes + len(q.name) + addrBytes*cap(a.addrs)
}

// join returns the flight for q, and starts one with fetch if there is none. A
// flight belongs to no task, so it outlives the one that started it.
func (c *cache) join(q question, fetch func() answer) *flight {
	c.mu.Lock()
	defer c.mu.Unlock()
	if f := c.flights[q]; f != nil {
		return f
	}
	f := &flight{done: make(chan struct{})}
	if a, ok := c.getLocked(q, time.Now()); ok { // one has just landed
		f.answer = a
		close(f.done)
		return f
	}
	c.flights[q] = f
	go func() {
		f.answer = fetch()
		c.mu.Lock()
		defer c.mu.Unlock()
		if time.Now().Before(f.answer.expires) {
			c.putLocked(q, f.answer)
		}
		delete(c.flights, q)
		close(f.done)
	}()
	return f
}
