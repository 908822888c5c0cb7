package cgroup

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestJoinStaysBelow(t *testing.T) {
	for path, want := range map[string]Dir{"": "/m", "a/b/": "/m/a/b", "/a": "/m/a", "../../etc": "/m/etc", "a/../..": "/m"} {
		if got := Dir("/m").Join(path); got != want {
			t.Errorf("%q: got %s, want %s", path, got, want)
		}
	}
}

func TestHolds(t *testing.T) {
	for other, want := range map[Dir]bool{"/m/a": true, "/m/a/b/c": true, "/m/ab": false, "/m": false} {
		if got := Dir("/m/a").Holds(other); got != want {
			t.Errorf("%s: got %t", other, got)
		}
	}
}

// Plain files stand for the kernel's, so that no real controller is enabled.
func TestEnableGoesUpAsFarAsNeeded(t *testing.T) {
	top := Dir(t.TempDir())
	middle, leaf := top.Join("middle"), top.Join("middle/leaf")
	check(t, leaf.Make())
	for dir, available := range map[Dir]string{top: "cpuset cpu\n", middle: "cpuset cpu\n", leaf: "cpuset\n"} {
		check(t, errors.Join(os.WriteFile(dir.file("cgroup.controllers"), []byte(available), 0o600),
			os.WriteFile(dir.file("cgroup.subtree_control"), nil, 0o600)))
	}
	check(t, leaf.Enable("cpu"))
	for dir, want := range map[Dir]string{top: "", middle: "+cpu", leaf: "+cpu"} {
		if got, _ := os.ReadFile(dir.file("cgroup.subtree_control")); string(got) != want {
			t.Errorf("%s: got %q, want %q", dir, got, want)
		}
	}
	if err := leaf.Enable("memory"); err == nil || !strings.Contains(err.Error(), "no cgroup v2 memory controller") {
		t.Errorf("a missing controller gave %v", err)
	}
	if got := top.Children(); !slices.Equal(got, []Dir{middle}) {
		t.Errorf("the children are %v", got)
	}
}
