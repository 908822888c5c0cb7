package demo

import (
	"bytes"
	"fmt"
	"os/exec"
	"syscall"
)

// A process is a running papd command.
type process struct {
	cmd  *exec.Cmd
	done chan struct{}
	// These may be read once done is closed.
	stderr bytes.Buffer
	err    error
}

// command prepares `papd ARGS`. It gets a session of its own, so that Ctrl-C
// reaches only the demo, which then clears up in order.
func (s *stage) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.ctx, s.papd, args...)
	cmd.Dir, cmd.Env = s.path("work"), []string{"PAPD_SOCKET=" + s.path("papd.sock")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = patience
	return cmd
}

func (s *stage) start(cmd *exec.Cmd) (*process, error) {
	p := &process{cmd: cmd, done: make(chan struct{})}
	cmd.Stderr = &p.stderr
	if err := s.island.Host.Start(cmd); err != nil {
		return nil, fmt.Errorf("start papd %s: %w", cmd.Args[1], err)
	}
	go func() {
		p.err = cmd.Wait()
		close(p.done)
	}()
	return p, nil
}

func (p *process) exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// wait returns the process's failure, with what it said.
func (p *process) wait() error {
	if <-p.done; p.err != nil {
		return fmt.Errorf("papd %s: %w\n%s", p.cmd.Args[1], p.err, bytes.TrimSpace(p.stderr.Bytes()))
	}
	return nil
}

func (p *process) kill() error {
	_ = p.cmd.Process.Kill() // it may have exited
	<-p.done
	return nil
}
