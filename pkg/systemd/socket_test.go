package systemd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/client"
)

// TestMain lets the test binary be a service, which says what it was passed.
func TestMain(m *testing.M) {
	if os.Args[len(os.Args)-1] != "activated" {
		m.Run()
		return
	}
	socket, err := Socket()
	var listener *net.UnixListener
	if socket != nil {
		listener, err = Listen(socket)
	}
	if listener == nil {
		fmt.Print("no socket: ", err)
		return
	}
	flags, _ := unix.FcntlInt(3, unix.F_GETFD, 0)
	fmt.Printf("%s inherited=%t LISTEN_FDS=%s", listener.Addr(), flags&unix.FD_CLOEXEC == 0, os.Getenv("LISTEN_FDS"))
	_ = listener.Close()
}

// listening returns a socket as systemd holds it, and its address.
func listening(t *testing.T, network string) (*os.File, string) {
	address := filepath.Join(t.TempDir(), "socket")
	if network == "tcp" {
		address = "127.0.0.1:0"
	}
	listener, err := net.Listen(network, address)
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	file, err := listener.(interface{ File() (*os.File, error) }).File()
	check(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file, address
}

func TestActivation(t *testing.T) {
	stream, path := listening(t, "unix")
	packets, _ := listening(t, "unixpacket")
	tcp, _ := listening(t, "tcp")
	null, err := os.Open(os.DevNull)
	check(t, err)
	defer null.Close()

	wrong := "no socket: " + errWrongSocket.Error()
	for _, c := range []struct {
		name, pid string
		passed    []*os.File
		want      string
	}{
		{"a unix stream socket", "$$", []*os.File{stream}, path + " inherited=false LISTEN_FDS="},
		{"another process's", "1", []*os.File{stream}, "no socket: <nil>"},
		{"two", "$$", []*os.File{stream, stream}, wrong},
		{"packets", "$$", []*os.File{packets}, wrong},
		{"TCP", "$$", []*os.File{tcp}, wrong},
		{"a file", "$$", []*os.File{null}, wrong},
	} {
		cmd := exec.Command("sh", "-c", fmt.Sprintf(`LISTEN_PID=%s LISTEN_FDS=%d exec "$0" activated`, c.pid, len(c.passed)), os.Args[0])
		cmd.ExtraFiles = c.passed
		out, err := cmd.Output()
		if got, _, _ := strings.Cut(string(out), "\n"); err != nil || got != c.want {
			t.Errorf("%s: got %q, %v; want %q", c.name, out, err, c.want)
		}
	}
	if _, err := os.Stat(path); err != nil {
		t.Errorf("the service took systemd's socket with it: %v", err)
	}
}

func TestTurnAwayAnswersWaitingCallers(t *testing.T) {
	socket, path := listening(t, "unix")
	silent, err := net.Dial("unix", path) // it must hold nothing up
	check(t, err)
	defer silent.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	// Enter returns when its request is sent, and so waits at the socket.
	var waits []func() error
	for range 3 {
		wait, err := client.New(path).Enter(ctx, "ticket")
		check(t, err)
		waits = append(waits, wait)
	}

	TurnAway(socket, `it "can't" start`)
	defer time.AfterFunc(patience, func() { panic("a caller still waits") }).Stop()
	for _, wait := range waits {
		err := wait()
		if refusal, ok := errors.AsType[*client.Error](err); !ok || refusal.Status != http.StatusServiceUnavailable || refusal.Message != `it "can't" start` {
			t.Errorf("a caller got %v", err)
		}
	}
}
