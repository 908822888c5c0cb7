package crash

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

// shortTask takes the nth task through its life, which is one of several.
func (b *bench) shortTask(n int) error {
	ctx := b.t.Context()
	request := client.Dispatch{Template: "job"}
	if n%3 == 0 { // a template and a ruleset of its own
		request.Allow = []string{fmt.Sprint("tcp://203.0.113.9:", 1+n)}
	}
	launch, err := b.api.Dispatch(ctx, request)
	if err != nil {
		return err
	}
	if n%4 == 0 {
		if _, err := b.api.Ratchet(ctx, launch.ID, "protected"); err != nil {
			return err
		}
	}
	dir, err := os.Open(launch.Cgroup)
	if err != nil {
		return err
	}
	defer dir.Close()
	process := exec.Command("true")
	process.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}
	if err := b.Host.Do(process.Run); err != nil {
		return err
	}
	switch n % 5 {
	case 0: // the daemon is left to notice
	case 1:
		_, err = b.api.End(ctx, launch.ID)
	default:
		_, err = b.api.Exited(ctx, launch.ID, 0)
	}
	return err
}

func TestShortTasksLeaveNothingBehind(t *testing.T) {
	b := start(t)
	noLeak := b.leakCheck()
	short, busy := 10000, 50
	if testing.Short() {
		short, busy = 200, 2
	}

	const workers = 4
	var running sync.WaitGroup
	defer running.Wait()
	for worker := range workers {
		running.Go(func() {
			for n := worker; n < short && !t.Failed(); n += workers {
				if err := b.shortTask(n); err != nil {
					t.Errorf("task %d: %v", n, err)
				}
			}
		})
	}
	// Among them, some that fill the other maps, and end with connections open.
	for n := range busy {
		parent := b.Probe("--template", "job")
		b.open(parent, keptUDP)
		b.open(b.subtask(parent, "--allow", named), named)
		b.cannotReach(parent, denied)
		if n%2 == 0 {
			b.Must("task", "end", parent.ID)
		}
		parent.Exit()
	}
	running.Wait()

	lab.Eventually(t, "the last task's end", func() bool { return len(b.tasks()) == 0 })
	noLeak()
	events := b.log("")
	lab.Equal(t, "starts", len(only(events, event.Start)), short+2*busy)
	lab.Equal(t, "ends", len(only(events, event.End)), short+2*busy)
}
