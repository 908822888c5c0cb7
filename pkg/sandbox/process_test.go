package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestStatus(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		f.finish(f.probe("exit 7"), 7)
		f.finish(f.probe("signal 0 9"), 137)
		f.contains(f.finish(f.command("no-such-program"), 127), `"no-such-program": command not found`)
		f.finish(f.command("./no-such-program"), 127)
		f.must(os.Chmod(f.write(f.dir+"/data", "text"), 0o644))
		f.contains(f.finish(f.command("./data"), 126), "permission denied")
		f.contains(f.finish(f.command(), statusFailed), "no command")
	})
}

func TestIdentity(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		const none = "\t0000000000000000\n"
		groups := "Groups:\t \n"
		if f.uid == 0 {
			f.User.Groups, groups = []uint32{7001, 7002}, "Groups:\t7001 7002 \n"
		}
		ids := strings.Repeat(fmt.Sprint("\t", f.user), 4)
		f.contains(f.expect("print /proc/self/status", "print /proc/self/cgroup", "write made x"),
			"Uid:"+ids, "Gid:"+ids, groups, "NoNewPrivs:\t1", "Seccomp:\t2", "0::/"+filepath.Base(f.Cgroup)+"\n",
			"CapInh:"+none, "CapPrm:"+none, "CapEff:"+none, "CapBnd:"+none, "CapAmb:"+none)
		var stat unix.Stat_t
		if f.must(unix.Stat(f.dir+"/made", &stat)); stat.Uid != f.user {
			f.Errorf("the task's file belongs to uid %d", stat.Uid)
		}
	})
}

func TestNoStartOutsideTheCgroup(t *testing.T) {
	f := newFixture(t, asUser)
	f.Ticket = "evil"
	f.refuses("unknown ticket")
	f.Ticket, f.env = goodTicket, []string{"PAPD_SOCKET=" + f.root + "/none"}
	f.refuses("entering the task")
	f.User.UID = 0
	f.refuses("only root")

	f = newFixture(t, bySudo)
	f.User.UID = 1<<32 - 1
	f.refuses("uid 4294967295")
	f.User.UID, f.Cgroup = testUID, f.Cgroup+"/none"
	f.refuses("the task's cgroup")
}

func TestEnvironment(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		f.env = append(f.env, "API_KEY=secret", "LD_PRELOAD=", "TERM=vt100", "LC_ALL=C", "TZ=UTC", "SSL_CERT_FILE=/ca.pem")
		f.PassEnv, f.SetEnv = []string{"TZ", "UNSET", "A=b=c"}, map[string]string{"B": "2", "PAPD_TASK": "other"}
		want := []string{
			"A=b=c", "B=2", "HOME=/run/task/home", "LC_ALL=C", "LOGNAME=tester", "PAPD_TASK=t1", "PATH=/run/task/bin:/usr/bin:/bin",
			"PWD=" + f.dir, "SHELL=/bin/sh", "SSL_CERT_FILE=/ca.pem", "TERM=vt100", "TMPDIR=/tmp", "TZ=UTC", "USER=tester",
		}
		if got := strings.Fields(f.expect("env", "!read /proc/1/environ")); !slices.Equal(got, want) {
			f.Errorf("got %q\nwant %q", got, want)
		}
	})
}

func TestOutsidersAreOutOfReach(t *testing.T) {
	eachKernel(t, func(f *fixture) {
		outsider := f.begin(f.process(f.user, self, "do", "write ready x", "await over", "exit 3"))
		pid := strconv.Itoa(outsider.Process.Pid)
		f.expect("!signal "+pid+" 9", "!see /proc/"+pid, "signal 0 0", "open /proc/self/mem",
			"!open /proc/1/mem", "!see /proc/1/root/tmp", "!see /proc/1/fd/3",
			fmt.Sprint("syscall ", int(unix.EPERM), " ", unix.SYS_PTRACE, " ", unix.PTRACE_SEIZE, " 1"))
		f.write(f.dir+"/over", "x")
		f.ends(outsider, 3)
	})
}

func TestRootStaysConfined(t *testing.T) {
	f := newFixture(t, asRoot)
	device := f.dir + "/null"
	f.must(unix.Mknod(device, unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))))
	// Each path is only opened, and each mode is the one that the file has.
	f.expect("open /dev/null", "open /proc/self/oom_score_adj", "!open "+device, "!chmod /dev/null 666", "!chmod /proc/self/fd/0 666",
		"!open /proc/sys/kernel/shmmax", "!chmod /proc/version 444", "!see "+f.Cgroup, "!open "+f.Cgroup+"/cgroup.procs",
		"!mount /tmp tmpfs", "!unmount /tmp")
	f.contains(f.expect("list /dev"), "null", "pts", "shm")
	if devices := strings.Fields(f.expect("list /dev")); len(devices) != 13 {
		t.Errorf("/dev holds %q", devices)
	}
}

func TestUserNamespacesGiveNothing(t *testing.T) {
	for _, c := range []caller{bySudo, asUser} {
		f := newFixture(t, c)
		secret := f.write(f.home+"/.aws/credentials", "key")
		f.expect("userns - write inside x|!mount /tmp cgroup2|!unmount " + f.home + "/.aws|!read " + secret + "|!write " + f.home + "/out x")
		f.holds(f.dir+"/inside", "x")
		f.holds(f.home+"/out", "")
	}
}

func TestSystemCalls(t *testing.T) {
	eachKernel(t, func(f *fixture) {
		var steps []string
		gives := func(errno unix.Errno, call ...any) {
			steps = append(steps, fmt.Sprint("syscall ", int(errno), " ", fmt.Sprint(call...)))
		}
		gives(0, unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM)
		gives(0, unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE)
		gives(unix.EPROTONOSUPPORT, unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_USERSOCK)
		for _, family := range []int{unix.AF_VSOCK, unix.AF_PACKET, unix.AF_ALG, unix.AF_TIPC, 1<<32 | unix.AF_VSOCK} {
			gives(unix.EAFNOSUPPORT, unix.SYS_SOCKET, family, unix.SOCK_STREAM)
		}
		// With these arguments the kernel's own answer would be another.
		for _, call := range []int{unix.SYS_IO_URING_SETUP, unix.SYS_CLONE3, x32Bit | unix.SYS_GETPID} {
			gives(unix.ENOSYS, call)
		}
		for _, call := range []int{unix.SYS_BPF, unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_PERF_EVENT_OPEN, unix.SYS_OPEN_TREE} {
			gives(unix.EPERM, call)
		}
		gives(unix.EPERM, unix.SYS_USERFAULTFD, 1)
		gives(unix.EBADF, unix.SYS_IOCTL, 999, unix.TCGETS)
		for _, request := range []int{unix.TIOCSTI, unix.TIOCLINUX, 1<<32 | unix.TIOCSTI} {
			gives(unix.EPERM, unix.SYS_IOCTL, 999, request)
		}
		f.expect(steps...)
	})
}

func TestSignalsAreForwarded(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		signals := []unix.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGWINCH}
		var catch, report []string
		for _, sig := range signals {
			catch = append(catch, fmt.Sprintf("catch %d", sig))
			report = append(report, fmt.Sprintf("caught %d", sig), fmt.Sprintf("write got%d x", sig))
		}
		task := f.begin(f.probe(slices.Concat(catch, []string{"write ready x"}, report)...))
		for _, sig := range signals {
			f.must(task.Process.Signal(sig))
			f.eventually(sig.String(), func() bool { return exists(fmt.Sprintf("%s/got%d", f.dir, sig)) })
		}
		f.ends(task, 0)
	})
}

func stopped(pid string) bool {
	status, _ := os.ReadFile("/proc/" + pid + "/status")
	return strings.Contains(string(status), "State:\tT")
}

func TestSuspend(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		task := f.probe("write ready x", "await over")
		task.SysProcAttr.Setpgid = true
		f.must(f.begin(task).Process.Signal(unix.SIGTSTP))
		f.eventually("both stop", func() bool {
			return stopped(strconv.Itoa(task.Process.Pid)) && slices.ContainsFunc(f.members(), stopped)
		})
		f.write(f.dir+"/over", "x")
		f.must(task.Process.Signal(unix.SIGCONT))
		f.ends(task, 0)
	})
}

func TestTaskEnds(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		empty := func() bool { return len(f.members()) == 0 }
		f.expect("daemonize pid")
		f.eventually("the command's children end with it", empty)

		task := f.begin(f.probe("daemonize pid", "write ready x", "hang"))
		if members := f.members(); len(members) != 3 {
			f.Errorf("the cgroup holds %q, want init, the command and its child", members)
		}
		f.must(task.Process.Kill())
		f.ends(task, -1)
		f.eventually("the task ends with papd run", empty)

		f.must(os.Remove(f.dir + "/ready"))
		task = f.begin(f.probe("write ready x", "hang"))
		f.must(os.WriteFile(f.Cgroup+"/cgroup.kill", []byte("1"), 0))
		f.ends(task, statusKilled)
	})
}

func TestDeadline(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		f.Lifetime = 300 * time.Millisecond
		f.finish(f.probe("catch 15", "hang"), statusTimedOut)
		f.Lifetime = -time.Second
		f.finish(f.probe("write late x"), statusTimedOut)
		f.holds(f.dir+"/late", "")
	})
}

func TestProbe(t *testing.T) {
	present := map[string]bool{"ABI 3": kernelABI >= 3, "ABI 6": kernelABI >= 6, "ABI 9": kernelABI >= 9}
	features := Probe()
	for _, feature := range features {
		want := true
		for abi, has := range present {
			want = want && (has || !strings.Contains(feature.Name, abi))
		}
		if feature.Present != want || feature.Without == "" {
			t.Errorf("%+v: want present = %v", feature, want)
		}
	}
	if len(features) != 7 {
		t.Errorf("got %d features", len(features))
	}
}

// BenchmarkRun runs the host's true as an unprivileged user, in a repository.
func BenchmarkRun(b *testing.B) {
	for _, directories := range []int{0, 20000} {
		b.Run(fmt.Sprint(directories, "-directories"), func(b *testing.B) {
			f := newFixture(b, bySudo)
			f.repository(f.dir)
			f.write(f.home+"/.ssh/known_hosts", "host key")
			f.write(f.home+"/.gitconfig", "[user]\nname = Tester")
			for i := range directories {
				f.mkdir(fmt.Sprintf("%s/%d/%d", f.dir, i%100, i))
			}
			f.settle()
			b.Chdir(f.dir)
			f.Command = []string{"true"}
			for b.Loop() {
				if result, err := Run(f.Spec); err != nil || result.Status != 0 {
					b.Fatal(result, err)
				}
			}
		})
	}
}
