// Package activity writes, reads and verifies papd's activity log: events as JSON
// lines in numbered, append-only segments, under signed checkpoints of a Merkle tree.
//
// This package is not promised to importers.
package activity

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/papd/papd/pkg/event"
)

const (
	// writeDelay is how long lines wait for others to share their write.
	writeDelay = 20 * time.Millisecond
	// batchBytes bounds one write, and so how long a Commit waits for its turn.
	batchBytes = 32 << 10
	// lossInterval spaces a task's loss records, and the retries on a full disk.
	lossInterval = time.Second
)

// A Log appends events to a directory. It keeps each task's events in order,
// and is safe for concurrent use.
type Log struct {
	// turn is the lock on store and batch, and is taken before mu. It is a
	// channel because that serves waiters in order: with a mutex, the
	// background writer would overtake a Commit for up to a millisecond.
	turn          chan struct{}
	store         *store
	batch         batch
	downtimeNoted bool

	mu      sync.Mutex // never held across I/O
	backlog backlog
	repeats repeats
	timer   *time.Timer // wakes the background writer
	due     time.Time   // when it will, or zero
	closed  bool

	retainers []func() Position

	committing atomic.Int32
	lost       atomic.Uint64
	staleIndex chan bucket     // in which a query found the index wanting
	ctx        context.Context // ends at Close
	stop       context.CancelFunc
	background sync.WaitGroup
}

// Open opens the log in dir, which it makes if need be, and recovers what a
// crash left. Only one Log can have a directory open.
func Open(dir string) (*Log, error) {
	store, err := openStore(dir)
	if err != nil {
		return nil, fmt.Errorf("opening the activity log: %w", err)
	}
	l := &Log{
		turn:       make(chan struct{}, 1),
		store:      store,
		backlog:    backlog{tasks: map[string]*queue{}, losers: map[*queue]struct{}{}},
		repeats:    repeats{windows: map[string]*window{}},
		timer:      time.NewTimer(time.Hour),
		staleIndex: make(chan bucket, 1),
	}
	l.timer.Stop()
	// A daemon must start on a full disk, for the tasks that it has.
	if err := l.resume(); err != nil && !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
		return nil, errors.Join(fmt.Errorf("opening the activity log: %w", err), store.close())
	}
	_ = l.Flush() // a gap's event, whose loss is counted
	l.ctx, l.stop = context.WithCancel(context.Background())
	l.background.Go(l.writeInBackground)
	return l, nil
}

// Record logs e soon, and never waits for the disk. Repeats within a second are
// coalesced. What doesn't fit in the task's share of memory is counted as lost.
func (l *Log) Record(e event.Event) {
	// A Commit that was woken on this processor would otherwise wait for a
	// flooding caller to be preempted.
	if l.committing.Load() > 0 {
		runtime.Gosched()
	}
	var scratch [1024]byte
	var key []byte
	if stamp(&e); e.Request == "" { // with an id it is one of a kind
		key = appendKey(scratch[:0], e)
		l.mu.Lock()
		repeated := l.repeats.absorb(key, &e)
		l.mu.Unlock()
		if repeated {
			return
		}
	}

	text, err := encode(e)
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		l.lost.Add(e.Occurrences())
		return
	}
	if l.repeats.absorb(key, &e) { // its twin came in meanwhile
		return
	}
	q, own := l.backlog.queueOf(&e)
	if err != nil || !own || !fairShare(len(text), q.bytes, l.backlog.bytes) {
		l.lose(q, line{count: e.Occurrences()})
	} else {
		l.backlog.push(q, line{text: text, count: e.Occurrences()})
		l.repeats.open(key, q, now)
	}
	if l.backlog.bytes < batchBytes {
		now = now.Add(writeDelay)
	}
	l.wakeBy(now)
}

// Commit logs e, never coalesced, and returns once it and the task's earlier
// events have been handed to the kernel. They survive the daemon from then on,
// and the machine about a second later. An event that can't be written is
// reported here and also counted as lost.
func (l *Log) Commit(e event.Event) error {
	l.committing.Add(1)
	defer l.committing.Add(-1)
	stamp(&e)
	text, err := encode(e)
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		l.lost.Add(e.Occurrences())
		return errClosed
	}
	q, _ := l.backlog.queueOf(&e)
	if err != nil {
		l.lose(q, line{count: e.Occurrences()})
		l.mu.Unlock()
		return err
	}
	l.settle(q)
	var result error
	l.backlog.push(q, line{text: text, count: e.Occurrences(), result: &result})
	goal := q.pushed
	l.mu.Unlock()
	_ = l.writeThrough(q, goal) // only e's own fate matters, whoever wrote it
	return result
}

// Flush writes all that is pending, repeats and loss records included.
func (l *Log) Flush() error {
	l.mu.Lock()
	goals := map[*queue]uint64{}
	for _, q := range l.backlog.tasks {
		l.settle(q)
		goals[q] = q.pushed
	}
	l.mu.Unlock()
	var first error
	for q, goal := range goals {
		if err := l.writeThrough(q, goal); first == nil {
			first = err
		}
	}
	return errors.Join(first, l.store.signer.lastFailure())
}

// Sign returns when all that was recorded so far is on the disk, under a checkpoint.
func (l *Log) Sign() error {
	err := l.Flush()
	if l.turn <- struct{}{}; l.store.file != nil {
		err = errors.Join(err, l.store.makeRoom(0))
	}
	<-l.turn
	return errors.Join(err, l.store.signer.sign())
}

// Lost returns how many occurrences have missed the log since Open.
func (l *Log) Lost() uint64 { return l.lost.Load() }

// Close writes what is pending and syncs it to the disk. Later events are lost.
func (l *Log) Close() error {
	l.stop()
	l.background.Wait()
	l.mu.Lock()
	again := l.closed
	l.closed = true
	clear(l.repeats.windows) // so that Record absorbs nothing more
	l.mu.Unlock()
	if again {
		return nil
	}
	err := l.Flush()
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	return errors.Join(err, l.store.close())
}

var errClosed = fmt.Errorf("writing the activity log: %w", os.ErrClosed)

func stamp(e *event.Event) {
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
}
