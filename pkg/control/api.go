package control

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/strictyaml"
)

// An audience is who may use a route. The zero value is root alone.
type audience int

const (
	root   audience = iota
	users           // anyone outside a task, for their own tasks
	anyone          // a task too, for its own sub-tasks
)

func (a audience) admit(who *caller) error {
	switch {
	case who.task != nil && a != anyone:
		return forbidden("operator commands don't work inside a task")
	case a == root && !who.isRoot():
		return forbidden("only root may do that; use sudo")
	}
	return nil
}

type route struct {
	pattern  string
	audience audience
	answer   func(*Daemon, *request) (any, error)
}

var routes = []route{
	{"POST /v1/tasks", anyone, (*Daemon).postTask},
	{"POST /v1/enter", anyone, (*Daemon).postEnter},
	{"POST /v1/tasks/{id}/exit", anyone, (*Daemon).postExit},
	{"GET /v1/tasks", users, (*Daemon).getTasks},
	{"GET /v1/tasks/{id}", users, (*Daemon).getTask},
	{"DELETE /v1/tasks/{id}", users, (*Daemon).deleteTask},
	{"POST /v1/tasks/{id}/labels", users, (*Daemon).postLabel},
	{"GET /v1/log", users, (*Daemon).getLog},
	{"GET /v1/templates/{name}", users, (*Daemon).getTemplate},
	{"GET /v1/results", users, (*Daemon).getResults},
	{"POST /v1/results/{id}/lower", users, (*Daemon).postLower},
	{"DELETE /v1/results/{id}", users, (*Daemon).deleteResult},
	{"POST /v1/reload", root, (*Daemon).postReload},
	{"POST /v1/drain", root, (*Daemon).postDrain},
}

const (
	// maxBody has room for the largest template, in base64.
	maxBody = policy.MaxSize*4/3 + 1<<20
	// Bodies over smallBody take turns, which bounds the memory of parsing.
	smallBody = 256 << 10
	bodyWait  = 10 * time.Second
)

// A request is a call by a known caller.
type request struct {
	*http.Request
	writer http.ResponseWriter
	who    *caller
	// stopping ends when the daemon shuts down.
	stopping context.Context
}

type peerKey struct{}

func (d *Daemon) apiServer() *http.Server {
	stopping, stop := context.WithCancel(context.Background())
	largeBodies := make(chan struct{}, 2)
	mux := http.NewServeMux()
	for _, route := range routes {
		mux.HandleFunc(route.pattern, func(w http.ResponseWriter, r *http.Request) {
			if r.ContentLength < 0 || r.ContentLength > smallBody {
				largeBodies <- struct{}{}
				defer func() { <-largeBodies }()
			}
			result, err := d.serveRoute(route, &request{Request: r, writer: w, stopping: stopping})
			respond(w, result, err)
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		respond(w, nil, notFound("this papd has no route %s %s", r.Method, strictyaml.Quote(r.URL.Path)))
	})
	server := &http.Server{
		Handler: mux, ReadHeaderTimeout: bodyWait, IdleTimeout: 30 * time.Second, MaxHeaderBytes: 16 << 10,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, peerKey{}, conn)
		},
	}
	server.RegisterOnShutdown(stop)
	return server
}

func (d *Daemon) serveRoute(route route, r *request) (result any, err error) {
	if !d.begin() {
		return nil, errStopping
	}
	defer d.working.Done()
	if r.who, err = d.identify(r.Context().Value(peerKey{}).(*peer)); err != nil {
		return nil, err
	}
	if err := route.audience.admit(r.who); err != nil {
		return nil, err
	}
	return route.answer(d, r)
}

// respond sends the result, unless there is none because it has been sent.
func respond(w http.ResponseWriter, result any, err error) {
	if result == nil && err == nil {
		return
	}
	w.Header().Set("Content-Type", "application/json")
	if err != nil {
		refusal := refusalOf(err)
		w.WriteHeader(refusal.Status)
		result = refusal
	}
	_ = json.NewEncoder(w).Encode(result) // only if the caller has gone
}

func (r *request) decode(into any) error {
	tooLarge := refuse(http.StatusRequestEntityTooLarge, "a request has at most %d bytes, and a template %d", []any{maxBody, policy.MaxSize})
	if r.ContentLength > maxBody {
		return tooLarge
	}
	_ = http.NewResponseController(r.writer).SetReadDeadline(time.Now().Add(bodyWait))
	decoder := json.NewDecoder(http.MaxBytesReader(r.writer, r.Body, maxBody))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if err == nil {
		if _, err = decoder.Token(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = errors.New("more than one value")
		}
	}
	if errors.As(err, new(*http.MaxBytesError)) {
		return tooLarge
	}
	return badRequest("the request's body: %v", err)
}

func (d *Daemon) find(id string) *task {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.tasks[id]
}

// named returns the task that the path names, or its report if it has ended.
// Another user's task is as good as none.
func (d *Daemon) named(r *request) (*task, *client.Report, error) {
	id := r.PathValue("id")
	d.mu.RLock()
	defer d.mu.RUnlock()
	if t := d.tasks[id]; t != nil && r.who.sees(t.Owner, t.Parent) {
		return t, nil, nil
	}
	if ended := d.reports.find(id); ended.report != nil && r.who.sees(ended.owner, ended.report.Parent) {
		return nil, ended.report, nil
	}
	return nil, nil, notFound("no task %s; see papd task list", strictyaml.Quote(id))
}

func (d *Daemon) postTask(r *request) (any, error) {
	var body client.Dispatch
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	return d.dispatch(r.who, &body)
}

func (d *Daemon) postEnter(r *request) (any, error) {
	var body client.Entry
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	// The body may have been slow, and this is about to act on a process number.
	who, err := d.identify(r.Context().Value(peerKey{}).(*peer))
	if err != nil {
		return nil, err
	}
	return struct{}{}, d.enter(who, body.Ticket)
}

func (d *Daemon) postExit(r *request) (any, error) {
	var body client.Exit
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	t, report, err := d.named(r)
	if t != nil {
		report = t.end(event.Exited, "status "+strconv.Itoa(body.Status))
	}
	return report, err
}

func (d *Daemon) getTasks(r *request) (any, error) {
	tasks := []client.Task{}
	for _, t := range d.liveTasks() {
		if r.who.sees(t.Owner, t.Parent) {
			tasks = append(tasks, t.show())
		}
	}
	return tasks, nil
}

func (d *Daemon) getTask(r *request) (any, error) {
	t, report, err := d.named(r)
	if err != nil {
		return nil, err
	} else if t == nil {
		return report.Task, nil
	}
	return t.show(), nil
}

func (d *Daemon) deleteTask(r *request) (any, error) {
	t, report, err := d.named(r)
	if t != nil {
		report = t.end(event.Ended, "by "+principalOf(r.who.uid))
		<-t.gone
	}
	return report, err
}

func (d *Daemon) postLabel(r *request) (any, error) {
	var body client.Labelling
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	t, report, err := d.named(r)
	if err != nil {
		return nil, err
	} else if t == nil {
		return nil, conflict("task %s has ended", report.ID)
	}
	return t.ratchet(labelled(body.Label))
}

func (d *Daemon) postReload(r *request) (any, error) {
	names, err := d.Reload(causeOf(r.who))
	return client.Reloaded{Templates: append([]string{}, names...)}, err
}

func (d *Daemon) postDrain(r *request) (any, error) {
	var body client.Draining
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	return struct{}{}, d.drain(body.Force)
}
