package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

func bareMachine(t *testing.T) *lab.Machine {
	t.Parallel()
	return lab.NewNetwork(t).NewMachine(searchDomains)
}

// demoCommand has no other program to call on, and Work for its temporary files.
func demoCommand(m *lab.Machine, flags ...string) *lab.Cmd {
	return m.Program(lab.PapdPath, append([]string{"demo"}, flags...)...).With("PATH=", "TMPDIR="+m.Work)
}

func demoCgroups(t *testing.T, demo *lab.Cmd) []string {
	t.Helper()
	cgroups, err := filepath.Glob(fmt.Sprintf("%s/papd-demo-%d-*", lab.CgroupRoot(t), demo.Process.Pid))
	lab.Check(t, err)
	return cgroups
}

// finishDemo waits for the demo, and wants nothing left of it.
func finishDemo(t *testing.T, m *lab.Machine, demo *lab.Cmd) lab.Result {
	t.Helper()
	result := demo.Wait()
	files, err := filepath.Glob(m.Work + "/*")
	lab.Check(t, err)
	sameSet(t, "left behind", append(files, demoCgroups(t, demo)...))
	commands, err := filepath.Glob("/proc/[0-9]*/cmdline")
	lab.Check(t, err)
	for _, path := range commands {
		line, _ := os.ReadFile(path) // it may have exited
		lab.Lacks(t, string(line), m.Work)
	}
	return result
}

func TestDemoTellsItsStory(t *testing.T) {
	m := bareMachine(t)
	demo := m.Program("sh", "-c", "umask 077; PATH= exec "+lab.PapdPath+" demo").With("TMPDIR=" + m.Work).Sudo(lab.Alice)
	result := finishDemo(t, m, demo.Start())
	exits(t, result, 0)
	lab.Contains(t, result.Stdout, "network: allow connect", "(unlisted)", "network: deny close", "(labelled)",
		"harness: deny create tool:open_case (ratcheted)", "network: deny connect", "received POST /messages")
	lab.Equal(t, "queries outside the demo's own network", len(m.DNS.Queries()), 0)
}

func TestDemoPrintsItsEvents(t *testing.T) {
	m := bareMachine(t)
	result := finishDemo(t, m, demoCommand(m, "reconcile", "--json").Start())
	exits(t, result, 0)
	var story []string
	for _, e := range lab.Decode[event.Event](t, result.Stdout) {
		if e.Component == event.Ratchet || e.Component == event.Harness && e.Operation != event.Launch || e.Operation == event.Connect && e.Decision == event.Deny {
			story = append(story, string(e.Decision)+" "+string(e.Operation))
		}
	}
	lab.Equal(t, "the story", strings.Join(story, ", "), "allow read, allow transition, allow release, allow read, allow release, allow read, allow release, "+
		"deny create, deny connect, deny store, allow store, allow create, allow release")
}

func TestDemoClearsUpWhenInterrupted(t *testing.T) {
	m := bareMachine(t)
	// With its output full, the demo can't finish before the signal.
	reader, writer, err := os.Pipe()
	lab.Check(t, err)
	size, err := unix.FcntlInt(writer.Fd(), unix.F_GETPIPE_SZ, 0)
	lab.Check(t, err)
	_, err = writer.Write(make([]byte, size))
	lab.Check(t, err)
	demo := demoCommand(m)
	demo.Stdout = writer
	demo.Start()
	lab.Check(t, writer.Close())
	demo.WaitUntil("running agent", func() bool {
		names, _ := filepath.Glob("/proc/[0-9]*/cwd")
		for _, name := range names {
			dir, _ := os.Readlink(name)
			program, _ := os.Readlink(filepath.Dir(name) + "/exe")
			if strings.HasPrefix(dir, m.Work) && filepath.Base(program) == "agent" {
				return true
			}
		}
		return false
	})
	lab.Equal(t, "cgroups while it runs", len(demoCgroups(t, demo)), 1)
	lab.Check(t, syscall.Kill(-demo.Process.Pid, syscall.SIGINT)) // as a terminal does
	lab.Check(t, reader.Close())
	fails(t, finishDemo(t, m, demo), "interrupted")
}

func TestDemoAsksForSudo(t *testing.T) {
	m := bareMachine(t)
	fails(t, finishDemo(t, m, demoCommand(m).As(lab.Alice).Start()), "sudo papd demo")
}
