package export

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/papd/papd/pkg/activity"
)

const (
	linger       = 200 * time.Millisecond // for a batch to fill
	saveInterval = time.Second
	closeGrace   = time.Second
	rereadPause  = 5 * time.Second
)

// A Receiver is a place that events are sent to, with OTLP over HTTP.
type Receiver struct {
	Name, URL string
	OCSF      bool // the body is OCSF, not papd's record
	Plain     bool // requests are not compressed
}

// Options say what an Exporter sends, and how it keeps its place.
type Options struct {
	Receiver
	Transport http.RoundTripper
	LogDir    string
	// After is the last position that Save was given.
	After activity.Position
	Save  func(activity.Position) error
}

// An Exporter sends one receiver every record of the log, in order, at least
// once. The log is its queue: it holds two batches, and nothing waits for it.
type Exporter struct {
	options Options
	client  client
	journal *slog.Logger
	figures

	mu      sync.Mutex
	filling *batch      // or nil
	full    chan *batch // closed when the log has been read for the last time

	delivered, saved atomic.Pointer[activity.Position]

	closing     context.Context // ends when Close is called
	stop, abort context.CancelFunc
	working     sync.WaitGroup
}

// Start starts an Exporter.
func Start(options Options) *Exporter {
	x := &Exporter{
		options: options, client: client{url: options.URL, plain: options.Plain, transport: options.Transport},
		journal: slog.With("export", options.Name), full: make(chan *batch),
	}
	x.delivered.Store(&options.After)
	x.saved.Store(&options.After)
	ctx, abort := context.WithCancel(context.Background())
	x.closing, x.stop = context.WithCancel(ctx)
	x.abort = abort
	x.working.Go(func() { x.read(ctx) })
	x.working.Go(func() {
		defer abort()
		x.send(ctx)
	})
	x.working.Go(x.keepSaving)
	return x
}

// Delivered returns the position up to which the receiver has the log.
func (x *Exporter) Delivered() activity.Position { return *x.delivered.Load() }

// Saved returns the position from which a new Exporter would go on.
func (x *Exporter) Saved() activity.Position { return *x.saved.Load() }

// Close stops exporters, and gives them one moment together to deliver the rest of the log.
func Close(exporters ...*Exporter) {
	for _, x := range exporters {
		x.stop()
		defer time.AfterFunc(closeGrace, x.abort).Stop()
	}
	for _, x := range exporters {
		x.working.Wait()
		x.save()
	}
}

func (x *Exporter) keepSaving() {
	for x.pause(saveInterval) {
		x.save()
	}
}

// save can fail with no harm but repeats after a restart, and is tried again.
func (x *Exporter) save() {
	delivered := x.delivered.Load()
	if delivered == x.saved.Load() {
		return
	}
	if err := x.options.Save(*delivered); err != nil {
		x.warn("the export's position is not saved", "error", err)
		return
	}
	x.saved.Store(delivered)
}

// pause reports whether the time passed with no call of Close.
func (x *Exporter) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-x.closing.Done():
		return false
	}
}

// read follows the log until Close, and then reads to its end.
func (x *Exporter) read(ctx context.Context) {
	defer close(x.full)
	at, encoder := x.options.After, encoder{asOCSF: x.options.OCSF}
	each := func(line []byte, next activity.Position) error {
		if at.Seq > 0 && next.Seq > at.Seq+1 { // Tail skips what is corrupt
			x.miss(next.Seq - at.Seq - 1)
		}
		at = next
		logRecord, when, err := encoder.encode(line)
		if err != nil {
			x.miss(1)
			return nil
		}
		return x.enqueue(ctx, logRecord, when, next)
	}
	for {
		follow, until := x.closing.Err() == nil, ctx
		if follow {
			until = x.closing
		}
		err := activity.Tail(until, x.options.LogDir, at, follow, each)
		if removed, ok := errors.AsType[*activity.RemovedError](err); ok {
			x.miss(max(removed.Records, 1))
			at = removed.Resume
		} else if !follow {
			return
		} else if x.closing.Err() == nil {
			x.failures.Add(1)
			x.warn("the export can't read the log", "error", err)
			x.pause(rereadPause)
		}
	}
}

func (x *Exporter) miss(records uint64) {
	x.missing.Add(records)
	x.warn("records were removed or damaged before they were exported", "records", records)
}

// enqueue waits while there are two full batches.
func (x *Exporter) enqueue(ctx context.Context, logRecord message, at time.Time, next activity.Position) error {
	x.mu.Lock()
	if x.filling == nil {
		x.filling = batches.Get().(*batch)
	}
	b := x.filling
	if b.add(logRecord, at, next); len(b.encoded) < fullBatch {
		x.mu.Unlock()
		return nil
	}
	x.filling = nil
	x.mu.Unlock()
	select {
	case x.full <- b:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// send delivers batches until there are no more, or one fails after Close.
func (x *Exporter) send(ctx context.Context) {
	for more := true; more; {
		var b *batch
		select {
		case b, more = <-x.full:
		case <-time.After(linger):
		}
		if b == nil {
			x.mu.Lock()
			b, x.filling = x.filling, nil
			x.mu.Unlock()
		}
		if b == nil {
			x.oldest.Store(0)
			continue
		}
		if ctx.Err() != nil || !x.deliver(ctx, b) {
			return
		}
		b.encoded, b.records = b.encoded[:0], b.records[:0]
		batches.Put(b)
	}
}
