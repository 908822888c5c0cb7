package doctor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/papd/papd/pkg/cgroup"
)

// patience bounds each wait for the kernel.
const patience = 30 * time.Second

func (t *trial) findMount(f *Finding) (err error) {
	t.mount, err = cgroup.Root()
	f.Detail = string(t.mount)
	return err
}

func (t *trial) makeCgroups(*Finding) error {
	dir, err := os.MkdirTemp(string(t.mount), fmt.Sprintf("papd-doctor-%d-", os.Getpid()))
	if err != nil {
		return err
	}
	t.scratch = cgroup.Dir(dir)
	t.later(t.scratch.Remove) // the programs and maps go with it
	t.taskCgroup = t.scratch.Join("task")
	return t.taskCgroup.Make()
}

// tryController sets a limit that the trial stays far below, unless that would
// mean changing the root cgroup.
func tryController(name, limit string) func(*trial, *Finding) error {
	return func(t *trial, f *Finding) error {
		switch {
		case offers(t.scratch, name):
			return t.scratch.Set(name+".max", limit)
		case offers(t.mount, name):
			f.Detail = "off until a template needs it"
			return nil
		default:
			return errors.New("cgroup v2 doesn't offer it; cgroup v1 may have it")
		}
	}
}

func offers(dir cgroup.Dir, controller string) bool {
	text, _ := os.ReadFile(string(dir.Join("cgroup.controllers")))
	return slices.Contains(strings.Fields(string(text)), controller)
}

func (t *trial) kill(*Finding) error {
	watcher, err := cgroup.NewWatcher()
	if err != nil {
		return err
	}
	defer watcher.Close()
	changed := make(chan struct{}, 1)
	_, err = watcher.Watch(t.taskCgroup, func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return err
	}

	if err := t.taskCgroup.Set("cgroup.kill", "1"); err != nil {
		return err
	}
	t.stopWitness()
	if t.witness.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		return errors.New("a process outlived cgroup.kill")
	}
	select {
	case <-changed:
		return nil
	case <-time.After(patience):
		return errors.New("inotify did not report that the cgroup emptied")
	}
}
