//go:build guest

package systemd

import (
	"context"
	"log"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/papd/papd/pkg/island"
	"github.com/papd/papd/test/lab"
)

const (
	tasksCgroup = "/sys/fs/cgroup/system.slice/papd-tasks.service/tasks"
	socketPath  = "/run/papd/papd.sock"
	configPath  = "/etc/papd/papd.yaml"
)

func TestMain(m *testing.M) {
	flags, _ := os.ReadFile("/proc/cmdline")
	if !slices.Contains(strings.Fields(string(flags)), "papd_guest=systemd") {
		log.Fatal("these tests install packages and change the network; use test/vm/run systemd")
	}
	if out, err := exec.Command("useradd", "--create-home", "alice").CombinedOutput(); err != nil {
		log.Fatalf("useradd: %v: %s", err, out)
	}
	m.Run()
}

// try runs a shell command, and returns all that it printed.
func try(script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lab.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-ec", script)
	cmd.Dir, cmd.WaitDelay = "/home/alice", lab.Patience/10
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func must(t *testing.T, script string) string {
	t.Helper()
	out, err := try(script)
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

func fails(t *testing.T, script, saying string) {
	t.Helper()
	if out, err := try(script); err == nil || !strings.Contains(out, saying) {
		t.Fatalf("%s should fail, saying %q: %v\n%s", script, saying, err, out)
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// write makes or replaces a file for the length of the test.
func write(t *testing.T, path, text string) {
	t.Helper()
	old, err := os.ReadFile(path)
	t.Cleanup(func() {
		if err == nil {
			lab.Check(t, os.WriteFile(path, old, 0o644))
		} else {
			lab.Check(t, os.RemoveAll(path))
		}
	})
	lab.Check(t, os.WriteFile(path, []byte(text), 0o644))
}

func property(t *testing.T, unit, name string) string {
	t.Helper()
	return must(t, "systemctl show --value --property "+name+" "+unit)
}

func await(t *testing.T, unit, name, value string) {
	t.Helper()
	lab.Eventually(t, unit+" to have "+name+"="+value, func() bool { return property(t, unit, name) == value })
}

// A journal holds the entries from the moment that it was opened.
type journal struct {
	t      *testing.T
	cursor string
}

func openJournal(t *testing.T) journal {
	t.Helper()
	_, cursor, _ := strings.Cut(must(t, "journalctl --sync; journalctl --quiet --lines 1 --output cat --show-cursor"), "-- cursor: ")
	return journal{t, cursor}
}

func (j journal) read(flags string) string {
	j.t.Helper()
	// With a filter, --after-cursor would skip the first match.
	return must(j.t, "journalctl --sync; journalctl --quiet --output cat --cursor "+strconv.Quote(j.cursor)+" "+flags)
}

// await waits for an entry of the daemon's, at exactly that priority.
func (j journal) await(priority, text string) {
	j.t.Helper()
	lab.Eventually(j.t, priority+" "+text+" in the journal", func() bool {
		return strings.Contains(j.read("--identifier papd --priority "+priority+".."+priority), text)
	})
}

func deb(version string) string { return "/guest/papd_" + version + "_amd64.deb" }

// install gives a test a fresh installation of 0.1.0 with the template "work",
// in a guest that is joined to a world, and purges it afterwards.
func install(t *testing.T) *world {
	t.Helper()
	w := newWorld(t)
	joinGuest(t, w.Network)
	entries := openJournal(t)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("the journal:\n" + entries.read("--output short-monotonic --no-hostname -t papd -t systemd -t kernel -t keep-tasks"))
		}
		must(t, "dpkg --purge papd; rm -rf /var/lib/papd /etc/papd; systemctl reset-failed")
	})
	must(t, "mkdir -p /etc/papd/policy")
	write(t, "/etc/papd/policy/work.yaml", workTemplate)
	if out := must(t, "dpkg --install "+deb("0.1.0")); strings.Contains(out, "papd: ") {
		t.Fatal(out)
	}
	return w
}

// joinGuest puts the guest itself in the place of the network's host.
func joinGuest(t *testing.T, n *lab.Network) {
	t.Helper()
	lab.Check(t, n.Host.Do(func() error {
		link, err := netlink.LinkByName(island.Link)
		if err != nil {
			return err
		}
		return netlink.LinkSetNsPid(link, 1)
	}))
	t.Cleanup(func() { must(t, "ip link delete "+island.Link) })
	must(t, "ip address add "+island.HostIPv4+"/30 dev "+island.Link+"; ip link set "+island.Link+" up; "+
		"ip route add default via "+island.WorldIPv4)
	write(t, "/etc/resolv.conf", "nameserver 198.51.100.53\noptions timeout:30\n")
}
