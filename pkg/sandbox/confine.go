package sandbox

import (
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// onSpareThread runs f on a thread that ends with it, so that f can give up
// privileges that the rest of the process keeps.
func onSpareThread(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			done <- f()
			return
		}
		// The main thread never ends. Holding it sends the next try elsewhere.
		defer runtime.UnlockOSThread()
		done <- onSpareThread(f)
	}()
	return <-done
}

// confine restricts the calling thread, and so the command that it starts.
func (p *plan) confine(stdio []uintptr) error {
	rules, err := p.taskRules(stdio)
	if err != nil {
		return err
	}
	defer rules.close()
	if !p.Nested {
		if err := dropBoundingSet(); err != nil {
			return fmt.Errorf("dropping capabilities: %w", err)
		}
	}
	if err := p.becomeUser(0); err != nil {
		return err
	}
	if err := rules.enforce(); err != nil {
		return err
	}
	return installFilter(systemCallFilter(p.ABI))
}

// dropBoundingSet keeps uid 0 from regaining capabilities when it executes a program.
func dropBoundingSet() error {
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err == unix.EINVAL {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// becomeUser leaves the calling thread with the user's ids, and of root's
// capabilities only those in the mask keep. The wrappers in package syscall
// would change every thread.
func (p *plan) becomeUser(keep uint32) error {
	var kept [2]unix.CapUserData
	if p.SwitchUser {
		kept[0] = unix.CapUserData{Permitted: keep, Effective: keep}
		if err := unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0); err != nil {
			return err
		}
		uid, gid, groups := uintptr(p.User.UID), uintptr(p.User.GID), p.User.Groups
		_, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(groups)), uintptr(unsafe.Pointer(unsafe.SliceData(groups))), 0)
		if errno == 0 {
			_, _, errno = unix.RawSyscall(unix.SYS_SETRESGID, gid, gid, gid)
		}
		if errno == 0 {
			_, _, errno = unix.RawSyscall(unix.SYS_SETRESUID, uid, uid, uid)
		}
		// To the kernel the largest id means "no change".
		if errno == 0 && (uint32(unix.Geteuid()) != p.User.UID || uint32(unix.Getegid()) != p.User.GID) {
			errno = unix.EINVAL
		}
		if errno != 0 {
			return fmt.Errorf("becoming uid %d, gid %d: %w", uid, gid, errno)
		}
		// A change of ids resets this to the host's fs.suid_dumpable.
		if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
			return err
		}
	}
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &kept[0]); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	return unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
}
