package activity

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"
	"unicode/utf16"

	"github.com/papd/papd/pkg/event"
)

// maxLineBytes bounds a line, with its newline.
const maxLineBytes = 1 << 20

const lineStart = `{"schema":"` + event.Schema + `","time":"`

// encode returns e's line.
func encode(e event.Event) ([]byte, error) {
	var scratch [1024]byte
	text, err := appendEvent(scratch[:0], &e)
	if err != nil {
		return nil, fmt.Errorf("encoding an event: %w", err)
	}
	if len(text) >= maxLineBytes-maxSeqBytes {
		return nil, fmt.Errorf("an event of %d bytes is past the activity log's limit of %d", len(text), maxLineBytes)
	}
	return bytes.Clone(append(text, '\n')), nil
}

// appendKey appends what a repeat has in common with the first event: all but
// the time, the count and the pid.
func appendKey(b []byte, e event.Event) []byte {
	e.Time, e.Count, e.Process.PID = time.Time{}, 0, 0
	b, _ = appendEvent(b, &e) // encode reports it
	return b
}

// appendEvent appends what marshalInert makes of e, in the current schema and
// without its number. It is several times faster, which counts because one
// goroutine encodes all that the kernel decides.
func appendEvent(b []byte, e *event.Event) (_ []byte, err error) {
	text := func(name, value string) {
		if b = append(b, name...); isPlain(value) {
			b = append(append(append(b, '"'), value...), '"')
		} else {
			quoted, _ := marshalInert(value) // a string always encodes
			b = append(b, quoted...)
		}
	}
	number := func(name string, value uint64) { b = strconv.AppendUint(append(b, name...), value, 10) }
	optional := func(name, value string) {
		if value != "" {
			text(name, value)
		}
	}
	other := func(name string, value any) {
		encoded, failure := marshalInert(value)
		b, err = append(append(b, name...), encoded...), errors.Join(err, failure)
	}
	list := func(name string, value []string) {
		if len(value) > 0 {
			other(name, value)
		}
	}
	raw := func(name string, value json.RawMessage) {
		if len(value) > 0 {
			other(name, value)
		}
	}

	if b, err = e.Time.UTC().AppendText(append(b, lineStart...)); err != nil {
		return nil, err
	}
	text(`","task":`, e.Task)
	text(`,"template":`, e.Template)
	text(`,"principal":`, e.Principal)
	text(`,"actor":`, e.Actor)
	text(`,"component":`, string(e.Component))
	text(`,"operation":`, string(e.Operation))
	text(`,"resource":`, e.Resource)
	text(`,"decision":`, string(e.Decision))
	text(`,"reason":`, string(e.Reason))
	text(`,"state":`, e.State)
	number(`,"version":`, uint64(e.Version))
	optional(`,"graph":`, e.Graph)
	optional(`,"policy":`, e.Policy)
	optional(`,"mode":`, string(e.Mode))
	optional(`,"capability":`, e.Capability)
	optional(`,"host":`, e.Host)
	optional(`,"address":`, e.Address)
	if e.Process != (event.Process{}) {
		number(`,"process":{"pid":`, uint64(e.Process.PID))
		text(`,"name":`, e.Process.Name)
		b = append(b, '}')
	}
	optional(`,"outcome":`, e.Outcome)
	if e.Bytes != (event.Bytes{}) {
		other(`,"bytes":`, e.Bytes)
	}
	list(`,"labels":`, e.Labels)
	list(`,"removed":`, e.Removed)
	optional(`,"evidence":`, e.Evidence)
	optional(`,"request":`, e.Request)
	optional(`,"server":`, e.Server)
	optional(`,"tenant":`, e.Tenant)
	optional(`,"recipient":`, e.Recipient)
	raw(`,"requested":`, e.Requested)
	raw(`,"resolved":`, e.Resolved)
	raw(`,"returned":`, e.Returned)
	if e.Records > 0 {
		number(`,"records":`, e.Records)
	}
	optional(`,"ran":`, string(e.Ran))
	if e.HTTP != (event.HTTP{}) {
		other(`,"http":`, e.HTTP)
	}
	if e.Client != (event.Client{}) {
		other(`,"client":`, e.Client)
	}
	optional(`,"trace_id":`, e.TraceID)
	optional(`,"span_id":`, e.SpanID)
	optional(`,"delegation":`, e.Delegation)
	optional(`,"approval":`, e.Approval)
	optional(`,"previous_policy":`, e.PreviousPolicy)
	if e.Gap != (event.Period{}) {
		other(`,"gap":`, e.Gap)
	}
	if e.Count > 0 {
		number(`,"count":`, e.Count)
	}
	return append(b, '}'), err
}

// isPlain reports whether s needs no escape.
func isPlain(s string) bool {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&' {
			return false
		}
	}
	return true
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
