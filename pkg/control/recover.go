package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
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

	handed := map[*task]uint32{}
	for _, record := range records {
		kernel := inKernel[record.CgroupID]
		logged, err := d.readopt(record, kernel)
		if err != nil {
			slog.Warn("ending a task that can't be taken back", "task", record.ID, "error", err)
			warn("end task "+record.ID, abandon(d.store, d.log, record, event.Restarted))
			continue
		}
		delete(inKernel, record.CgroupID)
		handed[d.find(record.ID)] = logged
	}

	for _, kernel := range inKernel {
		kernel.Expire()
	}
	for _, dir := range d.subtree.Children() {
		if inTaskCgroup(d.subtree, dir) && d.taskIn(dir) == nil {
			warn("remove a stray cgroup", errors.Join(dir.Kill(), dir.Remove()))
		}
	}
	for _, kernel := range inKernel {
		warn("free a stray task", kernel.Remove())
	}
	if len(handed) > 0 {
		go d.countMissed(handed, time.Now())
	}
	d.templates.mu.Lock()
	defer d.templates.mu.Unlock()
	return d.store.KeepTemplates(func(key string) bool { return d.templates.byKey[key] != nil })
}

// readopt takes one task back, and returns how many of its events earlier
// daemons handed to the log.
func (d *Daemon) readopt(record *state.Task, kernel *egress.Task) (logged uint32, err error) {
	var undo undoList
	defer func() { undo.runIf(err) }()
	if id, err := record.Cgroup.ID(); err != nil || id != record.CgroupID || kernel == nil {
		return 0, errors.New("it is no longer in the kernel")
	}
	t := &task{
		Task: *record, daemon: d, graph: &graph{labels: record.Labels}, kernel: kernel,
		reported: make(chan struct{}), gone: make(chan struct{}),
	}
	var under *template
	if record.Parent != "" {
		if t.parent = d.find(record.Parent); t.parent == nil {
			return 0, errors.New("its parent has ended")
		}
		t.graph, under = t.parent.graph, t.parent.template
	}
	if t.template, err = d.templates.recover(record, under); err != nil {
		return 0, err
	}
	undo.add(func() error { d.templates.release(t.template); return nil })
	if t.Adopted {
		if err := d.enforcer.Attach(t.Cgroup); err != nil {
			return 0, err
		}
	}
	network := d.networkOfTask(t)
	undo.add(func() error { return d.networks.release(network) })

	t.graph.mu.Lock()
	defer t.graph.mu.Unlock()
	logged = kernel.Logged(0)
	t.narrow() // the kernel's word is kept where it is narrower
	e := t.lifeEvent(event.Readopt, event.Restarted)
	e.Labels, e.Removed = t.graph.labels, t.template.Names(t.template.Ratchet.All&^kernel.Live())
	d.log.Record(e)
	undo.add(func() error { t.stopServing(); return nil })
	if err := errors.Join(t.serveIn(network), t.watch()); err != nil {
		return 0, err
	}
	warn("close revoked connections", kernel.CutRevoked())
	d.mu.Lock()
	d.perOwner[t.Owner]++
	d.mu.Unlock()
	d.publish(t)
	if t.Adopted {
		go t.followContainer()
	}
	return logged, nil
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
	// After a reboot an adopted cgroup's name may be someone else's.
	if id, _ := record.Cgroup.ID(); id == record.CgroupID && !record.Started.Before(bootedAt()) {
		if err := record.Cgroup.Kill(); err != nil {
			return err
		}
		if !record.Adopted {
			warn("remove a task's cgroup", record.Cgroup.Remove())
		}
	}
	e := eventOf(record)
	e.Operation, e.Reason, e.Labels = event.End, reason, record.Labels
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
	err := activity.Read(context.Background(), d.config.LogDir(), activity.Filter{Since: since}, false, func(line []byte) error {
		var e event.Event
		err := json.Unmarshal(line, &e)
		switch sum := tallies[e.Task]; {
		case sum == nil || sum.done:
		case e.Operation == event.Readopt:
			sum.done = !e.Time.Before(d.opened)
		case e.Component == event.Network || e.Component == event.DNS || e.Operation == event.Lose:
			sum.written += uint32(e.Occurrences())
		}
		return err
	})
	if err != nil || !d.begin() {
		return
	}
	defer d.working.Done()
	for t, logged := range handed {
		if missed := int32(logged - tallies[t.ID].written); missed > 0 {
			t.recordLoss(uint64(missed), event.Restarted)
		}
	}
}
