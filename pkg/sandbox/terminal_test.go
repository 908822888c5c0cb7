package sandbox

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A console is a terminal that a test types at.
type console struct {
	*fixture
	master, slave *os.File
	unread        string
}

// openConsole starts cmd as the leader of a terminal's session.
func (f *fixture) openConsole(cmd *exec.Cmd) *console {
	master, slave, err := openPTY()
	f.must(err)
	f.must(unix.SetNonblock(master, true))
	c := &console{fixture: f, master: os.NewFile(uintptr(master), ""), slave: os.NewFile(uintptr(slave), "")}
	f.Cleanup(func() { c.master.Close(); c.slave.Close() })
	f.must(c.slave.Chown(int(f.uid), -1))
	c.resize(100, 30)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.slave, c.slave, c.slave
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
	f.must(cmd.Start())
	return c
}

func (c *console) resize(columns, rows uint16) {
	c.must(unix.IoctlSetWinsize(int(c.slave.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Col: columns, Row: rows}))
}

func (c *console) isRaw() bool {
	modes, err := unix.IoctlGetTermios(int(c.slave.Fd()), unix.TCGETS)
	c.must(err)
	return modes.Lflag&unix.ICANON == 0
}

func (c *console) enter(text string) {
	_, err := c.master.WriteString(text)
	c.must(err)
}

// shows reads up to text, and returns what came before it.
func (c *console) shows(text string) (before string) {
	c.Helper()
	c.must(c.master.SetReadDeadline(time.Now().Add(patience / 2)))
	for buf := make([]byte, 1<<16); !strings.Contains(c.unread, text); {
		n, err := c.master.Read(buf)
		if c.unread += string(buf[:n]); err != nil {
			c.Fatalf("no %q in %q: %v", text, c.unread, err)
		}
	}
	before, c.unread, _ = strings.Cut(c.unread, text)
	return before
}

func TestTerminal(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		const size = 200000
		task := f.probe("catch 28", "catch 2", "write /dev/tty tty", "write /dev/stdout out", "!inject 0", "list /dev/pts", "size",
			"line", "caught 28", "size", "caught 2", fmt.Sprint("flood ", size), "say 2 end")
		c := f.openConsole(task)
		c.shows("ttyout")
		c.shows("size 100x30")
		if !c.isRaw() {
			f.Error("the caller's terminal is not raw")
		}
		c.enter("word\r")
		c.shows("got word")
		c.resize(80, 24)
		c.shows("size 80x24")
		c.enter("\x03")
		if got := strings.Count(c.shows("end"), "x"); got != size {
			f.Errorf("%d of %d bytes arrived", got, size)
		}
		if f.ends(task, 0); c.isRaw() {
			f.Error("the caller's terminal was left raw")
		}
	})
}

func TestTerminalInSubTask(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		task := f.probe(f.subTask(unchanged, "size", "line", "hang"))
		c := f.openConsole(task)
		c.shows("size 100x30")
		c.enter("word\r")
		c.shows("got word")
		c.enter("\x03")
		c.shows("exit status 130")
		f.ends(task, 1)
	})
}

// With no shell to continue papd run, Ctrl-Z must not leave it stopped.
func TestSuspendWithoutAShell(t *testing.T) {
	f := newFixture(t, bySudo)
	task := f.probe("catch 18", "size", "caught 18")
	c := f.openConsole(task)
	c.shows("size")
	c.enter("\x1a")
	f.ends(task, 0)
}
