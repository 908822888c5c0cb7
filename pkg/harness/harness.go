// Package harness mediates one task graph's tool calls or, in a second process, its
// HTTP requests. It runs unprivileged, in a
// sandbox of its own, and asks the daemon for all that needs trust: transitions,
// the log, secrets and tool servers.
//
// A call goes from a front (api.go, mcp.go) through call.go, which decides it and
// sends it, to release.go, which holds the response until its labels are met. A
// request's way begins in web.go.
//
// This package is not promised to importers.
package harness

import (
	"context"
	"crypto/tls"
	"net"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/upstream"
)

// The limits of one graph.
const (
	maxRequest     = client.MaxArguments
	maxConnections = 1024
	maxCalls       = 256
	// maxHeldTotal bounds the requests under way and the responses not yet read. Past it,
	// only those of up to smallMessage are taken.
	maxHeldTotal, smallMessage = 256 << 20, 64 << 10
	// clientWait is how long a client may take to send a request, or each part of
	// a response to be read.
	clientWait = 10 * time.Second
	idleAfter  = time.Second
)

// A harness is the process's state.
type harness struct {
	daemon      *daemon
	door        *door
	servers     map[string]*server // fixed once the root task is known
	setup       *link.Setup
	credentials map[string]*credential // for requests
	transports  transports
	clients     clients
	held        atomic.Int64 // bytes
	idle        *time.Timer  // gives memory back once calls have stopped

	// mu orders decisions with fences.
	mu    sync.Mutex
	tasks map[string]*task
	// labels are what decisions go by. A response waits until its own are also acknowledged.
	labels       []string
	acknowledged map[string]bool
	errands      map[*errand]struct{}
	sites        map[*siteConn]struct{}
}

// A task is a member of the graph.
type task struct {
	id, principal string
	template      *policy.Template
	parent        *task
	spent         map[string]int // under harness.mu
	tls           *tls.Config    // if it has a CA
}

func (t *task) root() *task {
	for t.parent != nil {
		t = t.parent
	}
	return t
}

func (t *task) ancestor(up int) *task {
	for range up {
		t = t.parent
	}
	return t
}

// A server is an upstream, with what it may have told its shared channel.
type server struct {
	*upstream.Upstream
	// asked holds the labels of all calls sent to it, under harness.mu.
	asked []string
}

// Run serves the daemon's orders until it hangs up.
func Run(conn *link.Conn) error {
	h := &harness{
		daemon: newDaemon(conn), door: newDoor(),
		tasks: map[string]*task{}, acknowledged: map[string]bool{}, errands: map[*errand]struct{}{}, sites: map[*siteConn]struct{}{},
	}
	h.idle = time.AfterFunc(time.Hour, debug.FreeOSMemory)
	defer h.daemon.flush()
	defer h.abandonErrands()
	for {
		var order link.Order
		if err := conn.Receive(&order); err != nil {
			return nil //nolint:nilerr // the daemon has gone, or is done with this graph
		}
		if err := h.obey(&order); err != nil {
			return err
		}
	}
}

func (h *harness) obey(order *link.Order) error {
	switch {
	case order.Setup != nil:
		h.setUp(order.Setup)
	case order.Task != nil:
		return h.addTask(order.Task)
	case order.Forget != "":
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.tasks, order.Forget)
	case order.Fence != nil:
		h.mu.Lock()
		h.fence(order.Fence.Labels)
		h.mu.Unlock()
		h.daemon.report(&link.Report{ID: order.ID, Fenced: true}, true)
	case order.Answer != nil:
		return h.daemon.answered(order)
	case order.Caller != "":
		return h.admit(order.Caller, order.Site)
	}
	return nil
}

func (h *harness) setUp(setup *link.Setup) {
	h.setup, h.transports, h.credentials = setup, newTransports(setup), map[string]*credential{}
	for _, declared := range setup.Credentials {
		name := strings.ToLower(declared.Name)
		h.credentials[name] = &credential{declared, upstream.NewSecret(&declared, &upstream.Needs{
			HTTP: h.transports.best, Secret: h.daemon.secret(link.Report{Credential: name}),
		})}
	}
	front := h.front
	if setup.Requests {
		front = h.web
	}
	go func() { _ = front().Serve(h.door) }() // the door never fails
}

func (h *harness) addTask(info *link.Task) (err error) {
	t := &task{id: info.ID, principal: info.Principal, parent: h.find(info.Parent), spent: info.Spent}
	if t.spent == nil {
		t.spent = map[string]int{}
	}
	if t.template, err = policy.Parse(info.Source, nil); err != nil {
		return err
	}
	if info.CA != nil {
		if t.tls, err = tlsConfig(info.CA); err != nil {
			return err
		}
	}
	if info.Parent == "" {
		h.declareServers(t.template)
	} else if t.parent == nil {
		return nil // it has ended, and so will this one
	} else if t.template, err = t.template.Under(t.parent.template); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tasks[t.id] = t
	return nil
}

func (h *harness) find(id string) *task {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.tasks[id]
}

func (h *harness) declareServers(template *policy.Template) {
	h.servers = map[string]*server{}
	for _, declared := range h.setup.Servers {
		name := declared.Name
		var extras policy.Extras
		for _, rule := range template.Tools {
			if rule.Server == name {
				extras |= rule.Extras
			}
		}
		h.servers[name] = &server{Upstream: upstream.New(declared, upstream.Needs{
			HTTP: h.transports.best, Questions: capabilitiesOf(extras, nil), Logging: extras&policy.Logging != 0,
			Changed: func(method, uri string) { h.clients.announce(method, name, uri) },
			Launch: func(ctx context.Context) (in, out *os.File, secret string, err error) {
				answer, err := h.daemon.ask(ctx, &link.Report{Launch: name})
				if err != nil {
					return nil, nil, "", err
				}
				return answer.files[0], answer.files[1], answer.text, nil
			},
			Secret: h.daemon.secret(link.Report{Secret: name}),
		})}
	}
}

// admit takes a connection that the daemon has found to be a task's.
func (h *harness) admit(id string, meant *link.Site) error {
	files, err := h.daemon.conn.Take(1)
	if err != nil {
		return err
	}
	defer files[0].Close()
	if t := h.find(id); t != nil {
		if conn, err := net.FileConn(files[0]); err == nil {
			h.let(h.door.count(conn, t), meant)
		}
	}
	return nil
}

func (h *harness) let(conn *taskConn, meant *link.Site) {
	if conn != nil && meant != nil {
		h.door.conns <- h.admitSite(conn, meant)
	} else if conn != nil {
		h.door.conns <- conn
	}
}
