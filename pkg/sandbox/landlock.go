package sandbox

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The Landlock ABI versions that bring something the sandbox uses.
const (
	abiFloor       = 2
	abiTruncate    = 3
	abiScopes      = 6
	abiPathSockets = 9
)

// highestABI lets tests stand in for an older kernel.
var highestABI = abiPathSockets

const (
	accessFile      = unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE
	accessDirectory = accessFile | unix.LANDLOCK_ACCESS_FS_REFER |
		unix.LANDLOCK_ACCESS_FS_REMOVE_DIR | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE |
		unix.LANDLOCK_ACCESS_FS_MAKE_DIR | unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_SYM |
		unix.LANDLOCK_ACCESS_FS_MAKE_SOCK | unix.LANDLOCK_ACCESS_FS_MAKE_FIFO
	accessDevices = unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK
	// Sockets that the task made itself need no rule.
	accessSocket = unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
)

func landlockABI() (int, error) {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0, fmt.Errorf("the sandbox needs Landlock: %w; add landlock to the kernel's lsm= parameter", errno)
	}
	if abi < abiFloor {
		return 0, fmt.Errorf("the sandbox needs Landlock ABI %d (Linux 6.1), and this kernel has %d", abiFloor, abi)
	}
	return min(int(abi), highestABI), nil
}

// A ruleset denies every write, and as much of the signals and sockets that
// lead outside as its ABI can, except where a rule allows it.
type ruleset struct {
	fd      int
	handled uint64
}

func newRuleset(abi int) (ruleset, error) {
	attr := unix.LandlockRulesetAttr{Handled_access_fs: accessDirectory | accessDevices}
	if abi < abiTruncate {
		attr.Handled_access_fs &^= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	if abi >= abiScopes {
		attr.Scoped = unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	if abi >= abiPathSockets {
		attr.Handled_access_fs |= accessSocket
	}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return ruleset{}, fmt.Errorf("creating Landlock rules: %w", errno)
	}
	return ruleset{fd: int(fd), handled: attr.Handled_access_fs}, nil
}

// taskRules returns the rules for a command with these standard streams.
func (p *plan) taskRules(stdio []uintptr) (ruleset, error) {
	r, err := newRuleset(p.ABI)
	if err != nil {
		return r, err
	}
	err = r.allowPaths(accessDirectory, slices.Concat(p.Write, p.Scratch)...)
	if err == nil {
		err = r.allowPaths(accessFile, "/proc", "/dev/pts", "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
	}
	if err == nil {
		err = r.allowPaths(accessSocket, p.Sockets...)
	}
	if err == nil && p.Harness {
		err = r.allowPaths(accessSocket, taskHarness)
	}
	// Opening /dev/stdout opens the file anew. Pipes take no rule and need none.
	for _, fd := range stdio {
		if err == nil && openForWriting(int(fd)) {
			if err = r.allow(int(fd), accessFile); errors.Is(err, unix.EBADFD) {
				err = nil
			}
		}
	}
	if err != nil {
		r.close()
	}
	return r, err
}

func (r ruleset) allowPaths(access uint64, paths ...string) error {
	for _, path := range paths {
		fd, err := openResolved(path)
		if err == nil {
			err = r.allow(fd, access)
			unix.Close(fd)
		}
		if err != nil {
			return fmt.Errorf("adding a Landlock rule for %q: %w", path, err)
		}
	}
	return nil
}

func (r ruleset) allow(fd int, access uint64) error {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		access &= accessFile | accessSocket
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: access & r.handled, Parent_fd: int32(fd)}
	_, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, uintptr(r.fd), unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// enforce restricts the calling thread alone.
func (r ruleset) enforce() error {
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(r.fd), 0, 0); errno != 0 {
		return fmt.Errorf("enforcing Landlock rules: %w", errno)
	}
	return nil
}

func (r ruleset) close() { unix.Close(r.fd) }
