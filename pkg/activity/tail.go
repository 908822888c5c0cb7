package activity

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"os"
)

// A Position is the place after a record. The zero value is the start of what
// the log still holds.
type Position struct {
	Segment uint64 `json:"segment"`
	Offset  int64  `json:"offset"`
	Seq     uint64 `json:"seq"` // of that record, if it has one
	Sum     uint32 `json:"sum"` // tells that record from another in its place
}

// A RemovedError says that records after a position are no longer in the log.
type RemovedError struct {
	Records uint64   // how many; zero if they had no numbers
	Resume  Position // where Tail can go on
}

func (e *RemovedError) Error() string {
	return fmt.Sprintf("records before segment %d were removed from the activity log before they were read", e.Resume.Segment)
}

// Tail calls each with every line after a position, and the position after that
// line. It is otherwise like [Read] with no filter.
//
// At records that were removed it stops with a [*RemovedError]. If a power loss
// took the record before the position, it repeats that segment and skips nothing.
func Tail(ctx context.Context, dir string, after Position, follow bool, each func(line []byte, next Position) error) error {
	if segments, err := listFiles(dir, segmentSuffix); err == nil && len(segments) > 0 && after.Segment > segments[len(segments)-1] {
		after = Position{} // it is from a log that has been replaced
	} else if !after.stands(dir) {
		after = Position{Segment: after.Segment}
	}
	start := after
	entered := after.Segment // the last segment that was there to be read
	if _, err := os.Stat(segmentPath(dir, entered)); err != nil {
		entered = 0
	}
	r := newReader(ctx, dir, Filter{}, follow, func(line []byte, c *cursor) error {
		next := Position{Segment: c.segment, Offset: c.offset, Seq: seqOf(line), Sum: crc32.ChecksumIEEE(line)}
		if after != (Position{}) && next.Segment != after.Segment {
			numbered := after.Seq > 0 && next.Seq > 0
			if numbered && next.Seq > after.Seq+1 {
				return &RemovedError{Records: next.Seq - after.Seq - 1, Resume: Position{Segment: next.Segment}}
			} else if !numbered && next.Segment != entered+1 {
				return &RemovedError{Resume: Position{Segment: next.Segment}}
			}
		}
		after, entered = next, next.Segment
		return each(line, next)
	})
	r.start, r.next = start, start.Segment
	if err := r.list(); err != nil {
		return err
	}
	return r.run()
}

// stands reports whether the record before p, if its segment is still there, is
// the one that was read.
func (p Position) stands(dir string) bool {
	file, err := os.Open(segmentPath(dir, p.Segment))
	if err != nil || p.Offset <= 0 {
		return true
	}
	defer func() { _ = file.Close() }()
	text := make([]byte, min(p.Offset, maxLineBytes))
	if _, err := file.ReadAt(text, p.Offset-int64(len(text))); err != nil {
		return false
	}
	line := text[bytes.LastIndexByte(text[:len(text)-1], '\n')+1:]
	return crc32.ChecksumIEEE(trim(line)) == p.Sum
}
