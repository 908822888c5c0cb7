package crash

import (
	"os"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

// Every daemon replaces the programs that it finds, whichever version made them.
func TestUpgradeHasNoGap(t *testing.T) {
	b := start(t)
	adopted := string(b.NewCgroup())
	own := b.Probe("--template", "job")
	attached := b.bare(client.Dispatch{Template: "job", Adopt: &client.Adoption{Cgroup: adopted}})
	flowing := []*traffic{b.startTraffic(own, 0), b.startTraffic(attached, 0)}
	programs := func() []ebpf.ProgramID { return slices.Concat(programsOn(t, b.Cgroup), programsOn(t, adopted)) }

	for range 10 {
		old := programs()
		lab.Equal(t, "status", b.Stop().Status, 0)
		b.Start()
		current := programs()
		if len(current) != len(old) || slices.ContainsFunc(current, func(id ebpf.ProgramID) bool { return slices.Contains(old, id) }) {
			t.Fatalf("programs %v should each have been replaced, but there are %v", old, current)
		}
		for _, tr := range flowing {
			tr.flows()
		}
	}
	for i, probe := range []*lab.Probe{own, attached} {
		flowing[i].stop()
		b.reaches(probe, named)
		report, err := b.api.End(t.Context(), probe.ID)
		lab.Check(t, err)
		// Two programs at once would have counted a denial twice.
		lab.Equal(t, "denials", report.Denied, 2*uint64(flowing[i].rounds.Load()))
		var logged uint64
		for _, e := range b.log(probe.ID) {
			if e.Decision == event.Deny && e.Operation != event.Lose {
				logged += e.Occurrences()
			}
		}
		lab.Equal(t, "denials in the log", logged, report.Denied)
	}
}

func TestMapsOfAnotherLayoutAreRefused(t *testing.T) {
	b := newBench(t)
	lab.Check(t, os.Mkdir(b.Cgroup, 0o755))
	table, err := ebpf.NewMap(&ebpf.MapSpec{Name: "v999_tasks", Type: ebpf.Array, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	lab.Check(t, err)
	defer table.Close()
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "papd_renamed", Type: ebpf.CGroupSKB, AttachType: ebpf.AttachCGroupInetEgress,
		Instructions: asm.Instructions{asm.LoadMapPtr(asm.R1, table.FD()), asm.Mov.Imm(asm.R0, 0), asm.Return()},
	})
	lab.Check(t, err)
	defer program.Close()
	target, err := os.Open(b.Cgroup)
	lab.Check(t, err)
	defer target.Close()
	lab.Check(t, link.RawAttachProgram(link.RawAttachProgramOptions{
		Target: int(target.Fd()), Program: program, Attach: ebpf.AttachCGroupInetEgress, Flags: unix.BPF_F_ALLOW_MULTI,
	}))
	before := programsOn(t, b.Cgroup)

	fails(t, b.Run("serve", "--config", b.Config), "another map layout", "v999_tasks", "papd unload")
	if after := programsOn(t, b.Cgroup); !slices.Equal(after, before) {
		t.Errorf("the other version's programs were %v, and are %v", before, after)
	}
	b.Must("unload", "--config", b.Config)
	b.Start()
	b.reaches(b.Probe("--template", "job"), kept)
}

func TestStateOfANewerFormatIsRefused(t *testing.T) {
	b := start(t)
	probe := b.Probe("--template", "job")
	b.Kill()
	file := b.StateDir + "/instance.json"
	ours := b.ReadFile(file)
	b.WriteFile(lab.Root, file, `{"format": 2, "cgroup": {"of": "another shape"}}`)
	fails(t, b.Run("serve", "--config", b.Config), b.StateDir, "format 2", "format 1")
	fails(t, b.Run("unload", "--force", "--config", b.Config), "format 2")
	b.cannotReach(probe, denied)
	b.reaches(probe, kept)

	b.WriteFile(lab.Root, file, ours)
	b.Start()
	b.reaches(probe, named)
}
