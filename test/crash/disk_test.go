package crash

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

// A fullBench has a live task, and a disk that takes no further event of it.
type fullBench struct {
	*bench
	disk  *lab.Disk
	probe *lab.Probe
}

func startFull(t *testing.T) *fullBench {
	t.Helper()
	b := newBench(t)
	// Harmless labels, whose events use up the log's last block.
	var padding []string
	for i := range 200 {
		padding = append(padding, fmt.Sprint("p", i))
	}
	b.Install("job", job+"  padded: {after: ["+strings.Join(padding, ", ")+"], keep: [kept, cut]}\n")
	disk := b.NewDisk(b.StateDir, 4<<20)
	b.Start()
	probe, padded := b.Probe("--template", "job"), b.Probe("--template", "job")
	disk.Fill()
	for _, label := range padding {
		if _, err := b.api.Ratchet(t.Context(), padded.ID, label); err != nil {
			wantsRoom(t, err)
			return &fullBench{b, disk, probe}
		}
	}
	t.Fatal("a full disk took every transition")
	return nil
}

func wantsRoom(t *testing.T, err error) {
	t.Helper()
	if refusal, ok := errors.AsType[*client.Error](err); !ok || refusal.Status != http.StatusInsufficientStorage {
		t.Fatalf("want a refusal for lack of room, got %v", err)
	}
}

// acknowledges wants the transition to "protected" to succeed, and to be logged
// as if nothing had gone wrong.
func (b *fullBench) acknowledges() {
	b.t.Helper()
	lab.Equal(b.t, "version", b.ratchet(b.probe.ID, "protected").Version, 2)
	transitions := only(b.log(b.probe.ID), event.Transition)
	if len(transitions) != 1 || !slices.Equal(transitions[0].Removed, []string{"cut"}) {
		b.t.Errorf("want one transition, which removes cut: %+v", transitions)
	}
}

func TestFullDiskRefusesLoudlyAndRecovers(t *testing.T) {
	b := startFull(t)
	live := b.tasks()
	for _, flags := range [][]string{{"--template", "job"}, {"--allow", kept}} {
		result := b.Run(slices.Concat([]string{"run"}, flags, []string{"--", "echo", "ran"})...)
		fails(t, result, "free some disk")
		lab.Equal(t, "status and output", fmt.Sprint(result.Status, result.Stdout), "125")
	}
	sameSet(t, "tasks", b.tasks(), live...)

	// The task is narrowed all the same, and goes on with what it keeps.
	b.open(b.probe, cut)
	for range 2 {
		fails(t, b.Run("task", "ratchet", b.probe.ID, "--label", "protected"), "free some disk", "not acknowledged")
	}
	b.servers[cut].WaitClosed()
	b.cannotReach(b.probe, cut, denied)
	b.reaches(b.probe, kept, named)
	b.Daemon.WaitOutput("no space left")
	lab.Equal(t, "the metric counts a loss", b.Metric("papd_events_lost_total") > 0, true)

	b.Must("log", "verify")

	b.disk.Free()
	b.acknowledges()
	b.WaitEvent(b.probe.ID, "", event.Overflow)
	b.reaches(b.Probe("--template", "job"), kept)
	b.Must("log")
	lab.Lacks(t, b.Must("log", "verify"), "not yet signed")
}

func TestRestartOnAFullDisk(t *testing.T) {
	b := startFull(t)
	_, err := b.api.Ratchet(t.Context(), b.probe.ID, "protected")
	wantsRoom(t, err)
	b.restart()

	b.reaches(b.probe, named)
	b.cannotReach(b.probe, cut)
	_, err = b.api.Ratchet(t.Context(), b.probe.ID, "protected")
	wantsRoom(t, err)

	b.disk.Free()
	b.acknowledges()
	b.reaches(b.Probe("--template", "job"), kept)
	lab.Lacks(t, b.Must("log", "verify"), "not yet signed")
}

func TestIdleDaemonStartsOnAFullDisk(t *testing.T) {
	b := newBench(t)
	disk := b.NewDisk(b.StateDir, 1<<20)
	b.Start()
	b.Kill()
	b.Install("added", job+"ttl: 5m\n")
	disk.Fill()
	b.Start()
	fails(t, b.Run("run", "--template", "added", "--", "true"), "free some disk")
	disk.Free()
	b.reaches(b.Probe("--template", "added"), kept)
	b.Must("reload")
	lab.Equal(t, "times that it was logged as added", len(only(b.Events("--template", "added"), event.Install)), 1)
}
