// Package container tells whether a container could get around the network
// filter, from its OCI configuration or from its processes.
//
// This package is not promised to importers.
package container

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

var bypasses = []struct {
	name   string
	number uint
	allows string
}{
	{"NET_RAW", unix.CAP_NET_RAW, "send packets below the filter"},
	{"NET_ADMIN", unix.CAP_NET_ADMIN, "reroute and rewrite its packets"},
	{"SYS_ADMIN", unix.CAP_SYS_ADMIN, "leave its cgroup"},
	{"BPF", unix.CAP_BPF, "load programs of its own"},
	{"SYS_MODULE", unix.CAP_SYS_MODULE, "change the kernel"},
	{"SYS_RAWIO", unix.CAP_SYS_RAWIO, "reach devices directly"},
}

// runtimeSockets are the names of sockets that start containers for whoever
// can reach them, and socketDirs where they are, below the root.
var (
	runtimeSockets = []string{"docker.sock", "containerd.sock", "podman.sock", "crio.sock", "buildkitd.sock", "cri-dockerd.sock"}
	socketDirs     = []string{".", "run", "containerd", "run/containerd", "podman", "run/podman", "crio", "run/crio", "buildkit", "run/buildkit"}
)

// VetSpec returns an error that says what to change, if the container that spec
// describes could bypass the filter.
func VetSpec(spec *specs.Spec) error {
	// With no list, a runtime may leave a root process all that it has.
	held := ^uint64(0)
	if spec.Process != nil && spec.Process.Capabilities != nil {
		sets := spec.Process.Capabilities
		names := slices.Concat(sets.Bounding, sets.Permitted, sets.Effective, sets.Inheritable, sets.Ambient)
		held = 0
		for _, bypass := range bypasses {
			if slices.ContainsFunc(names, func(name string) bool { return strings.TrimPrefix(strings.ToUpper(name), "CAP_") == bypass.name }) {
				held |= 1 << bypass.number
			}
		}
	}
	problems := vetCapabilities(held)
	for _, mount := range spec.Mounts {
		if filepath.IsAbs(mount.Source) {
			problems = append(problems, vetMount(mount.Source, mount.Destination)...)
		}
	}
	return refusal(problems)
}

// VetProcess is VetSpec for a process that has dropped its capabilities. One
// that has exited passes.
func VetProcess(pid int) error {
	problems, err := inspect(pid)
	if _, gone := os.Stat(procPath(pid, "ns/mnt")); err != nil && gone == nil {
		return fmt.Errorf("inspect process %d: %w", pid, err)
	}
	return refusal(problems)
}

func inspect(pid int) (problems []string, err error) {
	status, err := os.ReadFile(procPath(pid, "status"))
	if err != nil {
		return nil, err
	}
	fields := map[string]uint64{}
	for line := range strings.Lines(string(status)) {
		if name, value, _ := strings.Cut(line, ":"); strings.HasPrefix(name, "Cap") || name == "NoNewPrivs" {
			fields[name], _ = strconv.ParseUint(strings.TrimSpace(value), 16, 64)
		}
	}
	held := fields["CapPrm"] | fields["CapInh"]
	if fields["NoNewPrivs"] == 0 {
		held |= fields["CapBnd"] // a setuid program would get them
	}
	problems = vetCapabilities(held)

	mounts, err := procfs.GetProcMounts(pid)
	for _, mount := range mounts {
		problems = append(problems, vetMount(procPath(pid, "root")+mount.MountPoint, mount.MountPoint)...)
	}
	// A socket is filtered by the cgroup that it was made in, as it was then.
	descriptors, _ := filepath.Glob(procPath(pid, "fd/*"))
	for _, descriptor := range descriptors {
		var name [32]byte
		_, _ = unix.Getxattr(descriptor, "system.sockprotoname", name[:]) // only a socket has one
		if kind := unix.ByteSliceToString(name[:]); kind != "" && kind != "NETLINK" && !strings.HasPrefix(kind, "UNIX") {
			problems = append(problems, fmt.Sprintf("process %d already has a %s socket: attach before the container starts", pid, kind))
			break
		}
	}
	return problems, err
}

func vetCapabilities(held uint64) (problems []string) {
	for _, bypass := range bypasses {
		if held&(1<<bypass.number) != 0 {
			problems = append(problems, fmt.Sprintf("with %s it can %s: add --cap-drop %s", bypass.name, bypass.allows, bypass.name))
		}
	}
	return problems
}

// vetMount looks at what is at path, which the container sees at destination.
func vetMount(path, destination string) (problems []string) {
	isSocket := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.Mode().Type() == fs.ModeSocket
	}
	found := isSocket(path) && slices.ContainsFunc(runtimeSockets, func(name string) bool {
		return name == filepath.Base(path) || name == filepath.Base(destination)
	})
	for _, dir := range socketDirs {
		found = found || slices.ContainsFunc(runtimeSockets, func(name string) bool { return isSocket(filepath.Join(path, dir, name)) })
	}
	if found {
		problems = append(problems, fmt.Sprintf("through the runtime's socket at %s it can start others: remove that --volume", destination))
	}
	return problems
}

func refusal(problems []string) error {
	if len(problems) == 0 {
		return nil
	}
	return errors.New("the container could bypass the filter: " + strings.Join(problems, "; "))
}

// Started reports whether a process runs a program of its container, rather than
// its runtime's or the host's.
func Started(pid int) bool {
	same := func(a, b string) bool {
		infoA, errA := os.Stat(a)
		infoB, errB := os.Stat(b)
		return errA == nil && errB == nil && os.SameFile(infoA, infoB)
	}
	program, err := os.Readlink(procPath(pid, "exe"))
	return err == nil && !same(procPath(pid, "root"), "/proc/1/root") && !same(procPath(pid, "root"), "/") &&
		same(procPath(pid, "exe"), procPath(pid, "root")+program)
}

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }
