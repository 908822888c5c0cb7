package lab

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Where a machine keeps the programs under test.
const (
	PapdPath  = "/home/bin/papd"
	ProbePath = "/home/bin/papd-probe"
)

// A User has an account on every machine, and on no real one.
type User struct {
	Name   string
	UID    uint32 // and primary group
	Groups []uint32
}

// Home returns the user's home directory.
func (u User) Home() string { return "/home/" + u.Name }

// The users. Alice is in the group "finance".
var (
	Root  = User{Name: "root"}
	Alice = User{Name: "alice", UID: 61001, Groups: []uint32{61100}}
	Bob   = User{Name: "bob", UID: 61002}
)

var defaultEtc = map[string]string{
	"hosts":         "127.0.0.1 localhost\n::1 localhost\n",
	"resolv.conf":   "nameserver 198.51.100.53\noptions timeout:30\n",
	"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
	"group":         "root:x:0:\nnogroup:x:65534:\nalice:x:61001:\nbob:x:61002:\nfinance:x:61100:alice\n",
	"passwd": "root:x:0:0::/home/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n" +
		"alice:x:61001:61001::/home/alice:/bin/sh\nbob:x:61002:61002::/home/bob:/bin/sh\n",
}

// A Machine is a network's host with a mount namespace of its own, in which
// /home, /run and /etc/{hosts,resolv.conf,nsswitch.conf,passwd,group} are the
// test's. Those must exist on the real machine, to be mounted over.
type Machine struct {
	*Network
	// Dir is the test's directory, and Work, below it, is where commands
	// start. Anyone may write in Work. Both look the same from outside.
	Dir, Work string
	// CAFile holds the network's root certificate.
	CAFile string

	jobs      chan func() // run by the thread that holds the mount namespace
	thread    int
	instances int
}

// NewMachine furnishes the host. Etc replaces files in /etc, by name.
func (n *Network) NewMachine(etc map[string]string) *Machine {
	n.t.Helper()
	return n.newMachine(Binary(n.t), etc)
}

// NewSubvertedMachine has the build of papd that is only for tests. Its harness
// ignores the ratchet, and its daemon obeys $PAPD_FAULT.
func (n *Network) NewSubvertedMachine() *Machine {
	n.t.Helper()
	papd, err := subverted()
	Check(n.t, err)
	return n.newMachine(papd, nil)
}

func (n *Network) newMachine(papd string, etc map[string]string) *Machine {
	n.t.Helper()
	dir, err := os.MkdirTemp("", "papd-lab-")
	Check(n.t, err)
	n.t.Cleanup(func() { Check(n.t, os.RemoveAll(dir)) })
	m := &Machine{Network: n, Dir: dir, Work: dir + "/work", CAFile: "/home/ca.pem", jobs: make(chan func())}
	Check(n.t, errors.Join(os.Chmod(dir, 0o755), os.Mkdir(m.Work, 0o777), os.Chmod(m.Work, 0o777)))

	files := maps.Clone(defaultEtc)
	maps.Copy(files, etc)
	go m.hold()
	n.t.Cleanup(func() { close(m.jobs) })
	Check(n.t, m.do(func() error { return m.mount(papd, files) }))
	m.WriteFile(Root, m.CAFile, string(n.CA.PEM()))
	return m
}

// hold lends a thread to the machine. The thread ends with it.
func (m *Machine) hold() {
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() {
		// /proc/self follows the first thread, which can't end either. Keep
		// it busy until another has the job.
		taken := make(chan struct{})
		go func() {
			runtime.LockOSThread()
			close(taken)
			m.hold()
		}()
		<-taken
		runtime.UnlockOSThread()
		return
	}
	for job := range m.jobs {
		job()
	}
}

func (m *Machine) do(f func() error) error {
	done := make(chan error)
	m.jobs <- func() { done <- f() }
	return <-done
}

func (m *Machine) mount(papd string, etc map[string]string) error {
	m.thread = unix.Gettid()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make a mount namespace: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make the mounts private: %w", err)
	}
	probe, err := os.Executable()
	if err != nil {
		return err
	}
	err = errors.Join(bindAt(papd, m.Dir+PapdPath), bindAt(probe, m.Dir+ProbePath))
	for _, user := range []User{Root, Alice, Bob} {
		home := m.Dir + user.Home()
		err = errors.Join(err, os.Mkdir(home, 0o755), os.Chown(home, int(user.UID), int(user.UID)))
	}
	// /etc/resolv.conf often links into /run, which is about to be emptied.
	targets := map[string]string{}
	for name := range etc {
		target, failure := filepath.EvalSymlinks("/etc/" + name)
		targets[name], err = target, errors.Join(err, failure)
	}
	if err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("mount /run: %w", err)
	}
	for name, text := range etc {
		source, attach := m.Dir+"/etc/"+name, bind
		if strings.HasPrefix(targets[name], "/run/") {
			attach = bindAt
		}
		err = errors.Join(err, create(source, text), attach(source, targets[name]))
	}
	return errors.Join(err, bind(m.Dir+"/home", "/home"))
}

func bind(source, target string) error {
	if err := unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

// bindAt binds a file where there was none.
func bindAt(source, target string) error {
	return errors.Join(create(target, ""), bind(source, target))
}

func create(path, text string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644))
}

// Share shows a real directory at a new path on the machine, for one that lies
// where the machine's users can't go, such as in a real home directory.
func (m *Machine) Share(directory, path string) {
	m.t.Helper()
	tree, err := unix.OpenTree(unix.AT_FDCWD, directory, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	Check(m.t, err)
	defer func() { _ = unix.Close(tree) }()
	Check(m.t, os.Mkdir(m.Path(path), 0o755))
	Check(m.t, m.do(func() error {
		if err := unix.MoveMount(tree, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return err
		}
		// A clone would pass mounts back to where it came from.
		return unix.MountSetattr(unix.AT_FDCWD, path, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE})
	}))
}

// Path turns a path on the machine, absolute or from Work, into one that the
// test can open.
func (m *Machine) Path(path string) string {
	if !filepath.IsAbs(path) {
		return filepath.Join(m.Work, path)
	}
	return fmt.Sprintf("/proc/%d/root%s", m.thread, path)
}

// WriteFile writes a file on the machine. It and the directories made for it
// belong to owner. A script is executable.
func (m *Machine) WriteFile(owner User, path, text string) {
	m.t.Helper()
	path = m.Path(path)
	var made []string
	for missing := path; !exists(missing); missing = filepath.Dir(missing) {
		made = append(made, missing)
	}
	Check(m.t, create(path, text))
	for _, name := range made {
		Check(m.t, os.Chown(name, int(owner.UID), int(owner.UID)))
	}
	if strings.HasPrefix(text, "#!") {
		Check(m.t, os.Chmod(path, 0o755))
	}
}

// ReadFile reads a file on the machine.
func (m *Machine) ReadFile(path string) string {
	m.t.Helper()
	text, err := os.ReadFile(m.Path(path))
	Check(m.t, err)
	return string(text)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// CgroupRoot returns where cgroup v2 is mounted.
func CgroupRoot(t testing.TB) string {
	t.Helper()
	mounts, err := os.ReadFile("/proc/self/mounts")
	Check(t, err)
	for line := range strings.Lines(string(mounts)) {
		if fields := strings.Fields(line); fields[2] == "cgroup2" {
			return fields[1]
		}
	}
	t.Fatal("cgroup v2 is not mounted")
	return ""
}

// HasPathSockets reports whether this kernel lets a task have unix sockets.
func HasPathSockets() bool {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return errno == 0 && abi >= 9
}
