package sandbox

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// A plan is all that init needs. Its paths hold no symbolic link.
type plan struct {
	Command, Env []string
	Dir          string
	User         User
	// SwitchUser is set when init is root on the host.
	SwitchUser bool
	Nested     bool
	Enter      bool
	Ticket     string
	Deadline   int64 // Unix nanoseconds, or zero
	ABI        int   // Landlock's

	Mounts  []mount
	Home    []file   // what the private home starts with
	Write   []string // the host's writable paths
	Scratch []string // the task's own writable directories
	Sockets []string
	Harness bool
	Watch   watch
	// TrustDir holds a sub-task's CA, if it has one.
	TrustDir string

	// OnPTY marks the streams that are the task's pty. With no Modes it has the kernel's.
	OnPTY  [3]bool
	Modes  *unix.Termios
	Window unix.Winsize
}

func newPlan(spec Spec, abi int, streams *stdio) (*plan, error) {
	if len(spec.Sockets) > 0 && abi < abiPathSockets {
		return nil, fmt.Errorf("sockets: this kernel can't tell %s from the host's other sockets "+
			"(Landlock ABI %d, needs %d); remove `sockets` from the template", spec.Sockets[0], abi, abiPathSockets)
	}
	dir, err := unix.Getwd()
	if err != nil {
		return nil, fmt.Errorf("finding the working directory: %w", err)
	}
	p := &plan{
		Command: spec.Command, Dir: dir, User: spec.User, Nested: spec.Nested, ABI: abi,
		SwitchUser: !needsTicket(spec), Enter: needsTicket(spec), Ticket: spec.Ticket,
	}
	// On an older kernel the task reaches its harness over TCP alone.
	if p.Harness = spec.Harness != "" && abi >= abiPathSockets; p.Harness {
		spec.PassEnv = append(slices.Clip(spec.PassEnv), "PAPD_HARNESS="+taskHarness+"/"+HarnessSocket)
	}
	if !spec.Deadline.IsZero() {
		p.Deadline = spec.Deadline.UnixNano()
	}
	streams.describe(p)
	if p.Write, err = writablePaths(spec, dir); err != nil {
		return nil, err
	}
	mounts, err := readMountTable()
	if err != nil {
		return nil, err
	}
	if spec.Nested {
		return p, p.inherit(spec, mounts)
	}
	return p, p.layOut(spec, mounts)
}

// layOut decides what a task sees of the host's files.
func (p *plan) layOut(spec Spec, mounts []hostMount) error {
	l := newLayout()
	l.share(p.Dir, p.Write)
	p.Scratch = l.scratch()
	if !slices.Contains(p.Scratch, "/tmp") {
		spec.Notify("the task shares the host's /tmp; run it from a directory of its own to keep /tmp private")
	}
	p.Env = environment(spec, p.Dir, p.Scratch)

	homes := homeDirectories(spec.User)
	if err := l.hideAll(spec, p.Dir, homes, mounts); err != nil {
		return err
	}
	sockets, err := declaredSockets(spec, p.Dir)
	if err != nil {
		return err
	}
	for _, socket := range sockets {
		if l.mounts[socket.real].Kind == hidden {
			return fmt.Errorf("sockets: %s is hidden from tasks", socket.real)
		}
		l.expose(socket)
		p.Sockets = append(p.Sockets, socket.real)
	}
	if p.Harness {
		source, err := resolve(spec.Harness)
		if err != nil {
			return fmt.Errorf("finding the harness's socket: %w", err)
		}
		l.add(mount{Kind: readOnly, Path: taskHarness, Source: source.real, IsDir: true})
	}
	for _, path := range append(slices.Clip(spec.Visible), "/etc/resolv.conf") {
		l.keepVisible(path)
	}
	if path, err := lookPath(spec.Command[0], p.Env); err == nil {
		l.keepVisible(absolute(path, p.Dir))
	}
	for _, name := range trustVariables {
		if path := lookupEnv(p.Env, name); path != "" {
			l.keepVisible(absolute(path, p.Dir))
		}
	}
	if spec.CA != "" {
		if err := p.mountTrust(l, spec.CA); err != nil {
			return err
		}
	}
	if err := l.addProgram(); err != nil {
		return err
	}
	l.trimHosts()
	if !p.SwitchUser {
		text, _ := readSettings(sshConfig) // ssh may not be installed
		l.ownSSHIncludes(text, 0)
	}
	if p.Watch, err = l.protectStartup(p.Write, homes, spec.User.Home); err != nil {
		return err
	}
	if err := p.furnishHome(l); err != nil {
		return err
	}
	p.Mounts = l.ordered()
	return nil
}

// inherit plans a sub-task, which keeps its parent's view of the files.
func (p *plan) inherit(spec Spec, mounts []hostMount) error {
	for _, name := range spec.Hide {
		t, ok := existing(expand(name, spec.User.Home, p.Dir))
		if !ok || unix.Access(t.real, unix.R_OK) != nil {
			continue
		}
		if !slices.ContainsFunc(mounts, func(m hostMount) bool { return m.source == hiddenSource && m.path == t.real }) {
			return fmt.Errorf("files.hide: a sub-task can't hide %s, which its parent sees; hide it in the parent's template", name)
		}
	}
	// A rule for /tmp would also open a working directory that lies below it.
	for _, dir := range append(slices.Clip(temporaryDirs), taskTemp, taskHome) {
		holdsHostFiles := func(m hostMount) bool { return m.writable && m.source != privateSource && within(m.path, dir) }
		if t, ok := existing(dir); ok && t.real == dir && !slices.ContainsFunc(mounts, holdsHostFiles) {
			p.Scratch = append(p.Scratch, dir)
		}
	}
	p.Env = environment(spec, p.Dir, p.Scratch)
	sockets, err := declaredSockets(spec, p.Dir)
	for _, socket := range sockets {
		p.Sockets = append(p.Sockets, socket.real)
	}
	if err == nil && spec.CA != "" {
		err = p.writeTrust(spec.CA)
	}
	return err
}

func writablePaths(spec Spec, dir string) ([]string, error) {
	var paths []string
	for _, name := range spec.Write {
		given := expand(name, spec.User.Home, dir)
		t, err := resolve(given)
		switch {
		case err != nil:
			return nil, fmt.Errorf("files.write: %w", err)
		case t.missing != "":
			spec.Notify(fmt.Sprintf("files.write: %q does not exist; create it first for the task to write there", given))
		case isSystemPath(t.real) && (name == "." || name == "~"):
		case isSystemPath(t.real):
			return nil, fmt.Errorf("files.write: %s can't be made writable; name the directories that the task needs", t.real)
		case isRelative(name) && within(given, dir) && !within(t.real, dir):
			// An earlier task could have left the link.
			return nil, fmt.Errorf("files.write: %s leads out of the working directory, to %q; name that path if you mean it", name, t.real)
		default:
			paths = append(paths, t.real)
		}
	}
	return paths, nil
}

func isSystemPath(path string) bool {
	return path == "/" || path == "/run" || within(path, taskDir) || within(path, "/proc") || within(path, "/sys") ||
		within(path, "/dev") && !within(path, "/dev/shm")
}

func declaredSockets(spec Spec, dir string) ([]trail, error) {
	var sockets []trail
	for _, name := range spec.Sockets {
		t, err := resolve(expand(name, spec.User.Home, dir))
		if err == nil && t.missing != "" {
			err = errors.New("no such socket")
		} else if err == nil && t.mode&os.ModeSocket == 0 {
			err = errors.New("not a socket")
		}
		if err != nil {
			return nil, fmt.Errorf("sockets: %s: %w", name, err)
		}
		sockets = append(sockets, t)
	}
	return sockets, nil
}
