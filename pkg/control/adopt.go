package control

import (
	"cmp"
	"errors"
	"slices"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/container"
	"github.com/papd/papd/pkg/egress"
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
	if err := d.enforcer.CheckUnclaimed(t.Cgroup); errors.Is(err, egress.ErrClaimed) {
		return nil, conflict("%v", err)
	} else if err != nil {
		return nil, err
	}

	// A runtime's hook has vetted the configuration. The process itself has not
	// dropped its capabilities yet.
	pid := adoption.PID
	if pid == 0 {
		var err error
		if pid, err = d.vetResidents(t.Cgroup); err != nil {
			return nil, err
		}
	} else if in, err := d.mount.Of(pid); err != nil || !t.Cgroup.Holds(in) {
		return nil, badRequest("process %d is not in %s", pid, t.Cgroup)
	} else if err := container.VetSockets(pid); err != nil {
		return nil, forbidden("%v", err)
	}
	if err := d.enforcer.Attach(t.Cgroup); err != nil {
		return nil, err
	}
	if t.Vacant = pid == 0; t.Vacant {
		return d.networks.hold(d.networks.own), nil
	}
	return d.networks.of(pid)
}

// vetResidents vets the processes of a cgroup, and returns one of them or zero.
func (d *Daemon) vetResidents(dir cgroup.Dir) (resident int, err error) {
	var first uint64
	for _, pid := range dir.Processes() {
		if err := cmp.Or(container.VetProcess(pid, d.mount, dir), container.VetSockets(pid)); err != nil {
			return 0, forbidden("%v", err)
		}
		switch inode, err := networkOf(pid); {
		case err != nil: // it has exited
		case resident == 0:
			resident, first = pid, inode
		case inode != first:
			return 0, conflict("%s spans several network namespaces; attach each container's own cgroup", dir)
		}
	}
	return resident, nil
}

// claim reserves a cgroup that overlaps no other task's.
func (d *Daemon) claim(t *task) error {
	overlaps := func(other cgroup.Dir) bool { return other.Holds(t.Cgroup) || t.Cgroup.Holds(other) }
	if overlaps(d.subtree) {
		return conflict("%s overlaps papd's own cgroup; give the container another", t.Cgroup)
	}
	d.endPredecessor(t.Cgroup)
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

// endPredecessor ends the task of a removed cgroup that had this name, as when a
// container restarts sooner than its exit is noticed.
func (d *Daemon) endPredecessor(dir cgroup.Dir) {
	old := d.taskIn(dir)
	if old == nil {
		return
	}
	old.graph.mu.Lock()
	published := slices.Contains(old.graph.members, old)
	old.graph.mu.Unlock()
	if published && old.lostCgroup() {
		old.end(event.Exited, "")
		<-old.gone
	}
}

// lostCgroup reports whether a runtime has removed the task's cgroup. What has
// that name now is not papd's to kill.
func (t *task) lostCgroup() bool { return t.Adopted && !t.HasCgroup() }
