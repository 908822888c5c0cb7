package container

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/cgroup"
)

// VetProcess is [VetSpec] for a process that has dropped its capabilities, in
// the cgroup dir of that mount. One that has exited passes.
func VetProcess(pid int, mount, dir cgroup.Dir) error {
	held, err := heldBy(pid)
	var mounts []*procfs.MountInfo
	if err == nil {
		mounts, err = procfs.GetProcMounts(pid)
	}
	if _, gone := os.Stat(procPath(pid, "ns/mnt")); os.IsNotExist(gone) {
		return nil
	} else if err != nil {
		return fmt.Errorf("inspect process %d: %w", pid, err)
	}

	var found problems
	found.capabilities(held)
	if first := initOf(pid); first != 0 {
		if in, err := mount.Of(first); err == nil && !dir.Holds(in) {
			found.sharedProcesses()
		}
	}
	hostMounts, _ := procfs.GetProcMounts(1)
	ownMounts, err := procfs.GetMounts()
	if err != nil {
		return err
	}
	hostMounts = append(hostMounts, ownMounts...)
	for _, m := range mounts {
		// In its root and in a tmpfs of its own, it serves the sockets itself.
		shared := slices.ContainsFunc(hostMounts, func(host *procfs.MountInfo) bool { return host.MajorMinorVer == m.MajorMinorVer })
		if m.MountPoint != "/" && shared {
			found.runtimeSocket(procPath(pid, "root")+m.MountPoint, m.Root, m.MountPoint)
		}
		if m.FSType == "cgroup2" && (strings.HasPrefix(m.Root, "/..") || !dir.Holds(mount.Join(m.Root))) {
			found.otherCgroups(m.MountPoint, "add --cgroupns private, or remove that --volume")
		}
	}
	return found.refusal()
}

// VetSockets refuses a process that has a network socket already: the filter
// goes by where a socket was made, and by what was attached there at the time.
func VetSockets(pid int) error {
	var found problems
	descriptors, _ := filepath.Glob(procPath(pid, "fd/*"))
	for _, descriptor := range descriptors {
		var name [32]byte
		_, _ = unix.Getxattr(descriptor, "system.sockprotoname", name[:]) // only a socket has one
		if kind := unix.ByteSliceToString(name[:]); kind != "" && kind != "NETLINK" && !strings.HasPrefix(kind, "UNIX") {
			found.add("process %d already has a %s socket: attach before the container starts", pid, kind)
			break
		}
	}
	return found.refusal()
}

// heldBy returns the capabilities that a process has, or can get.
func heldBy(pid int) (held uint64, err error) {
	status, err := statusOf(pid)
	sets := []string{"CapPrm", "CapInh"}
	if status["NoNewPrivs"] != "1" {
		sets = append(sets, "CapBnd") // a setuid program would get them
	}
	for _, set := range sets {
		bits, _ := strconv.ParseUint(status[set], 16, 64)
		held |= bits
	}
	return held, err
}

// initOf returns the first process of pid's PID namespace, or zero if it has gone.
func initOf(pid int) int {
	namespace := procPath(pid, "ns/pid")
	if sameFile(namespace, "/proc/self/ns/pid") {
		return os.Getpid() // as good an outsider as any
	}
	processes, _ := procfs.AllProcs()
	for _, other := range processes {
		if sameFile(namespace, procPath(other.PID, "ns/pid")) {
			if status, _ := statusOf(other.PID); strings.HasSuffix(status["NSpid"], "\t1") {
				return other.PID
			}
		}
	}
	return 0
}

// Started reports whether a process runs a program of its container, rather than
// its runtime's or the host's.
func Started(pid int) bool {
	root, exe := procPath(pid, "root"), procPath(pid, "exe")
	program, err := os.Readlink(exe)
	return err == nil && !sameFile(root, "/proc/1/root") && !sameFile(root, "/") && sameFile(exe, root+program)
}

func statusOf(pid int) (map[string]string, error) {
	text, err := os.ReadFile(procPath(pid, "status"))
	fields := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.TrimSpace(value)
	}
	return fields, err
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }
