package container

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/prometheus/procfs"
)

// VetSpec returns an error that says what to change, if the container that spec
// describes could bypass the filter. Relative paths start from bundle.
func VetSpec(spec *specs.Spec, bundle string) error {
	hostMounts, err := procfs.GetMounts()
	if err != nil {
		return err
	}
	var found problems
	found.capabilities(capabilitiesOf(spec.Process))
	if !makesNamespace(spec, specs.PIDNamespace) {
		found.sharedProcesses()
	}
	for _, mount := range spec.Mounts {
		recursive := slices.Contains(mount.Options, "rbind")
		if !recursive && mount.Type != "bind" && !slices.Contains(mount.Options, "bind") {
			if strings.HasPrefix(mount.Type, "cgroup") && !makesNamespace(spec, specs.CgroupNamespace) {
				found.otherCgroups(mount.Destination, "add --cgroupns private")
			}
			continue
		}
		source := mount.Source
		if !filepath.IsAbs(source) {
			source = filepath.Join(bundle, source)
		}
		if real, err := filepath.EvalSymlinks(source); err == nil { // else the runtime fails
			source = real
		}
		found.runtimeSocket(source, source, mount.Destination)
		if slices.ContainsFunc(hostMounts, func(host *procfs.MountInfo) bool {
			return host.FSType == "cgroup2" && (isBelow(source, host.MountPoint) || recursive && isBelow(host.MountPoint, source))
		}) {
			found.otherCgroups(mount.Destination, "remove that --volume")
		}
	}
	return found.refusal()
}

// capabilitiesOf returns the bypasses that are in any of the process's sets.
func capabilitiesOf(process *specs.Process) (held uint64) {
	if process == nil || process.Capabilities == nil {
		return ^uint64(0) // with no list, a runtime may leave root all that it has
	}
	sets := process.Capabilities
	for _, name := range slices.Concat(sets.Bounding, sets.Permitted, sets.Effective, sets.Inheritable, sets.Ambient) {
		for _, bypass := range bypasses {
			if strings.TrimPrefix(strings.ToUpper(name), "CAP_") == bypass.name {
				held |= 1 << bypass.number
			}
		}
	}
	return held
}

// makesNamespace is false for one that the container inherits or joins.
func makesNamespace(spec *specs.Spec, kind specs.LinuxNamespaceType) bool {
	return spec.Linux != nil && slices.Contains(spec.Linux.Namespaces, specs.LinuxNamespace{Type: kind})
}
