package activity

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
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
func Read(ctx context.Context, dir string, f Filter, follow bool, each func(line []byte) error) error {
	r := newReader(ctx, dir, f, follow)
	r.each = func(line []byte, _ *cursor) error { return each(line) }
	return r.run()
}

func newReader(ctx context.Context, dir string, f Filter, follow bool) *reader {
	return &reader{ctx: ctx, dir: dir, follow: follow, matcher: newMatcher(f), buf: make([]byte, 64<<10)}
}

func (r *reader) run() error {
	err := r.readAll()
	switch {
	case err != nil && (!r.follow || !errors.Is(err, r.ctx.Err())):
		return err
	case r.skipped > 1:
		return fmt.Errorf("%w (%d lines skipped in all)", r.firstSkip, r.skipped)
	}
	return r.firstSkip
}

type reader struct {
	ctx     context.Context
	dir     string
	follow  bool
	matcher *matcher
	each    func([]byte, *cursor) error
	start   Position
	buf     []byte

	ahead     []uint64 // the segments not yet opened
	next      uint64   // the least number that one of those can have
	firstSkip error
	skipped   int
}

// A cursor is a place in a segment, at the start of a line.
type cursor struct {
	file     *os.File
	segment  uint64
	offset   int64
	lines    int  // before offset
	overlong bool // offset is, after all, inside a line that is being skipped
}

func (r *reader) readAll() error {
	err := r.list()
	for err == nil {
		switch {
		case len(r.ahead) > 0:
			number := r.ahead[0]
			r.ahead, r.next = r.ahead[1:], number+1
			err = r.readSegment(number)
		case r.follow:
			err = r.poll()
		default:
			return nil
		}
	}
	return err
}

func (r *reader) list() error {
	numbers, err := listSegments(r.dir)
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
	path := segmentPath(r.dir, number)
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) { // removed since the listing
		return nil
	} else if err != nil {
		return fmt.Errorf("reading the activity log: %w", err)
	}
	defer func() { _ = file.Close() }()
	c := &cursor{file: file, segment: number}
	if number == r.start.Segment {
		c.offset = r.start.Offset
	}
	for {
		partial, err := r.readLines(c)
		if err != nil {
			return err
		}
		if len(r.ahead) > 0 && partial {
			r.skip(path, c.lines+1, errCorrupt)
		}
		if len(r.ahead) > 0 || !r.follow {
			return nil
		}
		if err := r.poll(); err != nil {
			return err
		}
	}
}

// readLines reads to the end of the segment, and says whether part of a line is
// left. Such a part is never kept: the writer may take it back.
func (r *reader) readLines(c *cursor) (partial bool, err error) {
	for r.ctx.Err() == nil {
		n, err := c.file.ReadAt(r.buf, c.offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return false, fmt.Errorf("reading the activity log: %w", err)
		}
		whole := bytes.LastIndexByte(r.buf[:n], '\n') + 1
		for line := range bytes.Lines(r.buf[:whole]) {
			if err := r.deliver(c, line); err != nil {
				return false, err
			}
		}
		switch {
		case n < len(r.buf):
			return whole < n || c.overlong, nil
		case whole > 0:
		case n < maxLineBytes:
			r.buf = make([]byte, maxLineBytes)
		default:
			c.offset, c.overlong = c.offset+int64(n), true
		}
	}
	return false, r.ctx.Err()
}

func (r *reader) deliver(c *cursor, line []byte) error {
	c.lines++
	c.offset += int64(len(line))
	if c.overlong {
		c.overlong = false
		r.skip(c.file.Name(), c.lines, errCorrupt)
		return nil
	}
	if line = trim(line); len(line) == 0 {
		return nil
	}
	ok, err := r.matcher.matches(line)
	if err != nil {
		r.skip(c.file.Name(), c.lines, err)
	}
	if !ok {
		return nil
	}
	return r.each(slices.Clip(line), c)
}

// trim removes the newline, and what an editor may have put around a record.
func trim(line []byte) []byte { return bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff"))) }

func (r *reader) skip(path string, line int, why error) {
	if r.skipped++; r.firstSkip == nil {
		r.firstSkip = fmt.Errorf("%s:%d: %w", path, line, why)
	}
}
