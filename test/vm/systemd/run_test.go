//go:build guest

package systemd

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/papd/papd/test/lab"
)

// The daemon's hardening must take away nothing that a task needs of it.
func TestTasksUnderTheHardenedService(t *testing.T) {
	w := install(t)
	entries := openJournal(t)
	write(t, "/etc/papd/policy/small.yaml", "limits: {memory: 64MiB, pids: 40}")
	must(t, "systemctl reload papd")

	for user, caller := range map[string]string{"nobody": asRoot, "alice": asAlice} {
		t.Run(user, func(t *testing.T) {
			k := startTask(t, caller, "--template work")
			lab.Equal(t, "the task's user", k.must("id -un"), user)
			if dir := k.show().Cgroup; !strings.HasPrefix(dir, tasksCgroup+"/") {
				t.Errorf("the task is in %s", dir)
			}
			k.reaches(w)
			k.isDenied(deniedPath)
			k.fails("papd run -- bash -c 'true <>"+supportPath+"'", "Operation not permitted")

			k.must("exec 4<>" + supportPath)
			k.echo(4, "before")
			lab.Contains(t, must(t, caller+"papd task ratchet --json --label protected "+k.id), `"closed":1`)
			k.fails("read -r -u 4", "abort")
			k.isDenied(supportPath)

			k.must("true")
			if status, output := k.exit(); status != 0 || !strings.Contains(output, "denied tcp://198.51.100.2:7002") {
				t.Errorf("papd run exited with %d:\n%s", status, output)
			}
			lab.Contains(t, must(t, caller+"papd log --denied --task "+k.id), "198.51.100.2:7002")
		})
		t.Run(user+" with limits", func(t *testing.T) {
			k := startTask(t, caller, "--template small")
			dir := k.show().Cgroup
			lab.Equal(t, "the limits", must(t, "cat "+dir+"/memory.max "+dir+"/pids.max"), "67108864\n40")
			k.must("dd if=/dev/zero of=/dev/null count=1 bs=8M")
			k.fails("dd if=/dev/zero of=/dev/null count=1 bs=128M", "Killed")
			k.fails("sh -c 'for i in $(seq 60); do sleep 600 & done'", "fork")
			// systemd would stop a unit in which the kernel kills for memory.
			lab.Equal(t, "the tasks' unit", property(t, "papd-tasks.service", "ActiveState"), "active")
			must(t, caller+"papd task end "+k.id)
			lab.Eventually(t, "the task's cgroup to go", func() bool { return !exists(dir) })
		})
	}

	t.Run("in another network namespace", func(t *testing.T) {
		other := newWorld(t)
		k := startShell(t, asAlice+"papd run --template work -- bash", other.Host.Start)
		k.reaches(w) // the daemon asks its own name server
		other.api.WaitText("hello")
		k.isDenied(deniedPath)
		other.checkNothingLeaked(t)
	})
	t.Run("in an attached cgroup", func(t *testing.T) {
		const dir = "/sys/fs/cgroup/attached"
		lab.Check(t, os.Mkdir(dir, 0o755))
		id := must(t, "papd task attach --template work --cgroup "+dir)
		k := startShell(t, `sh -c 'echo $$ >`+dir+`/cgroup.procs; exec `+asAlice+`--bounding-set -all --no-new-privs bash'`, (*exec.Cmd).Start)
		k.reaches(w)
		k.isDenied(deniedPath)
		must(t, "papd task end "+id)
		lab.Eventually(t, "the cgroup to empty", func() bool { return os.Remove(dir) == nil })
	})

	w.checkNothingLeaked(t)
	lab.Contains(t, must(t, `bash -c 'exec 3<>/dev/tcp/127.0.0.1/9737; printf "GET /metrics HTTP/1.0\r\n\r\n" >&3; cat <&3'`), "papd_egress_denied_total")
	lab.Equal(t, "the daemon's complaints", entries.read("--identifier papd --priority warning"), "")
}
