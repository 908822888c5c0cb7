package control

import (
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/launch"
	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/sandbox"
	"github.com/papd/papd/pkg/upstream"
)

// harnessWait is how long a harness has to take an order or to acknowledge a fence.
// After that it is killed.
const harnessWait = 5 * time.Second

// These users have no account, and own no file.
var (
	harnessUser = sandbox.User{UID: 65533, GID: 65533, Name: "papd-harness"}
	serverUser  = sandbox.User{UID: 65532, GID: 65532, Name: "papd-server"}
)

// A role is what a harness is for. The two hold different secrets and reach different
// hosts, so each is a process of its own.
type role int

const (
	forTools role = iota
	forRequests
	roles
)

// harnessActors name them in the log.
var harnessActors = [roles]string{"harness", event.RequestHarness}

func (t *task) isHarness() bool { return t.helps != nil && slices.Contains(harnessActors[:], t.Actor) }

// A harness is the daemon's hold on a graph's harness process.
type harness struct {
	role    role
	root    *task
	conn    *link.Conn
	process *helper
	closed  atomic.Bool
	silent  chan struct{} // closed when its last report has been handled

	launching sync.Mutex

	fencing sync.Mutex
	fenced  chan uint64
	fences  uint64

	mu    sync.Mutex
	known map[string]*task // the members that it has been told of
}

// harness returns the graph's harness. It needs graph.admitting.
func (t *task) harness(r role) (*harness, error) {
	g := t.graph
	g.mu.Lock()
	h, root, ended := g.harnesses[r], t.root(), t.ended != ""
	g.mu.Unlock()
	if ended {
		return nil, conflict("task %s has ended", t.ID)
	} else if h != nil && !h.closed.Load() {
		return h, nil
	} else if h != nil { // transitions will fence only the next
		if err := h.process.Cgroup.Kill(); err != nil {
			return nil, err
		}
	}
	return startHarness(root, r)
}

func (t *task) root() *task {
	for t.parent != nil {
		t = t.parent
	}
	return t
}

// brief returns what a harness is told, and what it may reach, which the caller must release.
func (r role) brief(root *task) (setup *link.Setup, reach *template, err error) {
	c, templates := root.daemon.config, root.daemon.templates
	setup = &link.Setup{Requests: r == forRequests}
	if setup.TrustRoots, err = c.ReadTrustRoots(); err != nil {
		return nil, nil, err
	}
	if r == forRequests {
		if setup.Credentials, err = c.CredentialsOf(root.template.Template); err != nil {
			return nil, nil, err
		}
		key := root.template.key + " for requests"
		if reach = templates.hold(key, nil); reach != nil {
			return setup, reach, nil
		}
		own, err := root.template.ForHarness(c.TokenDestination)
		if err != nil {
			return nil, nil, err
		}
		return setup, templates.hold(key, own), nil
	}
	if setup.Servers, err = c.ServersOf(root.template.Template); err != nil {
		return nil, nil, err
	}
	remote := slices.DeleteFunc(slices.Clone(setup.Servers), func(s upstream.Server) bool { return s.Command != nil })
	for i := range setup.Servers {
		setup.Servers[i].Env = nil // not the harness's business
	}
	reach, err = templates.acquire(reachOf(remote), nil)
	return setup, reach, err
}

func startHarness(root *task, r role) (*harness, error) {
	g := root.graph
	setup, reach, err := r.brief(root)
	if err != nil {
		return nil, err
	}
	defer root.daemon.templates.release(reach)
	conn, far, err := link.Pair()
	if err != nil {
		return nil, err
	}
	defer far.Close()
	h := &harness{role: r, root: root, conn: conn, silent: make(chan struct{}), fenced: make(chan uint64, 1), known: map[string]*task{}}
	if h.process, err = h.addHelper(harnessActors[r], reach); err == nil {
		// A call passes through several goroutines, and waking a thread for each costs more
		// than the call. One core is also all that a task can make its harness take.
		tuning := map[string]string{"GOMAXPROCS": "1", "GOGC": "300", "GOMEMLIMIT": "96MiB"}
		err = h.process.run(&launch.Job{Command: []string{sandbox.Program, link.Command}, User: harnessUser, Dir: "/", Env: tuning}, far, far, "")
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	go h.listen()
	if err := h.order(&link.Order{Setup: setup}); err != nil {
		return nil, err
	}
	// From here on transitions fence it. It reads this first.
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.harnesses[r] = h; root.ended != "" {
		h.hangUp()
	}
	return h, h.order(&link.Order{Fence: &link.Fence{Labels: g.labels}})
}

// order sends an order. A harness that doesn't take it is done for.
func (h *harness) order(order *link.Order, fds ...int) error {
	defer time.AfterFunc(harnessWait, h.hangUp).Stop()
	err := h.conn.Send(order, fds...)
	if err != nil {
		h.hangUp()
	}
	return err
}

// hangUp ends the link, whereupon listen clears the harness away.
func (h *harness) hangUp() {
	h.closed.Store(true)
	_ = h.conn.Close()
}

func (h *harness) admit(t *task, conn net.Conn, site *link.Site) error {
	if p, ok := conn.(*peer); ok {
		conn = p.Conn
	}
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err := errors.Join(err, h.introduce(t)); err != nil {
		return err
	}
	var sendErr error
	err = raw.Control(func(fd uintptr) { sendErr = h.order(&link.Order{Caller: t.ID, Site: site}, int(fd)) })
	return errors.Join(err, sendErr)
}

// introduce tells the harness of a task and its ancestors, once.
func (h *harness) introduce(t *task) error {
	if t == nil || h.member(t.ID) != nil {
		return nil
	}
	if err := h.introduce(t.parent); err != nil {
		return err
	}
	t.graph.mu.Lock()
	info := &link.Task{ID: t.ID, Parent: t.Parent, Principal: t.Principal, Source: t.template.Source, Spent: maps.Clone(t.Spent)}
	if h.role == forRequests {
		info.CA = t.CA
	}
	h.mu.Lock()
	if t.ended == "" {
		h.known[t.ID] = t
	}
	h.mu.Unlock()
	t.graph.mu.Unlock()
	if h.member(t.ID) == nil {
		return nil // the harness turns away what it doesn't know
	}
	return h.order(&link.Order{Task: info})
}

func (h *harness) member(id string) *task {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.known[id]
}

// fence returns once the harness decides by labels, or else is dead. Either way,
// all that it reported before has been handled.
func (h *harness) fence(labels []string) error {
	h.fencing.Lock()
	defer h.fencing.Unlock()
	h.fences++
	defer time.AfterFunc(harnessWait, h.hangUp).Stop()
	_ = h.order(&link.Order{ID: h.fences, Fence: &link.Fence{Labels: labels}}) // which leads to silent
	for {
		select {
		case id := <-h.fenced:
			if id == h.fences {
				return nil
			}
		case <-h.silent:
			return h.process.Cgroup.Kill()
		}
	}
}

// leaveHarness lets the harness log what it has of a task that is ending. With the
// root task the harness ends too.
func (t *task) leaveHarness() {
	t.graph.mu.Lock()
	harnesses := t.graph.harnesses
	t.graph.mu.Unlock()
	for _, h := range harnesses {
		t.leave(h)
	}
}

func (t *task) leave(h *harness) {
	switch {
	case h == nil:
	case t.parent == nil:
		h.dismiss()
	case h.member(t.ID) != nil:
		if h.order(&link.Order{Forget: t.ID}) == nil {
			warn("hear the last of task "+t.ID, h.fence(nil))
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.known, t.ID)
	}
}

// dismiss has the harness exit, and waits for its last reports.
func (h *harness) dismiss() {
	h.closed.Store(true)
	defer time.AfterFunc(time.Second, h.hangUp).Stop()
	_ = h.conn.CloseWrite() // if that fails it has gone already
	<-h.silent
}

// dismissHarnesses ends all helpers, which the next daemon would only kill.
func (d *Daemon) dismissHarnesses() {
	var ending sync.WaitGroup
	for _, t := range d.liveTasks() {
		if t.parent == nil && len(t.graph.helpersOf(nil)) > 0 {
			ending.Go(func() {
				t.leaveHarness()
				stopAll(t.graph.helpersOf(nil))
			})
		}
	}
	ending.Wait()
}
