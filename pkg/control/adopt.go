package control

import (
	"errors"
	"time"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/container"
	"github.com/papd/papd/pkg/event"
)

// adopt makes a container's cgroup the task's, and returns its network.
//
// The programs stay on the cgroup after the task: a container that starts there
// again reaches nothing until it is attached again.
func (d *Daemon) adopt(t *task, adoption *client.Adoption, undo *undoList) (*network, error) {
	if adoption.Cgroup == "" {
		return nil, badRequest("name the cgroup to attach")
	}
	t.Cgroup, t.Adopted = resolveCgroup(d.mount, adoption.Cgroup), true
	if _, err := t.Cgroup.ID(); err != nil {
		return nil, badRequest("%v; make the cgroup first", err)
	}
	if err := d.checkEnforceable(t.Cgroup); err != nil {
		return nil, err
	}
	if err := d.claim(t); err != nil {
		return nil, err
	}
	undo.add(func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.byCgroup, t.Cgroup)
		return nil
	})

	// A runtime's hook has vetted the configuration. The process itself has not
	// dropped its capabilities yet.
	pid := adoption.PID
	if pid == 0 {
		for _, pid = range t.Cgroup.Processes() {
			if err := container.VetProcess(pid); err != nil {
				return nil, forbidden("%v", err)
			}
		}
	} else if in, err := d.mount.Of(pid); err != nil || !t.Cgroup.Holds(in) {
		return nil, badRequest("process %d is not in %s", pid, t.Cgroup)
	}
	if err := d.enforcer.Attach(t.Cgroup); err != nil {
		return nil, err
	}
	if pid == 0 {
		return d.networks.hold(d.networks.own), nil
	}
	return d.networks.of(pid)
}

// claim reserves a cgroup that overlaps no other task's.
func (d *Daemon) claim(t *task) error {
	overlaps := func(other cgroup.Dir) bool { return other.Holds(t.Cgroup) || t.Cgroup.Holds(other) }
	if overlaps(d.subtree) {
		return conflict("%s overlaps papd's own cgroup; give the container another", t.Cgroup)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for dir, other := range d.byCgroup {
		if overlaps(dir) {
			return conflict("%s overlaps the cgroup of task %s", t.Cgroup, other.ID)
		}
	}
	d.byCgroup[t.Cgroup] = t
	return nil
}

// followContainer looks after a container that starts in a cgroup adopted
// empty. No event says that a process has a new namespace or program, so it
// looks, often at first, until the container's own program runs.
func (t *task) followContainer() {
	if !t.following.CompareAndSwap(false, true) {
		return
	}
	defer t.following.Store(false)
	for start := time.Now(); t.daemon.begin(); time.Sleep(min(time.Since(start)/50+100*time.Microsecond, time.Second)) {
		started, err := t.lookAtContainer()
		if err != nil {
			warn("ending task "+t.ID, err)
			t.end(event.Ended, err.Error())
		}
		t.daemon.working.Done()
		if started || err != nil {
			return
		}
	}
}

func (t *task) lookAtContainer() (done bool, err error) {
	d := t.daemon
	t.graph.mu.Lock()
	defer t.graph.mu.Unlock()
	pids := t.Cgroup.Processes()
	if t.ended != "" || len(pids) == 0 || d.find(t.ID) != t {
		return true, nil
	}
	for _, pid := range pids {
		started := container.Started(pid) // first: by then its namespace is final
		old := t.served.Load()
		if inode, err := networkOf(pid); err == nil && old.network == d.networks.own && inode != old.network.inode {
			n, err := d.networks.of(pid)
			if err != nil {
				continue // it has exited
			}
			if err := t.serveIn(n); err != nil {
				return true, errors.Join(err, d.networks.release(n))
			}
			old.dns.Close()
			warn("leave a network namespace", d.networks.release(old.network))
		}
		if started {
			return true, container.VetProcess(pid)
		}
	}
	return false, nil
}
