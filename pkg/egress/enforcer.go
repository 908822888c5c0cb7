// Package egress drives the kernel programs in bpf/: it attaches them, fills
// their maps, reads their decisions and destroys revoked sockets.
//
// This package is not promised to importers.
package egress

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/cgroup"
)

// The limits. All but MaxTasks are per task.
const (
	MaxTasks = int(bpfLimitMAX_TASKS)
	// MaxFlows is how many connections may be open at once.
	MaxFlows = int(bpfLimitMAX_FLOWS)
	// MaxLearned is how many pairs of name and address may be resolved.
	MaxLearned = 16384
)

// An Enforcer is one instance's programs and maps. They belong to the cgroups
// that they are attached to, and so outlive it.
type Enforcer struct {
	objects *ebpf.Collection
	maps    bpfMaps
	memory  []byte
	slots   []bpfTask // memory, as the programs see it
	tasks   []atomic.Pointer[Task]
	ring    ring

	mu          sync.Mutex
	nextSlot    int
	lastRuleset uint32
}

// Open loads the programs and attaches them to the cgroup. If an earlier
// daemon left its own there, they are replaced with no gap and their maps are
// kept: call Recover before adding anything.
func Open(dir cgroup.Dir) (*Enforcer, error) {
	objects, err := load(dir)
	if err != nil {
		return nil, err
	}
	e := &Enforcer{
		objects:     objects,
		tasks:       make([]atomic.Pointer[Task], MaxTasks),
		lastRuleset: uint32(MaxTasks), // lower owners are slots
	}
	if err := e.open(dir); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (e *Enforcer) open(dir cgroup.Dir) (err error) {
	if err := e.objects.Assign(&e.maps); err != nil {
		return err
	}
	size := MaxTasks * int(unsafe.Sizeof(bpfTask{}))
	e.memory, err = unix.Mmap(e.maps.Tasks.FD(), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("map the task table: %w", err)
	}
	e.slots = unsafe.Slice((*bpfTask)(unsafe.Pointer(&e.memory[0])), MaxTasks)
	if err := e.ring.open(e.maps.Records); err != nil {
		return err
	}
	return e.Attach(dir)
}

// Close lets go of the programs and maps; enforcement goes on. No Task may be
// used afterwards.
func (e *Enforcer) Close() error {
	err := e.ring.close()
	if e.memory != nil {
		err = errors.Join(err, unix.Munmap(e.memory))
	}
	e.objects.Close()
	return errors.Join(err, e.maps.Close())
}

// keyBits is the length of a trie's key, less the field that holds it.
func keyBits[Key any]() uint32 {
	var key Key
	return 8 * uint32(unsafe.Sizeof(key)-4)
}

// remove deletes an entry that may be gone already.
func remove(m *ebpf.Map, key any) error {
	if err := m.Delete(key); !errors.Is(err, ebpf.ErrKeyNotExist) {
		return err
	}
	return nil
}
