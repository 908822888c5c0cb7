package activity

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"unicode/utf16"

	"github.com/papd/papd/pkg/event"
)

// maxLineBytes bounds a line, with its newline.
const maxLineBytes = 1 << 20

// encode returns e's line.
func encode(e event.Event) ([]byte, error) {
	e.Schema, e.Time, e.Seq = event.Schema, e.Time.UTC(), 0
	text, err := marshalInert(&e)
	if err != nil {
		return nil, fmt.Errorf("encoding an event: %w", err)
	}
	if len(text) >= maxLineBytes-maxSeqBytes {
		return nil, fmt.Errorf("an event of %d bytes is past the activity log's limit of %d", len(text), maxLineBytes)
	}
	return append(text, '\n'), nil
}

// A record gets its number as it is written, as its last field.
const (
	seqField    = `,"seq":`
	maxSeqBytes = len(seqField) + 20
)

// appendNumbered appends a line that encode made, with its number.
func appendNumbered(to, line []byte, seq uint64) []byte {
	to = append(append(to, line[:len(line)-len("}\n")]...), seqField...)
	return append(strconv.AppendUint(to, seq, 10), "}\n"...)
}

// seqOf returns a record's number, or zero.
func seqOf(record []byte) uint64 {
	digits, ok := bytes.CutPrefix(record[max(bytes.LastIndexByte(record, ','), 0):], []byte(seqField))
	seq, err := strconv.ParseUint(string(bytes.TrimSuffix(digits, []byte("}"))), 10, 63)
	if !ok || err != nil {
		return 0
	}
	return seq
}

// marshalInert also escapes what JSON leaves alone but a terminal acts on: DEL,
// C1 controls, and bidirectional and other invisible characters.
func marshalInert(v any) ([]byte, error) {
	text, err := json.Marshal(v)
	if !slices.ContainsFunc(text, func(c byte) bool { return c > '~' }) {
		return text, err
	}
	inert := make([]byte, 0, len(text)+16)
	for _, r := range string(text) {
		if strconv.IsPrint(r) {
			inert = append(inert, string(r)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			inert = fmt.Appendf(inert, `\u%04x`, unit)
		}
	}
	return inert, nil
}
