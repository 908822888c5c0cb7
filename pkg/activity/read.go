package activity

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
)

const pollInterval = 50 * time.Millisecond

// Read calls each with every line in dir that f selects, oldest first. The line
// has no newline, and is valid only during the call. An error from each ends
// the reading and is returned.
//
// With follow, Read waits for more lines until ctx ends, which is then no error.
// Lines that it can't understand are skipped, and reported when it returns.
//
// It is for a log with no daemon, and so mends the index itself, if it may.
func Read(ctx context.Context, dir string, f Filter, follow bool, each func(line []byte) error) error {
	return query(ctx, dir, f, follow, each, func(stale bucket) {
		_ = updateIndex(ctx, dir, stale) // a copy may be read-only
	})
}

// Read is like the function of that name, but mends the index in the background.
func (l *Log) Read(ctx context.Context, f Filter, follow bool, each func(line []byte) error) error {
	return query(ctx, l.store.path, f, follow, each, func(stale bucket) {
		select {
		case l.staleIndex <- stale:
		default:
		}
	})
}

func query(ctx context.Context, dir string, f Filter, follow bool, each func([]byte) error, mend func(bucket)) error {
	r := newReader(ctx, dir, f, follow, func(line []byte, _ *cursor) error { return each(line) })
	if err := r.list(); err != nil {
		return err
	}
	if finished := allButLast(r.ahead); len(finished) > 0 && f != (Filter{}) {
		var whole bool
		if r.plan, whole = r.matcher.plan(dir, finished); !whole {
			mend(r.matcher.indexKey().bucket)
		}
	}
	return r.run()
}

type reader struct {
	ctx     context.Context
	dir     string
	follow  bool
	matcher *matcher
	each    recordFunc
	start   Position
	plan    map[uint64]spans // all that is worth reading of some segments
	buf     []byte

	ahead     []uint64 // the segments not yet opened
	next      uint64   // the least number that one of those can have
	firstSkip error
	skipped   int
}

func newReader(ctx context.Context, dir string, f Filter, follow bool, each recordFunc) *reader {
	return &reader{ctx: ctx, dir: dir, follow: follow, matcher: newMatcher(f), each: each}
}

// run reads the segments that have been listed, and any that follow.
func (r *reader) run() (err error) {
	for err == nil && (len(r.ahead) > 0 || r.follow) {
		if len(r.ahead) == 0 {
			err = r.poll()
			continue
		}
		number := r.ahead[0]
		r.ahead, r.next = r.ahead[1:], number+1
		err = r.readSegment(number)
	}
	switch {
	case err != nil && (!r.follow || !errors.Is(err, r.ctx.Err())):
		return err
	case r.skipped > 1:
		return fmt.Errorf("%w (%d lines skipped in all)", r.firstSkip, r.skipped)
	}
	return r.firstSkip
}

func (r *reader) list() error {
	numbers, err := listFiles(r.dir, segmentSuffix)
	if err != nil {
		return fmt.Errorf("reading the activity log: %w", err)
	}
	first, _ := slices.BinarySearch(numbers, r.next)
	r.ahead = numbers[first:]
	return nil
}

func (r *reader) poll() error {
	select {
	case <-r.ctx.Done():
		return r.ctx.Err()
	case <-time.After(pollInterval):
		return r.list()
	}
}

// readSegment leaves a segment only after reading it to the end with a later
// one already in sight, since the writer is done with it by then.
func (r *reader) readSegment(number uint64) error {
	wanted, planned := r.plan[number]
	if planned && len(wanted) == 0 {
		return nil
	}
	file, err := os.Open(segmentPath(r.dir, number))
	if err != nil {
		return unlessAbsent(fmt.Errorf("reading the activity log: %w", err)) // removed since the listing
	}
	c := &cursor{file: file, segment: number, buf: r.buf}
	defer func() { r.buf, _ = c.buf, file.Close() }()
	if planned {
		return errors.Join(wanted.read(c, r.deliver), r.ctx.Err())
	} else if number == r.start.Segment {
		c.offset = r.start.Offset
	}
	for {
		partial, err := c.readOn(r.ctx, r.deliver)
		if err != nil {
			return err
		}
		if len(r.ahead) > 0 && len(partial) > 0 {
			r.skip(file.Name(), c.lines+1, errCorrupt)
		}
		if len(r.ahead) > 0 || !r.follow {
			return nil
		}
		if err := r.poll(); err != nil {
			return err
		}
	}
}

func (r *reader) deliver(record []byte, c *cursor) error {
	ok, err := r.matcher.matches(record)
	if err != nil {
		r.skip(c.file.Name(), c.lines, err)
	}
	if !ok {
		return nil
	}
	return r.each(record, c)
}

func (r *reader) skip(path string, line int, why error) {
	if r.skipped++; r.firstSkip == nil {
		r.firstSkip = fmt.Errorf("%s:%d: %w", path, line, why)
	}
}
