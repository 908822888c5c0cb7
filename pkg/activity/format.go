package activity

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/papd/papd/pkg/event"
)

// Format returns e as one line for a terminal, with no newline.
func Format(e *event.Event) string {
	return formatTime(e.Time) + " " + word(e.Task) + " " + describe(e)
}

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

// describe returns what happened, without when or to which task.
func describe(e *event.Event) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%-5s %-10s %s %s", word(string(e.Decision)), word(string(e.Operation)), word(e.Resource), word(string(e.Reason)))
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
		detail("mode", string(e.Mode))
		detail("delegation", e.Delegation)
	}
	if e.Operation == event.Install || e.Operation == event.Uninstall {
		detail("principal", e.Principal)
		detail("policy", shortDigest(e.Policy))
		detail("was", shortDigest(e.PreviousPolicy))
	}
	if !e.Gap.From.IsZero() {
		detail("down_from", formatTime(e.Gap.From))
		detail("for", e.Gap.To.Sub(e.Gap.From).Round(time.Millisecond).String())
	}
	if e.HTTP.Status != 0 {
		detail("status", strconv.Itoa(e.HTTP.Status))
	}
	detail("method", e.HTTP.Method)
	if e.Operation == event.Transition || e.Version > 1 {
		detail("state", fmt.Sprintf("%s/%d", e.State, e.Version))
	}
	detail("labels", strings.Join(e.Labels, ","))
	detail("removed", strings.Join(e.Removed, ","))
	detail("evidence", e.Evidence)
	detail("recipient", e.Recipient)
	detail("scope", string(e.Resolved))
	detail("returned", string(e.Returned))
	if e.Records > 0 {
		detail("records", strconv.FormatUint(e.Records, 10))
	}
	detail("outcome", e.Outcome)
	detail("ran", string(e.Ran))
	detail("request", e.Request)
	detail("approval", e.Approval)
	if e.Bytes != (event.Bytes{}) {
		fmt.Fprintf(&b, " sent=%d received=%d", e.Bytes.Sent, e.Bytes.Received)
	}
	return b.String()
}

func shortDigest(digest string) string { return digest[:min(len(digest), len("sha256:")+12)] }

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
	if !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
		return s
	}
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
