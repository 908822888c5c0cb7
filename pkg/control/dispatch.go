package control

import (
	"cmp"
	"crypto/rand"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/egress"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/rawjson"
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
	spec := egress.TaskSpec{Rules: rules, Live: t.advance(), ECH: t.template.ECH, Version: t.version(), Lifetime: lifetime}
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
	if err := errors.Join(t.serveIn(network), t.watch()); err != nil {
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

// chooseTemplate sets the task's template, if the caller may use it. A sub-task
// may use any, because it can only be narrower.
func (d *Daemon) chooseTemplate(t *task, who *caller, request *client.Dispatch) (err error) {
	source := policy.Source{File: request.File, Text: request.Text, Allow: request.Allow, Registries: map[string]policy.Registry{}}
	for preset, found := range request.Registries {
		source.Registries[preset] = policy.Registry(found)
	}
	ownText := request.File != "" || len(request.Text) > 0
	t.Installed = request.Template != "" && len(request.Allow) == 0
	if !t.Installed && !d.config.AdHoc && t.parent == nil {
		return forbidden("this host runs installed templates only (adhoc: false); use --template NAME, without --allow")
	}

	switch {
	case request.Template != "" && ownText:
		return badRequest("give an installed template or one of your own, not both")
	case request.Template != "":
		installed, err := d.templates.acquireInstalled(request.Template)
		if err != nil {
			return err
		}
		defer d.templates.release(installed)
		// One that names nobody gives no more than the caller's own copy of it would.
		open := len(installed.Principals) == 0 && d.config.AdHoc && len(installed.Tools) == 0
		if t.parent == nil && !open && !who.isAmong(installed.Principals) {
			return forbidden("template %q is for root and the principals that it names: %s",
				request.Template, cmp.Or(strings.Join(installed.Principals, ", "), "none"))
		}
		if t.Template = request.Template; t.Installed && t.parent == nil {
			t.setTemplate(d.templates.hold(installed.key, nil))
			return nil
		}
		if t.parent == nil && len(installed.Tools) > 0 && !who.isRoot() {
			return forbidden("only root may widen a template that has tools; run it without --allow")
		}
		if !t.Installed {
			t.Template += "+allow"
		}
		source.File, source.Text = installed.Source.File, installed.Source.Text
		for preset, found := range installed.Source.Registries {
			source.Registries[preset] = found
		}
	case ownText:
		name := filepath.Base(request.File)
		t.Template = "file:" + strings.ToValidUTF8(name[:min(len(name), maxActor)], "?")
	default:
		t.Template = adHoc
	}

	var under *template
	if t.parent != nil {
		under = t.parent.template
	}
	chosen, err := d.templates.acquire(source, under)
	if err != nil {
		return err
	}
	if len(chosen.Tools) > 0 && t.parent == nil && request.Template == "" {
		d.templates.release(chosen)
		return forbidden("tools come only through installed templates; put the file in %s, run papd reload, and use --template NAME", d.config.PolicyDir)
	}
	t.setTemplate(chosen)
	return nil
}

func (t *task) setTemplate(chosen *template) {
	t.template, t.Source, t.Policy = chosen, chosen.key, chosen.Digest
}

func lifetimeOf(t *task, request *client.Dispatch) (time.Duration, error) {
	switch asked := request.TTL; {
	case asked < 0 || asked > policy.MaxTTL:
		return 0, badRequest("a ttl is more than zero and at most %s, not %s", policy.MaxTTL, asked)
	case asked == 0:
		return t.template.TTL, nil
	case t.Template == adHoc: // there is no template's to keep to
		return asked, nil
	default:
		return min(asked, t.template.TTL), nil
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

func (t *task) launch(inputs []input) *client.Launch {
	c := t.daemon.config
	env := map[string]string{"PAPD_HARNESS_URL": client.HarnessURL}
	maps.Copy(env, t.template.SetEnv)
	var results rawjson.Object
	for _, in := range inputs {
		results = results.With(strings.TrimPrefix(in.name, "result:"), in.value)
	}
	if results != nil {
		env["PAPD_RESULTS"] = string(results.Value())
	}
	return &client.Launch{
		Task:   t.describe(),
		Ticket: t.ID + "." + t.ticket,
		Sandbox: client.Sandbox{
			Write: t.template.Write, Hide: t.template.Hide, Sockets: t.template.Sockets,
			PassEnv: t.template.PassEnv, SetEnv: env, Secret: c.Secrets(), Harness: c.HarnessDir(),
		},
	}
}

// enter moves the calling process into the task whose ticket it holds: from
// outside into a root task, or from a task into its sub-task.
func (d *Daemon) enter(who *caller, ticket string) error {
	id, secret, _ := strings.Cut(ticket, ".")
	refused := forbidden("that ticket admits to no task; it may have been used, or the daemon restarted")
	t := d.find(id)
	if t == nil {
		return refused
	}
	t.graph.mu.Lock()
	valid := t.ended == "" && t.parent == who.task && !t.Adopted &&
		t.ticket != "" && subtle.ConstantTimeCompare([]byte(t.ticket), []byte(secret)) == 1
	if valid {
		t.ticket = ""
	}
	t.graph.mu.Unlock()
	if !valid {
		return refused
	}
	// Not under the lock: the kernel takes milliseconds, and a transition can't wait.
	return t.Cgroup.Set("cgroup.procs", strconv.Itoa(who.pid))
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
