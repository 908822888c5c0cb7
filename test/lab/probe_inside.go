package lab

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"net/rpc"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A Call asks a probe for one thing. It is exported for net/rpc.
type Call struct {
	Op               string
	Network, Address string
	Args             []string
	Stream           int
	Data             []byte
	Size             int
}

// An Answer is a probe's reply. It is exported for net/rpc.
type Answer struct {
	Failure *ProbeError
	Texts   []string
	Stream  int
	Data    []byte
	Result  Result
	Refused int
}

// A ProbeError is an error that a probe met. [errors.Is] sees its errno.
type ProbeError struct {
	Text  string
	Errno syscall.Errno
}

func (e *ProbeError) Error() string { return e.Text }

// Unwrap returns the errno.
func (e *ProbeError) Unwrap() error { return e.Errno }

// A puppet is the probe's own process. It makes the system calls, and the test
// speaks the protocols.
type puppet struct {
	mu      sync.Mutex
	streams []io.ReadWriteCloser
}

// pipes join two halves into a stream.
type pipes struct {
	io.Reader
	io.WriteCloser
}

// serveProbe obeys the calls on standard input, and exits at its end.
func serveProbe() {
	server := rpc.NewServer()
	if err := server.RegisterName("probe", new(puppet)); err != nil {
		panic(err)
	}
	server.ServeConn(pipes{exitAtEnd{os.Stdin}, os.Stdout})
}

// exitAtEnd doesn't wait for the calls that are still blocked.
type exitAtEnd struct{ io.Reader }

func (r exitAtEnd) Read(p []byte) (int, error) {
	size, err := r.Reader.Read(p)
	if err != nil {
		syscall.Exit(0)
	}
	return size, nil
}

// Do is the one remote procedure.
func (p *puppet) Do(call Call, answer *Answer) error {
	if err := p.do(call, answer); err != nil {
		answer.Failure = &ProbeError{Text: err.Error()}
		errors.As(err, &answer.Failure.Errno)
	}
	return nil
}

func (p *puppet) do(call Call, answer *Answer) (err error) {
	resolver := &net.Resolver{PreferGo: true}
	switch call.Op {
	case "environ":
		answer.Texts = os.Environ()
	case "lookup":
		answer.Texts, err = resolver.LookupHost(context.Background(), call.Address)
	case "dial":
		conn, err := (&net.Dialer{Resolver: resolver, Timeout: Patience}).Dial(call.Network, call.Address)
		if err != nil {
			return err
		}
		answer.Stream, answer.Texts = p.keep(conn), []string{conn.LocalAddr().String(), conn.RemoteAddr().String()}
	case "sweep":
		answer.Refused, err = sweep(call.Address, call.Size)
	case "listen":
		return listenAndEcho(call.Network, call.Address)
	case "exec":
		var stdout, stderr strings.Builder
		cmd := exec.Command(call.Args[0], call.Args[1:]...)
		cmd.Stdout, cmd.Stderr = &stdout, &stderr
		if err := cmd.Run(); cmd.ProcessState == nil {
			return err
		}
		answer.Result = Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
	case "spawn":
		child, err := spawn(call.Args)
		answer.Stream = p.keep(child)
		return err
	default:
		return p.use(call, answer)
	}
	return err
}

func (p *puppet) keep(stream io.ReadWriteCloser) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.streams = append(p.streams, stream)
	return len(p.streams) - 1
}

func (p *puppet) use(call Call, answer *Answer) (err error) {
	p.mu.Lock()
	stream := p.streams[call.Stream]
	p.mu.Unlock()
	switch call.Op {
	case "read":
		buffer := make([]byte, call.Size)
		size, err := stream.Read(buffer)
		answer.Data = buffer[:size]
		return err
	case "write":
		_, err = stream.Write(call.Data)
	case "repeat":
		for deadline := time.Now().Add(Patience); err == nil && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			_, err = stream.Write(call.Data)
		}
	case "close":
		err = stream.Close()
	}
	return err
}

// spawn leaves the child unreaped, as waiting would close its pipes under a
// grandchild that lives on.
func spawn(args []string) (io.ReadWriteCloser, error) {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return pipes{stdout, stdin}, cmd.Start()
}

func sweep(address string, ports int) (refused int, err error) {
	host, err := netip.ParseAddr(address)
	if err != nil {
		return 0, err
	}
	conn, err := net.ListenUDP("udp", nil)
	if err != nil {
		return 0, err
	}
	for port := range uint16(ports) {
		if _, err := conn.WriteToUDPAddrPort([]byte("sweep"), netip.AddrPortFrom(host, FirstSweptPort+port)); err != nil {
			refused++
		}
	}
	return refused, conn.Close()
}

func listenAndEcho(network, address string) error {
	if strings.HasPrefix(network, "udp") {
		conn, err := net.ListenPacket(network, address)
		if err == nil {
			go echoDatagrams(conn, func(net.Addr, []byte) {})
		}
		return err
	}
	listener, err := net.Listen(network, address)
	if err == nil {
		go acceptAll(listener, Echo)
	}
	return err
}
