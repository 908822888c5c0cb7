package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// mountProc mounts the /proc of the task's PID namespace. The task writes its
// processes' own files there, to set up user namespaces for one.
func (p *plan) mountProc() error {
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return err
	}
	if p.User.UID != 0 && p.User.GID != 0 && !slices.Contains(p.User.Groups, 0) {
		return bindReadOnly("/proc/sys", "/proc/sys")
	}
	// Root owns all the rest, and could write it or change its mode for the whole host.
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		if path := "/proc/" + entry.Name(); err == nil && path != "/proc/1" && entry.Type() != fs.ModeSymlink {
			err = bindReadOnly(path, path)
		}
	}
	return err
}

// cloneDevices takes the host's harmless devices. A read-only mount leaves them
// writable, and keeps their owner from changing their modes.
func cloneDevices() (map[string]int, error) {
	trees := map[string]int{}
	for _, path := range []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"} {
		tree, err := cloneTree(path, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NOSUID)
		if err != nil {
			return nil, err
		}
		trees[path] = tree
	}
	return trees, nil
}

func mountDev(devices map[string]int) error {
	if err := mountTmpfs(privateSource, "/dev", "mode=755"); err != nil {
		return err
	}
	for path, tree := range devices {
		if err := errors.Join(unix.Mknod(path, unix.S_IFREG, 0), attach(tree, path)); err != nil {
			return err
		}
	}
	return errors.Join(
		unix.Symlink("/proc/self/fd", "/dev/fd"),
		unix.Symlink("/proc/self/fd/0", "/dev/stdin"),
		unix.Symlink("/proc/self/fd/1", "/dev/stdout"),
		unix.Symlink("/proc/self/fd/2", "/dev/stderr"),
		unix.Symlink("pts/ptmx", "/dev/ptmx"),
		unix.Mkdir("/dev/shm", 0o755),
		unix.Mkdir("/dev/pts", 0o755),
		unix.Mount("devpts", "/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0600,max=256"),
	)
}
