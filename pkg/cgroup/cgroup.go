// Package cgroup makes, watches and removes cgroup v2 directories.
//
// This package is not promised to importers.
package cgroup

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// A Dir is the absolute path of a cgroup's directory.
type Dir string

// Root returns the cgroup v2 mount.
func Root() (Dir, error) {
	mounts, err := procfs.GetMounts()
	if err != nil {
		return "", err
	}
	for _, mount := range mounts {
		if mount.FSType == "cgroup2" && mount.Root == "/" {
			return Dir(mount.MountPoint), nil
		}
	}
	return "", errors.New("cgroup v2 is not mounted: mount -t cgroup2 none /sys/fs/cgroup")
}

// Of returns the cgroup of a process, given the mount as d.
func (d Dir) Of(pid int) (Dir, error) {
	text, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cgroup")
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if path, ok := strings.CutPrefix(line, "0::"); ok {
			return d.Join(strings.TrimSuffix(path, "\n")), nil
		}
	}
	return "", fmt.Errorf("process %d is in no v2 cgroup", pid)
}

// Join returns a cgroup below d. The path can't climb out of d.
func (d Dir) Join(path string) Dir {
	return Dir(filepath.Join(string(d), filepath.Join("/", path)))
}

// Parent returns the cgroup above d.
func (d Dir) Parent() Dir { return Dir(filepath.Dir(string(d))) }

// Holds reports whether other is d or lies below it.
func (d Dir) Holds(other Dir) bool {
	return other == d || strings.HasPrefix(string(other), string(d)+"/")
}

// Make creates the cgroup, and those above it.
func (d Dir) Make() error { return os.MkdirAll(string(d), 0o755) }

// ID returns the number by which the kernel knows the cgroup. It is never
// used again until the next boot.
func (d Dir) ID() (uint64, error) {
	var stat unix.Stat_t
	if err := unix.Stat(string(d), &stat); err != nil {
		return 0, &fs.PathError{Op: "stat", Path: string(d), Err: err}
	}
	return stat.Ino, nil
}

func (d Dir) file(name string) string { return string(d) + "/" + name }

// Set writes one of the cgroup's files.
func (d Dir) Set(name, value string) error {
	file, err := os.OpenFile(d.file(name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

// Enable makes a controller available to the children of d.
func (d Dir) Enable(controller string) error {
	available, err := os.ReadFile(d.file("cgroup.controllers"))
	if err != nil {
		return fmt.Errorf("this host has no cgroup v2 %s controller", controller)
	}
	if !slices.Contains(strings.Fields(string(available)), controller) {
		if err := d.Parent().Enable(controller); err != nil {
			return err
		}
	}
	return d.Set("cgroup.subtree_control", "+"+controller)
}

// Populated reports whether a process lives in d or below it.
func (d Dir) Populated() bool {
	events, _ := os.ReadFile(d.file("cgroup.events"))
	return bytes.Contains(events, []byte("populated 1"))
}

// Children lists the cgroups directly below d.
func (d Dir) Children() []Dir {
	entries, _ := os.ReadDir(string(d))
	var children []Dir
	for _, entry := range entries {
		if entry.IsDir() {
			children = append(children, d.Join(entry.Name()))
		}
	}
	return children
}

// Processes lists the processes in d and below it.
func (d Dir) Processes() []int {
	text, _ := os.ReadFile(d.file("cgroup.procs"))
	var pids []int
	for field := range strings.FieldsSeq(string(text)) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	for _, child := range d.Children() {
		pids = append(pids, child.Processes()...)
	}
	return pids
}

// killWait bounds the wait for processes that are stuck in the kernel.
const killWait = 30 * time.Second

// Kill ends every process in d and below it, and waits until they are gone.
func (d Dir) Kill() error {
	start := time.Now()
	for pause := 100 * time.Microsecond; d.Populated(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Since(start) > killWait {
			return fmt.Errorf("processes in %s outlived SIGKILL by %s", d, killWait)
		}
		if err := d.Set("cgroup.kill", "1"); err != nil && d.Populated() {
			return err
		}
		time.Sleep(pause)
	}
	return nil
}

// Remove deletes d and the cgroups below it, which must hold no process.
func (d Dir) Remove() error {
	err := unix.Rmdir(string(d))
	if errors.Is(err, unix.EBUSY) {
		for _, child := range d.Children() {
			if err := child.Remove(); err != nil {
				return err
			}
		}
		err = unix.Rmdir(string(d))
	}
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return &fs.PathError{Op: "remove cgroup", Path: string(d), Err: err}
	}
	return nil
}
