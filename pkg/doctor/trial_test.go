package doctor

import (
	"errors"
	"maps"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/papd/papd/test/lab"
)

func TestMain(m *testing.M) {
	if slices.Equal(os.Args[1:], WitnessArgs) {
		_ = Witness() // the trial notices
		return
	}
	lab.Main(m)
}

// through returns the steps up to the named one, and with it.
func through(name string) []step {
	return steps[:1+slices.IndexFunc(steps, func(s step) bool { return s.name == name })]
}

func runTrial(t *testing.T, tr *trial, steps []step) []Finding {
	t.Helper()
	findings := tr.run(steps)
	if i := slices.IndexFunc(findings, Finding.Fatal); i >= 0 {
		t.Fatalf("%+v; cleaning up: %v", findings[i], tr.cleanUp())
	}
	return findings
}

// The budgets are a small part of the kernel's limit, so that a change which
// multiplies the verifier's work is noticed long before a kernel refuses it.
// Linux 6.1 needs the most.
func TestVerifierBudget(t *testing.T) {
	const eachBudget, totalBudget = 50_000, 80_000
	var tr trial
	findings := runTrial(t, &tr, through("loading the programs"))
	lab.Check(t, tr.cleanUp())

	counts, total := findings[len(findings)-1].Instructions, uint32(0)
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%-16s %6d", name, counts[name])
		if total += counts[name]; counts[name] == 0 || counts[name] > eachBudget {
			t.Errorf("%s takes %d instructions to verify; the budget is %d", name, counts[name], eachBudget)
		}
	}
	t.Logf("%-16s %6d", "in all", total)
	if total == 0 || total > totalBudget {
		t.Errorf("the programs take %d instructions to verify; the budget is %d", total, totalBudget)
	}
}

// Sockets made outside the cgroup stand in for a kernel that doesn't enforce.
func TestTrialNoticesWhatGetsThrough(t *testing.T) {
	var tr trial
	runTrial(t, &tr, through("CLONE_INTO_CGROUP"))
	defer func() { lab.Check(t, tr.cleanUp()) }()
	unfiltered := func(kind int) int {
		socket, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, 0)
		lab.Check(t, err)
		tr.later(func() error { return abort(socket) })
		return socket
	}
	tr.sockets = sockets{unfiltered(unix.SOCK_STREAM), unfiltered(unix.SOCK_STREAM), unfiltered(unix.SOCK_DGRAM)}

	lab.Check(t, tr.allow(nil))
	expect(t, Finding{}.concluded(tr.deny(nil)), Missing, "got through")
	expect(t, Finding{}.concluded(tr.revoke(nil)), Missing, "got through")
	expect(t, Finding{}.concluded(tr.destroyTCP(nil)), Missing, "tcp_diag")
	expect(t, Finding{}.concluded(tr.destroyUDP(nil)), Missing, "udp_diag")
}

func TestTrialLeavesNothing(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	namespace := func() string {
		name, err := os.Readlink("/proc/thread-self/ns/net")
		lab.Check(t, err)
		return name
	}
	home := namespace()

	var tr trial
	runTrial(t, &tr, steps)
	sealed := namespace()
	scratch, err := os.Open(string(tr.scratch))
	lab.Check(t, err)
	attached, err := link.QueryPrograms(link.QueryOptions{Target: int(scratch.Fd()), Attach: ebpf.AttachCGroupInetEgress})
	lab.Check(t, errors.Join(err, scratch.Close(), tr.cleanUp()))

	if sealed == home || namespace() != home {
		t.Errorf("the thread went from %s to %s, and is now in %s", home, sealed, namespace())
	}
	checkNoCgroup(t, os.Getpid())
	if len(attached.Programs) != 1 {
		t.Fatalf("%d packet checks were attached", len(attached.Programs))
	}
	lab.Eventually(t, "the kernel to free the program", func() bool {
		program, err := ebpf.NewProgramFromID(attached.Programs[0].ID)
		_ = program.Close()
		return errors.Is(err, os.ErrNotExist)
	})
}
