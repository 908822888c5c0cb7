package harness

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/rawjson"
)

const (
	maxWebRequests = 1024
	// maxDrained is how much of a refused upload is read, for a client that listens only afterwards.
	maxDrained = 256 << 20
)

// A webRequest is an HTTP request of a task's to a site at the request depth. It goes
// from here, where it is decided, through web_forward.go to web_screen.go, which holds
// the response until its labels are met.
type webRequest struct {
	errand
	conn *siteConn
	w    http.ResponseWriter
	in   *http.Request

	frozen policy.Request
	ruling policy.RequestRuling

	status         int
	met            []string
	sent, received atomic.Uint64
	failure        atomic.Pointer[error] // what broke the response, or withheld it
	held           int64                 // bytes, in harness.held
}

func (h *harness) serveRequest(w http.ResponseWriter, in *http.Request) {
	conn := in.Context().Value(connKey{}).(*siteConn)
	conn.unexplained.Store(false)
	r := &webRequest{conn: conn, w: w, in: in}
	r.open(in.Context(), h, &agent{task: conn.task, origin: originOf(in.Header, nil)})
	defer r.close()
	d := r.freeze()
	if d == nil {
		d = r.decide()
	}
	// What may change something is in the daemon's hands before it is sent.
	if d == nil && !r.log(r.event(event.Granted), r.operation() != event.Read) {
		d = &denial{event.Unacknowledged, "the request could not be logged"}
	}
	if d != nil {
		e := r.event(d.reason)
		e.Request, e.Ran = "", event.RanNo // with no id, its repeats coalesce
		r.log(e, true)
		r.refuse(d, event.RanNo)
		return
	}
	r.forward()
}

// freeze makes the one value that is decided and sent.
func (r *webRequest) freeze() *denial {
	in, own := r.in, r.conn.sites[0]
	r.frozen, r.labels = policy.Request{Site: own, Method: in.Method, Query: in.URL.RawQuery}, r.h.currentLabels()
	// RawPath is set only if the usual escaping of Path would differ from what was sent.
	path, err := policy.ParsePath(cmp.Or(in.URL.RawPath, in.URL.EscapedPath(), "/"))
	r.frozen.Path = path
	if in.Host != own.Authority() {
		r.frozen.Site = siteNamed(in.Host, own)
	}
	switch {
	case r.conn.surplus:
		return &denial{event.Limit, fmt.Sprintf("a task may have %d connections at the request depth", maxConnections)}
	case !slices.Contains(r.conn.sites, r.frozen.Site):
		return &denial{event.WrongHost, "this connection is to " + own.Authority() + ", and its requests must name that host"}
	case in.Method == http.MethodConnect, in.URL.Opaque != "", len(in.Method) > 32:
		return &denial{event.BadRequest, "papd opens no tunnel through a host whose requests it checks"}
	case err != nil:
		return &denial{event.BadRequest, err.Error()}
	case hasParameter(r.frozen.Query, "_method"):
		return &denial{event.BadRequest, "some servers would take the parameter _method for the request's method"}
	}
	return nil
}

// siteNamed returns the site that a Host header names, on a connection to own.
func siteNamed(authority string, own policy.Site) policy.Site {
	host, portText, err := net.SplitHostPort(authority)
	port, _ := strconv.ParseUint(portText, 10, 16)
	if err != nil { // the port is not checked, since none that it names is sent
		host, port = strings.Trim(authority, "[]"), uint64(own.Port)
	}
	if address, err := netip.ParseAddr(host); err == nil {
		host = address.Unmap().String()
	}
	return policy.Site{TLS: own.TLS, Host: plainHost(host[:min(len(host), 254)]), Port: uint16(port)}
}

func (r *webRequest) decide() *denial {
	h, template := r.h, r.agent.template
	h.mu.Lock()
	defer h.mu.Unlock()
	r.labels, r.ruling = h.labels, template.DecideRequest(r.frozen, h.heeded())
	if r.ruling.Reason != event.Granted {
		return &denial{r.ruling.Reason, r.ruling.Detail}
	}
	r.capability, r.survives = r.ruling.Capability, func(labels []string) bool {
		later := template.DecideRequest(r.frozen, labels)
		return later.Reason == event.Granted && later.Credential == r.ruling.Credential
	}
	return r.enlist(maxWebRequests)
}

func (r *webRequest) operation() event.Operation {
	switch r.frozen.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, "QUERY", "PROPFIND":
		if r.in.Header.Get("Upgrade") == "" {
			return event.Read
		}
	case http.MethodPost:
		return event.Create
	case http.MethodPut, http.MethodPatch:
		return event.Update
	case http.MethodDelete:
		return event.Delete
	}
	return event.Call
}

func (r *webRequest) loggedPath() string {
	path := r.frozen.Path.String()
	return path[:min(len(path), event.MaxPath)]
}

func (r *webRequest) resource() string { return r.frozen.URL() + r.loggedPath() }

func (r *webRequest) event(reason event.Reason) *event.Event {
	method := r.frozen.Method
	return &event.Event{
		Operation: r.operation(), Resource: r.resource(), Reason: reason, Request: r.id, Version: uint32(len(r.labels) + 1),
		Capability: r.ruling.Capability, Host: r.frozen.Host, Process: r.conn.process,
		HTTP: event.HTTP{Method: method[:min(len(method), 32)], Path: r.loggedPath()},
	}
}

// refuse answers in the form that the client is likeliest to show to a person or a model.
func (r *webRequest) refuse(d *denial, ran event.Ran) {
	refusal := r.h.refusal(r.agent.task, d.reason, ran, fmt.Sprintf("papd: %.32s %s: %s", r.frozen.Method, r.resource(), d.text))
	header, status, text := r.w.Header(), statusOf(refusal), refusal.Error()+"\n"
	if d.reason == event.BadRequest {
		status = http.StatusForbidden
	}
	clear(header)
	header.Set("Papd-Reason", string(d.reason))
	header.Set("X-Content-Type-Options", "nosniff")
	switch kind := r.in.Header.Get("Content-Type"); {
	case strings.HasPrefix(kind, "application/grpc"):
		code := map[bool]string{true: "7", false: "14"}[status == http.StatusForbidden] // permission denied, or unavailable
		header["Content-Type"], header["Grpc-Status"], header["Grpc-Message"] = []string{kind}, []string{code}, []string{url.PathEscape(refusal.Error())}
		r.w.WriteHeader(http.StatusOK)
		return
	case strings.Contains(kind+r.in.Header.Get("Accept"), "json"):
		header.Set("Content-Type", "application/json")
		fields, _ := rawjson.Parse(rawjson.Of(refusal))
		text = string(fields.With("message", rawjson.Quote(refusal.Message)).Value()) + "\n"
	default:
		header.Set("Content-Type", "text/plain; charset=utf-8")
	}
	if r.conn.surplus || r.ctx.Err() != nil {
		header.Set("Connection", "close")
	}
	header.Set("Content-Length", strconv.Itoa(len(text)))
	control := http.NewResponseController(r.w)
	_ = control.EnableFullDuplex()
	r.w.WriteHeader(status)
	_, _ = io.WriteString(r.w, text) // only if the client has gone
	if r.id == "" && r.in.ContentLength != 0 && control.Flush() == nil && r.in.ProtoMajor == 1 && r.in.Header.Get("Expect") == "" {
		_ = control.SetReadDeadline(time.Now().Add(clientWait))
		_, _ = io.CopyN(io.Discard, r.in.Body, maxDrained)
	}
}
