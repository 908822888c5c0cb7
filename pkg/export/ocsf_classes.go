package export

import (
	"cmp"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/event"
)

// A class is an OCSF class, with the activities that it has for papd's
// operations. Any other operation is "Other", under its own name.
type class struct {
	enum
	category   string
	activities map[event.Operation]enum
}

const (
	networkCategory     = "Network Activity"
	identityCategory    = "Identity & Access Management"
	applicationCategory = "Application Activity"
	otherID             = 99
)

var (
	networkActivity = class{enum{4001, "Network Activity"}, networkCategory, map[event.Operation]enum{
		event.Connect: {1, "Open"}, event.Accept: {1, "Open"}, event.Close: {3, "Reset"}, event.Send: {6, "Traffic"},
	}}
	httpActivity = class{enum{4002, "HTTP Activity"}, networkCategory, nil} // see httpMethods
	dnsActivity  = class{enum{4003, "DNS Activity"}, networkCategory, map[event.Operation]enum{event.Resolve: {1, "Query"}}}
	apiActivity  = class{enum{6003, "API Activity"}, applicationCategory, map[event.Operation]enum{
		event.Create: {1, "Create"}, event.Store: {1, "Create"}, event.Read: {2, "Read"}, event.Update: {3, "Update"}, event.Delete: {4, "Delete"},
	}}
	lifecycle      = class{enum{6002, "Application Lifecycle"}, applicationCategory, map[event.Operation]enum{event.Launch: {3, "Start"}}}
	authentication = class{enum{3002, "Authentication"}, identityCategory, map[event.Operation]enum{
		event.Start: {1, "Logon"}, event.End: {2, "Logoff"},
	}}
	entityManagement = class{enum{3004, "Entity Management"}, identityCategory, map[event.Operation]enum{
		event.Install: {1, "Create"}, event.Input: {2, "Read"}, event.Declassify: {3, "Update"},
		event.Uninstall: {4, "Delete"}, event.Delete: {4, "Delete"},
	}}
	userAccess  = class{enum{3005, "User Access Management"}, identityCategory, map[event.Operation]enum{event.Transition: {2, "Revoke Privileges"}}}
	logActivity = class{enum{1008, "Event Log Activity"}, "System Activity", map[event.Operation]enum{event.Prune: {2, "Delete"}, event.Gap: {8, "Restart"}}}
)

// httpMethods are those that OCSF and OpenTelemetry know, each at its activity's id less one.
var httpMethods = []string{"CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE", "PATCH"}

// classify gives the event its class, and the attributes that only that class has.
func (o *ocsfEvent) classify(e *event.Event) {
	switch {
	case isLoss(e) || e.Operation == event.Prune:
		o.setClass(&logActivity, e)
		if o.LogName = logName; !e.Gap.From.IsZero() {
			o.StartTime, o.EndTime = e.Gap.From.UnixMilli(), e.Gap.To.UnixMilli()
		}
	case e.Operation == event.Start || e.Operation == event.Readopt || e.Operation == event.End:
		o.setClass(&authentication, e)
		o.User, o.Session, o.Service = subjectOf(e), &o.Actor.Session, &named{Name: "papd"}
	case e.Operation == event.Transition:
		o.setClass(&userAccess, e)
		o.User, o.Privileges = subjectOf(e), append([]string{}, e.Removed...)
		o.Resources = []resource{{Name: e.Task, Type: "task"}}
	case e.Operation == event.Launch:
		o.setClass(&lifecycle, e)
		o.App = &named{Name: cmp.Or(e.Resource, "unknown")}
	case isHTTP(e):
		o.asHTTP(e)
	case e.Component == event.Network:
		o.asTraffic(e)
	case e.Component == event.DNS:
		o.setClass(&dnsActivity, e)
		o.Source, o.Query = taskEndpoint(e), &dnsQuery{e.Resource}
	case e.Component == event.Engine || e.Component == event.Ratchet:
		o.asEntity(e)
	default:
		o.asCall(e)
	}
}

func (o *ocsfEvent) setClass(c *class, e *event.Event) {
	o.ClassUID, o.ClassName, o.CategoryUID, o.CategoryName = c.id, c.name, c.id/1000, c.category
	o.setActivity(cmp.Or(c.activities[e.Operation], enum{otherID, cmp.Or(string(e.Operation), "Other")}))
}

func (o *ocsfEvent) setActivity(activity enum) {
	o.ActivityID, o.ActivityName = activity.id, activity.name
	if activity.id == otherID {
		activity.name = "Other"
	}
	o.TypeUID, o.TypeName = o.ClassUID*100+activity.id, o.ClassName+": "+activity.name
}

// subjectOf is for the classes that must have a user.
func subjectOf(e *event.Event) *named { return new(userOf(cmp.Or(e.Principal, "unknown"))) }

func taskEndpoint(e *event.Event) *endpoint {
	return &endpoint{Hostname: hostname(), Instance: e.Task}
}

func (o *ocsfEvent) asTraffic(e *event.Event) {
	o.setClass(&networkActivity, e)
	if e.Decision == event.Deny && e.Operation != event.Close {
		o.setActivity(enum{5, "Refuse"})
	}
	o.setFlow(e, peerOf(e))
}

func (o *ocsfEvent) setFlow(e *event.Event, p peer) {
	o.Source, o.AppProtocol = taskEndpoint(e), p.scheme
	o.Connection = &connection{DirectionID: 2, Direction: "Outbound", Protocol: p.transport, Number: p.protocol}
	if p.name != "" || p.ip != "" {
		o.Destination = &endpoint{Hostname: p.name, IP: p.ip, Port: p.port}
	}
	if e.Operation == event.Accept {
		o.Source, o.Destination = o.Destination, o.Source
		o.Destination.Port, o.Connection.DirectionID, o.Connection.Direction = p.localPort, 1, "Inbound"
	}
	if e.Bytes != (event.Bytes{}) {
		o.Traffic = &traffic{Out: signed(e.Bytes.Sent), In: signed(e.Bytes.Received)}
	}
}

func (o *ocsfEvent) asHTTP(e *event.Event) {
	o.setClass(&httpActivity, e)
	p := peerOf(e)
	o.setFlow(e, p)
	o.HTTPRequest = &httpRequest{UID: e.Request, UserAgent: e.Client.Agent, URL: httpURL{
		Text: e.Resource, Scheme: p.scheme, Hostname: cmp.Or(p.name, p.ip), Port: p.port, Path: e.HTTP.Path,
	}}
	if at := slices.Index(httpMethods, e.HTTP.Method); at >= 0 {
		o.HTTPRequest.Method = e.HTTP.Method
		o.setActivity(enum{at + 1, e.HTTP.Method[:1] + strings.ToLower(e.HTTP.Method[1:])})
	} else if e.HTTP.Method != "" {
		o.setActivity(enum{otherID, e.HTTP.Method})
	}
	if e.HTTP.Status != 0 {
		o.HTTPResponse = &httpResponse{e.HTTP.Status}
	}
	o.setTrace(e)
}

func (o *ocsfEvent) asCall(e *event.Event) {
	o.setClass(&apiActivity, e)
	kind, name := splitResource(e.Resource)
	o.Source, o.Resources = taskEndpoint(e), []resource{{Name: name, Type: kind}}
	o.API = &api{Operation: name, Service: named{Name: e.Server}, Request: named{UID: e.Request}}
	if e.Client.Agent != "" {
		o.HTTPRequest = &httpRequest{UserAgent: e.Client.Agent}
	}
	o.setTrace(e)
}

// setTrace leaves out the span, for which OCSF wants times that only the agent knows.
func (o *ocsfEvent) setTrace(e *event.Event) {
	if e.TraceID != "" {
		o.Trace, o.Metadata.Profiles = &named{UID: e.TraceID}, append(o.Metadata.Profiles, "trace")
	}
}

func (o *ocsfEvent) asEntity(e *event.Event) {
	o.setClass(&entityManagement, e)
	kind, name := splitResource(e.Resource)
	o.Entity, o.Comment = &entity{Name: name, TypeID: otherID, Type: cmp.Or(kind, "Other"), Owner: userOf(e.Principal)}, e.Evidence
	switch e.Operation {
	case event.Install, event.Uninstall:
		o.Entity = &entity{Name: e.Template, TypeID: 5, Type: "Policy", Version: e.Policy}
		if e.Reason == event.Changed {
			o.setActivity(enum{3, "Update"})
			o.EntityResult, o.Entity.Version = new(*o.Entity), e.PreviousPolicy
		}
	case event.Input:
		o.Entity.Name, o.Entity.Type = e.Resource, "input"
	}
}
