package activity

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
)

const readBytes = 128 << 10

// A cursor is a place in a segment, at the start of a line.
type cursor struct {
	file     *os.File
	segment  uint64
	offset   int64
	lines    int  // before offset, counted from where the cursor began
	overlong bool // offset is, after all, inside a line that is too long
	buf      []byte
}

// A recordFunc gets a line that is not blank, and the cursor after it.
type recordFunc func(record []byte, c *cursor) error

// overlongRecord stands for a line that papd can't have written.
const overlongRecord = "(too long)"

// trim removes the newline, and what an editor may have put around a record.
func trim(line []byte) []byte { return bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff"))) }

// readOn reads to the end of the segment, and returns the part of a line that is
// left. Such a part is never kept: the writer may take it back.
func (c *cursor) readOn(ctx context.Context, each recordFunc) (partial []byte, err error) {
	for size := readBytes; ctx.Err() == nil; {
		text, err := c.read(max(size, len(c.buf)))
		if err != nil {
			return nil, err
		}
		whole := bytes.LastIndexByte(text, '\n') + 1
		if err := c.pass(text[:whole], each); err != nil {
			return nil, err
		}
		switch {
		case len(text) < len(c.buf) && c.overlong:
			return []byte(overlongRecord), nil
		case len(text) < len(c.buf):
			return trim(text[whole:]), nil
		case whole > 0:
		case len(text) < maxLineBytes:
			size = maxLineBytes
		default:
			c.offset, c.overlong = c.offset+int64(len(text)), true
		}
	}
	return nil, ctx.Err()
}

// read returns size bytes from the cursor on, or as many as there are.
func (c *cursor) read(size int) ([]byte, error) {
	if len(c.buf) < size {
		c.buf = make([]byte, max(size, readBytes))
	}
	n, err := c.file.ReadAt(c.buf[:size], c.offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("reading the activity log: %w", err)
	}
	return c.buf[:n], nil
}

// pass moves the cursor over whole lines.
func (c *cursor) pass(text []byte, each recordFunc) error {
	for line := range bytes.Lines(text) {
		c.lines, c.offset = c.lines+1, c.offset+int64(len(line))
		if c.overlong {
			line, c.overlong = []byte(overlongRecord), false
		}
		if line = trim(line); len(line) > 0 {
			if err := each(line[:len(line):len(line)], c); err != nil {
				return err
			}
		}
	}
	return nil
}

// eachRecord reads a segment from an offset on. A last line with no newline
// counts if it is whole otherwise; if not, a crash tore it.
func eachRecord(ctx context.Context, path string, offset int64, each recordFunc) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	c := &cursor{file: file, offset: offset}
	partial, err := c.readOn(ctx, each)
	if json.Valid(partial) {
		return c.pass(partial, each)
	}
	return err
}
