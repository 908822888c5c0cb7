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
	"strings"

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
	{"DAC_READ_SEARCH", unix.CAP_DAC_READ_SEARCH, "open the host's files by handle"},
}

// runtimeSockets are the names of sockets that start processes for whoever can
// reach them, and socketDirs where they are, below the root or /run.
var (
	runtimeSockets = []string{
		"docker.sock", "containerd.sock", "podman.sock", "crio.sock", "buildkitd.sock", "cri-dockerd.sock", "system_bus_socket",
	}
	socketDirs = []string{".", "containerd", "podman", "crio", "buildkit", "dbus"}
)

// problems are a container's ways around the filter, each with its remedy.
type problems []string

func (p *problems) add(format string, args ...any) { *p = append(*p, fmt.Sprintf(format, args...)) }

func (p problems) refusal() error {
	if len(p) == 0 {
		return nil
	}
	return errors.New("the container could bypass the filter: " + strings.Join(p, "; "))
}

func (p *problems) capabilities(held uint64) {
	for _, bypass := range bypasses {
		if held&(1<<bypass.number) != 0 {
			p.add("with %s it can %s: add --cap-drop %s", bypass.name, bypass.allows, bypass.name)
		}
	}
}

func (p *problems) sharedProcesses() {
	p.add("in a PID namespace that is not its own it can act through outsiders: remove --pid")
}

// otherCgroups doesn't ask whether the mount is writable: clone3 takes a cgroup
// from a read-only one too.
func (p *problems) otherCgroups(destination, remedy string) {
	p.add("through %s it can move to another cgroup: %s", destination, remedy)
}

// runtimeSocket looks at what is at path, which comes from source and which the
// container sees at destination.
func (p *problems) runtimeSocket(path, source, destination string) {
	found := false
	for _, name := range runtimeSockets {
		found = found || (name == filepath.Base(source) || name == filepath.Base(destination)) && isSocket(path)
		found = found || slices.ContainsFunc(socketDirs, func(dir string) bool {
			return isSocket(filepath.Join(path, dir, name)) || isSocket(filepath.Join(path, "run", dir, name))
		})
	}
	if found {
		p.add("through the runtime's socket at %s it can start others: remove that --volume", destination)
	}
}

func isSocket(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == fs.ModeSocket
}

// isBelow reports whether a clean, absolute path is dir or lies in it.
func isBelow(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}
