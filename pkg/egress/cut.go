package egress

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"

	"github.com/papd/papd/pkg/event"
)

// CutRevoked destroys the connections that no live capability grants, so that
// both ends see an error at once. They carry nothing even before that.
func (t *Task) CutRevoked() error {
	live := uint64(t.Live())
	return t.cutWhere(func(flow *bpfFlow) bool { return flow.Grant&live == 0 }, event.Ratcheted)
}

// CutAll destroys the connections that the task's processes left behind.
func (t *Task) CutAll() error { return t.cutWhere(func(*bpfFlow) bool { return true }, "") }

// Cut returns how many connections have been cut and reported so far.
func (t *Task) Cut() int { return int(t.cut.Load()) }

// NoteCut counts a connection that the task's harness has cut.
func (t *Task) NoteCut() { t.cut.Add(1) }

// OpenFlows returns how many connections the kernel is not yet done with.
func (t *Task) OpenFlows() int { return int(atomic.LoadUint64(&t.slot.OpenFlows)) }

func (t *Task) cutWhere(revoked func(*bpfFlow) bool, reason event.Reason) error {
	var flows []bpfFlow
	err := t.eachFlow(func(flow *bpfFlow) {
		if revoked(flow) {
			flows = append(flows, *flow)
		}
	})
	if err != nil {
		return fmt.Errorf("list the task's connections: %w", err)
	}
	return t.destroy(flows, reason)
}

// destroy ends flows. With a reason, each that was still there is a decision:
// a flow may be found both by a transition and by its own next packet, and
// only one of them gets to destroy it.
func (t *Task) destroy(flows []bpfFlow, reason event.Reason) error {
	w := t.watch.Load()
	if w == nil {
		return nil
	}
	t.cutting.Lock()
	defer t.cutting.Unlock()
	destroyed, err := w.destroyer.destroy(flows)
	if reason == "" || t.pooled {
		return err
	}
	now := time.Now()
	for i := range destroyed {
		d := t.decision(&destroyed[i], event.Close, reason)
		d.Time, d.Version = now, t.version()
		t.Count(reason)
		t.cut.Add(1)
		w.decided(d)
	}
	return err
}

// firstFlowKey sorts before all of the task's flows, and is where a walk starts.
func (t *Task) firstFlowKey() *bpfFlowKey {
	key := &bpfFlowKey{PrefixBits: keyBits[bpfFlowKey]()}
	binary.BigEndian.PutUint64(key.Cgroup[:], t.cgroup)
	return key
}

// eachFlow walks the task's own part of the trie, so other tasks' flows cost
// nothing. No flow that lasts through the walk is missed.
func (t *Task) eachFlow(visit func(*bpfFlow)) error {
	flows := t.enforcer.maps.Flows
	path := []bpfFlowKey{*t.firstFlowKey()}
	var (
		next    bpfFlowKey
		flow    bpfFlow
		visited uint64 // cookies come in order
	)
	for len(path) > 0 {
		at := &path[len(path)-1]
		nextErr := flows.NextKey(at, &next)
		// What follows a key that has gone is anyone's guess, so step back.
		err := flows.Lookup(at, &flow)
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			path = path[:len(path)-1]
			continue
		} else if err != nil {
			return err
		}

		if flow.Cookie > visited {
			visited = flow.Cookie
			visit(&flow)
		}
		if errors.Is(nextErr, ebpf.ErrKeyNotExist) || nextErr == nil && next.Cgroup != at.Cgroup {
			return nil
		} else if nextErr != nil {
			return nextErr
		}
		path = append(path, next)
	}
	return errors.New("the task is no longer in the kernel's maps")
}
