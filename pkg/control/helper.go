package control

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/papd/papd/pkg/egress"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/launch"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/ratchet"
	"github.com/papd/papd/pkg/rawjson"
	"github.com/papd/papd/pkg/upstream"
)

// stderrKept is how much of a helper's last output is logged if it fails.
const stderrKept = 2 << 10

// A helper is a process that works for a graph: its harness, or a tool server. It has
// a cgroup and a loopback of its own, and a capability for each server that it may
// reach for. Its traffic is logged as the root task's, under its own actor.
//
// Helpers are not stored. A new daemon kills them as strays, and starts others on demand.
type helper struct {
	*task
	harness *harness // the one that it is, or that it serves
	stop    func()
	exited  chan struct{}
}

// reachOf is the template of a helper for those servers.
func reachOf(servers []upstream.Server) policy.Source {
	egress := map[string]any{}
	for _, s := range servers {
		egress[s.Name] = map[string]any{"to": append([]string{}, s.Egress...), "allow_private": s.AllowPrivate}
	}
	return policy.Source{File: "servers", Text: rawjson.Of(map[string]any{"egress": egress})}
}

// addHelper makes a helper's place in the kernel, as narrow as the graph is by now.
func (h *harness) addHelper(actor string, reach *template) (_ *helper, err error) {
	var undo undoList
	defer func() { undo.runIf(err) }()
	root, d := h.root, h.root.daemon
	t := &task{Task: root.Task, daemon: d, graph: root.graph, helps: root}
	t.Actor, t.Adopted, t.Cgroup = actor, false, d.subtree.Join(cgroupPrefix+root.ID+"-"+randomHex(4))
	t.template = d.templates.hold(reach.key, nil)
	undo.add(func() error { d.templates.release(t.template); return nil })
	rules, err := d.templates.load(t.template)
	if err := errors.Join(err, t.Cgroup.Make()); err != nil {
		return nil, err
	}
	undo.add(t.Cgroup.Remove)
	if t.CgroupID, err = t.Cgroup.ID(); err != nil {
		return nil, err
	}

	t.graph.mu.Lock()
	defer t.graph.mu.Unlock()
	if root.ended != "" || h.closed.Load() {
		return nil, conflict("task %s has ended", root.ID)
	}
	spec := egress.TaskSpec{
		Cgroup: t.CgroupID, Rules: rules, Live: t.advance(), Unmet: t.unmet(), Version: t.version(),
		Lifetime: root.kernel.Remaining(), Pooled: t.isHarness(),
	}
	if t.kernel, err = d.enforcer.Add(spec); err != nil {
		return nil, err
	}
	undo.add(t.kernel.Remove)
	if err := errors.Join(t.guardNames(), t.serveIn(d.networks.own)); err != nil {
		return nil, err
	}
	p := &helper{task: t, harness: h, exited: make(chan struct{})}
	p.stop = sync.OnceFunc(p.remove)
	t.graph.helpers = append(t.graph.helpers, p)
	d.metrics.add(t)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.byKernel[t.kernel] = t
	return p, nil
}

// reach returns a helper's capabilities: those of the servers that still have a tool, or
// for the harness of requests the root task's own.
func (t *task) reach() (live ratchet.Bits) {
	if t.Actor == event.RequestHarness {
		return t.helps.kernel.Live()
	}
	servers := t.helps.template.Servers(t.graph.labels)
	for i, c := range t.template.Capabilities {
		if slices.Contains(servers, c.Name) {
			live |= 1 << i
		}
	}
	return live
}

// run starts the helper's process. secret, if there is one, is kept out of the daemon's log.
func (p *helper) run(job *launch.Job, in, out *os.File, secret string) error {
	d := p.daemon
	job.Task, job.Cgroup, job.Deadline, job.Secret = p.ID, string(p.Cgroup), p.Deadline, d.config.Secrets()
	said, stderr, err := os.Pipe()
	if err != nil {
		p.stop()
		return err
	}
	defer stderr.Close()
	wait, err := launch.Start(job, [3]*os.File{in, out, stderr})
	if err != nil {
		p.stop()
		return errors.Join(err, said.Close())
	}
	p.helps.record(p.helps.event(event.Harness, event.Launch, p.Actor, event.Granted, p.version()))
	go func() {
		defer said.Close()
		tail := lastOf(said)
		err := wait()
		if close(p.exited); err != nil && !p.harness.closed.Load() {
			if secret != "" {
				tail = bytes.ReplaceAll(tail, []byte(secret), []byte("***"))
			}
			slog.Warn("a task's helper failed", "task", p.ID, "helper", p.Actor, "error", err, "stderr", string(tail))
		}
		if d.begin() {
			defer d.working.Done()
			p.stop()
		}
	}()
	return nil
}

// lastOf reads to the end, and returns the last whole lines.
func lastOf(r io.Reader) (tail []byte) {
	for buffer := make([]byte, stderrKept); ; {
		n, err := r.Read(buffer)
		if tail = append(tail, buffer[:n]...); len(tail) > stderrKept {
			_, tail, _ = bytes.Cut(tail[len(tail)-stderrKept:], []byte("\n"))
		}
		if err != nil {
			return tail
		}
	}
}

// kill leaves nothing running that could act. It takes no lock.
func (p *helper) kill() error {
	p.kernel.Expire()
	return p.Cgroup.Kill()
}

// remove frees all that the helper holds.
func (p *helper) remove() {
	d, g := p.daemon, p.graph
	err := errors.Join(p.kill(), p.Cgroup.Remove())
	if err != nil { // the launcher may have put it there just now
		err = errors.Join(p.kill(), p.Cgroup.Remove())
	}
	warn("end the "+p.Actor+" of task "+p.ID, errors.Join(err, p.kernel.CutAll()))
	p.stopServing()
	p.kernel.CatchUp()
	g.mu.Lock()
	g.helpers = slices.DeleteFunc(g.helpers, func(other *helper) bool { return other == p })
	g.mu.Unlock()
	d.mu.Lock()
	delete(d.byKernel, p.kernel)
	d.mu.Unlock()
	d.metrics.retire(p.task)
	warn("free the "+p.Actor+" of task "+p.ID, p.kernel.Remove())
	d.templates.release(p.template)
}

// helpersOf returns one harness's helpers, or with nil all the graph's, oldest first.
func (g *graph) helpersOf(h *harness) []*helper {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(g.helpers), func(p *helper) bool { return h != nil && p.harness != h })
}

// stopAll gives helpers whose input has ended a moment to exit by themselves.
func stopAll(helpers []*helper) {
	const grace = 200 * time.Millisecond
	giveUp := time.Now().Add(grace)
	for _, p := range helpers {
		select {
		case <-p.exited:
		case <-time.After(time.Until(giveUp)):
		}
		p.stop()
	}
}
