package sandbox

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// do is the command that the tests confine. A step is "VERB A B", where B may
// hold spaces and A variables. It must succeed, or with "!" before it fail.
func do(steps []string) (status int) {
	for _, step := range steps {
		text, denied := strings.CutPrefix(step, "!")
		words := append(strings.SplitN(text, " ", 3), "", "")
		err := act(words[0], os.ExpandEnv(words[1]), words[2])
		if denied != (err != nil) {
			fmt.Fprintf(os.Stderr, "step %q: %v\n", step, err)
			status = 1
		}
	}
	return status
}

func act(verb, a, b string) error {
	n, _ := strconv.Atoi(a)
	switch verb {
	case "write":
		_ = os.MkdirAll(filepath.Dir(a), 0o755) // the write fails if this matters
		return os.WriteFile(a, []byte(b), 0o755)
	case "read": // and find b
		text, err := os.ReadFile(a)
		if err == nil && !strings.Contains(string(text), b) {
			return fmt.Errorf("read %q", text)
		}
		return err
	case "print":
		text, err := os.ReadFile(a)
		os.Stdout.Write(text)
		return err
	case "list":
		for _, entry := range list(a, -1) {
			fmt.Print(entry.Name(), " ")
		}
	case "see":
		_, err := os.Stat(a)
		return err
	case "open": // for writing, which changes nothing yet
		_, err := unix.Open(a, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		return err
	case "stuff": // a pipe, if it has room
		fd, err := unix.Open(a, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		_, _ = unix.Write(fd, []byte("task"))
		return err
	case "truncate":
		return os.Truncate(a, 0)
	case "chmod":
		mode, _ := strconv.ParseUint(b, 8, 32)
		return unix.Chmod(a, uint32(mode))
	case "rename":
		return unix.Rename(a, b)
	case "remove":
		return os.Remove(a)
	case "link":
		return os.Link(a, b)
	case "symlink":
		return os.Symlink(a, b)
	case "listen":
		listener, err := net.Listen("unix", a)
		held = append(held, listener)
		return err
	case "dial":
		conn, err := net.Dial("unix", a)
		if err == nil {
			_, err = io.WriteString(conn, b)
			conn.Close()
		}
		return err
	case "sendto": // from one of a pair
		kind, _ := strconv.Atoi(b)
		pair, err := unix.Socketpair(unix.AF_UNIX, kind, 0)
		if err != nil {
			return err
		}
		return unix.Sendto(pair[0], []byte("task"), 0, &unix.SockaddrUnix{Name: a})
	case "syscall": // a gives the errno, b the number and arguments
		var args [4]uintptr
		_, _ = fmt.Sscan(b, &args[0], &args[1], &args[2], &args[3])
		if _, _, errno := unix.Syscall(args[0], args[1], args[2], args[3]); int(errno) != n {
			return fmt.Errorf("errno %d (%w)", int(errno), errno)
		}
	case "inject":
		typed := byte('x')
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(n), unix.TIOCSTI, uintptr(unsafe.Pointer(&typed))); errno != 0 {
			return errno
		}
	case "signal":
		if a == "parent" {
			n = os.Getppid()
		}
		sig, _ := strconv.Atoi(b)
		return unix.Kill(n, unix.Signal(sig))
	case "catch":
		signal.Notify(caught, unix.Signal(n))
	case "caught":
		if sig := <-caught; sig != unix.Signal(n) {
			return fmt.Errorf("caught %v", sig)
		}
	case "await":
		for !exists(a) {
			time.Sleep(2 * time.Millisecond)
		}
	case "hang":
		time.Sleep(time.Hour)
	case "exit":
		os.Exit(n)
	case "say":
		_, err := io.WriteString(os.NewFile(uintptr(dup(n)), ""), b)
		return err
	case "flood":
		fmt.Print(strings.Repeat("x", n))
	case "line":
		var word string
		_, err := fmt.Scanln(&word)
		fmt.Println("got", word)
		return err
	case "size":
		size := windowSize()
		fmt.Printf("size %dx%d\n", size.Col, size.Row)
	case "env":
		fmt.Println(strings.Join(os.Environ(), "\n"))
	case "is":
		var stat unix.Stat_t
		if err := unix.Fstat(n, &stat); err != nil || strconv.Itoa(int(stat.Mode&unix.S_IFMT)) != b {
			return fmt.Errorf("mode %o: %w", stat.Mode, err)
		}
	case "run": // a is the program; b its arguments, between bars
		return child(a, strings.Split(b, "|")...).Run()
	case "subtask":
		return child("papd", "call", b).Run()
	case "daemonize":
		cmd := exec.Command("/proc/self/exe", "do", "hang")
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		err := cmd.Start()
		if err == nil {
			err = os.WriteFile(a, []byte(strconv.Itoa(cmd.Process.Pid)), 0o644)
		}
		return err
	case "alive":
		pid, err := os.ReadFile(a)
		if err != nil {
			panic(err)
		}
		_, err = os.Stat("/proc/" + string(pid))
		return err
	case "userns": // takes steps with every capability in new namespaces
		cmd := child("papd", append([]string{"do"}, strings.Split(b, "|")...)...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP}
		mapOwnUser(cmd.SysProcAttr)
		return cmd.Run()
	case "mount":
		return unix.Mount("none", a, b, 0, "")
	case "unmount":
		return unix.Unmount(a, unix.MNT_DETACH)
	default:
		panic(errors.New("unknown step " + verb))
	}
	return nil
}

var (
	held   []net.Listener
	caught = make(chan os.Signal, 8)
)

func dup(fd int) int {
	fd, _ = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
	return fd
}

func child(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd
}
