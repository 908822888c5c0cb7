package activity

import (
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
	e.Schema, e.Time = event.Schema, e.Time.UTC()
	text, err := marshalInert(&e)
	if err != nil {
		return nil, fmt.Errorf("encoding an event: %w", err)
	}
	if len(text) >= maxLineBytes {
		return nil, fmt.Errorf("an event of %d bytes is past the activity log's limit of %d", len(text), maxLineBytes)
	}
	return append(text, '\n'), nil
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
