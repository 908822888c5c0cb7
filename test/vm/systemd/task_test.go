//go:build guest

package systemd

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/test/lab"
)

const workTemplate = `
egress:
  api:     {to: ["tcp://**.api.test:7001"]}
  support: {to: ["tcp://198.51.100.3:7003"]}
ratchet:
  restricted: {after: [protected], keep: [api]}
`

// The world's servers, as bash names them.
const (
	deniedPath  = "/dev/tcp/198.51.100.2/7002"
	supportPath = "/dev/tcp/198.51.100.3/7003"
)

// The ways to call papd.
const (
	asRoot  = ""
	asAlice = "setpriv --reuid alice --regid alice --init-groups --reset-env "
)

// A world has an echo server for each of the template's rules, and one for none.
type world struct {
	*lab.Network
	api, denied, support *lab.Server
	names                int
}

func newWorld(t *testing.T) *world {
	n := lab.NewNetwork(t)
	return &world{Network: n, api: n.TCP(":7001"), denied: n.TCP("198.51.100.2:7002"), support: n.TCP("198.51.100.3:7003")}
}

// freshAPI returns the path of the allowed server, under a name and an address
// that no task has had.
func (w *world) freshAPI() string {
	w.names++
	name := fmt.Sprintf("n%d.api.test", w.names)
	w.DNS.Set(name, fmt.Sprint("203.0.113.", w.names))
	return "/dev/tcp/" + name + "/7001"
}

// A task is a shell under papd run, which the test types into.
type task struct {
	t      *testing.T
	id     string
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *os.File
	lines  *bufio.Scanner
}

func startTask(t *testing.T, caller, flags string) *task {
	t.Helper()
	return startShell(t, caller+"papd run "+flags+" -- bash", (*exec.Cmd).Start)
}

func startShell(t *testing.T, command string, start func(*exec.Cmd) error) *task {
	t.Helper()
	output, written, err := os.Pipe()
	lab.Check(t, err)
	k := &task{t: t, cmd: exec.Command("sh", "-c", "exec "+command), output: output, lines: bufio.NewScanner(output)}
	k.cmd.Dir, k.cmd.Stdout, k.cmd.Stderr = "/home/alice", written, written
	k.input, err = k.cmd.StdinPipe()
	lab.Check(t, errors.Join(err, start(k.cmd), written.Close()))
	t.Cleanup(func() {
		_ = k.cmd.Process.Kill()
		_ = k.cmd.Wait()
		_ = output.Close()
	})
	k.must("true") // passes over any notice
	k.id = k.must("echo $PAPD_TASK")
	return k
}

func (k *task) try(script string) (output string, status int) {
	k.t.Helper()
	const marker = "exit status: "
	_, _ = fmt.Fprintf(k.input, "%s\necho \"%s$?\"\n", script, marker) // reading says more
	lab.Check(k.t, k.output.SetReadDeadline(time.Now().Add(lab.Patience)))
	for k.lines.Scan() {
		if number, done := strings.CutPrefix(k.lines.Text(), marker); done {
			status, err := strconv.Atoi(number)
			lab.Check(k.t, err)
			return strings.TrimSpace(output), status
		}
		output += k.lines.Text() + "\n"
	}
	k.t.Fatalf("the task did not finish %q: %v\n%s", script, k.lines.Err(), output)
	return "", 0
}

func (k *task) must(script string) string {
	k.t.Helper()
	output, status := k.try(script)
	if status != 0 {
		k.t.Fatalf("in the task, %q exited with %d:\n%s", script, status, output)
	}
	return output
}

func (k *task) fails(script, saying string) {
	k.t.Helper()
	if output, status := k.try(script); status == 0 || !strings.Contains(output, saying) {
		k.t.Fatalf("in the task, %q should fail, saying %q; it exited with %d:\n%s", script, saying, status, output)
	}
}

// echo has the server at a descriptor repeat text.
func (k *task) echo(descriptor int, text string) {
	k.t.Helper()
	lab.Equal(k.t, "the echo", k.must(fmt.Sprintf(`echo %q >&%d && read -r -u %[2]d && echo "$REPLY"`, text, descriptor)), text)
}

// reaches looks up a new name, and talks to the server there.
func (k *task) reaches(w *world) {
	k.t.Helper()
	k.must("exec 9<>" + w.freshAPI())
	k.echo(9, "hello")
}

func (k *task) isDenied(path string) {
	k.t.Helper()
	k.fails("true 9<>"+path, "Operation not permitted")
}

// exit ends the shell, and returns papd run's exit status and last words.
func (k *task) exit() (status int, output string) {
	k.t.Helper()
	lab.Check(k.t, errors.Join(k.input.Close(), k.output.SetReadDeadline(time.Now().Add(lab.Patience))))
	for k.lines.Scan() {
		output += k.lines.Text() + "\n"
	}
	lab.Check(k.t, k.lines.Err())
	_ = k.cmd.Wait()
	return k.cmd.ProcessState.ExitCode(), output
}

func (k *task) show() client.Task {
	k.t.Helper()
	return lab.Decode[client.Task](k.t, must(k.t, "papd task show --json "+k.id)+"\n")[0]
}

func (w *world) checkNothingLeaked(t *testing.T) {
	t.Helper()
	if conns := w.denied.Conns(); len(conns) > 0 {
		t.Errorf("the server that no rule names got %v", conns)
	}
}
