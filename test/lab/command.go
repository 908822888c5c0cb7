package lab

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/papd/papd/pkg/island"
)

// A Cmd is a command on a machine. Unless told otherwise it runs as root, on
// the host, in Work, with next to no environment. It is killed when the test
// ends.
type Cmd struct {
	*exec.Cmd

	machine        *Machine
	network        *island.Namespace
	stdout, stderr output
	done           chan struct{}
}

// A Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	// Status is the exit status, or minus the signal that killed it.
	Status int
}

func (r Result) String() string {
	return fmt.Sprintf("status %d\nstdout: %s\nstderr: %s", r.Status, r.Stdout, r.Stderr)
}

// Program prepares a command.
func (m *Machine) Program(name string, args ...string) *Cmd {
	c := &Cmd{Cmd: exec.Command(name, args...), machine: m, network: m.Host, done: make(chan struct{})}
	c.Dir, c.Stdout, c.Stderr = m.Work, &c.stdout, &c.stderr
	c.WaitDelay = Patience
	c.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setsid: true}
	c.Env = []string{
		"PATH=/home/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/bin", "HOME=" + Root.Home(),
		"GORACE=atexit_sleep_ms=0",
	}
	return c
}

// As runs the command as user.
func (c *Cmd) As(user User) *Cmd {
	c.SysProcAttr.Credential = &syscall.Credential{Uid: user.UID, Gid: user.UID, Groups: user.Groups}
	return c.With("HOME="+user.Home(), "USER="+user.Name)
}

// Sudo runs the command as root, in the environment that sudo gives user.
func (c *Cmd) Sudo(user User) *Cmd {
	return c.With(fmt.Sprint("SUDO_UID=", user.UID), fmt.Sprint("SUDO_GID=", user.UID), "SUDO_USER="+user.Name)
}

// With adds NAME=VALUE pairs to the environment.
func (c *Cmd) With(env ...string) *Cmd {
	c.Env = append(c.Env, env...)
	return c
}

// InWorld runs the command in the world's network, with the machine's files.
func (c *Cmd) InWorld() *Cmd {
	c.network = c.machine.World
	return c
}

// Start starts the command.
func (c *Cmd) Start() *Cmd {
	t := c.machine.t
	t.Helper()
	Check(t, c.machine.do(func() error { return c.network.Start(c.Cmd) }))
	go func() {
		_ = c.Cmd.Wait() // Result has the status
		close(c.done)
	}()
	t.Cleanup(func() {
		_ = c.Process.Kill()
		if strings.Contains(c.stderr.String(), "WARNING: DATA RACE") {
			t.Errorf("%s has a data race:\n%s", c, &c.stderr)
		}
	})
	return c
}

// Exited reports whether the command has ended.
func (c *Cmd) Exited() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// Output returns what the command has printed so far.
func (c *Cmd) Output() Result { return Result{Stdout: c.stdout.String(), Stderr: c.stderr.String()} }

// Wait waits for the command to end.
func (c *Cmd) Wait() Result {
	c.machine.t.Helper()
	select {
	case <-c.done:
	case <-time.After(Patience):
		c.machine.t.Fatalf("gave up waiting for %s to end: %v", c, c.Output())
	}
	result := c.Output()
	result.Status = c.ProcessState.ExitCode()
	if status := c.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		result.Status = -int(status.Signal())
	}
	return result
}

// WaitUntil waits for something that the running command brings about.
func (c *Cmd) WaitUntil(what string, done func() bool) {
	c.machine.t.Helper()
	if !poll(func() bool { return c.Exited() || done() }) || !done() {
		c.machine.t.Fatalf("%s: no %s (exited: %t): %v", c, what, c.Exited(), c.Output())
	}
}

// WaitOutput waits until the command has printed text, on either stream.
func (c *Cmd) WaitOutput(text string) {
	c.machine.t.Helper()
	c.WaitUntil(fmt.Sprintf("%q", text), func() bool {
		return strings.Contains(c.stdout.String(), text) || strings.Contains(c.stderr.String(), text)
	})
}

// Signal signals the command.
func (c *Cmd) Signal(signal os.Signal) {
	c.machine.t.Helper()
	Check(c.machine.t, c.Process.Signal(signal))
}

// Run runs the command to its end.
func (c *Cmd) Run() Result {
	c.machine.t.Helper()
	return c.Start().Wait()
}

// Must runs a command that has to succeed, and returns its standard output.
func (c *Cmd) Must() string {
	c.machine.t.Helper()
	result := c.Run()
	if result.Status != 0 {
		c.machine.t.Fatalf("%s: %v", c, result)
	}
	return result.Stdout
}

// Decode reads one JSON object from each line of text.
func Decode[T any](t testing.TB, text string) (values []T) {
	t.Helper()
	for line := range strings.Lines(text) {
		var value T
		if err := json.Unmarshal([]byte(line), &value); err != nil || !strings.HasPrefix(line, "{") {
			t.Fatalf("not one JSON object: %q: %v", line, err)
		}
		values = append(values, value)
	}
	return values
}

// An output can be read while a command writes to it.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}
