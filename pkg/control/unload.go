package control

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/config"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/state"
)

// Unload removes an instance's cgroups, and with them its programs and maps. It
// stops the instance's daemon, if that runs. With force it ends live tasks;
// without, it changes nothing if there are any.
func Unload(ctx context.Context, c *config.Config, force bool) error {
	if os.Geteuid() != 0 {
		return errors.New("only root may unload papd; use sudo")
	}
	store, err := state.Open(c.StateDir)
	if errors.Is(err, state.ErrLocked) {
		if err := client.New(c.Socket).Drain(ctx, force); err != nil {
			return err
		}
		for start := time.Now(); errors.Is(err, state.ErrLocked) && time.Since(start) < time.Minute; {
			time.Sleep(5 * time.Millisecond)
			store, err = state.Open(c.StateDir)
		}
	}
	if err != nil {
		return err
	}
	defer store.Close()
	return unload(c, store, force)
}

func unload(c *config.Config, store *state.Store, force bool) error {
	subtree := store.Cgroup
	if subtree == "" {
		mount, err := cgroup.Root()
		if err != nil {
			return err
		}
		subtree = resolveCgroup(mount, c.Cgroup)
	}
	lock, err := state.Lock(string(subtree))
	if err == nil {
		defer lock.Close()
	} else if !errors.Is(err, os.ErrNotExist) {
		return err
	}
	records, err := store.Tasks()
	if err != nil {
		return err
	}

	live := 0
	for _, record := range records {
		if record.HasCgroup() && record.Cgroup.Populated() {
			live++
		}
	}
	if !force && (live > 0 || subtree.Populated()) {
		return errLiveTasks(max(live, 1))
	}
	if len(records) > 0 {
		log, err := activity.Open(c.LogDir())
		if err != nil {
			return err
		}
		for _, record := range records {
			warn("end task "+record.ID, abandon(store, log, record, event.Ended))
		}
		warn("write the log", log.Close())
	}
	// Only what papd made is killed, whatever the configuration names.
	for _, dir := range subtree.Children() {
		if inTaskCgroup(subtree, dir) {
			if err := errors.Join(dir.Kill(), dir.Remove()); err != nil {
				return err
			}
		}
	}
	if err := unix.Rmdir(string(subtree)); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("remove %s: %w", subtree, err)
	}
	return errors.Join(os.RemoveAll(c.HarnessDir()), store.KeepTemplates(func(string) bool { return false }))
}
