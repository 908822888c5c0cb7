package sandbox

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// stdio is the caller's side of the task's standard streams.
type stdio struct {
	task     [3]uintptr // what init gets
	pipeEnds []int      // those of them that were made for it
	relays   []*relay
	terminal *terminal // nil unless the task gets a pty
	onPTY    [3]bool
}

func openStdio(u User, abi int, own bool) (*stdio, error) {
	s := &stdio{task: [3]uintptr{0, 1, 2}, terminal: openTerminal()}
	var stats [3]unix.Stat_t
	for fd := range stats {
		stat := &stats[fd]
		err := unix.Fstat(fd, stat)
		switch {
		case err != nil:
		case s.terminal != nil && term.IsTerminal(fd):
			s.onPTY[fd] = true
		case own || !needsRelay(fd, stat, u, abi):
			err = lendPipe(fd, u)
		case fd == 2 && s.task[1] != 1 && stat.Dev == stats[1].Dev && stat.Ino == stats[1].Ino:
			s.task[2] = s.task[1] // one pipe keeps the two in order
		default:
			err = s.relay(fd, stat.Mode&unix.S_IFMT == unix.S_IFIFO, u)
		}
		if err != nil {
			s.handedOver()
			s.close()
			return nil, fmt.Errorf("passing descriptor %d to the task: %w", fd, err)
		}
	}
	return s, nil
}

// needsRelay reports whether the task must get a pipe in place of a descriptor.
func needsRelay(fd int, stat *unix.Stat_t, u User, abi int) bool {
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFCHR:
		return false
	case unix.S_IFIFO:
		// Through /proc the task could open its input for writing, and so give
		// commands to a shell that reads its script from the same pipe.
		return fd == 0 || stat.Uid != u.UID && os.Geteuid() != 0
	case unix.S_IFREG:
		// /dev/stdout and its kin must open, with the user's permissions.
		foreign := stat.Uid != u.UID
		if openForWriting(fd) {
			return foreign
		}
		// An old kernel would let the task truncate its input through /proc.
		return foreign && stat.Mode&unix.S_IROTH == 0 || abi < abiTruncate
	}
	// A socket is outside the network filter, and a directory leads behind the mounts.
	return true
}

func openForWriting(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_ACCMODE != unix.O_RDONLY
}

// lendPipe lets the user open root's nameless pipe again, as /dev/stdout does.
func lendPipe(fd int, u User) error {
	var fs unix.Statfs_t
	if os.Geteuid() != 0 || unix.Fstatfs(fd, &fs) != nil || fs.Type != unix.PIPEFS_MAGIC {
		return nil
	}
	return unix.Fchown(fd, int(u.UID), -1)
}

func (s *stdio) relay(fd int, isPipe bool, u User) error {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	ours, theirs := pipe[0], pipe[1]
	r := &relay{from: ours, to: fd, drain: true}
	if fd == 0 {
		ours, theirs = theirs, ours
		r = &relay{from: fd, to: ours, peek: isPipe}
	}
	r.finished = func() { unix.Close(ours) }
	s.task[fd], s.pipeEnds = uintptr(theirs), append(s.pipeEnds, theirs)
	if err := unix.SetNonblock(ours, true); err != nil {
		return err
	}
	if err := r.start(); err != nil {
		return err
	}
	s.relays = append(s.relays, r)
	return lendPipe(theirs, u)
}

// handedOver closes the pipe ends that init now has.
func (s *stdio) handedOver() {
	for _, fd := range s.pipeEnds {
		unix.Close(fd)
	}
	s.pipeEnds = nil
}

func (s *stdio) describe(p *plan) {
	if s.terminal == nil {
		return
	}
	p.OnPTY, p.Window = s.onPTY, windowSize()
	// Behind a shell's prompt the modes are its line editor's.
	if !inBackground() {
		p.Modes = &s.terminal.cooked
	}
}

// close delivers the rest of the task's output and restores the terminal.
func (s *stdio) close() {
	s.handedOver()
	for _, r := range s.relays {
		r.stop()
	}
	s.terminal.close()
}

// connectStdio is init's side. It returns the pty's master, if there is one.
func (p *plan) connectStdio(attr *syscall.ProcAttr) (masters []int, err error) {
	// The host's /dev/null is on a writable mount, where root could change its mode.
	for fd := range attr.Files {
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == unix.Mkdev(1, 3) {
			null, err := unix.Open("/dev/null", unix.O_RDWR|unix.O_CLOEXEC, 0)
			if err != nil {
				return nil, fmt.Errorf("opening /dev/null: %w", err)
			}
			attr.Files[fd] = uintptr(null)
		}
	}
	if !p.OnPTY[0] {
		return nil, nil
	}
	master, slave, err := p.openControllingPTY()
	if err != nil {
		return nil, fmt.Errorf("making the task's terminal: %w", err)
	}
	for fd, on := range p.OnPTY {
		if on {
			attr.Files[fd] = uintptr(slave)
		}
	}
	attr.Sys.Foreground, attr.Sys.Ctty = true, slave
	return []int{master}, nil
}
