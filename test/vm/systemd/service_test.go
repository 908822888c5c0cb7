//go:build guest

package systemd

import (
	"testing"

	"github.com/papd/papd/test/lab"
)

func TestSocketActivation(t *testing.T) {
	w := install(t)
	must(t, "systemctl stop papd.service papd-tasks.service")
	lab.Equal(t, "the service's result", property(t, "papd.service", "Result"), "success")
	lab.Equal(t, "the socket", property(t, "papd.socket", "SubState"), "listening")

	entries := openJournal(t)
	startTask(t, asAlice, "--template work").reaches(w)
	lab.Equal(t, "the units' state", must(t, "systemctl is-active papd.service papd-tasks.service"), "active\nactive")
	entries.await("info", "msg=ready version=0.1.0 socket="+socketPath)
}

func TestUnload(t *testing.T) {
	w := install(t)
	must(t, "papd unload")
	await(t, "papd.service", "ActiveState", "inactive")
	if exists(tasksCgroup) {
		t.Error("the cgroup was left")
	}
	awaitNoProgram(t)
	startTask(t, asRoot, "--template work").reaches(w)
}

func TestReload(t *testing.T) {
	install(t)
	pid, entries := property(t, "papd.service", "MainPID"), openJournal(t)

	// For this preset the daemon runs apt-config, inside its own hardening.
	write(t, "/etc/papd/policy/new.yaml", "presets: [apt]")
	fails(t, "papd run --template new -- true", "new")
	must(t, "systemctl reload papd; papd run --template new -- true")

	write(t, "/etc/papd/policy/new.yaml", "egres: {}")
	fails(t, "systemctl reload papd", "failed")
	lab.Contains(t, entries.read("--identifier papd"), "new.yaml:1")
	must(t, "systemctl kill --signal HUP --kill-whom main papd")
	entries.await("err", "the old templates stay")
	must(t, "papd run --template new -- true")
	lab.Equal(t, "the daemon's process", property(t, "papd.service", "MainPID"), pid)
}

// With Type=notify, a start succeeds only if the daemon says that it is ready.
func TestMistakeStopsTheStart(t *testing.T) {
	install(t)
	for path, text := range map[string]string{configPath: "metrcs: off", "/etc/papd/policy/work.yaml": "egres: {}"} {
		t.Run(path, func(t *testing.T) {
			entries := openJournal(t)
			write(t, path, text)
			fails(t, "systemctl restart papd", "failed")
			entries.await("err", path+":1")
			lab.Equal(t, "the service", property(t, "papd.service", "SubState"), "failed")
			lab.Equal(t, "its restarts", property(t, "papd.service", "NRestarts"), "0")
			fails(t, asAlice+"papd run -- true", "see journalctl -u papd")
			await(t, "papd.service", "SubState", "failed")
		})
		// Once it is mended, the next caller is served.
		must(t, asAlice+"papd run --template work -- true")
	}
}

func TestTasksEndWithTheirUnit(t *testing.T) {
	w := install(t)
	for _, command := range []string{
		"systemctl restart papd-tasks", "systemctl stop papd-tasks", "systemctl kill --signal KILL --kill-whom main papd-tasks",
	} {
		k := startTask(t, asRoot, "--template work")
		k.reaches(w)
		dir := k.show().Cgroup
		must(t, command)
		lab.Eventually(t, "the task to end after "+command, func() bool { return !exists(dir) })
		if status, output := k.exit(); status == 0 {
			t.Errorf("papd run succeeded after %s:\n%s", command, output)
		}

		// The programs went with the cgroup. The next task must not do without.
		next := startTask(t, asAlice, "--template work")
		next.reaches(w)
		next.isDenied(deniedPath)
		next.exit()
		lab.Equal(t, "the tasks left", must(t, "papd task list --json"), "")
	}
	w.checkNothingLeaked(t)
}
