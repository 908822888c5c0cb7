package crash

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/test/lab"
)

// programsOn returns the programs of a cgroup, on every hook that it has.
func programsOn(t *testing.T, dir string) (ids []ebpf.ProgramID) {
	t.Helper()
	target, err := os.Open(dir)
	lab.Check(t, err)
	defer target.Close()
	for hook := range ebpf.AttachCgroupInetSockRelease + 1 {
		// Hooks that are not a cgroup's give an error.
		if result, err := link.QueryPrograms(link.QueryOptions{Target: int(target.Fd()), Attach: hook}); err == nil {
			for _, program := range result.Programs {
				ids = append(ids, program.ID)
			}
		}
	}
	if len(ids) == 0 {
		t.Fatalf("%s has no programs", dir)
	}
	return ids
}

// mapsOn returns the maps of a cgroup's programs, by name, less the layout version.
func mapsOn(t *testing.T, dir string) map[string]*ebpf.Map {
	t.Helper()
	var ids []ebpf.MapID
	for _, id := range programsOn(t, dir) {
		program, err := ebpf.NewProgramFromID(id)
		lab.Check(t, err)
		info, err := program.Info()
		lab.Check(t, err)
		lab.Check(t, program.Close())
		used, _ := info.MapIDs()
		ids = append(ids, used...)
	}
	found := map[string]*ebpf.Map{}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		m, err := ebpf.NewMapFromID(id)
		lab.Check(t, err)
		t.Cleanup(func() { _ = m.Close() })
		info, err := m.Info()
		lab.Check(t, err)
		_, name, _ := strings.Cut(info.Name, "_")
		if found[name] != nil {
			t.Fatalf("the programs of %s use two maps called %s", dir, name)
		}
		found[name] = m
	}
	return found
}

// A census counts what an instance holds, by kind.
type census map[string]int

// census leaves out the map of callers, which is a cache of a fixed size, and
// the sockets' own storage, which goes with each socket.
func (b *bench) census(kernel map[string]*ebpf.Map) census {
	b.t.Helper()
	c := census{
		"cgroups":     len(cgroup.Dir(b.Cgroup).Children()),
		"descriptors": int(b.Metric("process_open_fds")),
		"goroutines":  int(b.Metric("go_goroutines")),
		"programs":    len(programsOn(b.t, b.Cgroup)),
	}
	for _, name := range []string{"tasks", "slots", "rulesets", "rules", "names", "flows"} {
		var key, value []byte
		c["map "+name] = 0
		for entries := kernel[name].Iterate(); entries.Next(&key, &value); {
			// The table of tasks is an array, where a free slot has no cgroup.
			if name != "tasks" || binary.NativeEndian.Uint64(value) != 0 {
				c["map "+name]++
			}
		}
	}
	for _, dir := range []string{"tasks", "templates"} {
		files, err := os.ReadDir(b.Path(b.StateDir + "/" + dir))
		lab.Check(b.t, err)
		c["stored "+dir] = len(files)
	}
	watches, err := os.ReadDir(fmt.Sprintf("/proc/%d/fdinfo", b.Daemon.Process.Pid))
	lab.Check(b.t, err)
	c["watches"] = 0
	for _, entry := range watches {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%s", b.Daemon.Process.Pid, entry.Name()))
		c["watches"] += strings.Count(string(text), "inotify wd:")
	}
	return c
}

// leakCheck takes a census of an idle instance. The function that it returns
// waits until the instance holds no more of anything.
func (b *bench) leakCheck() func() {
	b.t.Helper()
	kernel := mapsOn(b.t, b.Cgroup)
	before := b.census(kernel)
	before["stored templates"] = 1 // the installed one, from its first task on
	return func() {
		b.t.Helper()
		b.api.Close()
		for deadline := time.Now().Add(lab.Patience); ; time.Sleep(50 * time.Millisecond) {
			after := b.census(kernel)
			maps.DeleteFunc(after, func(kind string, count int) bool { return count <= before[kind] })
			if len(after) == 0 {
				return
			} else if time.Now().After(deadline) {
				b.t.Fatalf("left behind: %v\nat first: %v", after, before)
			}
		}
	}
}
