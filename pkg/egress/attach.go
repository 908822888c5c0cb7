package egress

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/cgroup"
)

// layoutVersion begins the name of every map. It changes with bpf/state.h.
const layoutVersion = "v1_"

// programPrefix begins the name of every program, in every version. There is one
// on each hook.
const programPrefix = "papd_"

// ErrClaimed is in the chain of the error when a cgroup can't be attached
// because of programs that are there.
var ErrClaimed = errors.New("already enforced by papd")

// load makes the programs, over the maps of those already attached to dir.
func load(dir cgroup.Dir) (*ebpf.Collection, error) {
	spec, err := loadBpf()
	if err != nil {
		return nil, err
	}
	delete(spec.Maps, ".bss") // holds only the generator's markers
	clear(spec.Variables)
	for _, m := range spec.Maps {
		m.Name = layoutVersion + m.Name
	}

	kept, err := attachedMaps(dir, spec)
	defer func() {
		for _, m := range kept {
			_ = m.Close()
		}
	}()
	if err != nil {
		return nil, err
	}
	objects, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{MapReplacements: kept})
	if err != nil {
		return nil, fmt.Errorf("load the kernel programs (papd needs root and Linux 6.1; see papd doctor): %w", err)
	}
	return objects, nil
}

// attachedMaps returns the maps that an earlier daemon's programs use.
func attachedMaps(dir cgroup.Dir, spec *ebpf.CollectionSpec) (map[string]*ebpf.Map, error) {
	target, err := os.Open(string(dir))
	if err != nil {
		return nil, err
	}
	defer target.Close()

	var ids []ebpf.MapID
	for _, program := range spec.Programs {
		old, info, err := attached(target, program.AttachType, 0)
		if err != nil {
			return nil, err
		}
		if old != nil {
			used, _ := info.MapIDs()
			ids = append(ids, used...)
			_ = old.Close()
		}
	}
	slices.Sort(ids)

	kept := map[string]*ebpf.Map{}
	for _, id := range slices.Compact(ids) {
		m, err := ebpf.NewMapFromID(id)
		if err != nil {
			return kept, err
		}
		info, err := m.Info()
		if err != nil {
			return kept, errors.Join(err, m.Close())
		}
		name, ours := strings.CutPrefix(info.Name, layoutVersion)
		kept[name] = m
		if !ours {
			return kept, fmt.Errorf("%s is enforced by a papd with another map layout (%s, not %s*): "+
				"let its tasks finish, then run papd unload", dir, info.Name, layoutVersion)
		}
	}
	return kept, nil
}

// attached returns papd's program on a hook of the cgroup, if there is one.
func attached(target *os.File, hook ebpf.AttachType, flags uint32) (*ebpf.Program, *ebpf.ProgramInfo, error) {
	result, err := link.QueryPrograms(link.QueryOptions{Target: int(target.Fd()), Attach: hook, QueryFlags: flags})
	if err != nil {
		return nil, nil, fmt.Errorf("list the programs of %s: %w", target.Name(), err)
	}
	for _, entry := range result.Programs {
		program, err := ebpf.NewProgramFromID(entry.ID)
		if errors.Is(err, os.ErrNotExist) {
			continue // detached since the query
		} else if err != nil {
			return nil, nil, err
		}
		info, err := program.Info()
		if err == nil && strings.HasPrefix(info.Name, programPrefix) {
			return program, info, nil
		}
		if err := errors.Join(err, program.Close()); err != nil {
			return nil, nil, err
		}
	}
	return nil, nil, nil
}

// Attach enforces on a cgroup and all below it, replacing an earlier daemon's
// programs one by one, each atomically.
//
// The cgroup itself holds the programs. A link would last only as long as its
// pin, and a pin as long as its mount: a daemon in a mount namespace of its own
// would take enforcement with it.
func (e *Enforcer) Attach(dir cgroup.Dir) error {
	spec, err := loadBpf()
	if err != nil {
		return err
	}
	target, err := os.Open(string(dir))
	if err != nil {
		return err
	}
	defer target.Close()

	for name, program := range e.objects.Programs {
		old, _, err := attached(target, spec.Programs[name].AttachType, 0)
		if err != nil {
			return err
		}
		options := link.RawAttachProgramOptions{
			Target:  int(target.Fd()),
			Program: program,
			Attach:  spec.Programs[name].AttachType,
			Flags:   unix.BPF_F_ALLOW_MULTI,
		}
		if old != nil {
			options.Anchor = link.ReplaceProgram(old)
		}
		if err := errors.Join(link.RawAttachProgram(options), old.Close()); err != nil {
			return fmt.Errorf("attach %s to %s: %w", name, dir, err)
		}
	}
	return nil
}

// CheckUnclaimed refuses a cgroup where Attach would take another instance's
// programs away, or have a packet judged twice.
func (e *Enforcer) CheckUnclaimed(dir cgroup.Dir) error {
	if above, err := egressMaps(dir.Parent(), unix.BPF_F_QUERY_EFFECTIVE); err != nil {
		return err
	} else if len(above) > 0 {
		return fmt.Errorf("%s is %w through a cgroup above it; attach that one, or use a cgroup outside it", dir, ErrClaimed)
	}
	tasks, err := e.maps.Tasks.Info()
	if err != nil {
		return err
	}
	own, _ := tasks.ID()
	if here, err := egressMaps(dir, 0); err != nil {
		return err
	} else if len(here) > 0 && !slices.Contains(here, own) {
		return fmt.Errorf("%s is %w for another instance, or for one that was unloaded; use a new cgroup", dir, ErrClaimed)
	}
	for below := dir.Children(); len(below) > 0; below = append(below[1:], below[0].Children()...) {
		if there, _ := egressMaps(below[0], 0); len(there) > 0 { // one that has gone is no obstacle
			return fmt.Errorf("%s is %w, and lies below %s; remove it first", below[0], ErrClaimed, dir)
		}
	}
	return nil
}

// egressMaps returns the maps of papd's packet filter on a cgroup, if it has one.
func egressMaps(dir cgroup.Dir, flags uint32) ([]ebpf.MapID, error) {
	target, err := os.Open(string(dir))
	if err != nil {
		return nil, err
	}
	defer target.Close()
	program, info, err := attached(target, ebpf.AttachCGroupInetEgress, flags)
	if program == nil {
		return nil, err
	}
	ids, _ := info.MapIDs()
	return ids, program.Close()
}

// Verify loads the programs without attaching them, and returns how many
// instructions the kernel's verifier went through for each.
func Verify(empty cgroup.Dir) (map[string]uint32, error) {
	objects, err := load(empty)
	if err != nil {
		return nil, err
	}
	defer objects.Close()
	counts := map[string]uint32{}
	for name, program := range objects.Programs {
		info, err := program.Info()
		if err != nil {
			return nil, err
		}
		counts[name], _ = info.VerifiedInstructions()
	}
	return counts, nil
}
