//go:build guest

package systemd

import (
	"fmt"
	"strings"
	"testing"

	"github.com/papd/papd/test/lab"
)

// busyScript uses the open connection and tries the denied one until it is told
// to stop, so that a gap in either would show.
const busyScript = `(
	until [ -e /tmp/stop ]; do
		echo busy >&5 && read -r -u 5 || exit 1
		true 2>/dev/null <>` + deniedPath + ` && exit 2
		read -r -t 0.05 -u 5
	done
	exit 0
) &`

func TestTasksLiveThroughTheService(t *testing.T) {
	w := install(t)
	write(t, "/etc/papd/policy/work.yaml", workTemplate+"limits: {memory: 256MiB}")
	must(t, "systemctl reload papd")
	free, narrowed := startTask(t, asRoot, "--template work"), startTask(t, asAlice, "--template work")
	must(t, "papd task ratchet --label protected "+narrowed.id)
	tasks := []*task{free, narrowed}
	for _, k := range tasks {
		k.must("exec 3<>" + w.freshAPI())
	}
	free.must("exec 5<>" + w.freshAPI() + "; " + busyScript)
	keeper := property(t, "papd-tasks.service", "MainPID")

	holds := func(when string) {
		t.Helper()
		for _, k := range tasks {
			k.echo(3, when)
			k.isDenied(deniedPath)
		}
		free.must("true <>" + supportPath)
		narrowed.isDenied(supportPath)
	}
	// replaced waits for the daemon that follows a disturbance, and checks that it serves the tasks.
	replaced := func(how string, disturb func()) {
		t.Helper()
		old := property(t, "papd.service", "InvocationID")
		disturb()
		lab.Eventually(t, "a new daemon after "+how, func() bool {
			return property(t, "papd.service", "InvocationID") != old && property(t, "papd.service", "SubState") == "running"
		})
		holds("after " + how)
		for _, k := range tasks {
			k.reaches(w)
		}
		lab.Equal(t, "the states after "+how, free.show().State+" "+narrowed.show().State, "baseline restricted")
		t.Log("the tasks lived through", how)
	}

	replaced("a restart", func() { must(t, "systemctl restart papd") })
	replaced("a stop", func() {
		must(t, "systemctl stop papd.service papd.socket")
		holds("with no daemon")
		must(t, "systemctl start papd")
	})
	replaced("kill -9", func() { must(t, "systemctl kill --signal KILL papd") })
	replaced("the watchdog", func() {
		entries, answered := openJournal(t), property(t, "papd.service", "WatchdogTimestampMonotonic")
		lab.Eventually(t, "the daemon to answer the watchdog", func() bool {
			return property(t, "papd.service", "WatchdogTimestampMonotonic") != answered
		})
		lab.Equal(t, "the restarts so far", property(t, "papd.service", "NRestarts"), "1")
		must(t, "systemctl kill --signal STOP papd")
		holds("with a frozen daemon")
		lab.Eventually(t, "the watchdog", func() bool { return strings.Contains(entries.read("--unit papd"), "Watchdog timeout") })
	})
	replaced("systemd's own restart", func() { must(t, "systemctl daemon-reexec; systemctl restart papd") })
	replaced("an upgrade", func() {
		entries := openJournal(t)
		write(t, configPath, "metrics: off\n")
		must(t, "dpkg --install "+deb("0.1.1"))
		entries.await("info", "msg=ready version=0.1.1")
		lab.Equal(t, "the configuration", must(t, "cat "+configPath), "metrics: off")
	})

	lab.Equal(t, "the keeper's process", property(t, "papd-tasks.service", "MainPID"), keeper)
	lab.Equal(t, "the limit", must(t, "cat "+free.show().Cgroup+"/memory.max"), fmt.Sprint(256<<20))
	free.must("touch /tmp/stop; wait $!")
	w.api.WaitText("busy")
	for _, k := range tasks {
		k.must("papd run -- true")
		if status, output := k.exit(); status != 0 || strings.Contains(output, "no report") {
			t.Errorf("papd run exited with %d:\n%s", status, output)
		}
	}
	w.checkNothingLeaked(t)
}
