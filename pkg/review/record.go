package review

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strconv"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/rawjson"
)

// A record is what a review needs of an event. It points into the event's line:
// decoding every line would take ten times as long as all the rest.
type record struct {
	time, task, template, principal, actor, component, operation, resource []byte
	decision, reason, state, graph, policy, capability, address, outcome   []byte
	method                                                                 []byte // of an HTTP request

	version, count uint64
}

// scan reports whether a line is an event. To check all its syntax is the verifier's job.
func (r *record) scan(line []byte) bool {
	*r = record{}
	escapes := bytes.IndexByte(line, '\\') >= 0
	for at := 0; ; {
		for at < len(line) && line[at] != '"' {
			at++
		}
		if at == len(line) && r.operation != nil {
			r.count = max(r.count, 1)
			return true
		}
		end := stringEnd(line, at, escapes)
		start := end + 1
		for start < len(line) && (line[start] == ':' || line[start] == ' ') {
			start++
		}
		if start >= len(line) {
			return false
		}
		key := line[at+1 : end]
		if line[start] != '"' {
			at = valueEnd(line, start, escapes)
			r.setOther(key, line[start:at])
			continue
		}
		if at = stringEnd(line, start, escapes) + 1; at > len(line) {
			return false
		}
		text := line[start+1 : at-1]
		if escapes && bytes.IndexByte(text, '\\') >= 0 {
			text = []byte(rawjson.Plain(line[start:at]))
		}
		r.setText(key, text)
	}
}

// stringEnd returns where the string that opens at start closes, or else the line's length.
func stringEnd(line []byte, start int, escapes bool) int {
	const ones = 0x0101010101010101
	at := start + 1
	// Eight bytes at a time: for strings this short, that is quicker than bytes.IndexByte.
	for ; !escapes && at+8 <= len(line); at += 8 {
		word := binary.LittleEndian.Uint64(line[at:]) ^ ones*'"'
		if zeros := (word - ones) &^ word & (ones << 7); zeros != 0 {
			return at + bits.TrailingZeros64(zeros)/8
		}
	}
	for ; at < len(line) && line[at] != '"'; at++ {
		if line[at] == '\\' {
			at++
		}
	}
	return min(at, len(line))
}

// valueEnd passes over a value that is no string. The keys inside one are the task's choice.
func valueEnd(line []byte, at int, escapes bool) int {
	for depth := 0; at < len(line); at++ {
		switch line[at] {
		case '"':
			at = stringEnd(line, at, escapes)
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth < 0 {
				return at
			}
		case ',':
			if depth == 0 {
				return at
			}
		}
	}
	return len(line)
}

func (r *record) setOther(key, value []byte) {
	switch string(key) {
	case "http":
		if _, rest, ok := bytes.Cut(value, []byte(`"method":"`)); ok { // a token needs no escape
			r.method, _, _ = bytes.Cut(rest, []byte(`"`))
		}
	case "version":
		r.version, _ = strconv.ParseUint(string(value), 10, 64)
	case "count":
		r.count, _ = strconv.ParseUint(string(value), 10, 64)
	}
}

func (r *record) setText(key, text []byte) {
	switch string(key) {
	case "time":
		r.time = text
	case "task":
		r.task = text
	case "template":
		r.template = text
	case "principal":
		r.principal = text
	case "actor":
		r.actor = text
	case "component":
		r.component = text
	case "operation":
		r.operation = text
	case "resource":
		r.resource = text
	case "decision":
		r.decision = text
	case "reason":
		r.reason = text
	case "state":
		r.state = text
	case "graph":
		r.graph = text
	case "policy":
		r.policy = text
	case "capability":
		r.capability = text
	case "address":
		r.address = text
	case "outcome":
		r.outcome = text
	}
}

func (r *record) is(operation event.Operation) bool { return string(r.operation) == string(operation) }

func (r *record) when() (t time.Time) {
	_ = t.UnmarshalText(r.time) // the time decides nothing
	return t
}
