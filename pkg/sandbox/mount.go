package sandbox

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// The sources of the task's own mounts, by which a sub-task knows them.
const (
	privateSource = "papd-private"
	hiddenSource  = "papd-hidden"
)

const (
	attrWritable = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	attrReadOnly = attrWritable | unix.MOUNT_ATTR_RDONLY
)

// buildView turns init's copy of the host's mounts into the task's view.
func (p *plan) buildView() error {
	defer unix.Umask(unix.Umask(0))
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("detaching from the host's mounts: %w%s", err, namespaceHint(!p.SwitchUser))
	}
	// Take what the task keeps of the host before anything covers it.
	trees := make([]int, len(p.Mounts))
	for i, m := range p.Mounts {
		var err error
		switch m.Kind {
		case readOnly:
			trees[i], err = cloneTree(cmp.Or(m.Source, m.Path), attrReadOnly)
		case writable:
			trees[i], err = cloneTree(m.Path, attrWritable)
		}
		if err != nil {
			return err
		}
	}
	devices, err := cloneDevices()
	if err != nil {
		return err
	}
	if err := setAttributes(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, attrReadOnly); err != nil {
		return fmt.Errorf("making the host's files read-only: %w", err)
	}
	if err := p.mountProc(); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	if err := mountDev(devices); err != nil {
		return fmt.Errorf("mounting /dev: %w", err)
	}
	if err := p.mountRun(); err != nil {
		return fmt.Errorf("mounting /run: %w", err)
	}
	for i, m := range p.Mounts {
		if err := p.apply(m, trees[i]); err != nil {
			return fmt.Errorf("mounting %q: %w", m.Path, err)
		}
	}
	// Only now, as these may hold mount points.
	for _, m := range append(p.Mounts, mount{Kind: hidden, Path: "/dev", IsDir: true}) {
		if m.Kind == hidden && m.IsDir {
			if err := setAttributes(unix.AT_FDCWD, m.Path, 0, attrReadOnly); err != nil {
				return fmt.Errorf("making %q read-only: %w", m.Path, err)
			}
		}
	}
	// The old working directory lies beneath the new mounts.
	return os.Chdir(p.Dir)
}

func (p *plan) apply(m mount, tree int) error {
	if m.Create {
		if err := createMountPoint(m); err != nil {
			return err
		}
	}
	switch {
	case m.Kind == symlink || m.Path == "/run":
		return nil
	case m.Kind == private:
		return mountTmpfs(privateSource, m.Path, "mode=1777")
	case m.Kind == hidden && m.IsDir:
		if err := mountTmpfs(hiddenSource, m.Path, "mode=755"); err != nil {
			return err
		}
		return p.writeFiles(m.Path, m.Files)
	case m.Kind == hidden:
		return coverFile(m.Path, nil, 0)
	case m.Kind == replaced:
		return coverFile(m.Path, m.Data, 0o644)
	}
	return attach(tree, m.Path)
}

func createMountPoint(m mount) error {
	if m.IsDir {
		return os.MkdirAll(m.Path, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(m.Path), 0o755); err != nil {
		return err
	}
	if m.Kind == symlink {
		return unix.Symlink(m.Source, m.Path)
	}
	return unix.Mknod(m.Path, unix.S_IFREG, 0)
}

func (p *plan) mountRun() error {
	if err := mountTmpfs(privateSource, "/run", "mode=1777"); err != nil {
		return err
	}
	if err := os.Mkdir(taskDir, 0o755); err != nil {
		return err
	}
	for _, dir := range []string{taskHome, taskTemp} {
		if err := p.own(dir, os.Mkdir(dir, 0o700)); err != nil {
			return err
		}
	}
	return p.writeFiles(taskHome, p.Home)
}

// writeFiles gives the user files in dir, or one level below it.
func (p *plan) writeFiles(dir string, files []file) error {
	for _, f := range files {
		path := filepath.Join(dir, f.Name)
		if parent := filepath.Dir(path); parent != dir {
			if err := p.own(parent, os.MkdirAll(parent, 0o700)); err != nil {
				return err
			}
		}
		if err := p.own(path, os.WriteFile(path, f.Data, 0o600)); err != nil {
			return err
		}
	}
	return nil
}

// own gives the user a file, if creating it succeeded.
func (p *plan) own(path string, created error) error {
	if created != nil || !p.SwitchUser {
		return created
	}
	return os.Lchown(path, int(p.User.UID), int(p.User.GID))
}

// coverFile mounts a new file, which keeps no other name, over path.
func coverFile(path string, data []byte, mode os.FileMode) error {
	const cover = taskDir + "/cover"
	if err := os.WriteFile(cover, data, mode); err != nil {
		return err
	}
	if err := bindReadOnly(cover, path); err != nil {
		return err
	}
	return unix.Unlink(cover)
}

func mountTmpfs(source, path, options string) error {
	return unix.Mount(source, path, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options)
}

func bindReadOnly(source, path string) error {
	tree, err := cloneTree(source, attrReadOnly)
	if err != nil {
		return err
	}
	return attach(tree, path)
}

// cloneTree returns a detached copy of path and the mounts below it.
func cloneTree(path string, attributes uint64) (int, error) {
	tree := -1
	fd, err := openResolved(path)
	if err == nil {
		tree, err = unix.OpenTree(fd, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
		unix.Close(fd)
	}
	if err == nil {
		err = setAttributes(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attributes)
	}
	if err != nil {
		return -1, fmt.Errorf("binding %q: %w", path, err)
	}
	return tree, nil
}

// attach mounts a detached tree at path, and closes it.
func attach(tree int, path string) error {
	defer unix.Close(tree)
	target, err := openResolved(path)
	if err != nil {
		return err
	}
	defer unix.Close(target)
	return unix.MoveMount(tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

func setAttributes(dir int, path string, flags uint, attributes uint64) error {
	return unix.MountSetattr(dir, path, flags, &unix.MountAttr{Attr_set: attributes})
}
