package egress

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// Recover returns the tasks that an earlier daemon left in the maps, by cgroup
// id, and deletes what belongs to none. The caller must Watch or Remove each.
func (e *Enforcer) Recover() (map[uint64]*Task, error) {
	tasks := map[uint64]*Task{}
	rulesets := map[uint32]*Ruleset{}
	for index := range e.slots {
		slot := &e.slots[index]
		if slot.Cgroup == 0 {
			continue
		}
		if rulesets[slot.Ruleset] == nil {
			rulesets[slot.Ruleset] = &Ruleset{enforcer: e, id: slot.Ruleset}
		}
		t := &Task{enforcer: e, index: uint32(index), slot: slot, cgroup: slot.Cgroup, rules: rulesets[slot.Ruleset].Hold()}
		tasks[t.cgroup] = t
		e.tasks[index].Store(t)
		e.lastRuleset = max(e.lastRuleset, slot.Ruleset)
	}

	err := errors.Join(
		sweep(e.maps.Names, func(key bpfNameKey, id uint32) bool {
			t := e.tasks[key.Slot].Load()
			if t != nil {
				t.learned.addName(unix.ByteSliceToString(key.Name[:]), id)
			}
			return t != nil
		}),
		sweep(e.maps.Rules, func(key bpfRuleKey, grant bpfGrant) bool {
			if int(key.Owner) < MaxTasks {
				return e.tasks[key.Owner].Load().recoverRule(key, grant)
			}
			set := rulesets[key.Owner]
			if set != nil {
				set.keys = append(set.keys, key)
			}
			return set != nil
		}),
		sweep(e.maps.Rulesets, func(id uint32, _ bpfRuleset) bool { return rulesets[id] != nil }),
		sweep(e.maps.Slots, func(cgroup uint64, _ uint32) bool {
			if tasks[cgroup] != nil {
				return true
			}
			// The flows map changes under us, so it is not walked: a task's
			// first key never outlasts this entry.
			return remove(e.maps.Flows, (&Task{cgroup: cgroup}).firstFlowKey()) != nil
		}),
	)
	if err != nil {
		return nil, fmt.Errorf("read the maps of the last daemon: %w", err)
	}
	return tasks, nil
}

// Version returns the version that the kernel puts in the task's decisions.
func (t *Task) Version() uint32 { return t.version() }

// Resume passes on the decisions that waited for this daemon. One that the last
// took from the ring, and died with, is passed on as lost. Call it before Start.
func (e *Enforcer) Resume() {
	written := map[*Task]uint32{}
	for index := range e.tasks {
		if t := e.tasks[index].Load(); t != nil {
			written[t] = uint32(atomic.LoadUint64(&t.slot.RecordsWritten))
		}
	}
	e.CatchUp()
	for t, written := range written {
		if taken := int32(written - atomic.LoadUint32(&t.slot.RecordsRead)); taken > 0 {
			atomic.AddUint32(&t.slot.RecordsRead, uint32(taken))
			atomic.AddUint64(&t.slot.RecordsLost, uint64(taken))
		}
		t.reportLost()
	}
}

func (t *Task) recoverRule(key bpfRuleKey, grant bpfGrant) bool {
	if t == nil {
		return false
	}
	address := addressOf(key.Address)
	at := t.learned.at(target{key.Name, address})
	at.rules = append(at.rules, portRuleAt(key, grant))
	t.learned.rules++
	if key.Name != 0 {
		t.learned.at(target{0, address}).latest = key.Name
	}
	return true
}

// sweep shows every entry of a map to keep, and deletes those that it declines.
func sweep[Key, Value any](m *ebpf.Map, keep func(Key, Value) bool) error {
	var (
		key    Key
		value  Value
		unused []Key
	)
	entries := m.Iterate()
	for entries.Next(&key, &value) {
		if !keep(key, value) {
			unused = append(unused, key)
		}
	}
	err := entries.Err()
	for i := range unused {
		err = errors.Join(err, remove(m, &unused[i]))
	}
	return err
}
