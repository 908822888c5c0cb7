package packaging

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// A host is a directory that a maintainer script sees as /etc, /run, /var and
// /usr/share, with tools that only note how they were called.
type host struct {
	t    *testing.T
	root string
}

// newHost makes a host on which the tools named in failing fail.
func newHost(t *testing.T, failing ...string) host {
	h := host{t, t.TempDir()}
	for _, dir := range []string{"etc/apparmor.d", "run/systemd/system", "var/cache/papd"} {
		check(t, os.MkdirAll(filepath.Join(h.root, dir), 0o755))
	}
	writeFile(t, h.root+"/usr/share/papd/apparmor/papd", readFile(t, "papd.apparmor"), 0o644)
	writeFile(t, h.root+"/var/lib/papd/log", "", 0o600)
	const note = "#!/bin/sh\necho ${PAPD_CGROUP:-} ${0##*/} $* >>/run/calls\n"
	for _, tool := range []string{"systemctl", "systemd-sysusers", "systemd-tmpfiles", "apparmor_parser", "aa-enabled", "papd"} {
		writeFile(t, h.root+"/run/bin/"+tool, note, 0o755)
	}
	for _, tool := range failing {
		writeFile(t, h.root+"/run/bin/"+tool, note+"exit 1\n", 0o755)
	}
	return h
}

// run runs scripts, each given with its arguments, and returns the calls that they made.
func (h host) run(scripts ...string) string {
	h.t.Helper()
	writeFile(h.t, h.root+"/run/calls", "", 0o644)
	for _, script := range scripts {
		name, args, _ := strings.Cut(script, " ")
		writeFile(h.t, h.root+"/run/script", readFile(h.t, "scripts/"+name), 0o755)
		cmd := exec.Command("sh", "-ec", `for d in etc run usr/share var; do mount -n --bind $d /$d; done; /run/script `+args)
		cmd.Dir, cmd.Env = h.root, []string{"PATH=/run/bin:/usr/bin:/bin"}
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS} // needs root
		output(h.t, cmd)
	}
	return readFile(h.t, h.root+"/run/calls")
}

func (h host) has(path string) bool {
	_, err := os.Stat(h.root + path)
	return err == nil
}

func TestInstall(t *testing.T) {
	for _, script := range []string{"postinstall configure", "postinstall 1"} {
		h := newHost(t)
		calls := h.run(script)
		if !regexp.MustCompile(`(?s)--replace /etc/apparmor.d/papd.* enable papd.service.*daemon-reload.* restart papd.service`).MatchString(calls) ||
			!h.has("/etc/apparmor.d/papd") {
			t.Errorf("%s did:\n%s", script, calls)
		}
	}
	old := newHost(t, "apparmor_parser")
	if old.run("postinstall configure"); old.has("/etc/apparmor.d/papd") {
		t.Error("the profile was installed where AppArmor can't parse it")
	}
}

func TestUpgradeRestartsOnlyTheDaemon(t *testing.T) {
	for _, scripts := range [][]string{
		{"preremove upgrade 0.2.0", "postremove upgrade 0.2.0", "postinstall configure 0.1.0"},
		{"postinstall 2", "preremove 1", "postremove 1"},
	} {
		calls := newHost(t).run(scripts...)
		if !strings.Contains(calls, "restart papd.service") || regexp.MustCompile(`papd-tasks|papd.socket|unload| stop | enable `).MatchString(calls) {
			t.Errorf("%q did:\n%s", scripts, calls)
		}
	}
}

func TestRemovalUnloadsAndKeepsTheLog(t *testing.T) {
	cgroup := regexp.MustCompile(`PAPD_CGROUP=(\S+)`).FindStringSubmatch(readFile(t, "papd.service"))[1]
	want := regexp.MustCompile(`(?s)stop papd.socket papd.service\n` + cgroup + ` papd unload --force\n.*stop papd-tasks.service`)
	for _, scripts := range [][]string{
		{"postinstall configure", "preremove remove", "postremove remove", "postremove purge"},
		{"postinstall 1", "preremove 0", "postremove 0"},
	} {
		h := newHost(t)
		if calls := h.run(scripts...); !want.MatchString(calls) {
			t.Errorf("%q did:\n%s", scripts, calls)
		}
		if !h.has("/var/lib/papd/log") || h.has("/var/cache/papd") || h.has("/etc/apparmor.d/papd") {
			t.Errorf("%q removed the log, or left the cache or the profile", scripts)
		}
	}
}
