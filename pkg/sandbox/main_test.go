package sandbox

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// The test binary also plays papd run ("call"), its init, and the command ("do").
func TestMain(m *testing.M) {
	switch {
	case IsInit():
		Init(enterByDaemon)
	case len(os.Args) > 2 && os.Args[1] == "call":
		os.Exit(call(os.Args[2]))
	case len(os.Args) > 1 && os.Args[1] == "do":
		os.Exit(do(os.Args[2:]))
	}
	status, err := runTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, "the sandbox tests need root and a cgroup2 mount:", err)
		status = 1
	}
	os.Exit(status)
}

var (
	// base holds the tests' files, outside the directories that a task gets its own of.
	base string
	// self is a copy of the test binary that every user can run.
	self       string
	cgroupRoot string
	kernelABI  int
)

func runTests(m *testing.M) (int, error) {
	mounts, err := readMountTable()
	if err != nil {
		return 0, err
	}
	for _, m := range mounts {
		if m.fstype == "cgroup2" {
			cgroupRoot = m.path
		}
	}
	if cgroupRoot == "" {
		return 0, errors.New("no cgroup2 mount")
	}
	if kernelABI, err = landlockABI(); err != nil {
		return 0, err
	}
	unix.Umask(0o022)
	if base, err = os.MkdirTemp("/", "papd-sandbox-test-"); err != nil {
		return 0, err
	}
	defer os.RemoveAll(base)
	self = base + "/probe"
	binary, err := os.ReadFile("/proc/self/exe")
	if err := errors.Join(err, os.Chmod(base, 0o755), os.WriteFile(self, binary, 0o755)); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

// A request is a Spec as the test passes it to its papd run.
type request struct {
	Spec
	Notify   struct{} // hides Spec's, which JSON can't carry
	ABI      int
	Lifetime time.Duration
}

const (
	statusTimedOut = 124
	statusFailed   = 125
)

func call(encoded string) int {
	var r request
	if err := json.Unmarshal([]byte(encoded), &r); err != nil {
		panic(err)
	}
	highestABI = r.ABI
	r.Spec.Notify = func(notice string) { fmt.Fprintln(os.Stderr, "papd:", notice) }
	if r.Lifetime != 0 {
		r.Deadline = time.Now().Add(r.Lifetime)
	}
	result, err := Run(r.Spec)
	switch {
	case err != nil:
		r.Spec.Notify(err.Error())
		return statusFailed
	case result.TimedOut:
		return statusTimedOut
	}
	return result.Status
}

const goodTicket, subTaskTicket = "good", "sub!"

func enterByDaemon(ticket string) (func() error, error) {
	if ticket == subTaskTicket {
		return func() error { return nil }, nil
	}
	conn, err := net.Dial("unix", os.Getenv("PAPD_SOCKET"))
	if err != nil {
		return nil, err
	}
	_, err = io.WriteString(conn, ticket)
	return func() error {
		if answer, _ := io.ReadAll(conn); string(answer) != "<nil>" {
			return errors.New(string(answer))
		}
		return nil
	}, err
}

// admit moves the peer into the cgroup, as the daemon does.
func admit(conn *net.UnixConn, cgroup string) error {
	ticket := make([]byte, len(goodTicket))
	if _, err := io.ReadFull(conn, ticket); err != nil || string(ticket) != goodTicket {
		return errors.New("unknown ticket")
	}
	f, err := conn.File()
	if err != nil {
		return err
	}
	defer f.Close()
	peer, err := unix.GetsockoptUcred(int(f.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return err
	}
	return os.WriteFile(cgroup+"/cgroup.procs", []byte(strconv.Itoa(int(peer.Pid))), 0)
}

// A caller is a way to start a task.
type caller struct {
	name      string
	uid, user uint32 // of papd run, and of the task
}

const testUID = 54321

var (
	asRoot  = caller{"root", 0, 0}
	bySudo  = caller{"sudo", 0, testUID}
	asUser  = caller{"user", testUID, testUID}
	callers = []caller{asRoot, bySudo, asUser}
)

// A fixture is a user's files, a cgroup and a daemon, for starting tasks.
type fixture struct {
	testing.TB
	caller
	request
	root, dir, home string
	env             []string
}

func eachCaller(t *testing.T, test func(*fixture)) {
	for _, c := range callers {
		t.Run(c.name, func(t *testing.T) { test(newFixture(t, c)) })
	}
}

// eachKernel also stands in for the older kernels that papd supports.
func eachKernel(t *testing.T, test func(*fixture)) {
	for _, abi := range []int{abiFloor, abiScopes, abiPathSockets} {
		if abi <= kernelABI {
			t.Run(fmt.Sprint("abi", abi), func(t *testing.T) {
				eachCaller(t, func(f *fixture) {
					f.ABI = abi
					test(f)
				})
			})
		}
	}
}

func newFixture(t testing.TB, c caller) *fixture {
	f := &fixture{TB: t, caller: c}
	f.root = f.tempDir(base)
	f.dir, f.home = f.mkdir(f.root+"/work"), f.mkdir(f.root+"/home")
	cgroup, err := os.MkdirTemp(cgroupRoot, "papd-sandbox-test-")
	f.must(err)
	t.Cleanup(func() {
		f.must(os.WriteFile(cgroup+"/cgroup.kill", []byte("1"), 0))
		f.eventually("the cgroup is empty", func() bool { return unix.Rmdir(cgroup) == nil })
	})
	socket := f.root + "/daemon.sock"
	daemon := f.listen(socket)
	go func() {
		for {
			conn, err := daemon.AcceptUnix()
			if err != nil {
				return
			}
			fmt.Fprint(conn, admit(conn, cgroup))
			conn.Close()
		}
	}()
	f.env = []string{"PATH=/usr/bin:/bin", "PAPD_SOCKET=" + socket, "HOME=" + f.home}
	f.request = request{ABI: kernelABI, Spec: Spec{
		User: User{UID: c.user, GID: c.user, Name: "tester", Home: f.home},
		Task: "t1", Cgroup: cgroup, Ticket: goodTicket, Write: []string{"."}, Secret: []string{socket},
	}}
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// patience is how long a test waits for something before it fails.
const patience = time.Minute

func (f *fixture) eventually(what string, done func() bool) {
	f.Helper()
	for start := time.Now(); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > patience {
			f.Fatal("gave up waiting until", what)
		}
	}
}

func (f *fixture) give(path string) string {
	f.Helper()
	f.must(os.Lchown(path, int(f.user), int(f.user)))
	return path
}

func (f *fixture) tempDir(parent string) string {
	dir, err := os.MkdirTemp(parent, "papd-")
	f.must(errors.Join(err, os.Chmod(dir, 0o755)))
	f.Cleanup(func() { os.RemoveAll(dir) })
	return f.give(dir)
}

func (f *fixture) mkdir(dir string) string {
	if !exists(dir) {
		f.mkdir(filepath.Dir(dir))
		f.must(os.Mkdir(dir, 0o755))
		f.give(dir)
	}
	return dir
}

func (f *fixture) write(path, text string) string {
	f.mkdir(filepath.Dir(path))
	f.must(os.WriteFile(path, []byte(text), 0o755))
	return f.give(path)
}

func (f *fixture) symlink(target, path string) string {
	f.mkdir(filepath.Dir(path))
	f.must(os.Symlink(target, path))
	return f.give(path)
}

func (f *fixture) listen(path string) *net.UnixListener {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	f.must(err)
	f.Cleanup(func() { listener.Close() })
	if path[0] != '@' {
		f.give(path)
	}
	return listener
}

// holds checks a file from outside. An empty text stands for no file.
func (f *fixture) holds(path, want string) {
	f.Helper()
	got, err := os.ReadFile(path)
	if string(got) != want || want == "" && !errors.Is(err, fs.ErrNotExist) {
		f.Errorf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

func (f *fixture) encode(r request, command ...string) string {
	r.Command = command
	encoded, err := json.Marshal(r)
	f.must(err)
	return string(encoded)
}

// process prepares a program outside any sandbox.
func (f *fixture) process(uid uint32, command ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	f.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = f.dir, f.env, patience
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	return cmd
}

// command prepares a papd run.
func (f *fixture) command(command ...string) *exec.Cmd {
	return f.process(f.uid, self, "call", f.encode(f.request, command...))
}

// probe prepares a task that takes steps: see do.
func (f *fixture) probe(steps ...string) *exec.Cmd {
	return f.command(append([]string{self, "do"}, steps...)...)
}

// finish runs cmd, checks its status and returns all that it printed.
func (f *fixture) finish(cmd *exec.Cmd, want int) string {
	f.Helper()
	var out bytes.Buffer
	if cmd.Stdout == nil {
		cmd.Stdout = &out
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &out
	}
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != want {
		f.Fatalf("got %v, want status %d:\n%s", err, want, &out)
	}
	return out.String()
}

// expect runs a task whose steps must all go as written.
func (f *fixture) expect(steps ...string) string {
	f.Helper()
	return f.finish(f.probe(steps...), 0)
}

// refuses checks that a task does not start, and why.
func (f *fixture) refuses(why string) {
	f.Helper()
	ran := f.root + "/ran"
	f.Write = append(f.Write, f.mkdir(ran))
	f.contains(f.finish(f.probe("write "+ran+"/file x"), statusFailed), why)
	f.holds(ran+"/file", "")
}

func (f *fixture) contains(text string, parts ...string) {
	f.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			f.Errorf("no %q in:\n%s", part, text)
		}
	}
}

// begin starts a task and returns once it has created the file "ready".
func (f *fixture) begin(cmd *exec.Cmd) *exec.Cmd {
	f.Helper()
	f.must(cmd.Start())
	f.eventually("the task is ready", func() bool { return exists(f.dir + "/ready") })
	return cmd
}

func (f *fixture) ends(cmd *exec.Cmd, want int) {
	f.Helper()
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != want {
		f.Errorf("got %v, want status %d", err, want)
	}
}

// members lists the processes in the task's cgroup.
func (f *fixture) members() []string {
	text, err := os.ReadFile(f.Cgroup + "/cgroup.procs")
	f.must(err)
	return strings.Fields(string(text))
}
