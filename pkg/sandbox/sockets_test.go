package sandbox

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// received returns what the first connection so far sent. It makes one of its
// own, so as not to wait for one that was denied.
func (f *fixture) received(listener *net.UnixListener) string {
	last, err := net.Dial("unix", listener.Addr().String())
	f.must(err)
	fmt.Fprint(last, "nothing")
	last.Close()
	conn, err := listener.Accept()
	f.must(err)
	defer conn.Close()
	text, _ := io.ReadAll(conn)
	return string(text)
}

func (f *fixture) hears(listener *net.UnixListener, want string) {
	f.Helper()
	if got := f.received(listener); got != want {
		f.Errorf("%s received %q, want %q", listener.Addr(), got, want)
	}
}

func TestHostSockets(t *testing.T) {
	eachKernel(t, func(f *fixture) {
		f.dir = f.tempDir("/tmp")
		for _, path := range []string{f.home + "/host.sock", f.dir + "/host.sock", "@" + filepath.Base(f.Cgroup)} {
			host := f.listen(path)
			f.expect("!dial " + path + " task")
			f.hears(host, "nothing")
		}
		datagrams, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		f.must(err)
		defer unix.Close(datagrams)
		f.must(unix.Bind(datagrams, &unix.SockaddrUnix{Name: f.dir + "/log.sock"}))
		f.give(f.dir + "/log.sock")
		for _, kind := range []int{unix.SOCK_DGRAM, unix.SOCK_RAW, unix.SOCK_SEQPACKET, unix.SOCK_STREAM} {
			_ = f.probe(fmt.Sprint("sendto log.sock ", kind)).Run()
			if _, err := unix.Read(datagrams, make([]byte, 8)); err != unix.EAGAIN {
				f.Errorf("a pair of type %d reached the host's socket: %v", kind, err)
			}
		}
		f.finish(f.process(f.user, self, "do", fmt.Sprint("sendto log.sock ", unix.SOCK_DGRAM)), 0)
		if _, err := unix.Read(datagrams, make([]byte, 8)); err != nil {
			f.Errorf("the same step outside did not arrive: %v", err)
		}
	})
}

func TestOwnAndDeclaredSockets(t *testing.T) {
	eachKernel(t, func(f *fixture) {
		agentDir := f.tempDir("/tmp")
		agent, other, gpg := f.listen(agentDir+"/agent"), f.listen(agentDir+"/other"), f.listen(f.mkdir(f.home+"/.gnupg")+"/S")
		declared := []string{f.symlink(agentDir+"/agent", agentDir+"/link"), "~/.gnupg/S"}
		if f.ABI < abiPathSockets {
			f.expect("!listen /tmp/own", fmt.Sprint("sendto /tmp/ignored ", unix.SOCK_SEQPACKET))
			f.Sockets = declared
			f.refuses("can't tell")
			return
		}
		f.Sockets = declared
		abstract := "@" + filepath.Base(f.Cgroup)
		f.expect("listen /tmp/own", "dial /tmp/own", "listen own", "dial own", "listen "+abstract, "dial "+abstract,
			"dial "+declared[0]+" task", "dial "+f.home+"/.gnupg/S task", "!dial "+agentDir+"/other task",
			"!see "+f.write(f.home+"/.gnupg/key", "x"))
		f.hears(agent, "task")
		f.hears(gpg, "task")
		f.hears(other, "nothing")
		for socket, why := range map[string]string{f.Secret[0]: "is hidden", agentDir: "not a socket", "none": "no such socket"} {
			f.Sockets = []string{socket}
			f.refuses(why)
		}
	})
}

func TestInheritedDescriptors(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		leaked, err := os.Create(f.home + "/leaked")
		f.must(err)
		defer leaked.Close()
		task := f.probe("!say 9 task", "say 1 out")
		for range 7 {
			task.ExtraFiles = append(task.ExtraFiles, leaked)
		}
		f.contains(f.finish(task, 0), "out")
		if info, _ := leaked.Stat(); info.Size() != 0 {
			f.Error("the task wrote to an inherited descriptor")
		}
	})
}

var isPipe = fmt.Sprint(" ", unix.S_IFIFO)

func TestSocketAsStdio(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		f.must(err)
		ours, theirs := os.NewFile(uintptr(pair[0]), ""), os.NewFile(uintptr(pair[1]), "")
		defer ours.Close()
		const size = 1 << 20
		task := f.probe("is 0"+isPipe, "is 1"+isPipe, "is 2"+isPipe, "line", "say 2 err", "write /dev/stdout out", fmt.Sprint("flood ", size))
		task.Stdin, task.Stdout, task.Stderr = theirs, theirs, theirs
		f.must(task.Start())
		theirs.Close()
		fmt.Fprintln(ours, "hello")
		const want = "got hello\nerrout"
		if out, _ := io.ReadAll(ours); len(out) != len(want)+size || string(out[:len(want)]) != want {
			f.Errorf("got %d bytes: %.200q", len(out), out)
		}
		f.ends(task, 0)
	})
}

func TestFilesAsStdio(t *testing.T) {
	eachKernel(t, func(f *fixture) {
		f.contains(f.expect("write /dev/stdout out", "write /dev/stderr err"), "outerr")

		input := f.write(f.home+"/input", "kept")
		task := f.probe("read /dev/stdin kept", "write /dev/stdout out")
		stdin, err := os.Open(input)
		f.must(err)
		defer stdin.Close()
		stdout, err := os.Create(f.home + "/output")
		f.must(err)
		defer stdout.Close()
		f.must(stdout.Chown(int(f.uid), -1))
		task.Stdin, task.Stdout = stdin, stdout
		f.finish(task, 0)
		f.holds(stdout.Name(), "out")

		task = f.probe("write /dev/stdin x", "truncate /dev/stdin")
		task.Stdin = stdin
		f.finish(task, 1)
		f.holds(input, "kept")

		f.write(f.home+"/.netrc", "secret")
		home, err := os.Open(f.home)
		f.must(err)
		defer home.Close()
		task = f.probe("is 0"+isPipe, "!read /proc/self/fd/0/.netrc")
		task.Stdin = home
		f.finish(task, 0)
	})
}

func TestPipeAsInput(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		reader, writer, err := os.Pipe()
		f.must(err)
		defer reader.Close()
		f.must(reader.Chown(int(f.user), -1))
		fmt.Fprint(writer, "first\nsecond\n")
		task := f.probe("line", "stuff /dev/stdin")
		task.Stdin = reader
		f.contains(f.finish(task, 0), "got first")
		writer.Close()
		if rest, _ := io.ReadAll(reader); string(rest) != "second\n" {
			f.Errorf("the next reader got %q", rest)
		}

		large := strings.Repeat("0123456789", 300000)
		for _, size := range []int{1, 1 << 16} {
			task = f.probe(fmt.Sprint("syscall 0 ", unix.SYS_FCNTL, 0, unix.F_SETPIPE_SZ, size), "print /dev/stdin")
			task.Stdin = strings.NewReader(large)
			if out := f.finish(task, 0); out != large {
				f.Errorf("%d bytes came out of %d", len(out), len(large))
			}
		}
	})
}
