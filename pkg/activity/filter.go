package activity

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/papd/papd/pkg/event"
)

// A Filter selects the events that meet all its fields. Its zero value selects
// every event.
type Filter struct {
	Task      string // also selects the sub-tasks of a root task
	Template  string
	Principal string // with or without "user:"
	Denied    bool
	Since     time.Time
}

// lineStart is how encode begins a line.
const lineStart = `{"schema":"` + event.Schema + `","time":"`

var errCorrupt = errors.New("not an event; the line is corrupt, so repair or remove it")

// A matcher is a Filter made ready for lines.
type matcher struct {
	Filter
	needles [][]byte // a line that encode wrote can match only if it has them all
	second  []byte   // and only if its time does not sort before this
}

func newMatcher(f Filter) *matcher {
	m := &matcher{Filter: f}
	m.Principal = strings.TrimPrefix(f.Principal, "user:")
	if f.Principal == "user:" { // names nobody, which is not everybody
		m.Principal = f.Principal
	}
	values := []string{m.Task, m.Template, m.Principal}
	if f.Denied {
		values = append(values, string(event.Deny))
	}
	for _, value := range values {
		if quoted, _ := marshalInert(value); value != "" {
			m.needles = append(m.needles, quoted[1:])
		}
	}
	if !f.Since.IsZero() {
		m.second = f.Since.UTC().AppendFormat(nil, "2006-01-02T15:04:05")
	}
	return m
}

// excludes rejects most lines that don't match without decoding them.
func (m *matcher) excludes(line []byte) bool {
	rest, ok := bytes.CutPrefix(line, []byte(lineStart))
	if !ok || !bytes.HasSuffix(rest, []byte("}")) {
		return false
	}
	for _, needle := range m.needles {
		if !bytes.Contains(rest, needle) {
			return true
		}
	}
	return bytes.Compare(rest, m.second) < 0
}

func (m *matcher) matches(line []byte) (bool, error) {
	if m.excludes(line) {
		return false, nil
	}
	var e event.Event
	err := json.Unmarshal(line, &e)
	if e.Schema != "" && e.Schema != event.Schema {
		return false, fmt.Errorf("unknown schema %.40q; this papd reads %q, so use the version that wrote the line", e.Schema, event.Schema)
	}
	if err != nil || e.Schema == "" {
		return false, errCorrupt
	}
	return (m.Task == "" || m.Task == e.Task || m.Task == e.Graph) &&
		(m.Template == "" || m.Template == e.Template) &&
		(m.Principal == "" || m.Principal == strings.TrimPrefix(e.Principal, "user:")) &&
		(!m.Denied || e.Decision == event.Deny) &&
		!e.Time.Before(m.Since), nil
}
