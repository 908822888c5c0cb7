package sandbox

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// maxLinks is the kernel's limit on symbolic links in one path.
const maxLinks = 40

// A trail is the way to a file.
type trail struct {
	real  string
	mode  fs.FileMode
	links []link // that were followed
	// missing is the first part of real that does not exist, if any.
	missing string
}

type link struct{ path, target string }

// resolve follows an absolute path, and remembers the links that a task could
// replace or would not see.
func resolve(path string) (trail, error) {
	t := trail{real: "/", mode: fs.ModeDir}
	for rest := path; rest != ""; {
		var name string
		if name, rest, _ = strings.Cut(rest, "/"); name == "" {
			continue
		}
		next := filepath.Join(t.real, name)
		info, err := os.Lstat(next)
		switch {
		case !t.mode.IsDir():
			next, rest = t.real, name+"/"+rest
			fallthrough
		case errors.Is(err, fs.ErrNotExist):
			t.real, t.missing = filepath.Join(next, rest), next
			return t, nil
		case err != nil:
			return t, err
		case info.Mode()&fs.ModeSymlink == 0:
			t.real, t.mode = next, info.Mode()
			continue
		case len(t.links) == maxLinks:
			return t, &fs.PathError{Op: "resolve", Path: path, Err: unix.ELOOP}
		}
		target, err := os.Readlink(next)
		if err != nil {
			return t, err
		}
		t.links = append(t.links, link{next, target})
		if rest = target + "/" + rest; filepath.IsAbs(target) {
			t.real = "/"
		}
	}
	return t, nil
}

// existing resolves the path of a file that only matters if it is there.
func existing(path string) (trail, bool) {
	t, err := resolve(path)
	return t, filepath.IsAbs(path) && err == nil && t.missing == ""
}

func inHome(name string) bool     { return name == "~" || strings.HasPrefix(name, "~/") }
func isRelative(name string) bool { return !inHome(name) && !filepath.IsAbs(name) }

// expand makes a path from a template absolute.
func expand(name, home, dir string) string { return filepath.Clean(locate(name, home, dir)) }

// locate is expand for paths that other programs open, where ".." after a link
// means what the kernel says.
func locate(name, home, dir string) string {
	if !inHome(name) {
		return absolute(name, dir)
	}
	if !filepath.IsAbs(home) {
		home = "/nonexistent"
	}
	return home + name[1:]
}

func absolute(path, dir string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// within reports whether path is dir or lies below it.
func within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// openResolved opens a resolved path as a handle, and fails if a directory on
// the way has become a link since.
func openResolved(path string) (int, error) {
	return unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
}

// maxSettings bounds the files that are read for their settings.
const maxSettings = 16 << 20

// readSettings reads a file that a task may have replaced by a FIFO or made huge.
func readSettings(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxSettings {
		return nil, fmt.Errorf("%q is not a regular file of at most %d MiB", path, maxSettings>>20)
	}
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxSettings))
}

// lookPath finds a command as a shell with this environment would.
func lookPath(name string, env []string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	failure := unix.ENOENT
	for _, dir := range filepath.SplitList(lookupEnv(env, "PATH")) {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err != nil || info.IsDir() {
			continue
		}
		if unix.Access(path, unix.X_OK) == nil {
			return path, nil
		}
		failure = unix.EACCES
	}
	return "", failure
}
