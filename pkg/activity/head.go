package activity

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/papd/papd/pkg/event"
)

var errCorrupt = errors.New("not an event; the line is corrupt, so repair or remove it")

// A head is what filters and the index need of a line. It points into the line.
type head struct {
	time                                       time.Time
	task, graph, template, principal, decision []byte
}

func (h *head) read(line []byte) error {
	if h.readPlain(line) {
		return nil
	}
	var e event.Event
	err := json.Unmarshal(line, &e)
	if e.Schema != "" && e.Schema != event.Schema {
		return fmt.Errorf("unknown schema %.40q; this papd reads %q, so use the version that wrote the line", e.Schema, event.Schema)
	}
	if err != nil || e.Schema == "" {
		return errCorrupt
	}
	*h = head{e.Time, []byte(e.Task), []byte(e.Graph), []byte(e.Template), []byte(e.Principal), []byte(e.Decision)}
	return nil
}

// readPlain reads, many times faster than a decoder, a line that begins as
// encode begins one and has no escapes there.
func (h *head) readPlain(line []byte) bool {
	rest, ok := line, bytes.HasSuffix(line, []byte("}"))
	// after returns the text between before and the next quote.
	after := func(before string) (value []byte) {
		if ok = ok && len(rest) > len(before) && string(rest[:len(before)]) == before; ok {
			end := bytes.IndexByte(rest[len(before):], '"')
			if ok = end >= 0; ok {
				value, rest = rest[len(before):][:end], rest[len(before)+end:]
			}
		}
		return value
	}
	when := after(lineStart)
	h.task, h.template, h.principal = after(`","task":"`), after(`","template":"`), after(`","principal":"`)
	_, _, _, _ = after(`","actor":"`), after(`","component":"`), after(`","operation":"`), after(`","resource":"`)
	h.decision, h.graph = after(`","decision":"`), nil
	_, _ = after(`","reason":"`), after(`","state":"`)
	if version := len(`","version":`); ok && bytes.HasPrefix(rest, []byte(`","version":`)) {
		if rest = rest[version+max(bytes.IndexByte(rest[version:], ','), 0):]; bytes.HasPrefix(rest, []byte(`,"graph":"`)) {
			h.graph = after(`,"graph":"`)
		}
		return ok && bytes.IndexByte(line[:len(line)-len(rest)], '\\') < 0 && h.time.UnmarshalText(when) == nil
	}
	return false
}
