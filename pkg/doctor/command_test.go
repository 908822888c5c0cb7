package doctor

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/test/lab"
)

// examine runs papd doctor --json, which must exit with status and leave no cgroup.
func examine(t *testing.T, cmd *lab.Cmd, status int) map[string]Finding {
	t.Helper()
	cmd.Args = append(cmd.Args, "--json")
	result := cmd.Run()
	if result.Status != status || result.Stderr != "" {
		t.Fatal(result)
	}
	checkNoCgroup(t, cmd.Process.Pid)
	findings := map[string]Finding{}
	for _, f := range lab.Decode[Finding](t, result.Stdout) {
		if f.Without == "" || f.Status != OK && f.Detail == "" {
			t.Errorf("%+v doesn't explain itself", f)
		}
		findings[f.Name] = f
	}
	return findings
}

func checkNoCgroup(t *testing.T, pid int) {
	t.Helper()
	if left := scratchOf(t, pid); len(left) > 0 {
		t.Errorf("%s was left", left)
	}
}

func scratchOf(t *testing.T, pid int) []string {
	dirs, err := filepath.Glob(fmt.Sprintf("%s/papd-doctor-%d-*", lab.CgroupRoot(t), pid))
	lab.Check(t, err)
	return dirs
}

func expect(t *testing.T, f Finding, status Status, detail string) {
	t.Helper()
	if f.Status != status || !strings.Contains(f.Detail, detail) {
		t.Errorf("got %+v, want %s with %q", f, status, detail)
	}
}

func stoppedPapd(t *testing.T) *lab.Papd {
	return lab.NewNetwork(t).NewMachine(nil).NewPapd(lab.Options{})
}

func TestRootTriesEverything(t *testing.T) {
	p := lab.Start(t, lab.Options{Templates: map[string]string{"memory": "limits: {memory: 1GiB}", "pids": "limits: {pids: 100}"}})
	findings := examine(t, p.Command("doctor"), 0)
	for _, f := range findings {
		t.Logf("%-8s %s %s", f.Status, f.Name, f.Detail)
		if f.Status == Untried || f.Required && f.Status != OK {
			t.Errorf("%+v", f)
		}
	}
	for _, name := range []string{"denying a connection", "destroying TCP sockets", "destroying UDP sockets", "a running daemon"} {
		expect(t, findings[name], OK, "")
	}
	// What it foretells is what happens.
	for _, controller := range []string{"memory", "pids"} {
		f, result := findings[controller+" controller"], p.Run("run", "--template", controller, "--", "true")
		if (f.Status == OK) != (result.Status == 0) {
			t.Errorf("it found %+v, but a task got %s", f, result)
		}
	}
}

func TestFindingsMatchTheKernel(t *testing.T) {
	findings := examine(t, stoppedPapd(t).Command("doctor").As(lab.Alice), 0)
	var major, minor, abi int
	var patch, arch string
	_, err := fmt.Sscanf(findings["Linux 6.1 or later"].Detail, "%d.%d%s on %s Landlock ABI %d", &major, &minor, &patch, &arch, &abi)
	lab.Check(t, err)
	for name, present := range map[string]bool{
		"SO_PEERPIDFD (Linux 6.5)":                     major > 6 || minor >= 5,
		"Landlock truncation rules (ABI 3, Linux 6.2)": abi >= 3,
		"Landlock signal scope (ABI 6, Linux 6.12)":    abi >= 6,
		"Landlock unix socket rules (ABI 9)":           abi >= 9,
	} {
		expect(t, findings[name], map[bool]Status{true: OK, false: Missing}[present], "")
	}
}

func TestUserIsToldWhatNeedsSudo(t *testing.T) {
	p := stoppedPapd(t)
	findings := examine(t, p.Command("doctor").As(lab.Alice), 0)
	for _, s := range steps[1:] {
		expect(t, findings[s.name], Untried, "needs sudo")
	}
	for _, name := range []string{"cgroup v2", "unprivileged user namespaces", "seccomp filters"} {
		expect(t, findings[name], OK, "")
	}
	expect(t, findings["a running daemon"], Missing, p.Socket)
	if text := p.Command("doctor").As(lab.Alice).Must(); !strings.HasSuffix(text, "sudo papd doctor\n") {
		t.Error(text)
	}
}

func TestHostWithoutCgroupV2(t *testing.T) {
	m := lab.NewNetwork(t).NewMachine(nil)
	m.Program("umount", "-l", lab.CgroupRoot(t)).Must() // in the machine's own namespace
	findings := examine(t, m.Program(lab.PapdPath, "doctor").With("PAPD_SOCKET="+m.Dir+"/none"), 1)
	expect(t, findings["cgroup v2"], Missing, "mount -t cgroup2")
	expect(t, findings["denying a connection"], Untried, "needs cgroup v2")
	expect(t, findings["seccomp filters"], OK, "")
}

// Root in a user namespace, as in a rootless container, can't load programs.
func TestRootWithoutBPF(t *testing.T) {
	cmd := stoppedPapd(t).Command("doctor")
	root := []syscall.SysProcIDMap{{Size: 1}}
	cmd.SysProcAttr.Cloneflags, cmd.SysProcAttr.UidMappings, cmd.SysProcAttr.GidMappings = unix.CLONE_NEWUSER, root, root
	findings := examine(t, cmd, 1)
	expect(t, findings["making cgroups"], OK, "")
	expect(t, findings["loading the programs"], Missing, "")
	expect(t, findings["denying a connection"], Untried, "needs loading the programs")
}

func TestInterruptionLeavesNothing(t *testing.T) {
	p := stoppedPapd(t)
	// A daemon that never answers keeps it from finishing first.
	silent, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	lab.Check(t, err)
	defer unix.Close(silent)
	lab.Check(t, unix.Bind(silent, &unix.SockaddrUnix{Name: p.Dir + "/silent"}))
	lab.Check(t, unix.Listen(silent, 1))

	cmd := p.Command("doctor").With("PAPD_SOCKET=" + p.Dir + "/silent").Start()
	cmd.WaitUntil("it to be at work", func() bool {
		calls, _ := unix.Poll([]unix.PollFd{{Fd: int32(silent), Events: unix.POLLIN}}, 0)
		return calls > 0 || len(scratchOf(t, cmd.Process.Pid)) > 0
	})
	cmd.Signal(unix.SIGINT)
	if result := cmd.Wait(); result.Status != 130 || result.Stdout != "" {
		t.Error(result)
	}
	checkNoCgroup(t, cmd.Process.Pid)
}
