package control

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/papd/papd/pkg/authority"
	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/egress"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/state"
	"github.com/papd/papd/pkg/strictyaml"
)

const (
	// startGrace is how long a new task waits for its first process.
	startGrace = 10 * time.Second
	// maxOwned is how many tasks a user other than root may have.
	maxOwned = 2048
	// maxMembers and maxDepth bound one graph.
	maxMembers = 256
	maxDepth   = 8
	maxActor   = 256
)

// dispatch makes a task. If any step fails, nothing of it remains.
func (d *Daemon) dispatch(who *caller, request *client.Dispatch) (_ *client.Launch, err error) {
	var undo undoList
	defer func() { undo.runIf(err) }()

	t, err := d.newTask(who, request)
	if err != nil {
		return nil, err
	}
	if err := d.reserve(t.Owner); err != nil {
		return nil, err
	}
	undo.add(func() error { d.unreserve(t.Owner); return nil })
	if err := d.chooseTemplate(t, who, request); err != nil {
		return nil, err
	}
	undo.add(func() error { d.templates.release(t.template); return nil })
	rules, err := d.templates.load(t.template)
	if err := errors.Join(err, d.templates.save(t.template)); err != nil {
		return nil, err
	}
	lifetime, err := lifetimeOf(t, request)
	if err != nil {
		return nil, err
	}

	if err := d.checkProxyClosed(t.template.Template); err != nil {
		return nil, err
	}
	if names := t.template.MediatedNames(); len(names) > 0 {
		if t.CA, err = authority.New(t.ID, names, time.Now().Add(lifetime)); err != nil {
			return nil, badRequest("%v", err)
		}
	}

	for i, label := range request.Labels {
		request.Labels[i] = strings.ToLower(label)
	}
	inputs, err := t.classifyInputs(who, request)
	if err != nil {
		return nil, err
	}
	for _, in := range inputs {
		request.Labels = append(request.Labels, in.labels...)
	}

	t.graph.mu.Lock()
	defer t.graph.mu.Unlock()
	if err := t.checkPlace(request.Labels); err != nil {
		return nil, err
	}
	if t.parent == nil {
		t.graph.labels = slices.Compact(slices.Sorted(slices.Values(request.Labels)))
	} else if err := t.meetInParent(request.Labels); err != nil {
		return nil, err
	}
	spec := egress.TaskSpec{
		Rules: rules, Live: t.advance(), ECH: t.template.ECH, Observed: t.template.Observed, Unmet: t.unmet(),
		Version: t.version(), Lifetime: lifetime,
	}
	network, err := d.place(t, cmp.Or(request.NetworkOf, who.pid), request.Adopt, &undo)
	if err != nil {
		return nil, err
	}
	if spec.Cgroup = t.CgroupID; t.parent != nil {
		spec.Parent = t.parent.kernel
	}
	if t.kernel, err = d.enforcer.Add(spec); errors.Is(err, egress.ErrFull) {
		return nil, overLimit("%v", err)
	} else if err != nil {
		return nil, err
	}
	undo.add(t.kernel.Remove)
	t.Deadline = time.Now().Add(lifetime).UTC()
	if t.parent != nil && t.Deadline.After(t.parent.Deadline) {
		t.Deadline = t.parent.Deadline
	}
	undo.add(func() error { t.stopServing(); return nil })
	if err := errors.Join(t.guardNames(), t.serveIn(network), t.watch()); err != nil {
		return nil, err
	}
	undo.add(func() error { return d.store.RemoveTask(t.ID) })
	if err := t.recordStart(inputs); err != nil {
		return nil, err
	}
	d.publish(t)
	return t.launch(inputs), nil
}

func (d *Daemon) newTask(who *caller, request *client.Dispatch) (*task, error) {
	if (request.Principal != nil || request.Adopt != nil || request.NetworkOf != 0) && !who.isRoot() {
		return nil, forbidden("only root may attach a cgroup, or dispatch for another user or network")
	}
	t := &task{
		Task: state.Task{
			ID: randomHex(6), Owner: who.uid, Started: time.Now().UTC(),
			Actor: strings.ToValidUTF8(request.Actor[:min(len(request.Actor), maxActor)], "?"),
		},
		daemon: d, graph: &graph{}, parent: who.task, ticket: randomHex(16),
		reported: make(chan struct{}), gone: make(chan struct{}),
	}
	if parent := t.parent; parent != nil {
		t.graph, t.Parent, t.Graph = parent.graph, parent.ID, parent.rootID()
		t.Owner, t.Principal = parent.Owner, parent.Principal
		return t, nil
	}
	if request.Principal != nil {
		t.Owner = *request.Principal
	}
	t.Principal = principalOf(t.Owner)
	return t, nil
}

func (t *task) rootID() string {
	if t.Graph != "" {
		return t.Graph
	}
	return t.ID
}

func randomHex(bytes int) string {
	raw := make([]byte, bytes)
	rand.Read(raw)
	return hex.EncodeToString(raw)
}

func (d *Daemon) reserve(owner uint32) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.Drained() {
		return errStopping
	}
	if owner != 0 && d.perOwner[owner] >= maxOwned {
		return overLimit("a user may have %d tasks at once", maxOwned)
	}
	d.perOwner[owner]++
	return nil
}

func (d *Daemon) unreserve(owner uint32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.perOwner[owner]--; d.perOwner[owner] == 0 {
		delete(d.perOwner, owner)
	}
}

// checkPlace refuses a task that doesn't fit in its graph. It needs graph.mu.
func (t *task) checkPlace(labels []string) error {
	if parent := t.parent; parent != nil {
		if parent.ended != "" {
			return conflict("task %s has ended", parent.ID)
		}
		if len(t.graph.members) >= maxMembers || strings.Count(string(parent.Cgroup), "/"+cgroupPrefix) >= maxDepth {
			return overLimit("a task may have %d sub-tasks at once, nested %d deep", maxMembers-1, maxDepth-1)
		}
		if _, err := t.template.Within(parent.template.Template, parent.kernel.Live()); err != nil {
			return forbidden("%v", err)
		}
	}
	for _, label := range labels {
		if err := t.checkLabel(label); err != nil {
			return err
		}
	}
	return nil
}

// checkLabel refuses a label that would change nothing in the graph, which is
// surely a mistake.
func (t *task) checkLabel(label string) error {
	known := t.template.Ratchet.Labels()
	for _, member := range t.graph.members {
		known = append(known, member.template.Ratchet.Labels()...)
	}
	if !slices.Contains(known, label) {
		slices.Sort(known)
		return badRequest("no state of template %s names the label %s%s", strictyaml.Quote(t.Template),
			strictyaml.Quote(label), strictyaml.Hint(label, slices.Compact(known)))
	}
	return nil
}

func (t *task) meetInParent(labels []string) error {
	for _, label := range labels {
		if _, err := t.parent.meet(labelled(label)); err != nil {
			return err
		}
	}
	return nil
}

// place gives the task its cgroup, and returns its network namespace: its
// container's, its parent's, or else that of process pid.
func (d *Daemon) place(t *task, pid int, adoption *client.Adoption, undo *undoList) (n *network, err error) {
	switch {
	case adoption != nil:
		n, err = d.adopt(t, adoption, undo)
	case t.parent != nil:
		t.Cgroup, n = t.parent.Cgroup.Join(cgroupPrefix+t.ID), d.networks.hold(t.parent.served.Load().network)
	default:
		t.Cgroup = d.subtree.Join(cgroupPrefix + t.ID)
		n, err = d.networks.of(pid)
	}
	if err != nil {
		return nil, err
	}
	undo.add(func() error { return d.networks.release(n) })
	t.Network = n.inode

	if !t.Adopted {
		if err := t.Cgroup.Make(); err != nil {
			return nil, err
		}
		undo.add(t.Cgroup.Remove)
	}
	if t.CgroupID, err = t.Cgroup.ID(); err != nil || t.parent != nil {
		return n, err // a sub-task lies under its parent's limits
	}
	return n, errors.Join(t.limit("memory", t.template.Limits.Memory), t.limit("pids", t.template.Limits.PIDs))
}

func (t *task) limit(controller string, amount int64) error {
	if amount == 0 {
		return nil
	}
	err := t.Cgroup.Parent().Enable(controller)
	if err == nil {
		err = t.Cgroup.Set(controller+".max", strconv.FormatInt(amount, 10))
	}
	if err != nil {
		return fmt.Errorf("limits: %s can't be enforced: %w", controller, err)
	}
	return nil
}

func (t *task) recordStart(inputs []input) error {
	err := t.daemon.store.AddTask(&t.Task)
	if t.parent == nil {
		for _, label := range t.graph.labels {
			err = errors.Join(err, t.daemon.store.AddLabel(t.ID, label))
		}
	}
	if err != nil {
		return err
	}
	e := t.lifeEvent(event.Start, event.Dispatched)
	e.Labels, e.Tenant = t.graph.labels, t.template.Tenant
	err = t.daemon.log.Commit(e)
	for _, in := range inputs {
		e = t.event(event.Engine, event.Input, in.name, event.Granted, t.version())
		e.Labels, e.Evidence = in.labels, in.evidence
		err = cmp.Or(err, t.daemon.log.Commit(e))
	}
	return err
}

// An undoList takes back the steps of something that failed.
type undoList []func() error

func (u *undoList) add(step func() error) { *u = append(*u, step) }

func (u undoList) runIf(failure error) {
	if failure != nil {
		for _, step := range slices.Backward(u) {
			warn("undo a failed dispatch", step())
		}
	}
}
