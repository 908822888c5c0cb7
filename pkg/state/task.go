package state

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/papd/papd/pkg/authority"
	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/pkg/event"
)

// A Task is one file: a first line that never changes, and a note on each later one.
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
	// Vacant is set until an adopted cgroup has had a process.
	Vacant   bool      `json:"vacant,omitempty"`
	Network  uint64    `json:"network"` // the namespace's inode
	Started  time.Time `json:"started"`
	Deadline time.Time `json:"deadline"`

	Mode event.Mode    `json:"mode,omitempty"`
	CA   *authority.CA `json:"ca,omitempty"`

	// Labels are the graph's, kept with its root. Unacknowledged holds those of
	// them whose transition was begun and not finished.
	Labels, Unacknowledged []string `json:"-"`
	// Spent counts the calls of the rules that have max_calls.
	Spent map[string]int `json:"-"`

	earlierBoot bool
}

type firstLine struct {
	*Task
	Boot string `json:"boot"`
}

// A note has one field set, or Rule and Calls.
type note struct {
	Meeting string `json:"meeting,omitempty"`
	Met     string `json:"met,omitempty"`
	Network uint64 `json:"network,omitempty"`
	Rule    string `json:"rule,omitempty"`
	Calls   int    `json:"calls,omitempty"`
}

// HasCgroup reports whether the task's cgroup still exists. One of the same name
// may be someone else's: after a reboot, or once a runtime has removed it.
func (t *Task) HasCgroup() bool {
	id, err := t.Cgroup.ID()
	return err == nil && id == t.CgroupID && !t.earlierBoot
}

// AddTask records a task.
func (s *Store) AddTask(task *Task) error {
	return s.write("tasks/"+task.ID, firstLine{task, s.boot}, 0)
}

// BeginLabel records that a graph is about to meet a label.
func (s *Store) BeginLabel(root, label string) error { return s.note(root, note{Meeting: label}) }

// AddLabel records that a graph has met a label.
func (s *Store) AddLabel(root, label string) error { return s.note(root, note{Met: label}) }

// SetNetwork records that an adopted cgroup has had a process, and in which
// network namespace.
func (s *Store) SetNetwork(id string, inode uint64) error { return s.note(id, note{Network: inode}) }

// Spend adds to a rule's count of calls, on disk and then in task.
func (s *Store) Spend(task *Task, rule string, calls int) error {
	n := note{Rule: rule, Calls: calls}
	err := s.note(task.ID, n)
	if err == nil {
		task.apply(n)
	}
	return err
}

func (s *Store) note(id string, n note) error { return s.write("tasks/"+id, n, os.O_APPEND) }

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
		if task := s.parseTask(text); task != nil && task.ID == entry.Name() {
			tasks = append(tasks, task)
		} else if err := s.RemoveTask(entry.Name()); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(tasks, func(a, b *Task) int { return strings.Compare(string(a.Cgroup), string(b.Cgroup)) })
	return tasks, nil
}

func (s *Store) parseTask(text []byte) *Task {
	lines := bytes.Split(bytes.TrimSpace(text), []byte("\n"))
	first := firstLine{Task: new(Task)}
	if json.Unmarshal(lines[0], &first) != nil {
		return nil
	}
	first.earlierBoot = first.Boot != s.boot
	for _, line := range lines[1:] {
		var n note
		if json.Unmarshal(line, &n) == nil {
			first.apply(n)
		}
	}
	return first.Task
}

func (t *Task) apply(n note) {
	if n.Rule != "" {
		if t.Spent == nil {
			t.Spent = map[string]int{}
		}
		t.Spent[n.Rule] += n.Calls
		return
	}
	if n.Network != 0 {
		t.Network, t.Vacant = n.Network, false
	}
	if label := n.Meeting + n.Met; label != "" && !slices.Contains(t.Labels, label) {
		t.Labels, t.Unacknowledged = append(t.Labels, label), append(t.Unacknowledged, label)
	}
	t.Unacknowledged = slices.DeleteFunc(t.Unacknowledged, func(label string) bool { return label == n.Met })
}
