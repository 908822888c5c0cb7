package systemd

import (
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

const patience = time.Minute

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A manager receives what the process tells systemd.
type manager struct {
	t    *testing.T
	conn net.PacketConn
}

func newManager(t *testing.T, watchdog time.Duration, watched int) manager {
	path := filepath.Join(t.TempDir(), "notify")
	conn, err := net.ListenPacket("unixgram", path)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	t.Setenv("NOTIFY_SOCKET", path)
	t.Setenv("WATCHDOG_USEC", strconv.FormatInt(watchdog.Microseconds(), 10))
	t.Setenv("WATCHDOG_PID", strconv.Itoa(watched))
	return manager{t, conn}
}

func (m manager) next() string {
	m.t.Helper()
	message := make([]byte, 256)
	n, _, err := m.conn.ReadFrom(message)
	check(m.t, err)
	return string(message[:n])
}

func (m manager) expect(want string) {
	m.t.Helper()
	if got := m.next(); got != want {
		m.t.Fatalf("systemd got %q, want %q", got, want)
	}
}

// expectNothing sends a message of its own, which must be the next to arrive.
func (m manager) expectNothing() {
	m.t.Helper()
	notify("STATUS=nothing")
	m.expect("STATUS=nothing")
}

func TestReadyAndStopping(t *testing.T) {
	for name, watch := range map[string]struct {
		interval time.Duration
		pid      int
	}{"no watchdog": {0, os.Getpid()}, "another's watchdog": {time.Millisecond, os.Getppid()}} {
		t.Run(name, func(t *testing.T) {
			m := newManager(t, watch.interval, watch.pid)
			stopping := Ready(func() { t.Error("the daemon was checked") })
			m.expect("READY=1")
			stopping()
			m.expect("STOPPING=1")
			m.expectNothing()
		})
	}
}

func TestWatchdogIsAnsweredOnlyWhenTheCheckReturns(t *testing.T) {
	m := newManager(t, 30*time.Millisecond, os.Getpid())
	entered, healthy := make(chan struct{}, 1), make(chan struct{})
	stopping := Ready(func() {
		select {
		case entered <- struct{}{}:
		default:
		}
		<-healthy
	})
	m.expect("READY=1")
	for range 3 {
		<-entered
		m.expectNothing()
		healthy <- struct{}{}
		m.expect("WATCHDOG=1")
	}

	close(healthy)
	go stopping()
	for message := m.next(); message != "STOPPING=1"; message = m.next() {
		if message != "WATCHDOG=1" {
			t.Fatalf("systemd got %q", message)
		}
	}
	m.expectNothing()
}

func TestWithoutSystemd(t *testing.T) {
	for _, name := range []string{"NOTIFY_SOCKET", "WATCHDOG_USEC", "LISTEN_PID", "JOURNAL_STREAM"} {
		t.Setenv(name, "")
	}
	Ready(func() { t.Error("the daemon was checked") })()
	if socket, err := Socket(); socket != nil || err != nil {
		t.Errorf("Socket returned %v, %v", socket, err)
	}
	if LogToJournal() {
		t.Error("it logs to a journal")
	}
}
