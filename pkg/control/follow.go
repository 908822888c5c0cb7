package control

import (
	"errors"
	"time"

	"github.com/papd/papd/pkg/container"
	"github.com/papd/papd/pkg/event"
)

// followContainer looks after a container that starts in an adopted cgroup. No
// event says that a process has a new namespace or program, so it looks, often
// at first, until the container's own program runs.
func (t *task) followContainer() {
	for t.following.CompareAndSwap(false, true) {
		emptied := t.awaitProgram()
		t.following.Store(false)
		// A call for a process that came just now found the flag still set.
		if !emptied || !t.Cgroup.Populated() {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// awaitProgram reports whether it stopped because the cgroup had no process.
func (t *task) awaitProgram() (emptied bool) {
	d := t.daemon
	for start := time.Now(); d.begin(); time.Sleep(min(time.Since(start)/50+100*time.Microsecond, time.Second)) {
		pids := t.Cgroup.Processes()
		done, err := t.lookAtContainer(pids)
		if err != nil {
			warn("ending task "+t.ID, err)
			t.end(event.Ended, err.Error())
		}
		d.working.Done()
		if done || err != nil {
			return false
		} else if len(pids) == 0 {
			return true
		}
	}
	return false
}

// lookAtContainer moves the task's DNS to the container, and vets that once it runs.
func (t *task) lookAtContainer(pids []int) (done bool, err error) {
	t.graph.mu.Lock()
	live := t.isLive()
	t.graph.mu.Unlock()
	if !live || t.lostCgroup() {
		return true, nil
	}
	pid, started := t.guide(pids)
	if err := t.settle(pid); err != nil || !started {
		return false, err
	}
	return true, container.VetProcess(pid, t.daemon.mount, t.Cgroup)
}

// guide picks the process whose network namespace is the container's, or zero.
// A container's programs may make namespaces of their own, so the one that is
// served stays while a program runs there.
func (t *task) guide(pids []int) (guide int, started bool) {
	served, own := t.served.Load().network.inode, t.daemon.networks.own.inode
	for _, pid := range pids {
		running := container.Started(pid) // first: by then its namespace is final
		switch inode, err := networkOf(pid); {
		case err != nil: // it has exited
		case running && inode == served:
			return pid, true
		case started:
		case running || served == own && inode != own:
			guide, started = pid, running
		}
	}
	return guide, started
}

// settle records that the cgroup has had a process, and serves the task in the
// network namespace of pid, unless that is zero.
func (t *task) settle(pid int) error {
	d := t.daemon
	t.graph.mu.Lock()
	defer t.graph.mu.Unlock()
	if !t.isLive() {
		return nil
	}
	if n, err := d.networks.of(pid); err == nil { // else it has exited
		spare := n
		if old := t.served.Load(); n != old.network {
			if err := t.serveIn(n); err != nil {
				return errors.Join(err, d.networks.release(n))
			}
			old.dns.Close()
			spare = old.network
		}
		warn("leave a network namespace", d.networks.release(spare))
	}
	if inode := t.served.Load().network.inode; t.Vacant || inode != t.Network {
		t.Vacant, t.Network = false, inode
		warn("record the network of task "+t.ID, d.store.SetNetwork(t.ID, inode))
	}
	return nil
}
