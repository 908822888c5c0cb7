// Package state keeps on disk what a restarted daemon needs to take its tasks
// back, which is not synced, as tasks don't outlive the machine; and their stored
// results, which are.
//
// This package is not promised to importers.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/pkg/policy"
)

// format is the version of all that is in the directory, the log aside.
const format = 1

// ErrLocked is in the chain of the error when another process has the directory.
var ErrLocked = errors.New("another papd is using it")

// A Store is an instance's state directory, held by one process at a time.
type Store struct {
	dir  string
	lock *os.File
	boot string
	// Cgroup is the subtree that the instance last ran in, if it has run.
	Cgroup cgroup.Dir
}

type instance struct {
	Format int        `json:"format"`
	Cgroup cgroup.Dir `json:"cgroup"`
}

// Lock takes a directory for this process alone, until the file is closed.
func Lock(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", dir, ErrLocked), file.Close())
	}
	return file, nil
}

// Open makes the directory if need be, and locks it. One in another format is
// left as it is.
func Open(dir string) (*Store, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(dir), 0o755), os.MkdirAll(dir, 0o700)); err != nil {
		return nil, err
	}
	s := &Store{dir: dir, boot: strings.TrimSpace(string(boot))}
	if s.lock, err = Lock(dir); err != nil {
		return nil, err
	}
	if err := s.open(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Store) open() error {
	last := instance{Format: format}
	err := s.read("instance.json", &last)
	// First, because in another format the rest need not decode.
	if last.Format != format {
		return fmt.Errorf("%s holds state in format %d, and this papd reads format %d; run the papd that wrote it", s.dir, last.Format, format)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.Cgroup = last.Cgroup
	return errors.Join(os.MkdirAll(s.path("tasks"), 0o700), os.MkdirAll(s.path("templates"), 0o700), os.MkdirAll(s.path("results"), 0o700))
}

// Close unlocks the directory.
func (s *Store) Close() error { return s.lock.Close() }

// SetCgroup records the instance's subtree.
func (s *Store) SetCgroup(dir cgroup.Dir) error {
	if dir == s.Cgroup {
		return nil // so that a full disk can't stop a restart
	}
	if err := s.replace("instance.json", instance{format, dir}); err != nil {
		return err
	}
	s.Cgroup = dir
	return nil
}

// replace writes a file that outlasts a reboot, and so must never be seen half written.
func (s *Store) replace(name string, value any) error {
	if err := s.write(name+".new", value, os.O_SYNC); err != nil {
		return errors.Join(err, s.remove(name+".new"))
	}
	return os.Rename(s.path(name+".new"), s.path(name))
}

// AddTemplate stores a template's source, because its file may change while a
// task lives.
func (s *Store) AddTemplate(key string, source policy.Source) error {
	if _, err := s.Template(key); err == nil {
		return nil // the key is its digest; and a full disk must not stop a restart
	}
	return s.write("templates/"+key, source, 0)
}

// Template returns a stored source.
func (s *Store) Template(key string) (source policy.Source, err error) {
	err = s.read("templates/"+key, &source)
	return source, err
}

// RemoveTemplate forgets a source.
func (s *Store) RemoveTemplate(key string) error { return s.remove("templates/" + key) }

// KeepTemplates removes the stored sources that keep declines.
func (s *Store) KeepTemplates(keep func(key string) bool) error {
	entries, err := os.ReadDir(s.path("templates"))
	for _, entry := range entries {
		if !keep(entry.Name()) {
			err = errors.Join(err, s.RemoveTemplate(entry.Name()))
		}
	}
	return err
}

func (s *Store) path(name string) string { return filepath.Join(s.dir, name) }

// write starts with a newline, so that a torn line can't spoil the next.
func (s *Store) write(name string, value any, flags int) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if flags != os.O_APPEND {
		flags |= os.O_CREATE | os.O_TRUNC
	}
	file, err := os.OpenFile(s.path(name), flags|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append([]byte("\n"), text...))
	return errors.Join(err, file.Close())
}

func (s *Store) read(name string, value any) error {
	text, err := os.ReadFile(s.path(name))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, value); err != nil {
		return fmt.Errorf("%s: %w", s.path(name), err)
	}
	return nil
}

func (s *Store) remove(name string) error {
	if err := os.Remove(s.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
