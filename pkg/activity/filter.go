package activity

import (
	"bytes"
	"encoding/json"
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

// A matcher is a Filter made ready for lines.
type matcher struct {
	Filter
	all  bool
	head head
}

func newMatcher(f Filter) *matcher {
	m := &matcher{Filter: f, all: f == Filter{}}
	if name := person([]byte(f.Principal)); len(name) > 0 { // "user:" names nobody, which is not everybody
		m.Principal = string(name)
	}
	return m
}

func person(principal []byte) []byte { return bytes.TrimPrefix(principal, []byte("user:")) }

// matches checks a whole line only if there is no filter.
func (m *matcher) matches(line []byte) (bool, error) {
	h := &m.head
	if err := h.read(line); err != nil {
		return false, err
	} else if m.all && !json.Valid(line) {
		return false, errCorrupt
	}
	return (m.Task == "" || m.Task == string(h.task) || m.Task == string(h.graph)) &&
		(m.Template == "" || m.Template == string(h.template)) &&
		(m.Principal == "" || m.Principal == string(person(h.principal))) &&
		(!m.Denied || string(h.decision) == string(event.Deny)) &&
		!h.time.Before(m.Since), nil
}
