//go:build amd64 || arm64

package sandbox

import (
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Offsets in the kernel's struct seccomp_data. The kernel reads only the low
// half of each argument that is looked at here, and so does the filter.
const (
	offsetNumber    = 0
	offsetArch      = 4
	offsetArguments = 16
)

const (
	x32Bit       = 0x40000000
	socketTypeOf = 0xf // masks SOCK_CLOEXEC and SOCK_NONBLOCK
)

// A filter is a piece of a classic BPF program.
type filter = []unix.SockFilter

// systemCallFilter refuses the calls that lead around the other protections.
func systemCallFilter(abi int) filter {
	arch := uint32(unix.AUDIT_ARCH_X86_64)
	if runtime.GOARCH == "arm64" {
		arch = unix.AUDIT_ARCH_AARCH64
	}
	allow, noFamily := verdict(unix.SECCOMP_RET_ALLOW), fail(unix.EAFNOSUPPORT)
	unixSocket, unixPair := allow, allow
	if abi < abiPathSockets {
		// Only a connected pair is sure to be the task's own, and a datagram
		// socket can send to any address even then.
		unixSocket = fail(unix.EACCES)
		unixPair = slices.Concat(
			argument(1), filter{{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: socketTypeOf}},
			when(allow, unix.SOCK_STREAM, unix.SOCK_SEQPACKET), fail(unix.EACCES))
	}
	return slices.Concat(
		load(offsetArch),
		filter{{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: arch, Jt: 1}}, verdict(unix.SECCOMP_RET_KILL_PROCESS),
		load(offsetNumber),
		filter{{Code: unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K, K: x32Bit, Jf: 1}}, fail(unix.ENOSYS),

		when(slices.Concat(argument(1), when(fail(unix.EPERM), unix.TIOCSTI, unix.TIOCLINUX), allow), unix.SYS_IOCTL),
		when(slices.Concat(
			argument(0),
			when(allow, unix.AF_INET, unix.AF_INET6),
			when(unixSocket, unix.AF_UNIX),
			when(slices.Concat(argument(2), when(allow, unix.NETLINK_ROUTE), fail(unix.EPROTONOSUPPORT)), unix.AF_NETLINK),
			noFamily,
		), unix.SYS_SOCKET),
		when(slices.Concat(argument(0), when(unixPair, unix.AF_UNIX), noFamily), unix.SYS_SOCKETPAIR),

		// Programs fall back from ENOSYS. io_uring makes sockets unseen by this
		// filter, and clone3 can start a process in another cgroup.
		when(fail(unix.ENOSYS), unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER, unix.SYS_CLONE3),
		when(fail(unix.EPERM),
			unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_SYSLOG,
			unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_KEYCTL,
			// Landlock stops mount, but not these ways to a file outside the task's view.
			unix.SYS_FSOPEN, unix.SYS_FSPICK, unix.SYS_OPEN_TREE, unix.SYS_OPEN_TREE_ATTR, unix.SYS_MOUNT_SETATTR,
			unix.SYS_OPEN_BY_HANDLE_AT),
		allow,
	)
}

// when runs body, which must end in a verdict, if the loaded word is among values.
func when(body filter, values ...uint32) filter {
	tests := make(filter, len(values))
	for i, value := range values {
		tests[i] = unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jt: uint8(len(values) - 1 - i)}
	}
	tests[len(tests)-1].Jf = uint8(len(body))
	return append(tests, body...)
}

func load(offset uint32) filter {
	return filter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}

func argument(n uint32) filter     { return load(offsetArguments + 8*n) }
func verdict(action uint32) filter { return filter{{Code: unix.BPF_RET | unix.BPF_K, K: action}} }
func fail(errno unix.Errno) filter { return verdict(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

// installFilter restricts the calling thread alone.
func installFilter(f filter) error {
	program := unix.SockFprog{Len: uint16(len(f)), Filter: &f[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return fmt.Errorf("installing the seccomp filter: %w", errno)
	}
	return nil
}
