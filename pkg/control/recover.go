package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/egress"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/state"
)

// recover takes back the tasks that both the kernel and the disk know, and ends
// whatever only one of them does.
func (d *Daemon) recover() error {
	inKernel, err := d.enforcer.Recover()
	if err != nil {
		return err
	}
	records, err := d.store.Tasks()
	if err != nil {
		return err
	}

	var tasks []*task
	handed := map[*task]uint32{}
	for _, record := range records {
		t, logged, err := d.readopt(record, inKernel[record.CgroupID])
		if err != nil {
			slog.Warn("ending a task that can't be taken back", "task", record.ID, "error", err)
			warn("end task "+record.ID, abandon(d.store, d.log, record, event.Restarted))
			continue
		}
		delete(inKernel, record.CgroupID)
		tasks, handed[t] = append(tasks, t), logged
	}
	d.removeStrays(tasks, inKernel)
	d.enforcer.Resume()
	for _, t := range tasks {
		if t.parent == nil {
			t.graph.resume()
		}
	}
	// Only now may a task end, since that takes all that is below it.
	for _, t := range tasks {
		t.watchAgain()
	}
	if len(handed) > 0 {
		go d.countMissed(handed, time.Now())
	}
	d.templates.mu.Lock()
	defer d.templates.mu.Unlock()
	return d.store.KeepTemplates(func(key string) bool { return d.templates.byKey[key] != nil })
}

// readopt takes one task back, no wider than either the kernel or the disk has
// it. It also returns how many of its events earlier daemons handed to the log.
func (d *Daemon) readopt(record *state.Task, kernel *egress.Task) (_ *task, logged uint32, err error) {
	var undo undoList
	defer func() { undo.runIf(err) }()
	if kernel == nil || !record.HasCgroup() {
		return nil, 0, errors.New("it is no longer in the kernel")
	}
	t := &task{
		Task: *record, daemon: d, kernel: kernel, reported: make(chan struct{}), gone: make(chan struct{}),
		graph: &graph{labels: record.Labels, unacknowledged: record.Unacknowledged},
	}
	var under *template
	if record.Parent != "" {
		if t.parent = d.find(record.Parent); t.parent == nil {
			return nil, 0, errors.New("its parent has ended")
		}
		t.graph, under = t.parent.graph, t.parent.template
	}
	if t.template, err = d.templates.recover(record, under); err != nil {
		return nil, 0, err
	}
	undo.add(func() error { d.templates.release(t.template); return nil })
	if t.Adopted {
		if err := d.enforcer.Attach(t.Cgroup); err != nil {
			return nil, 0, err
		}
	}
	network := d.networkOfTask(t)
	undo.add(func() error { return d.networks.release(network) })

	t.graph.mu.Lock()
	defer t.graph.mu.Unlock()
	logged = kernel.Logged(0)
	t.narrow()
	e := t.lifeEvent(event.Readopt, event.Restarted)
	e.Labels, e.Removed, e.Gap = t.graph.labels, t.describe().Removed, d.log.RecordDowntime()
	warn("log the return of task "+t.ID, d.log.Commit(e))
	warn("label the addresses of task "+t.ID, t.guardNames()) // those from its start are still labelled
	if err := t.serveIn(network); err != nil {
		return nil, 0, err
	}
	d.mu.Lock()
	d.perOwner[t.Owner]++
	d.mu.Unlock()
	d.publish(t)
	return t, logged, nil
}

// removeStrays clears away what a daemon left of the tasks that it was making or
// freeing.
func (d *Daemon) removeStrays(tasks []*task, strays map[uint64]*egress.Task) {
	for _, kernel := range strays {
		kernel.Expire()
	}
	dirs := d.subtree.Children()
	for _, t := range tasks {
		dirs = append(dirs, t.Cgroup.Children()...)
	}
	for _, dir := range dirs {
		if t := d.taskIn(dir); !inTaskCgroup(dir.Parent(), dir) || t != nil && t.Cgroup == dir {
			continue
		}
		id, _ := dir.ID()
		if err := errors.Join(dir.Kill(), dir.Remove()); err != nil {
			// Its slot stays, expired: without one its processes would be its parent's.
			delete(strays, id)
			warn("remove a stray cgroup", err)
		}
	}
	for _, kernel := range strays {
		kernel.Watch(d.networks.own.destroyer, func(egress.Decision) {})
		_ = kernel.CutAll() // one that was half made has no connections to list
		warn("free a stray task", kernel.Remove())
	}
}

// resume finishes the transitions that the last daemon began.
func (g *graph) resume() {
	g.mu.Lock()
	defer g.mu.Unlock()
	root, labels := g.members[0], slices.Clone(g.unacknowledged)
	if slices.ContainsFunc(g.members, func(t *task) bool { return t.kernel.Version() > t.version() }) {
		slog.Warn("a task met a label that the disk could not take, and counts as having met all", "task", root.ID)
		for _, member := range g.members {
			labels = append(labels, member.template.Ratchet.Labels()...)
		}
	}
	for _, label := range labels {
		_, err := root.meet(labelled(label))
		warn("finish a transition of task "+root.ID, err)
	}
}

// watchAgain makes up for what happened to a task's cgroup while nobody watched.
func (t *task) watchAgain() {
	t.graph.mu.Lock()
	var err error
	if t.ended == "" {
		err = t.watch()
	}
	t.graph.mu.Unlock()
	if err != nil {
		t.end(event.Restarted, err.Error())
	} else if t.Adopted && t.Cgroup.Populated() {
		go t.followContainer()
	}
}

// recover returns a recorded task's template, which must mean what it did: the
// kernel holds its capabilities by number.
func (ts *templates) recover(record *state.Task, parent *template) (*template, error) {
	if t := ts.hold(record.Source, nil); t != nil {
		return t, nil
	}
	source, err := ts.store.Template(record.Source)
	if err != nil {
		return nil, err
	}
	t, err := ts.acquire(source, parent)
	if err != nil {
		return nil, err
	}
	t.stored = t.key == record.Source
	if t.Digest != record.Policy || !t.stored {
		ts.release(t)
		return nil, fmt.Errorf("this version of papd reads template %s differently", record.Template)
	}
	return t, nil
}

// networkOfTask finds the task's namespace again, by one of its processes.
func (d *Daemon) networkOfTask(t *task) *network {
	if t.parent != nil {
		return d.networks.hold(t.parent.served.Load().network)
	}
	if t.Network != d.networks.own.inode {
		for _, pid := range t.Cgroup.Processes() {
			if inode, _ := networkOf(pid); inode == t.Network {
				if n, err := d.networks.of(pid); err == nil {
					return n
				}
			}
		}
	}
	return d.networks.hold(d.networks.own)
}

// abandon ends a task that no daemon is serving.
func abandon(store *state.Store, log *activity.Log, record *state.Task, reason event.Reason) error {
	if record.HasCgroup() {
		if err := record.Cgroup.Kill(); err != nil {
			return err
		}
		if !record.Adopted {
			warn("remove a task's cgroup", record.Cgroup.Remove())
		}
	}
	e := eventOf(record)
	e.Operation, e.Reason, e.Labels, e.Gap = event.End, reason, record.Labels, log.RecordDowntime()
	// Nobody saw what it met last, so it counts as having met anything.
	e.State, e.Version = "unknown", uint32(len(record.Labels)+1)
	return errors.Join(log.Commit(e), store.RemoveTask(record.ID))
}

// countMissed finds how many events died with the last daemon, between the
// kernel and the disk, and logs them as lost.
func (d *Daemon) countMissed(handed map[*task]uint32, recovered time.Time) {
	type tally struct {
		written uint32
		done    bool
	}
	tallies, since := map[string]*tally{}, recovered
	for t := range handed {
		tallies[t.ID] = &tally{}
		if t.Started.Before(since) {
			since = t.Started
		}
	}
	warn("write the log", d.log.Flush())
	err := d.log.Read(context.Background(), activity.Filter{Since: since}, false, func(line []byte) error {
		var e event.Event
		if json.Unmarshal(line, &e) != nil {
			return nil
		}
		switch sum := tallies[e.Task]; {
		case sum == nil || sum.done:
		case e.Operation == event.Readopt:
			sum.done = !e.Time.Before(d.opened)
		case e.Component == event.Network || e.Component == event.DNS || e.Component == event.Harness || e.Operation == event.Lose:
			sum.written += uint32(e.Occurrences())
		}
		return nil
	})
	warn("read the log", err) // a line that can't be read is as good as lost
	if !d.begin() {
		return
	}
	defer d.working.Done()
	for t, logged := range handed {
		if missed := int32(logged - tallies[t.ID].written); missed > 0 {
			t.recordLoss(uint64(missed), event.Restarted)
		}
	}
}
