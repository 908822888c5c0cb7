package activity

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/papd/papd/pkg/event"
)

// maxLineBytes bounds a line, with its newline.
const maxLineBytes = 1 << 20

const lineStart = `{"schema":"` + event.Schema + `","time":"`

// encode returns e's line.
func encode(e event.Event) ([]byte, error) {
	var scratch [1024]byte
	text, err := AppendEvent(scratch[:0], &e)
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
	b, _ = AppendEvent(b, &e) // encode reports it
	return b
}

// AppendEvent appends what marshalInert makes of e, in the current schema and
// without its number. It is several times faster, which counts because one
// goroutine encodes all that the kernel decides.
func AppendEvent(b []byte, e *event.Event) (_ []byte, err error) {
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
		number(`,"bytes":{"sent":`, e.Bytes.Sent)
		number(`,"received":`, e.Bytes.Received)
		b = append(b, '}')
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
		text(`,"http":{"method":`, e.HTTP.Method)
		if text(`,"path":`, e.HTTP.Path); e.HTTP.Status != 0 {
			b = strconv.AppendInt(append(b, `,"status":`...), int64(e.HTTP.Status), 10)
		}
		b = append(b, '}')
	}
	if e.Client.Address != "" {
		other(`,"client":`, e.Client)
	} else if e.Client.Agent != "" {
		text(`,"client":{"agent":`, e.Client.Agent)
		b = append(b, '}')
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

func marshalInert(v any) ([]byte, error) {
	text, err := json.Marshal(v)
	return EscapeInvisible(text), err
}

// EscapeInvisible escapes what JSON leaves alone but a terminal acts on: DEL, C1 controls, and
// bidirectional and other invisible characters. It takes text over.
func EscapeInvisible(text []byte) []byte {
	plain := 0
	for ; plain+8 <= len(text); plain += 8 { // eight at a time, past all that is ASCII but DEL
		if word := binary.LittleEndian.Uint64(text[plain:]); (word|(word+0x0101010101010101))&0x8080808080808080 != 0 {
			break
		}
	}
	rest := string(text[plain:])
	text = text[:plain]
	for _, r := range rest {
		if strconv.IsPrint(r) {
			text = utf8.AppendRune(text, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			text = fmt.Appendf(text, `\u%04x`, unit)
		}
	}
	return text
}
