// Package export translates events to OCSF and OTLP, and delivers them.
//
// This package is not promised to importers.
package export

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/event"
)

// lenient takes any text that the log can hold.
var lenient = jsonv2.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// OCSF returns an event as one line of OCSF JSON, with no newline.
func OCSF(e *event.Event) ([]byte, error) {
	line, err := json.Marshal(e)
	if err != nil {
		return nil, err
	}
	return new(ocsfWriter).write(e, line)
}

// An ocsfWriter uses its memory again for each event.
type ocsfWriter struct {
	event ocsfEvent
	text  bytes.Buffer
}

// write takes both the event and its line, which may have fields that are newer than this program.
func (w *ocsfWriter) write(e *event.Event, line []byte) ([]byte, error) {
	w.event = ocsfEvent{
		Time:     e.Time.UnixMilli(),
		Count:    min(e.Occurrences(), math.MaxInt32),
		Message:  activity.Inert(string(e.Decision) + " " + string(e.Operation) + " " + e.Resource + ": " + string(e.Reason)),
		Metadata: metadataOf(e),
		Device:   device{Hostname: hostname(), Type: "Unknown"},
		Actor:    actorOf(e),
		Policy:   named{Name: e.Template, UID: e.Policy},
		Rule:     named{Name: e.Capability},

		StatusCode: string(e.Reason), StatusDetail: e.Outcome,
	}
	w.event.judge(e)
	w.event.classify(e)
	w.text.Reset()
	if err := jsonv2.MarshalWrite(&w.text, &w.event, lenient); err != nil {
		return nil, err
	}
	// The line is known to be valid JSON, so it goes in unread, before the last brace.
	w.text.Truncate(w.text.Len() - 1)
	w.text.WriteString(`,"unmapped":`)
	w.text.Write(line)
	w.text.WriteByte('}')
	return escapeInvisible(w.text.Bytes()), nil
}

func metadataOf(e *event.Event) metadata {
	m := metadata{
		Version: "1.8.0", Product: product{Name: "papd", Vendor: "papd", Feature: named{Name: string(e.Component)}},
		Profiles: []string{"security_control", "host"}, LogName: logName, LogVersion: e.Schema,
		UID: uidOf(e), EventCode: string(e.Operation), CorrelationUID: cmp.Or(e.Graph, e.Task), TenantUID: e.Tenant, Labels: e.Labels,
	}
	if e.Seq <= math.MaxInt32 { // OCSF's integers have 32 bits
		m.Sequence = e.Seq
	}
	return m
}

func actorOf(e *event.Event) actor {
	a := actor{User: userOf(e.Principal), AppName: cmp.Or(e.Actor, "papd"), Session: session{UID: e.Task, CredentialUID: e.Delegation}}
	// A person who acts on a result need not be the one whose task stored it.
	if e.Component == event.Engine && strings.HasPrefix(e.Resource, "result:") {
		a.User, a.AppName = userOf(e.Actor), "papd"
	}
	if e.Process.PID != 0 {
		a.Process = e.Process
	}
	return a
}

func userOf(principal string) named { return named{Name: nameOf(principal), UID: principal} }

// judge fills in what papd did, as the security_control profile words it.
func (o *ocsfEvent) judge(e *event.Event) {
	action, disposition, status := enum{0, "Unknown"}, enum{0, "Unknown"}, enum{0, "Unknown"}
	allowed, modified := enum{1, "Allowed"}, enum{4, "Modified"}
	success, failure := enum{1, "Success"}, enum{2, "Failure"}
	switch {
	case isLoss(e): // the log calls it a denial, but nothing was denied
		action, disposition, status = enum{3, "Observed"}, enum{27, "Error"}, failure
	case e.Decision == event.Deny:
		action, disposition, status = enum{2, "Denied"}, enum{2, "Blocked"}, failure
	case e.Decision == event.Hold:
		action, disposition = modified, enum{14, "Delayed"}
	case e.Decision != event.Allow:
	case e.Operation == event.Transition:
		action, disposition, status = modified, enum{24, "Access Revoked"}, success
	case e.Reason == event.WouldDeny:
		action, disposition, status = allowed, enum{15, "Detected"}, success
	case e.Outcome == "error" || e.HTTP.Status >= 400:
		action, disposition, status = allowed, allowed, failure
	case e.Approval != "":
		action, disposition, status = allowed, enum{8, "Approved"}, success
	default:
		action, disposition, status = allowed, allowed, success
	}
	o.ActionID, o.Action = action.id, action.name
	o.DispositionID, o.Disposition = disposition.id, disposition.name
	o.StatusID, o.Status = status.id, status.name
	severity := severityOf(e)
	o.SeverityID, o.Severity, o.IsAlert = severity.ocsf.id, severity.ocsf.name, severity == alarming
}

// escapeInvisible escapes what JSON leaves alone but a terminal acts on, as the log does.
func escapeInvisible(text []byte) []byte {
	plain := 0
	for plain < len(text) && text[plain] <= '~' {
		plain++
	}
	if plain == len(text) {
		return text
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
