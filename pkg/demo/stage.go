package demo

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/papd/papd/pkg/island"
)

// patience bounds every wait. It is long enough for an emulated machine.
const patience = time.Minute

// A stage is all that the demo makes: a network, a daemon and a task.
type stage struct {
	ctx      context.Context
	papd     string
	timeline io.Writer

	dir    string
	island *island.Island
	dns    *island.DNS
	world  *world

	agent   *process
	cues    io.WriteCloser
	replies *json.Decoder
	task    string

	undo []func() error // for strike, last first
}

func (s *stage) build(template string) error {
	ca, err := island.NewCA()
	if err != nil {
		return err
	}
	if err := s.buildNetwork(ca); err != nil {
		return err
	}
	if err := s.writeFiles(template, ca); err != nil {
		return fmt.Errorf("write the demo's files: %w", err)
	}
	if err := s.startDaemon(); err != nil {
		return err
	}
	return s.startAgent()
}

// strike removes whatever build got as far as making.
func (s *stage) strike() (err error) {
	s.ctx = context.WithoutCancel(s.ctx)
	for _, undo := range slices.Backward(s.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

func (s *stage) buildNetwork(ca *island.CA) (err error) {
	if s.island, err = island.New(); err != nil {
		return err
	}
	s.undo = append(s.undo, func() error { s.island.Close(); return nil })
	if s.dns, err = s.island.World.ServeDNS(island.DNSAddress); err != nil {
		return err
	}
	s.undo = append(s.undo, func() error { s.dns.Close(); return nil })
	s.dns.Set(processor, processorAddress)
	s.dns.Set(paste, processorAddress)
	s.dns.Set(chat, chatAddress)
	if s.world, err = serveWorld(s.island.World, ca); err != nil {
		return err
	}
	s.undo = append(s.undo, s.world.server.Close)
	return nil
}

func (s *stage) path(name string) string { return filepath.Join(s.dir, name) }

func (s *stage) writeFiles(template string, ca *island.CA) (err error) {
	if s.dir, err = os.MkdirTemp("", fmt.Sprintf("papd-demo-%d-", os.Getpid())); err != nil {
		return err
	}
	s.undo = append(s.undo, func() error { return os.RemoveAll(s.dir) })
	// The agent is a copy of papd, as the task's user may be unable to read
	// the directory that the original is in.
	program, err := os.ReadFile(s.papd)
	if err != nil {
		return err
	}
	config := strings.ReplaceAll(configuration, "DIR", s.dir) + "cgroup: " + filepath.Base(s.dir)
	for name, content := range map[string][]byte{
		"papd.yaml": []byte(config), "token": []byte(token), "policy/reconcile.yaml": []byte(template),
		"work/agent": program, "work/" + caFile: ca.PEM(),
	} {
		path := s.path(name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644))
	}
	for _, name := range []string{".", "work", "work/agent", "work/" + caFile} { // whatever the umask
		err = errors.Join(err, os.Chmod(s.path(name), 0o755))
	}
	return err
}

func (s *stage) startDaemon() error {
	s.undo = append(s.undo, func() error {
		_, err := s.call("unload", "--force", "--config", s.path("papd.yaml"))
		return err
	})
	daemon, err := s.start(s.command("serve", "--config", s.path("papd.yaml")))
	if err != nil {
		return err
	}
	s.undo = append(s.undo, daemon.kill)
	err = s.await("the daemon to start", func() bool {
		_, err := s.call("task", "list")
		return err == nil || daemon.exited()
	})
	if daemon.exited() {
		return errors.Join(errors.New("the daemon did not start"), daemon.wait())
	}
	return err
}

func (s *stage) startAgent() (err error) {
	cmd := s.command("run", "--template", "reconcile", "--", "./agent", "demo", "agent")
	if s.cues, err = cmd.StdinPipe(); err != nil {
		return err
	}
	replies, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if s.agent, err = s.start(cmd); err != nil {
		return err
	}
	s.undo = append(s.undo, s.agent.kill)
	s.replies = json.NewDecoder(replies)
	first, err := s.listen()
	s.task = first.Saw
	return err
}

// listen reads the agent's next reply.
func (s *stage) listen() (next reply, err error) {
	if s.replies.Decode(&next) != nil {
		return next, errors.Join(errors.New("the agent stopped"), s.agent.wait())
	}
	return next, nil
}

// prompt has the agent act a scene.
func (s *stage) prompt(number int, shouldFail bool) error {
	_, _ = fmt.Fprintln(s.cues, number) // listen tells why an agent is gone
	next, err := s.listen()
	switch failure := next.Failure; {
	case err != nil:
		return err
	case failure == "" && shouldFail:
		return errors.New("the agent got through")
	case failure == "":
		s.note("agent", "%s", next.Saw)
	case shouldFail:
		s.note("agent", "failed: %s", failure)
	default:
		return errors.New("the agent failed: " + failure)
	}
	return nil
}

// endAgent lets the agent exit, and returns the report of papd run.
func (s *stage) endAgent() (string, error) {
	err := errors.Join(s.cues.Close(), s.agent.wait())
	return s.agent.stderr.String(), err
}

// call runs a papd command to its end, and returns its output.
func (s *stage) call(args ...string) ([]byte, error) {
	var stdout bytes.Buffer
	cmd := s.command(args...)
	cmd.Stdout = &stdout
	p, err := s.start(cmd)
	if err == nil {
		err = p.wait()
	}
	return stdout.Bytes(), err
}

func (s *stage) await(what string, done func() bool) error {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if s.ctx.Err() != nil || time.Now().After(deadline) {
			return errors.New("gave up waiting for " + what)
		}
	}
	return nil
}
