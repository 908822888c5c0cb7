// Package state keeps on disk what a restarted daemon needs to take its tasks
// back. Nothing is synced: tasks don't outlive the machine.
//
// This package is not promised to importers.
package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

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
	// Cgroup is the subtree that the instance last ran in, if it has run.
	Cgroup cgroup.Dir
}

type instance struct {
	Format int        `json:"format"`
	Cgroup cgroup.Dir `json:"cgroup"`
}

// A Task is what never changes about a task, and the labels that it has met.
type Task struct {
	ID        string     `json:"id"`
	Parent    string     `json:"parent,omitempty"`
	Graph     string     `json:"graph,omitempty"` // in a sub-task, the root's id
	Template  string     `json:"template"`
	Installed bool       `json:"installed,omitempty"`
	Source    string     `json:"source"` // the key of the stored template
	Policy    string     `json:"policy"`
	Principal string     `json:"principal"`
	Owner     uint32     `json:"owner"` // the principal's uid
	Actor     string     `json:"actor"`
	Cgroup    cgroup.Dir `json:"cgroup"`
	CgroupID  uint64     `json:"cgroup_id"`
	Adopted   bool       `json:"adopted,omitempty"`
	Network   uint64     `json:"network"` // the namespace's inode
	Started   time.Time  `json:"started"`
	Deadline  time.Time  `json:"deadline"`

	// Labels are the graph's, kept with its root, one on each later line.
	Labels []string `json:"-"`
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

// Open makes the directory if need be, and locks it.
func Open(dir string) (s *Store, err error) {
	s = &Store{dir: dir}
	if err := errors.Join(os.MkdirAll(filepath.Dir(dir), 0o755), os.MkdirAll(s.path("tasks"), 0o700), os.MkdirAll(s.path("templates"), 0o700)); err != nil {
		return nil, err
	}
	if s.lock, err = Lock(dir); err != nil {
		return nil, err
	}
	last := instance{Format: format}
	if err = s.read("instance.json", &last); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if last.Format != format {
		err = fmt.Errorf("%s holds state in format %d, and this papd reads format %d; run the newer papd", dir, last.Format, format)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.Cgroup = last.Cgroup
	return s, nil
}

// Close unlocks the directory.
func (s *Store) Close() error { return s.lock.Close() }

// SetCgroup records the instance's subtree.
func (s *Store) SetCgroup(dir cgroup.Dir) error {
	if dir == s.Cgroup {
		return nil // so that a full disk can't stop a restart
	}
	s.Cgroup = dir
	// This one file outlasts a reboot, and so must never be seen half written.
	if err := s.write("instance.new", instance{format, dir}, os.O_SYNC); err != nil {
		return err
	}
	return os.Rename(s.path("instance.new"), s.path("instance.json"))
}

// AddTask records a task.
func (s *Store) AddTask(task *Task) error { return s.write("tasks/"+task.ID, task, 0) }

// AddLabel records that a graph has met a label.
func (s *Store) AddLabel(root, label string) error {
	return s.write("tasks/"+root, label, os.O_APPEND)
}

// RemoveTask forgets a task.
func (s *Store) RemoveTask(id string) error { return s.remove("tasks/" + id) }

// Tasks returns the recorded tasks, parents first. A line that a crash or a full
// disk cut short was never acknowledged, and is dropped.
func (s *Store) Tasks() ([]*Task, error) {
	entries, err := os.ReadDir(s.path("tasks"))
	if err != nil {
		return nil, err
	}
	var tasks []*Task
	for _, entry := range entries {
		text, err := os.ReadFile(s.path("tasks/" + entry.Name()))
		if err != nil {
			return nil, err
		}
		lines := bytes.Split(bytes.TrimSpace(text), []byte("\n"))
		task := new(Task)
		if json.Unmarshal(lines[0], task) != nil {
			if err := s.RemoveTask(entry.Name()); err != nil {
				return nil, err
			}
			continue
		}
		for _, line := range lines[1:] {
			var label string
			if json.Unmarshal(line, &label) == nil && !slices.Contains(task.Labels, label) {
				task.Labels = append(task.Labels, label)
			}
		}
		tasks = append(tasks, task)
	}
	slices.SortFunc(tasks, func(a, b *Task) int { return strings.Compare(string(a.Cgroup), string(b.Cgroup)) })
	return tasks, nil
}

// AddTemplate stores a template's source, because its file may change while a
// task lives.
func (s *Store) AddTemplate(key string, source policy.Source) error {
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
