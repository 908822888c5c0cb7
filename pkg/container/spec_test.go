package container

import (
	"net"
	"os"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
)

func TestVetSpec(t *testing.T) {
	bundle := t.TempDir()
	if err := os.MkdirAll(bundle+"/root/run/podman", 0o755); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"/root/run/podman/podman.sock", "/agent.sock"} {
		listener, err := net.Listen("unix", bundle+name)
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
	}
	if err := os.Symlink("root/run/podman/podman.sock", bundle+"/link"); err != nil {
		t.Fatal(err)
	}
	bind := func(source string) func(*specs.Spec) {
		return func(s *specs.Spec) {
			s.Mounts = []specs.Mount{{Destination: "/volume", Source: source, Options: []string{"bind"}}}
		}
	}

	for name, test := range map[string]struct {
		edit func(*specs.Spec)
		want string // empty if it passes
	}{
		"plain":              {func(*specs.Spec) {}, ""},
		"no capability list": {func(s *specs.Spec) { s.Process.Capabilities = nil }, "--cap-drop NET_RAW"},
		"no process":         {func(s *specs.Spec) { s.Process = nil }, "--cap-drop SYS_ADMIN"},
		"bounding only":      {func(s *specs.Spec) { s.Process.Capabilities.Bounding = []string{"CAP_BPF"} }, "--cap-drop BPF"},
		"loose spelling":     {func(s *specs.Spec) { s.Process.Capabilities.Ambient = []string{"net_raw"} }, "--cap-drop NET_RAW"},
		"no namespaces":      {func(s *specs.Spec) { s.Linux = nil }, "--pid"},
		"another's PIDs":     {func(s *specs.Spec) { s.Linux.Namespaces[0].Path = "/proc/9/ns/pid" }, "--pid"},
		"a root with /run":   {bind(bundle + "/root"), "--volume"},
		"a relative source":  {bind("root/run"), "--volume"},
		"a link to a socket": {bind("link"), "--volume"},
		"another socket":     {bind("agent.sock"), ""},
	} {
		spec := &specs.Spec{
			Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{Bounding: []string{"CAP_KILL"}}},
			Linux:   &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: specs.PIDNamespace}}},
		}
		test.edit(spec)
		if err := VetSpec(spec, bundle); (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}
