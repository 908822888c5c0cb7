package control

import (
	"slices"
	"time"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
)

const (
	// exitGrace gives papd run the time to say how its command ended.
	exitGrace = 500 * time.Millisecond
	// linger is how long the kernel may go on sending what a command wrote just
	// before it exited.
	linger = 5 * time.Second
	// adoptedPoll is how often an adopted cgroup is looked at. A runtime may
	// remove it before the kernel has said that it is empty.
	adoptedPoll = 2 * time.Second
)

// watch ends the task when its processes or its time are gone. It needs graph.mu.
func (t *task) watch() (err error) {
	first := t.nextCheck()
	if !t.Adopted {
		first = min(first, time.Until(t.Started.Add(startGrace)))
	}
	t.timer = time.AfterFunc(first, t.check)
	t.stopWatch, err = t.daemon.watcher.Watch(t.Cgroup, func() {
		if t.Adopted {
			go t.followContainer()
		}
		t.timer.Reset(exitGrace)
	})
	return err
}

// isLive is false too for a task whose dispatch failed. It needs graph.mu.
func (t *task) isLive() bool { return t.ended == "" && t.daemon.find(t.ID) == t }

func (t *task) nextCheck() time.Duration {
	if t.Adopted {
		return min(t.kernel.Remaining(), adoptedPoll)
	}
	return t.kernel.Remaining()
}

// check is the task's timer.
func (t *task) check() {
	if !t.daemon.begin() {
		return
	}
	defer t.daemon.working.Done()
	t.graph.mu.Lock()
	live := t.isLive()
	vacant := t.Vacant
	var remaining time.Duration
	if live {
		// Set first, so that a change from now on brings the timer forward again.
		remaining = t.kernel.Remaining()
		t.timer.Reset(t.nextCheck())
	}
	t.graph.mu.Unlock()

	switch {
	case !live:
	case remaining <= 0:
		t.end(event.Deadline, "")
	case t.lostCgroup() || !vacant && !t.Cgroup.Populated():
		t.end(event.Exited, "")
	case vacant && t.Cgroup.Populated(): // it came before the watch began
		go t.followContainer()
	}
}

// end ends the task and its sub-tasks, and returns its report. Its processes
// may take a moment longer: see gone.
func (t *task) end(reason event.Reason, outcome string) *client.Report {
	t.graph.mu.Lock()
	var ending []*task
	for _, member := range slices.Backward(t.graph.members) {
		if member.ended != "" || !member.within(t) {
			continue
		}
		member.ended = event.Ended
		if member.kernel.Remaining() <= 0 {
			member.ended = event.Deadline
		} else if member == t {
			member.ended = reason
		}
		ending = append(ending, member)
	}
	if t.parent == nil {
		for _, p := range t.graph.helpers {
			p.kernel.Expire()
		}
	}
	t.graph.mu.Unlock()

	for _, member := range ending {
		if reason != event.Exited {
			member.kernel.Expire()
			warn("close an ended task's connections", member.kernel.CutAll())
		}
		if !member.lostCgroup() {
			_ = member.Cgroup.Set("cgroup.kill", "1") // release tries until it works
		}
		if member == t {
			member.finish(outcome)
		} else {
			member.finish("")
		}
		t.daemon.working.Go(member.release)
	}
	<-t.reported
	return t.report
}

// finish writes the task's last event and its report.
func (t *task) finish(outcome string) {
	d := t.daemon
	t.stopServing()
	t.leaveHarness()
	t.kernel.CatchUp()

	t.graph.mu.Lock()
	t.report = &client.Report{Task: t.describe()}
	t.graph.mu.Unlock()
	t.report.Denials, t.report.Omitted = t.denials.report(t.template, d.resolver.SearchDomains())

	e := t.lifeEvent(event.End, t.report.Ended)
	e.Outcome, e.Bytes = outcome, t.report.Bytes
	warn("log the end of task "+t.ID, d.log.Commit(e))
	warn("forget task "+t.ID, d.store.RemoveTask(t.ID))

	d.unreserve(t.Owner)
	t.report.Last = d.untilIdle && d.stopIfIdle()
	d.mu.Lock()
	delete(d.tasks, t.ID)
	d.reports.add(t.Owner, t.report)
	d.mu.Unlock()
	close(t.reported)
}

// release frees what the task holds, once its processes are gone.
func (t *task) release() {
	d := t.daemon
	defer close(t.gone)
	if t.parent == nil {
		stopAll(t.graph.helpersOf(nil))
	}
	if err := t.killProcesses(); err != nil {
		// Its slot stays, expired: without one its processes would be its parent's.
		t.kernel.Expire()
		warn("end task "+t.ID, err)
		return
	}
	for _, member := range t.subTasks() {
		<-member.gone
	}
	if !t.Adopted {
		warn("end task "+t.ID, t.Cgroup.Remove())
	}

	giveUp := time.Now().Add(min(linger, t.kernel.Remaining()))
	for pause := time.Millisecond; t.kernel.OpenFlows() > 0 && time.Now().Before(giveUp); pause = min(2*pause, 100*time.Millisecond) {
		time.Sleep(pause)
	}
	t.kernel.Expire()
	warn("close an ended task's connections", t.kernel.CutAll())
	t.kernel.CatchUp()

	t.graph.mu.Lock()
	t.graph.members = slices.DeleteFunc(t.graph.members, func(member *task) bool { return member == t })
	t.graph.mu.Unlock()
	d.mu.Lock()
	delete(d.byCgroup, t.Cgroup)
	delete(d.byKernel, t.kernel)
	d.mu.Unlock()
	d.metrics.retire(t)
	warn("free task "+t.ID, t.kernel.Remove())
	warn("leave a network namespace", d.networks.release(t.served.Load().network))
	d.templates.release(t.template)
}

func (t *task) killProcesses() error {
	if t.lostCgroup() {
		return nil
	}
	return t.Cgroup.Kill()
}

func (t *task) subTasks() []*task {
	t.graph.mu.Lock()
	defer t.graph.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(t.graph.members), func(member *task) bool { return member.parent != t })
}

// reports remembers how the latest tasks ended, for callers who ask afterwards.
type reports struct {
	latest [1024]ownedReport
	next   int
}

type ownedReport struct {
	owner  uint32
	report *client.Report
}

func (r *reports) add(owner uint32, report *client.Report) {
	r.latest[r.next] = ownedReport{owner, report}
	r.next = (r.next + 1) % len(r.latest)
}

func (r *reports) find(id string) ownedReport {
	for _, entry := range r.latest {
		if entry.report != nil && entry.report.ID == id {
			return entry
		}
	}
	return ownedReport{}
}

// drain stops the daemon if it has no tasks. With force it ends them first.
func (d *Daemon) drain(force bool) error {
	for !d.stopIfIdle() {
		tasks := d.liveTasks()
		if !force {
			return errLiveTasks(max(len(tasks), 1))
		}
		for _, t := range tasks {
			t.end(event.Ended, "unloaded")
		}
		time.Sleep(time.Millisecond) // for those being dispatched
	}
	return nil
}
