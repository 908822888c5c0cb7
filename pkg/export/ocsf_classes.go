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
	traced     bool // it takes the trace profile
	activities map[event.Operation]enum
}

const (
	networkCategory     = "Network Activity"
	identityCategory    = "Identity & Access Management"
	applicationCategory = "Application Activity"
	otherID             = 99
)

var (
	networkActivity = class{enum{4001, "Network Activity"}, networkCategory, false, map[event.Operation]enum{
		event.Connect: {1, "Open"}, event.Accept: {1, "Open"}, event.Close: {3, "Reset"}, event.Send: {6, "Traffic"},
	}}
	httpActivity = class{enum{4002, "HTTP Activity"}, networkCategory, true, nil} // see httpMethods
	dnsActivity  = class{enum{4003, "DNS Activity"}, networkCategory, false, map[event.Operation]enum{event.Resolve: {1, "Query"}}}
	apiActivity  = class{enum{6003, "API Activity"}, applicationCategory, true, map[event.Operation]enum{
		event.Create: {1, "Create"}, event.Store: {1, "Create"}, event.Read: {2, "Read"}, event.Update: {3, "Update"}, event.Delete: {4, "Delete"},
	}}
	lifecycle      = class{enum{6002, "Application Lifecycle"}, applicationCategory, false, map[event.Operation]enum{event.Launch: {3, "Start"}}}
	authentication = class{enum{3002, "Authentication"}, identityCategory, false, map[event.Operation]enum{
		event.Start: {1, "Logon"}, event.End: {2, "Logoff"},
	}}
	entityManagement = class{enum{3004, "Entity Management"}, identityCategory, false, map[event.Operation]enum{
		event.Install: {1, "Create"}, event.Input: {2, "Read"}, event.Declassify: {3, "Update"},
		event.Uninstall: {4, "Delete"}, event.Delete: {4, "Delete"},
	}}
	userAccess  = class{enum{3005, "User Access Management"}, identityCategory, false, map[event.Operation]enum{event.Transition: {2, "Revoke Privileges"}}}
	logActivity = class{enum{1008, "Event Log Activity"}, "System Activity", false, map[event.Operation]enum{event.Prune: {2, "Delete"}, event.Gap: {8, "Restart"}}}
)

// httpMethods are those that OCSF and OpenTelemetry know, each at its activity's id less one.
var httpMethods = []string{"CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE", "PATCH"}

// classify writes the event's class and activity, and the attributes that only that class has.
func (o *ocsf) classify() *class {
	var c *class
	var activity enum // if it does not follow from the operation
	switch e := o.e; {
	case isLoss(e) || e.Operation == event.Prune:
		c = &logActivity
		o.text("log_name", logName)
		o.positive("start_time", e.Gap.From.UnixMilli())
		o.positive("end_time", e.Gap.To.UnixMilli())
	case e.Operation == event.Start || e.Operation == event.Readopt || e.Operation == event.End:
		c = &authentication
		o.user(cmp.Or(e.Principal, "unknown"))
		o.session()
		o.named("service", "papd", "")
	case e.Operation == event.Transition:
		c = &userAccess
		o.user(cmp.Or(e.Principal, "unknown"))
		o.list("privileges", e.Removed)
		o.resources("task", e.Task)
	case e.Operation == event.Launch:
		c = &lifecycle
		o.named("app", cmp.Or(e.Resource, "unknown"), "")
	case isHTTP(e):
		c, activity = &httpActivity, o.request()
	case e.Component == event.Network:
		c = &networkActivity
		if o.flow(peerOf(e)); e.Decision == event.Deny && e.Operation != event.Close {
			activity = enum{5, "Refuse"}
		}
	case e.Component == event.DNS:
		c = &dnsActivity
		o.taskEndpoint("src_endpoint", 0)
		o.object("query", func() { o.required("hostname", e.Resource) })
	case e.Component == event.Engine || e.Component == event.Ratchet:
		c, activity = &entityManagement, o.entity()
	default:
		c = &apiActivity
		o.call()
	}
	o.typed(c, cmp.Or(activity, c.activities[o.e.Operation], enum{otherID, cmp.Or(string(o.e.Operation), "Other")}))
	return c
}

func (o *ocsf) typed(c *class, activity enum) {
	o.number("class_uid", c.id)
	o.text("class_name", c.name)
	o.number("category_uid", c.id/1000)
	o.text("category_name", c.category)
	o.number("activity_id", activity.id)
	o.text("activity_name", activity.name)
	if activity.id == otherID {
		activity.name = "Other"
	}
	o.number("type_uid", c.id*100+activity.id)
	o.text("type_name", c.name+": "+activity.name)
}

func (o *ocsf) resources(kind, name string) {
	o.raw("resources", "[{")
	o.required("name", name)
	o.text("type", kind)
	o.document = append(o.document, "}]"...)
}

func (o *ocsf) taskEndpoint(key string, port uint16) {
	o.object(key, func() {
		o.text("hostname", hostname())
		o.text("instance_uid", o.e.Task)
		o.positive("port", int64(port))
	})
}

func (o *ocsf) flow(p peer) {
	near, far, direction := "src_endpoint", "dst_endpoint", enum{2, "Outbound"}
	if o.e.Operation == event.Accept {
		near, far, direction = far, near, enum{1, "Inbound"}
	}
	o.taskEndpoint(near, p.localPort)
	if p.name != "" || p.ip != "" {
		o.object(far, func() {
			o.text("hostname", p.name)
			o.text("ip", p.ip)
			o.positive("port", int64(p.port))
		})
	}
	o.object("connection_info", func() {
		o.enum("direction", direction)
		o.text("protocol_name", p.transport)
		o.positive("protocol_num", int64(p.protocol))
	})
	o.text("app_protocol_name", p.scheme)
	o.object("traffic", func() {
		o.positive("bytes_out", signed(o.e.Bytes.Sent))
		o.positive("bytes_in", signed(o.e.Bytes.Received))
	})
}

func (o *ocsf) request() (activity enum) {
	e, p := o.e, peerOf(o.e)
	o.flow(p)
	o.object("http_request", func() {
		if method, at := e.HTTP.Method, slices.Index(httpMethods, e.HTTP.Method); at >= 0 {
			o.text("http_method", method)
			activity = enum{int64(at) + 1, method[:1] + strings.ToLower(method[1:])}
		} else if method != "" {
			activity = enum{otherID, method}
		}
		o.object("url", func() {
			o.required("url_string", e.Resource)
			o.text("scheme", p.scheme)
			o.text("hostname", cmp.Or(p.name, p.ip))
			o.positive("port", int64(p.port))
			o.text("path", e.HTTP.Path)
		})
		o.text("uid", e.Request)
		o.text("user_agent", e.Client.Agent)
	})
	o.object("http_response", func() { o.positive("code", int64(e.HTTP.Status)) })
	return activity
}

func (o *ocsf) call() {
	kind, name := splitResource(o.e.Resource)
	o.taskEndpoint("src_endpoint", 0)
	o.resources(kind, name)
	o.object("api", func() {
		o.required("operation", name)
		o.named("service", o.e.Server, "")
		o.named("request", "", o.e.Request)
	})
	o.object("http_request", func() { o.text("user_agent", o.e.Client.Agent) })
}

func (o *ocsf) entity() (activity enum) {
	e := o.e
	o.text("comment", e.Evidence)
	switch {
	case e.Operation == event.Install && e.Reason == event.Changed:
		o.template("entity", e.PreviousPolicy)
		o.template("entity_result", e.Policy)
		return enum{3, "Update"}
	case e.Operation == event.Install || e.Operation == event.Uninstall:
		o.template("entity", e.Policy)
	default:
		kind, name := splitResource(e.Resource)
		if e.Operation == event.Input { // its name is a path
			kind, name = "input", e.Resource
		}
		o.object("entity", func() {
			o.required("name", name)
			o.enum("type", enum{otherID, cmp.Or(kind, "Other")})
			o.user(e.Principal)
		})
	}
	return enum{}
}

func (o *ocsf) template(key, digest string) {
	o.object(key, func() {
		o.required("name", o.e.Template)
		o.enum("type", enum{5, "Policy"})
		o.text("version", digest)
	})
}
