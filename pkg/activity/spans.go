package activity

import (
	"encoding/binary"
)

// spans lists runs of whole lines in a segment, each as two varints: its
// distance from the one before, and its length.
type spans []byte

// nearBytes is how much is cheaper to read in vain than to skip with a second read.
const nearBytes = 4 << 10

// next returns the first span, given the end of the one before.
func (s spans) next(after int64) (start, end int64, rest spans) {
	distance, n := binary.Uvarint(s)
	length, m := binary.Uvarint(s[n:])
	return after + int64(distance), after + int64(distance+length), s[n+m:]
}

// read passes c over the spans.
func (s spans) read(c *cursor, each recordFunc) error {
	for len(s) > 0 {
		first, last, beyond := s.next(c.offset)
		for len(beyond) > 0 {
			start, end, rest := beyond.next(last)
			if start-last > nearBytes || end-first > readBytes {
				break
			}
			last, beyond = end, rest
		}
		end := c.offset
		c.offset = first
		text, err := c.read(int(last - first))
		if err != nil || len(text) < int(last-first) {
			return err // it has been cut short since
		}
		for len(s) > len(beyond) {
			c.offset, end, s = s.next(end)
			if err := c.pass(text[c.offset-first:end-first], each); err != nil {
				return err
			}
		}
	}
	return nil
}

// A spanList makes spans from lines, in order.
type spanList struct {
	done       spans
	doneEnd    int64
	start, end int64 // of the span that is growing
}

func (l *spanList) add(start, end int64) {
	if end == l.end {
		return // a line can have one key twice
	} else if start != l.end || end-l.start > readBytes {
		l.finish()
		l.start = start
	}
	l.end = end
}

func (l *spanList) finish() spans {
	if l.end > l.start {
		l.done = binary.AppendUvarint(binary.AppendUvarint(l.done, uint64(l.start-l.doneEnd)), uint64(l.end-l.start))
		l.doneEnd, l.start = l.end, l.end
	}
	return l.done
}
