package egress

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/ratchet"
)

// ErrFull is returned when the host runs MaxTasks already.
var ErrFull = fmt.Errorf("this host is at its limit of %d tasks", MaxTasks)

// A TaskSpec is what the kernel needs to know about a new task.
type TaskSpec struct {
	Cgroup   uint64
	Parent   *Task // nil for the root of a graph
	Rules    *Ruleset
	Live     ratchet.Bits
	ECH      ratchet.Bits
	Observed ratchet.Bits
	Unmet    ratchet.Bits // the gates that are shut
	Version  uint32
	Lifetime time.Duration
	// Pooled says that its connections are a harness's, which keeps them idle and logs for
	// itself what a cut interrupts. So to cut one is no decision.
	Pooled bool
}

// A Task is one cgroup's place in the maps.
type Task struct {
	enforcer *Enforcer
	index    uint32
	slot     *bpfTask
	cgroup   uint64
	pooled   bool
	rules    *Ruleset
	learned  learned
	watch    atomic.Pointer[watch]

	cutting sync.Mutex // held while sockets are destroyed and reported
	cut     atomic.Int64
}

type watch struct {
	destroyer *Destroyer
	decided   func(Decision)
}

// Add enforces for a cgroup below an attached one. Until then its processes
// can make no socket.
func (e *Enforcer) Add(spec TaskSpec) (*Task, error) {
	t := &Task{enforcer: e, cgroup: spec.Cgroup, pooled: spec.Pooled}
	if !e.claimSlot(t) {
		return nil, ErrFull
	}
	t.rules = spec.Rules.Hold()
	*t.slot = bpfTask{
		Live:           uint64(spec.Live),
		Deadline:       uint64(bootTime() + spec.Lifetime),
		Graph:          spec.Cgroup,
		Ech:            uint64(spec.ECH),
		Observed:       uint64(spec.Observed),
		Unmet:          uint64(spec.Unmet),
		Version:        spec.Version,
		Ruleset:        t.rules.id,
		ServiceAddress: serviceAddress(t.index, t.cgroup),
	}
	if spec.Parent != nil {
		t.slot.Graph = spec.Parent.slot.Graph
		t.slot.Deadline = min(t.slot.Deadline, spec.Parent.slot.Deadline)
	}
	atomic.StoreUint64(&t.slot.Cgroup, t.cgroup)

	err := e.maps.Slots.Put(t.cgroup, t.index)
	if err == nil {
		err = e.maps.Flows.Put(t.firstFlowKey(), &bpfFlow{})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("add the task to the kernel's maps: %w", err), t.Remove())
	}
	return t, nil
}

// claimSlot goes round the table, so that a slot rests before it is used again.
func (e *Enforcer) claimSlot(t *Task) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	for range MaxTasks {
		index := e.nextSlot
		e.nextSlot = (index + 1) % MaxTasks
		if e.tasks[index].Load() == nil {
			t.index, t.slot = uint32(index), &e.slots[index]
			e.tasks[index].Store(t)
			return true
		}
	}
	return false
}

// Watch passes the task's decisions to decided, and destroys its refused and
// revoked sockets with destroyer.
func (t *Task) Watch(destroyer *Destroyer, decided func(Decision)) {
	t.watch.Store(&watch{destroyer, decided})
}

// Live returns the capabilities that the kernel honours now.
func (t *Task) Live() ratchet.Bits { return ratchet.Bits(atomic.LoadUint64(&t.slot.Live)) }

// Narrow keeps only the given capabilities. From its return no packet passes
// on any other. It can't give one back.
func (t *Task) Narrow(keep ratchet.Bits, version uint32) {
	// The version goes first, so that a denial is never logged under the old one.
	atomic.StoreUint32(&t.slot.Version, version)
	atomic.AndUint64(&t.slot.Live, uint64(keep))
}

// OpenGates opens all gates but the given ones.
func (t *Task) OpenGates(unmet ratchet.Bits) { atomic.AndUint64(&t.slot.Unmet, uint64(unmet)) }

// Remaining returns the time to the deadline that the kernel enforces.
func (t *Task) Remaining() time.Duration {
	return time.Duration(atomic.LoadUint64(&t.slot.Deadline)) - bootTime()
}

// Expire brings the deadline forward to now.
func (t *Task) Expire() { atomic.StoreUint64(&t.slot.Deadline, 0) }

// Remove frees all that the task holds. Its cgroup must be empty: a process in
// a removed sub-task would count as its parent's.
func (t *Task) Remove() error {
	e := t.enforcer
	atomic.StoreUint64(&t.slot.Cgroup, 0)
	err := errors.Join(remove(e.maps.Flows, t.firstFlowKey()), remove(e.maps.Slots, t.cgroup), t.forget(), t.rules.Release())
	if err != nil {
		return err // the slot stays taken, so that no task inherits what is left
	}
	e.ring.mu.Lock()
	defer e.ring.mu.Unlock()
	e.tasks[t.index].Store(nil)
	return nil
}

// Counters are a task's totals. They are exact, and survive the daemon.
type Counters struct {
	Bytes     event.Bytes
	decisions [bpfReasonREASONS]uint64
}

// Counters reads the task's totals.
func (t *Task) Counters() Counters {
	c := Counters{Bytes: event.Bytes{Sent: atomic.LoadUint64(&t.slot.Sent), Received: atomic.LoadUint64(&t.slot.Received)}}
	for i := range c.decisions {
		c.decisions[i] = atomic.LoadUint64(&t.slot.Decisions[i])
	}
	return c
}

// Count adds a denial, or a would-be one, that was decided outside the kernel.
func (t *Task) Count(reason event.Reason) { atomic.AddUint64(&t.slot.Decisions[codeOf(reason)], 1) }

// Of returns how many decisions had that reason; for Granted, the flows allowed.
func (c *Counters) Of(reason event.Reason) uint64 { return c.decisions[codeOf(reason)] }

// Denied returns how many decisions were denials.
func (c *Counters) Denied() (total uint64) {
	for _, n := range c.decisions[bpfReasonGRANTED+1:] {
		total += n
	}
	return total
}

// Add adds other to c.
func (c *Counters) Add(other Counters) {
	c.Bytes.Sent += other.Bytes.Sent
	c.Bytes.Received += other.Bytes.Received
	for i, n := range other.decisions {
		c.decisions[i] += n
	}
}

// Logged adds to the number of the task's events that were handed to the log,
// and returns the sum, which wraps.
func (t *Task) Logged(n uint64) uint32 { return atomic.AddUint32(&t.slot.Logged, uint32(n)) }

// serviceAddress is where a task's TCP calls to the daemon arrive, so that one
// listener serves all: 127.128.0.0/9, then the slot, a few bits of its
// generation, and last the Service, which the programs set.
func serviceAddress(index uint32, cgroup uint64) (address [4]byte) {
	binary.BigEndian.PutUint32(address[:], 0x7f800000|index<<9|uint32(cgroup%127)<<2)
	return address
}

// A Service is what a task calls the daemon for over TCP.
type Service uint8

// The services.
const (
	ServiceDNS     = Service(bpfServiceSERVICE_DNS)
	ServiceAPI     = Service(bpfServiceSERVICE_API)
	ServiceHarness = Service(bpfServiceSERVICE_HARNESS)
	ServiceRelay   = Service(bpfServiceSERVICE_RELAY)
)

// Called returns the task whose connection arrived at that address of the
// service listener, and what it wants.
func (e *Enforcer) Called(address netip.Addr) (t *Task, wants Service) {
	if address = address.Unmap(); !address.Is4() {
		return nil, 0
	}
	raw := address.As4()
	wants = Service(raw[3]) & Service(bpfServiceSERVICE_BITS)
	raw[3] -= byte(wants)
	t = e.tasks[int(binary.BigEndian.Uint32(raw[:])>>9)%MaxTasks].Load()
	if t == nil || serviceAddress(t.index, t.cgroup) != raw {
		return nil, 0
	}
	return t, wants
}

func bootTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // can't fail for this clock
	return time.Duration(now.Nano())
}
