package bench

import (
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/test/lab"
)

const manyTasks = 10_000

// A host is a daemon and a way to give it tasks.
type host struct {
	*lab.Papd
	b   *testing.B
	api *client.Client
}

func newHost(b *testing.B) *host {
	p := lab.Start(b, lab.Options{Templates: map[string]string{"job": stepTemplate(0)}})
	return &host{p, b, p.Client()}
}

func (h *host) dispatch() *client.Launch {
	launch, err := h.api.Dispatch(h.b.Context(), client.Dispatch{Template: "job", NetworkOf: h.Daemon.Process.Pid})
	lab.Check(h.b, err)
	return launch
}

// keep gives a task a process that sleeps until the instance is unloaded.
func (h *host) keep(launch *client.Launch) (pid int) {
	dir, err := os.Open(launch.Cgroup)
	lab.Check(h.b, err)
	defer dir.Close()
	pid, err = syscall.ForkExec("/bin/sleep", []string{"sleep", "900"},
		&syscall.ProcAttr{Sys: &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}})
	lab.Check(h.b, err)
	return pid
}

func (h *host) residentMB() float64 { return h.Metric("process_resident_memory_bytes") / 1e6 }

// cycle makes, narrows and ends a task, and returns the time of each step.
func (h *host) cycle() (dispatch, transition time.Duration) {
	var launch *client.Launch
	dispatch = timed(func() { launch = h.dispatch() })
	transition = timed(func() {
		_, err := h.api.Ratchet(h.b.Context(), launch.ID, "l0")
		lab.Check(h.b, err)
	})
	_, err := h.api.End(h.b.Context(), launch.ID)
	lab.Check(h.b, err)
	return dispatch, transition
}

func BenchmarkScale(b *testing.B) {
	var sleepers []int
	b.Cleanup(func() {
		for _, pid := range sleepers {
			_, _ = syscall.Wait4(pid, nil, 0, nil)
		}
	})
	quiet, full := newHost(b), newHost(b)
	idle := full.residentMB()
	sleepers = append(sleepers, quiet.keep(quiet.dispatch()))
	for range manyTasks {
		sleepers = append(sleepers, full.keep(full.dispatch()))
	}
	time.Sleep(time.Second)
	if live := full.Metric("papd_tasks"); live != manyTasks {
		b.Fatalf("%v tasks are live", live)
	}
	loaded := full.residentMB()
	fmt.Printf("the daemon's resident memory\n    idle %.0f MB; with 10,000 tasks %.0f MB, or %.1f kB each\n", idle, loaded, (loaded-idle)*1000/manyTasks)

	both := func(title string, pick func(dispatch, transition time.Duration) time.Duration) {
		compare(b, title, 1000,
			rival{"beside 1 task", func() time.Duration { return pick(quiet.cycle()) }},
			rival{"beside 10,000", func() time.Duration { return pick(full.cycle()) }})
	}
	both("a dispatch", func(dispatch, _ time.Duration) time.Duration { return dispatch })
	both("a transition with nothing to close", func(_, transition time.Duration) time.Duration { return transition })

	operator := bare(b, full.Papd)
	fmt.Printf("with 10,000 tasks\n    papd task list %s; a scrape %s; ", short(operator.do(job{Kind: "run", Count: 3, Args: []string{"papd", "task", "list"}})),
		short(timed(func() { full.Metrics() })))
	full.Kill()
	fmt.Printf("a restart, until it lists them, %s\n", short(timed(full.Start)))
}
