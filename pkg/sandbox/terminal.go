package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// A terminal joins the caller's terminal to the task's pty. A nil one does nothing.
type terminal struct {
	cooked unix.Termios
	master int
	output *relay
	// input and saved are set while the terminal is raw.
	input *relay
	saved *term.State
	// suspendTyped is set if the last input held the suspend character.
	suspendTyped atomic.Bool
}

// openTerminal returns nil unless standard input and output are terminals.
func openTerminal() *terminal {
	modes, err := unix.IoctlGetTermios(0, unix.TCGETS)
	if err != nil || !term.IsTerminal(1) {
		return nil
	}
	return &terminal{cooked: *modes}
}

func inBackground() bool {
	group, err := unix.IoctlGetUint32(0, unix.TIOCGPGRP)
	return err == nil && int(group) != unix.Getpgrp()
}

func windowSize() unix.Winsize {
	if size, err := unix.IoctlGetWinsize(1, unix.TIOCGWINSZ); err == nil {
		return *size
	}
	return unix.Winsize{}
}

func (t *terminal) attach(master int) error {
	output := &relay{from: master, to: 1, drain: true}
	err := unix.SetNonblock(master, true)
	if err == nil {
		err = output.start()
	}
	if err != nil {
		return fmt.Errorf("relaying the task's terminal: %w", err)
	}
	t.master, t.output = master, output
	t.resume()
	return nil
}

// resume catches up with what changed while papd run was not looking.
func (t *terminal) resume() {
	if t != nil {
		size := windowSize()
		_ = unix.IoctlSetWinsize(t.master, unix.TIOCSWINSZ, &size) // fails once the task has ended
		t.takeIfForeground()
	}
}

// takeIfForeground makes the terminal raw and relays its input. A background
// job leaves both to the shell.
func (t *terminal) takeIfForeground() {
	if t.input != nil || inBackground() {
		return
	}
	saved, err := term.MakeRaw(0)
	if err != nil {
		return // hung up
	}
	input := &relay{from: 0, to: t.master, saw: func(typed []byte) {
		t.suspendTyped.Store(bytes.IndexByte(typed, t.cooked.Cc[unix.VSUSP]) >= 0)
	}}
	if input.start() != nil {
		_ = term.Restore(0, saved)
		return // until the next poll
	}
	t.input, t.saved = input, saved
}

// detach gives the terminal back. It reports whether the user has just typed
// Ctrl-Z: only then may a task that stops take the rest of the job with it.
func (t *terminal) detach() bool {
	if t == nil || t.input == nil {
		return false
	}
	t.input.stop()
	t.input = nil
	_ = term.Restore(0, t.saved) // fails if it has hung up
	return t.suspendTyped.Swap(false)
}

func (t *terminal) close() {
	if t != nil && t.output != nil {
		t.output.stop()
		t.detach()
		unix.Close(t.master)
	}
}

// openControllingPTY makes a pty like the caller's terminal for init's session.
// The command is a job in that session, not its leader, or Ctrl-Z couldn't stop it.
func (p *plan) openControllingPTY() (master, slave int, err error) {
	if master, slave, err = openPTY(); err != nil {
		return -1, -1, err
	}
	if p.SwitchUser {
		err = unix.Fchown(slave, int(p.User.UID), int(p.User.GID))
	}
	if err == nil && p.Modes != nil {
		err = unix.IoctlSetTermios(slave, unix.TCSETS, p.Modes)
	}
	return master, slave, errors.Join(err,
		unix.IoctlSetWinsize(slave, unix.TIOCSWINSZ, &p.Window),
		unix.IoctlSetInt(slave, unix.TIOCSCTTY, 0))
}

func openPTY() (master, slave int, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	if master, err = unix.Open("/dev/ptmx", flags, 0); err != nil {
		return -1, -1, err
	}
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return -1, -1, err
	}
	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags)
	if errno != 0 {
		return -1, -1, errno
	}
	return master, int(peer), nil
}
