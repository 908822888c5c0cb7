package crash

import (
	"errors"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/test/lab"
)

// These tests of pkg/cgroup are here because they need root.

func TestCgroupIsKilledAndRemovedWithAllBelowIt(t *testing.T) {
	b := newBench(t)
	top := b.NewCgroup().Join("top")
	leaf := top.Join("middle/leaf")
	lab.Check(t, leaf.Make())
	id, err := top.ID()
	lab.Check(t, err)
	probe := b.ProbeIn(string(leaf))
	pid := probe.Cmd.Process.Pid
	mount, err := cgroup.Root()
	lab.Check(t, err)
	if in, err := mount.Of(pid); in != leaf || !slices.Equal(top.Processes(), []int{pid}) {
		t.Errorf("process %d is in %s (%v), and the top has %v", pid, in, err, top.Processes())
	}
	if err := top.Remove(); !errors.Is(err, syscall.EBUSY) {
		t.Errorf("removing a cgroup in use gave %v", err)
	}

	lab.Check(t, leaf.Set("cgroup.freeze", "1"))
	lab.Check(t, top.Kill())
	lab.Equal(t, "populated", top.Populated(), false)
	lab.Equal(t, "status", probe.Cmd.Wait().Status, -int(syscall.SIGKILL))
	lab.Check(t, errors.Join(top.Remove(), top.Remove(), top.Kill()))
	if _, err := top.ID(); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a removed cgroup gave %v", err)
	}
	lab.Check(t, top.Make())
	again, err := top.ID()
	lab.Check(t, err)
	lab.Equal(t, "the number is used again", again == id, false)
}

func TestCgroupWatcherTellsOfFillingAndEmptying(t *testing.T) {
	b := newBench(t)
	watcher, err := cgroup.NewWatcher()
	lab.Check(t, err)
	defer watcher.Close()
	watched, dropped := b.NewCgroup(), b.NewCgroup()
	changes := make(chan bool, 64)
	_, err = watcher.Watch(watched, func() { changes <- watched.Populated() })
	lab.Check(t, err)
	stop, err := watcher.Watch(dropped, func() { t.Error("a stopped watch was called") })
	lab.Check(t, err)
	stop()
	stop()
	await := func(want bool) {
		t.Helper()
		for got := !want; got != want; {
			select {
			case got = <-changes:
			case <-time.After(lab.Patience):
				t.Fatalf("no word that populated is %t", want)
			}
		}
	}

	b.ProbeIn(string(dropped))
	probe := b.ProbeIn(string(watched))
	await(true)
	probe.Exit()
	await(false)
	if _, err := watcher.Watch(watched.Join("missing"), func() {}); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("watching a missing cgroup gave %v", err)
	}
}
