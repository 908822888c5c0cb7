package packaging

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return strings.TrimSpace(string(out))
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

func writeFile(t *testing.T, path, text string, mode os.FileMode) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(text), mode))
}

func TestServiceScoresAtMostFour(t *testing.T) {
	report := output(t, exec.Command("systemd-analyze", "security", "--offline=true", "--threshold=40", "./papd.service"))
	t.Log(report[strings.LastIndexByte(report, '\n')+1:])
}

func TestUnitsVerify(t *testing.T) {
	// verify wants the programs to exist, and nothing is installed here.
	programs := strings.NewReplacer("=/usr/bin/papd", "=/bin/true", "=/usr/lib/papd/keep-tasks", "=/bin/true")
	cmd := exec.Command("systemd-analyze", "verify", "--man=no")
	dir := t.TempDir()
	for _, unit := range []string{"papd.service", "papd.socket", "papd-tasks.service"} {
		writeFile(t, filepath.Join(dir, unit), programs.Replace(readFile(t, unit)), 0o644)
		cmd.Args = append(cmd.Args, filepath.Join(dir, unit))
	}
	// A misspelt key is only a warning.
	if warnings := output(t, cmd); strings.Contains(warnings, "papd") {
		t.Error(warnings)
	}
}

func TestSysusersAndTmpfiles(t *testing.T) {
	root := t.TempDir()
	writeFile(t, root+"/usr/lib/sysusers.d/papd.conf", readFile(t, "papd.sysusers"), 0o644)
	writeFile(t, root+"/usr/lib/tmpfiles.d/papd.conf", readFile(t, "papd.tmpfiles"), 0o644)
	writeFile(t, root+"/etc/passwd", "root:x:0:0::/root:/bin/sh\n", 0o644)
	writeFile(t, root+"/etc/group", "root:x:0:\n", 0o644)
	output(t, exec.Command("systemd-sysusers", "--root", root, "papd.conf"))
	output(t, exec.Command("systemd-tmpfiles", "--root", root, "--create", "papd.conf"))
	if users := readFile(t, root+"/etc/passwd"); !strings.Contains(users, "\npapd:") {
		t.Errorf("no user papd in\n%s", users)
	}
	if state, err := os.Stat(root + "/var/lib/papd"); err != nil || state.Mode().Perm() != 0o700 {
		t.Errorf("the state directory is %v, %v", state, err)
	}
}

// The unit's cgroup must be left with no process, or it can't enable controllers for tasks.
func TestKeeperMovesAsideBeforeItIsReady(t *testing.T) {
	mount := output(t, exec.Command("findmnt", "--noheadings", "--first-only", "--types", "cgroup2", "--output", "TARGET"))
	unit, err := os.MkdirTemp(mount, "papd-keeper-test-") // needs root
	check(t, err)
	defer func() { check(t, errors.Join(os.Remove(unit+"/keeper"), os.Remove(unit))) }()
	tools := t.TempDir()
	writeFile(t, tools+"/systemd-notify", "#!/bin/sh\necho $1 unit: $(cat $UNIT/cgroup.procs) keeper: $(grep -cx $PPID $UNIT/keeper/cgroup.procs)\n", 0o755)
	writeFile(t, tools+"/systemd-socket-activate", "#!/bin/sh\n", 0o755)
	cmd := exec.Command("sh", "-ec", `echo $$ >$UNIT/cgroup.procs; exec ./keep-tasks`)
	cmd.Env = []string{"UNIT=" + unit, "PATH=" + tools + ":/usr/bin:/bin"}
	if got, want := output(t, cmd), "--ready unit: keeper: 1"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	available, enabled := readFile(t, unit+"/cgroup.controllers"), readFile(t, unit+"/cgroup.subtree_control")
	for _, controller := range []string{"memory", "pids"} {
		if strings.Contains(available, controller) != strings.Contains(enabled, controller) {
			t.Errorf("%q are available but %q are enabled", available, enabled)
		}
	}
}

func TestManualIsNotLinkedIn(t *testing.T) {
	const generator = "github.com/spf13/cobra/doc"
	for tags, want := range map[string]bool{"": false, "manual": true} {
		imports := output(t, exec.Command("go", "list", "-deps", "-tags="+tags, "../cmd/papd"))
		if strings.Contains(imports, generator) != want {
			t.Errorf("with tags %q, %s is linked: %t", tags, generator, !want)
		}
	}
}
