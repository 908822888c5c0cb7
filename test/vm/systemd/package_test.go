//go:build guest

package systemd

import (
	"errors"
	"strings"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/papd/papd/test/lab"
)

func TestInstallation(t *testing.T) {
	install(t)
	lab.Equal(t, "the units' state", must(t, "systemctl is-active papd.service papd.socket papd-tasks.service"), "active\nactive\nactive")
	lab.Equal(t, "their start at boot", must(t, "systemctl is-enabled papd.service papd.socket"), "enabled\nenabled")
	lab.Equal(t, "the version", must(t, "papd --version"), "papd version 0.1.0")
	lab.Equal(t, "the modes", must(t, "stat -c %a /var/lib/papd /run/papd "+socketPath), "700\n755\n666")
	lab.Equal(t, "what differs from the package", must(t, "dpkg --verify papd"), "")
	lab.Equal(t, "the user papd's task", must(t, "papd run --user papd -- id -un 2>/dev/null"), "papd")
	lab.Contains(t, must(t, "zcat /usr/share/man/man1/papd-serve.1.gz /usr/share/man/man1/papd-doctor.1.gz"), "papd-serve", "papd-doctor")
	lab.Contains(t, must(t, "bash -c '. /usr/share/bash-completion/completions/papd; complete -p papd'"), "__start_papd")

	report := must(t, "systemd-analyze security --threshold=40 papd.service")
	t.Log(report[strings.LastIndexByte(report, '\n')+1:])

	findings := must(t, "papd doctor")
	t.Log("\n" + findings)
	lab.Contains(t, findings, "ok       denying a connection", "ok       memory controller", "ok       a running daemon")
	lab.Contains(t, must(t, asAlice+"papd doctor"), "ok       unprivileged user namespaces", "ok       a running daemon")
}

func TestUpgradeLeavesADisabledServiceOff(t *testing.T) {
	install(t)
	must(t, "systemctl disable --now papd.socket papd.service; dpkg --install "+deb("0.1.1"))
	fails(t, "systemctl is-enabled papd.service", "disabled")
	lab.Equal(t, "the service", property(t, "papd.service", "ActiveState"), "inactive")
}

func TestRemoval(t *testing.T) {
	w := install(t)
	k := startTask(t, asAlice, "--template work")
	k.reaches(w)

	if out := must(t, "dpkg --remove papd"); strings.Contains(out, "papd: ") {
		t.Error(out)
	}
	if status, output := k.exit(); status == 0 {
		t.Errorf("the task outlived the package:\n%s", output)
	}
	w.api.WaitClosed()
	lab.Equal(t, "the units left", must(t, "systemctl list-units --quiet --state=active,failed 'papd*'"), "")
	for _, path := range []string{"/usr/bin/papd", socketPath, "/sys/fs/cgroup/system.slice/papd-tasks.service"} {
		if exists(path) {
			t.Errorf("%s was left", path)
		}
	}
	awaitNoProgram(t)

	// A reinstallation finds its settings and its log.
	must(t, "dpkg --install "+deb("0.1.1"))
	lab.Equal(t, "the service", property(t, "papd.service", "ActiveState"), "active")
	lab.Contains(t, must(t, "papd log --json --task "+k.id), `"operation":"start"`, `"operation":"end"`)
	startTask(t, asAlice, "--template work").reaches(w)

	must(t, "dpkg --purge papd")
	lab.Equal(t, "what a purge leaves", must(t, "find /etc /run /usr /var -name '*papd*' -prune | sort"), "/etc/papd\n/var/lib/papd")
	lab.Equal(t, "the templates and settings left", must(t, "find /etc/papd -type f"), "/etc/papd/policy/work.yaml")
}

func awaitNoProgram(t *testing.T) {
	t.Helper()
	lab.Eventually(t, "the kernel to free papd's programs", func() bool {
		for id, err := ebpf.ProgramGetNextID(0); err == nil; id, err = ebpf.ProgramGetNextID(id) {
			if program, err := ebpf.NewProgramFromID(id); err == nil {
				info, err := program.Info()
				lab.Check(t, errors.Join(err, program.Close()))
				if strings.HasPrefix(info.Name, "papd_") {
					return false
				}
			}
		}
		return true
	})
}
