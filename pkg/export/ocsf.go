// Package export translates events to OCSF and OTLP, and delivers them.
//
// This package is not promised to importers.
package export

import (
	"cmp"
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/event"
)

// OCSF returns an event as one line of OCSF JSON, with no newline.
func OCSF(e *event.Event) ([]byte, error) {
	line, err := json.Marshal(e)
	if err != nil {
		return nil, err
	}
	return new(ocsf).translate(e, line), nil
}

// An ocsf writes events as OCSF, each over the last.
type ocsf struct {
	document
	e *event.Event
}

// translate takes both the event and its line, which may have fields that are newer than this program.
func (o *ocsf) translate(e *event.Event, line []byte) []byte {
	o.document, o.e = append(o.document[:0], '{'), e
	o.number("time", e.Time.UnixMilli())
	o.text("message", activity.Inert(string(e.Decision)+" "+string(e.Operation)+" "+e.Resource+": "+string(e.Reason)))
	o.number("count", int64(min(e.Occurrences(), math.MaxInt32))) // OCSF's integers have 32 bits
	class := o.classify()
	o.judge()
	o.actor()
	o.named("policy", e.Template, e.Policy)
	o.named("firewall_rule", e.Capability, "")
	o.object("device", func() {
		o.text("hostname", hostname())
		o.enum("type", unknown)
	})
	o.metadata(class.traced && e.TraceID != "")
	o.key("unmapped")
	o.document = activity.EscapeInvisible(append(append(o.document, line...), '}'))
	return o.document
}

// An enum is one value of an enumeration.
type enum struct {
	id   int64
	name string
}

var unknown = enum{0, "Unknown"}

func (o *ocsf) enum(key string, value enum) {
	o.number(key+"_id", value.id)
	o.text(key, value.name)
}

// named writes an object of which papd knows only a name or an id.
func (o *ocsf) named(key, name, uid string) {
	o.object(key, func() {
		o.text("name", name)
		o.text("uid", uid)
	})
}

func (o *ocsf) user(principal string) { o.named("user", nameOf(principal), principal) }

func (o *ocsf) session() {
	o.object("session", func() {
		o.text("uid", o.e.Task)
		o.text("credential_uid", o.e.Delegation)
	})
}

func (o *ocsf) actor() {
	e := o.e
	person, agent := e.Principal, e.Actor
	// A person who acts on a result need not be the one whose task stored it.
	if e.Component == event.Engine && strings.HasPrefix(e.Resource, "result:") {
		person, agent = e.Actor, ""
	}
	o.object("actor", func() {
		o.user(person)
		o.text("app_name", cmp.Or(agent, "papd"))
		o.session()
		if e.Process.PID != 0 {
			o.object("process", func() {
				o.number("pid", int64(e.Process.PID))
				o.text("name", e.Process.Name)
			})
		}
	})
}

func (o *ocsf) metadata(traced bool) {
	e, profiles := o.e, []string{"security_control", "host", "trace"}
	if traced {
		o.named("trace", "", e.TraceID) // for a span, OCSF wants times that only the agent knows
	} else {
		profiles = profiles[:2]
	}
	o.object("metadata", func() {
		o.text("version", "1.8.0")
		o.list("profiles", profiles)
		o.object("product", func() {
			o.text("name", "papd")
			o.text("vendor_name", "papd")
			o.named("feature", string(e.Component), "")
		})
		o.text("log_name", logName)
		o.text("log_version", e.Schema)
		o.text("uid", uidOf(e))
		if e.Seq <= math.MaxInt32 {
			o.positive("sequence", int64(e.Seq))
		}
		o.text("event_code", string(e.Operation))
		o.text("correlation_uid", cmp.Or(e.Graph, e.Task))
		o.text("tenant_uid", e.Tenant)
		if len(e.Labels) > 0 {
			o.list("labels", e.Labels)
		}
	})
}

// judge writes what papd did, as the security_control profile words it.
func (o *ocsf) judge() {
	e := o.e
	action, disposition, status := unknown, unknown, unknown
	allowed, modified, failed := enum{1, "Allowed"}, enum{4, "Modified"}, enum{27, "Error"}
	success, failure := enum{1, "Success"}, enum{2, "Failure"}
	switch {
	case isLoss(e): // whatever its decision, nothing was decided
		action, disposition, status = enum{3, "Observed"}, failed, failure
	case e.Decision == event.Deny:
		action, disposition, status = enum{2, "Denied"}, enum{2, "Blocked"}, failure
		if e.Reason == event.UpstreamFailed { // no rule was against it
			disposition = failed
		}
	case e.Decision == event.Hold:
		action, disposition = modified, enum{14, "Delayed"}
	case e.Decision != event.Allow:
	case e.Operation == event.Transition:
		action, disposition, status = modified, enum{24, "Access Revoked"}, success
	default:
		action, disposition, status = allowed, allowed, success
		if e.Reason == event.WouldDeny {
			disposition = enum{15, "Detected"}
		} else if e.Approval != "" {
			disposition = enum{8, "Approved"}
		}
		if e.Outcome == "error" || e.HTTP.Status >= 400 {
			status = failure
		}
	}
	o.enum("action", action)
	o.enum("disposition", disposition)
	o.enum("status", status)
	o.text("status_code", string(e.Reason))
	o.text("status_detail", e.Outcome)
	severity := severityOf(e)
	o.enum("severity", severity.ocsf)
	o.raw("is_alert", strconv.FormatBool(severity == alarming))
}
