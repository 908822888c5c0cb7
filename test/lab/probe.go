package lab

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/rpc"
	"os"
	"slices"
	"strings"
	"time"
)

// ErrNoAnswer means that a probe hung or died. It never counts as a denial.
var ErrNoAnswer = errors.New("the probe did not answer")

// A Probe is a process that makes system calls for the test. It needs no
// program but the test binary.
type Probe struct {
	// ID is its task's, or empty outside one.
	ID string
	// Env is its environment.
	Env []string
	// Cmd is what the test started, for a probe and its descendants alike.
	Cmd *Cmd

	rpc *rpc.Client
}

// Probe starts `papd run FLAGS` on a probe, as root.
func (p *Papd) Probe(flags ...string) *Probe {
	p.t.Helper()
	return p.ProbeCommand(flags...).Probe()
}

// ProbeCommand prepares `papd run FLAGS` on a probe: see [Cmd.Probe].
func (p *Papd) ProbeCommand(flags ...string) *Cmd {
	return p.Command(slices.Concat([]string{"run"}, flags, []string{"--", ProbePath})...)
}

// Probe starts a command that runs [ProbePath], and waits until that answers.
func (c *Cmd) Probe() *Probe {
	t := c.machine.t
	t.Helper()
	stdin, calls, err := os.Pipe()
	Check(t, err)
	answers, stdout, err := os.Pipe()
	Check(t, err)
	c.Stdin, c.Stdout = stdin, stdout
	c.Start()
	t.Cleanup(func() { _, _ = calls.Close(), answers.Close() })
	Check(t, errors.Join(stdin.Close(), stdout.Close()))
	probe, err := greet(c, pipes{answers, calls})
	if err != nil {
		t.Fatalf("%s: %v: %v", c, err, c.Wait())
	}
	return probe
}

func greet(cmd *Cmd, stream io.ReadWriteCloser) (*Probe, error) {
	p := &Probe{Cmd: cmd, rpc: rpc.NewClient(stream)}
	answer, err := p.call(Call{Op: "environ"})
	p.Env = answer.Texts
	p.ID = p.Getenv("PAPD_TASK")
	return p, err
}

func (p *Probe) call(call Call) (Answer, error) {
	var answer Answer
	select {
	case done := <-p.rpc.Go("probe.Do", call, &answer, nil).Done:
		if done.Error != nil {
			return Answer{}, fmt.Errorf("%w: %s: %w", ErrNoAnswer, call.Op, done.Error)
		}
	case <-time.After(Patience):
		return Answer{}, fmt.Errorf("%w: %s timed out", ErrNoAnswer, call.Op)
	}
	switch {
	case answer.Failure == nil:
		return answer, nil
	case answer.Failure.Text == io.EOF.Error():
		return answer, io.EOF
	}
	return answer, answer.Failure
}

// Getenv returns a variable of the probe's environment.
func (p *Probe) Getenv(name string) string {
	for _, pair := range p.Env {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

// Exit makes the probe exit, and returns how the test's command then ended.
func (p *Probe) Exit() Result {
	p.Cmd.machine.t.Helper()
	_ = p.rpc.Close()
	return p.Cmd.Wait()
}

// Exec runs a child of the probe to its end.
func (p *Probe) Exec(args ...string) Result {
	p.Cmd.machine.t.Helper()
	answer, err := p.call(Call{Op: "exec", Args: args})
	Check(p.Cmd.machine.t, err)
	return answer.Result
}

// Spawn starts a child that runs [ProbePath], such as a sub-task. If that never
// answers, the reason is on Cmd's standard error.
func (p *Probe) Spawn(args ...string) (*Probe, error) {
	answer, err := p.call(Call{Op: "spawn", Args: args})
	if err != nil {
		return nil, err
	}
	return greet(p.Cmd, &Stream{probe: p, id: answer.Stream})
}

// Lookup resolves a name as a Go program does.
func (p *Probe) Lookup(name string) ([]string, error) {
	answer, err := p.call(Call{Op: "lookup", Address: name})
	return answer.Texts, err
}

// Listen starts an echo server inside the probe, on "tcp", "udp" or "unix".
func (p *Probe) Listen(network, address string) error {
	_, err := p.call(Call{Op: "listen", Network: network, Address: address})
	return err
}

// FirstSweptPort is where [Probe.Sweep] starts.
const FirstSweptPort = 1024

// Sweep sends a datagram to each of so many ports of an address, as fast as it
// can, and returns how many sends failed.
func (p *Probe) Sweep(address string, ports int) (refused int, err error) {
	answer, err := p.call(Call{Op: "sweep", Address: address, Size: ports})
	return answer.Refused, err
}

// Dial is [net.Dial] inside the probe.
func (p *Probe) Dial(network, address string) (*Stream, error) {
	answer, err := p.call(Call{Op: "dial", Network: network, Address: address})
	if err != nil {
		return nil, err
	}
	return &Stream{p, answer.Stream, endpoint{network, answer.Texts[0]}, endpoint{network, answer.Texts[1]}}, nil
}

// DialTLS connects to address and asks there for the server called name.
func (p *Probe) DialTLS(address, name string) (net.Conn, error) {
	stream, err := p.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(stream, p.Cmd.machine.clientConfig(name))
	if err := conn.Handshake(); err != nil {
		_ = stream.Close()
		return nil, err
	}
	return conn, nil
}

// Open connects to "tls://HOST:PORT", or to "tcp://", "udp://" or "unix://" and
// what [net.Dial] takes.
func (p *Probe) Open(destination string) (net.Conn, error) {
	network, address, _ := strings.Cut(destination, "://")
	if network == "tls" {
		name, _, _ := net.SplitHostPort(address)
		return p.DialTLS(address, name)
	}
	return p.Dial(network, address)
}

// Reach opens a destination, has it echo its own spelling, and hangs up.
func (p *Probe) Reach(destination string) error {
	conn, err := p.Open(destination)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	return RoundTrip(conn, destination)
}

// Get fetches a web page.
func (p *Probe) Get(url string) (string, error) {
	dial := func(_ context.Context, network, address string) (net.Conn, error) { return p.Dial(network, address) }
	return get(dial, p.Cmd.machine.Network, url)
}

// RoundTrip sends text to an echo server and reads it back.
func RoundTrip(conn io.ReadWriter, text string) error {
	if _, err := io.WriteString(conn, text); err != nil {
		return err
	}
	echo := make([]byte, len(text))
	if _, err := io.ReadFull(conn, echo); err != nil {
		return err
	}
	if string(echo) != text {
		return fmt.Errorf("sent %q and got back %q", text, echo)
	}
	return nil
}
