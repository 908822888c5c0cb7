package state

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/pkg/policy"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *Store {
	t.Helper()
	s, err := Open(dir)
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func onlyTask(t *testing.T, s *Store) *Task {
	t.Helper()
	tasks, err := s.Tasks()
	check(t, err)
	if len(tasks) != 1 {
		t.Fatalf("want one task, got %+v", tasks)
	}
	return tasks[0]
}

func TestOneProcessAtATime(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "lib", "papd")
	first := open(t, dir)
	if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the directory should be private: %v, %v", info, err)
	}
	if _, err := Open(dir); !errors.Is(err, ErrLocked) {
		t.Errorf("a second Open gave %v", err)
	}
	check(t, first.SetCgroup("/sys/fs/cgroup/papd"))
	check(t, first.Close())
	if got := open(t, dir).Cgroup; got != "/sys/fs/cgroup/papd" {
		t.Errorf("the cgroup came back as %q", got)
	}
}

func TestUnreadableInstanceIsRefusedUntouched(t *testing.T) {
	for text, want := range map[string]string{
		`{"format": 2}`:               "format 2",
		`{"format": 2, "cgroup": {}}`: "format 2",
		`{"format": 1, "cgr`:          "instance.json",
	} {
		dir := t.TempDir()
		check(t, os.WriteFile(dir+"/instance.json", []byte(text), 0o600))
		for range 2 { // a refusal keeps no lock
			if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", text, err, want)
			}
		}
		if entries, _ := os.ReadDir(dir); len(entries) != 1 {
			t.Errorf("%s: the directory now has %v", text, entries)
		}
	}
}

func TestTaskComesBackWithItsNotes(t *testing.T) {
	s := open(t, t.TempDir())
	task := &Task{
		ID: "a", Template: "job", Installed: true, Source: "key", Policy: "sha256:0", Principal: "user:alice", Owner: 1000,
		Actor: "two\nlines", Cgroup: "/c", CgroupID: 1 << 60, Adopted: true, Vacant: true, Network: 1,
		Started: time.Unix(1, 2).UTC(), Deadline: time.Unix(3, 4).UTC(),
	}
	check(t, s.AddTask(task))
	if got := onlyTask(t, s); !reflect.DeepEqual(got, task) {
		t.Errorf("got  %+v\nwant %+v", got, task)
	}

	check(t, errors.Join(s.AddLabel("a", "first"), s.BeginLabel("a", "begun"), s.BeginLabel("a", "done"),
		s.SetNetwork("a", 2), s.AddLabel("a", "done"), s.AddLabel("a", "first")))
	task.Labels, task.Unacknowledged = []string{"first", "begun", "done"}, []string{"begun"}
	task.Vacant, task.Network = false, 2
	if got := onlyTask(t, s); !reflect.DeepEqual(got, task) {
		t.Errorf("got  %+v\nwant %+v", got, task)
	}

	check(t, errors.Join(s.RemoveTask("a"), s.RemoveTask("a")))
	if err := s.AddLabel("a", "late"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a label for a removed task gave %v", err)
	}
}

func TestFileCutAtAnyByte(t *testing.T) {
	s := open(t, t.TempDir())
	path := s.path("tasks/a")
	var ends []int // of each write
	var whole []byte
	for _, write := range []func() error{
		func() error { return s.AddTask(&Task{ID: "a"}) },
		func() error { return s.BeginLabel("a", "x") },
		func() error { return s.AddLabel("a", "x") },
	} {
		check(t, write())
		whole, _ = os.ReadFile(path)
		ends = append(ends, len(whole))
	}
	for size := range len(whole) + 1 {
		check(t, os.WriteFile(path, whole[:size], 0o600))
		writes, _ := slices.BinarySearch(ends, size+1)
		if writes == 0 {
			tasks, err := s.Tasks()
			if _, statErr := os.Stat(path); err != nil || len(tasks) > 0 || statErr == nil {
				t.Fatalf("%d bytes should be removed: %v, %v", size, tasks, err)
			}
			continue
		}
		check(t, s.AddLabel("a", "later"))
		task := onlyTask(t, s)
		want := []string{1: "[later] []", 2: "[x later] [x]", 3: "[x later] []"}[writes]
		if got := fmt.Sprint(task.Labels, task.Unacknowledged); got != want {
			t.Fatalf("%d bytes: got %s, want %s", size, got, want)
		}
	}
}

func TestParentsComeFirst(t *testing.T) {
	s := open(t, t.TempDir())
	for id, dir := range map[string]cgroup.Dir{"z": "/p/task-z", "m": "/p/task-z/task-m", "a": "/p/task-z/task-m/task-a"} {
		check(t, s.AddTask(&Task{ID: id, Cgroup: dir}))
	}
	tasks, err := s.Tasks()
	check(t, err)
	var order string
	for _, task := range tasks {
		order += task.ID
	}
	if order != "zma" {
		t.Errorf("the order is %s", order)
	}
}

// A cgroup's number is its directory's, so any directory can stand for one.
func TestCgroupIsKnownByNumberAndBoot(t *testing.T) {
	s, dir := open(t, t.TempDir()), cgroup.Dir(t.TempDir())
	id, err := dir.ID()
	check(t, err)
	check(t, s.AddTask(&Task{ID: "a", Cgroup: dir, CgroupID: id}))
	task := onlyTask(t, s)
	if !task.HasCgroup() {
		t.Error("it has lost its own cgroup")
	}
	if task.CgroupID++; task.HasCgroup() {
		t.Error("it has another cgroup of the same name")
	}
	if s.boot = "a later one"; onlyTask(t, s).HasCgroup() {
		t.Error("it has a cgroup of another boot")
	}
}

func TestTemplates(t *testing.T) {
	s := open(t, t.TempDir())
	source := policy.Source{File: "job.yaml", Text: []byte("ttl: 1m\n\xff"), Allow: []string{"a.test"}}
	check(t, os.WriteFile(s.path("templates/kept"), []byte(`{"file": "cut sh`), 0o600))
	check(t, errors.Join(s.AddTemplate("kept", source), s.AddTemplate("kept", source), s.AddTemplate("unused", source)))
	check(t, s.KeepTemplates(func(key string) bool { return key == "kept" }))
	if got, err := s.Template("kept"); err != nil || !reflect.DeepEqual(got, source) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := s.Template("unused"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("an unused template gave %v", err)
	}
}
