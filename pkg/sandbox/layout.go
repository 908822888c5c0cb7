package sandbox

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// The task's own directories, in its private /run.
const (
	taskDir  = "/run/task"
	taskBin  = taskDir + "/bin"
	taskHome = taskDir + "/home"
	taskTemp = taskDir + "/tmp"
	// taskHarness is a directory, because a socket mounted alone would go stale
	// when the daemon restarts.
	taskHarness = taskDir + "/harness"
)

const (
	// Program is where a task finds papd.
	Program = taskBin + "/papd"
	// HarnessSocket is the socket's name in [Spec.Harness].
	HarnessSocket = "socket"
)

var temporaryDirs = []string{"/tmp", "/var/tmp", "/dev/shm"}

// A kind says what the task finds at a path and below it.
type kind uint8

const (
	readOnly kind = iota // the host's files
	writable             // the host's files
	private              // an empty tmpfs
	hidden               // an unreadable file, or a read-only directory with only Files
	replaced             // a read-only file that holds Data
	symlink              // a copy of the host's link to Source
	builtIn              // /proc and /dev, which init makes unasked
)

// A mount is one step in building the task's view.
type mount struct {
	Kind   kind
	Path   string
	Source string // on the host, if it is not Path
	IsDir  bool
	// Create is set if Path lies in a tmpfs, where it does not exist yet.
	Create bool
	Data   []byte
	Files  []file
	// named is set on what the template itself hides.
	named bool
}

// A file is one that init writes for the task, under a relative name.
type file struct {
	Name string
	Data []byte
}

// A layout is the task's view while it is being decided. The deepest mount at
// or above a path applies to it; with none, it is the host's and read-only.
type layout struct {
	mounts map[string]mount
	// fixed lists the paths that must not be moved away with a parent directory.
	fixed []string
}

func newLayout() *layout {
	l := &layout{mounts: map[string]mount{}}
	l.add(mount{Kind: builtIn, Path: "/proc"})
	l.add(mount{Kind: builtIn, Path: "/dev"})
	l.add(mount{Kind: private, Path: "/dev/shm", IsDir: true})
	for _, dir := range []string{"/run", "/tmp", "/var/tmp"} {
		if t, ok := existing(dir); ok {
			l.add(mount{Kind: private, Path: t.real, IsDir: true})
		}
	}
	return l
}

func (l *layout) add(m mount) { l.mounts[m.Path] = m }

// view returns the kind that applies to a resolved path.
func (l *layout) view(path string) kind {
	for ; path != "/"; path = filepath.Dir(path) {
		if m, ok := l.mounts[path]; ok {
			return m.Kind
		}
	}
	return readOnly
}

// covered reports whether a tmpfs lies over the host's file at path.
func (l *layout) covered(path string) bool {
	view := l.view(path)
	return view == private || view == hidden
}

// share adds the writable paths, and keeps the working directory in sight.
func (l *layout) share(dir string, write []string) {
	for _, path := range write {
		info, err := os.Lstat(path)
		l.add(mount{Kind: writable, Path: path, IsDir: err == nil && info.IsDir()})
	}
	if l.view(dir) == private && !isSystemPath(dir) {
		l.add(mount{Kind: readOnly, Path: dir, IsDir: true})
	}
}

// scratch lists the private directories that the task may write.
func (l *layout) scratch() []string {
	var dirs []string
	for path, m := range l.mounts {
		if m.Kind == private {
			dirs = append(dirs, path)
		}
	}
	return dirs
}

// expose brings a file, and the links to it, out from under a tmpfs.
func (l *layout) expose(t trail) {
	for _, link := range t.links {
		if l.covered(link.path) {
			l.add(mount{Kind: symlink, Path: link.path, Source: link.target})
		}
	}
	if _, taken := l.mounts[t.real]; !taken && l.covered(t.real) {
		l.add(mount{Kind: readOnly, Path: t.real, IsDir: t.mode.IsDir()})
	}
}

// keepVisible exposes a file that the task needs, unless it is hidden.
func (l *layout) keepVisible(path string) {
	if t, ok := existing(path); ok && l.view(t.real) != hidden && !isSystemPath(t.real) {
		l.expose(t)
	}
}

// addProgram puts the running program on the task's PATH, as papd.
func (l *layout) addProgram() error {
	program, err := os.Executable()
	if err != nil {
		return fmt.Errorf("finding the papd binary: %w", err)
	}
	l.keepVisible(program)
	l.add(mount{Kind: readOnly, Path: Program, Source: program})
	return nil
}

// replace shows data in place of a file that the task can see.
func (l *layout) replace(t trail, data []byte) {
	if l.view(t.real) != hidden {
		l.expose(t)
		l.add(mount{Kind: replaced, Path: t.real, Data: data})
	}
}

// freeze makes a path read-only if the task could write it, unless the
// template names that very path as writable.
func (l *layout) freeze(path string, isDir bool) {
	if _, named := l.mounts[path]; !named && l.view(path) == writable {
		l.add(mount{Kind: readOnly, Path: path, IsDir: isDir})
		l.fixed = append(l.fixed, filepath.Dir(path))
	}
}

// fix keeps the way to a file as it is: no link replaced, no directory moved.
func (l *layout) fix(t trail) {
	for _, link := range t.links {
		l.freeze(link.path, false)
	}
	if t.missing == "" {
		l.fixed = append(l.fixed, filepath.Dir(t.real))
	}
}

// ordered returns the mounts, parents first.
func (l *layout) ordered() []mount {
	// A mount point can't be renamed or removed.
	for _, dir := range l.fixed {
		for ; dir != "/"; dir = filepath.Dir(dir) {
			if _, ok := l.mounts[dir]; !ok && l.view(dir) == writable {
				l.add(mount{Kind: writable, Path: dir, IsDir: true})
			}
		}
	}
	var mounts []mount
	for _, path := range slices.Sorted(maps.Keys(l.mounts)) {
		m := l.mounts[path]
		m.Create = l.covered(filepath.Dir(path))
		outOfSight := m.Kind == hidden && m.Create && len(m.Files) == 0
		if m.Kind != builtIn && !outOfSight {
			mounts = append(mounts, m)
		}
	}
	return mounts
}
