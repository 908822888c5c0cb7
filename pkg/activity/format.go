package activity

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/papd/papd/pkg/event"
)

// Format returns e as one line for a terminal, with no newline.
func Format(e *event.Event) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s %s %-5s %-10s %s %s", e.Time.UTC().Format("2006-01-02T15:04:05.000Z"), word(e.Task),
		word(string(e.Decision)), word(string(e.Operation)), word(e.Resource), word(string(e.Reason)))
	detail := func(name, value string) {
		if value != "" {
			b.WriteString(" " + name + "=" + word(value))
		}
	}
	if e.Occurrences() > 1 {
		detail("count", strconv.FormatUint(e.Count, 10))
	}
	detail("capability", e.Capability)
	if !strings.Contains(e.Resource, e.Address) {
		detail("address", e.Address)
	}
	if e.Process != (event.Process{}) {
		detail("process", fmt.Sprintf("%s[%d]", e.Process.Name, e.Process.PID))
	}
	if e.Operation == event.Start {
		detail("template", e.Template)
		detail("principal", e.Principal)
		detail("graph", e.Graph)
	}
	if e.Operation == event.Transition || e.Version > 1 {
		detail("state", fmt.Sprintf("%s/%d", e.State, e.Version))
	}
	detail("labels", strings.Join(e.Labels, ","))
	detail("removed", strings.Join(e.Removed, ","))
	detail("evidence", e.Evidence)
	detail("recipient", e.Recipient)
	detail("scope", string(e.Resolved))
	detail("outcome", e.Outcome)
	detail("ran", string(e.Ran))
	detail("request", e.Request)
	if e.Bytes != (event.Bytes{}) {
		fmt.Fprintf(&b, " sent=%d received=%d", e.Bytes.Sent, e.Bytes.Received)
	}
	return b.String()
}

// word makes s inert, and quotes it if it could pass for more than one field.
func word(s string) string {
	switch {
	case s == "":
		return "-"
	case strings.ContainsAny(s, ` "=`):
		return strconv.Quote(s)
	}
	return Inert(s)
}

// Inert returns s with all that is not visible text or a plain space written as
// a Go escape: controls, escape sequences, bidirectional marks and invalid UTF-8.
func Inert(s string) string {
	var b strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		char := s[:size]
		if r == utf8.RuneError || !strconv.IsPrint(r) {
			quoted := strconv.Quote(char)
			char = quoted[1 : len(quoted)-1]
		}
		b.WriteString(char)
		s = s[size:]
	}
	return b.String()
}
