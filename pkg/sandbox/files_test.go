package sandbox

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestWrites(t *testing.T) {
	eachKernel(t, func(f *fixture) {
		kept, cache, log := f.write(f.home+"/notes", "kept"), f.mkdir(f.home+"/cache"), f.write(f.home+"/log", "old")
		f.symlink(kept, f.dir+"/link")
		f.Write = []string{".", "~/cache", log, "absent"}
		out := f.expect("write a/file x", "write b/other x", "rename a/file b/file", "write "+cache+"/file x", "write "+log+" new",
			"read "+kept+" kept", "!write "+kept+" x", "!write link x", "!truncate "+kept, "!chmod "+kept+" 777", "!remove "+kept,
			"!link "+kept+" hard", "!write "+f.home+"/new x", "!write ../new x")
		f.contains(out, `absent" does not exist`)
		for path, text := range map[string]string{
			f.dir + "/b/file": "x", cache + "/file": "x", log: "new", kept: "kept", f.home + "/new": "", f.root + "/new": "",
		} {
			f.holds(path, text)
		}
	})
}

func TestHostFIFO(t *testing.T) {
	eachKernel(t, func(f *fixture) {
		for path, want := range map[string]string{f.dir + "/fifo": "task", f.home + "/fifo": ""} {
			f.must(unix.Mkfifo(path, 0o666))
			reader, err := unix.Open(f.give(path), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
			f.must(err)
			_ = f.probe("write " + path + " task").Run()
			got := make([]byte, 8)
			if n, _ := unix.Read(reader, got); string(got[:max(n, 0)]) != want {
				f.Errorf("%s delivered %q, want %q", path, got, want)
			}
			unix.Close(reader)
		}
	})
}

func TestPrivateDirectories(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		for _, dir := range []string{"/tmp", "/var/tmp", "/dev/shm", "/run"} {
			if exists(dir) {
				host := f.tempDir(dir)
				f.expect("!see "+host, "write "+host+"/file x", "read "+host+"/file x")
				f.holds(host+"/file", "")
			}
		}
		f.expect("write $HOME/.cache/file x", "write $TMPDIR/file x")
		if out := f.expect("list $HOME", "list /tmp"); out != "" {
			f.Errorf("the next task found %s", out)
		}
	})
}

func TestPathsUnderTmp(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		parent := f.tempDir("/tmp")
		f.dir = f.mkdir(parent + "/work \n é")
		sibling, extra := f.write(parent+"/sibling", "x"), f.tempDir("/run")
		binary, err := os.ReadFile(self)
		f.must(err)
		program := f.symlink(f.write(parent+"/real/program", string(binary)), parent+"/bin/program")
		f.Write = []string{".", extra}
		f.finish(f.command(program, "do", "write file x", "write "+extra+"/file x", "!see "+sibling, "!open "+program, "run papd do"), 0)
		f.holds(f.dir+"/file", "x")
		f.holds(extra+"/file", "x")

		f.Write = nil
		f.expect("read file x", "!write file y", "write /tmp/file x")
		f.holds(f.dir+"/file", "x")
	})
}

func TestSpecialWorkingDirectories(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		f.dir = "/"
		f.expect("!write "+f.home+"/file x", "write /tmp/file x")
		f.holds(f.home+"/file", "")

		f.dir, f.Write = "/tmp", nil
		host := f.write(f.tempDir("/tmp")+"/file", "host")
		f.contains(f.expect("read "+host+" host", "!write "+host+" x", "write $TMPDIR/file x"), "shares the host's /tmp")
	})
}

func TestBadPaths(t *testing.T) {
	for name, set := range map[string]func(*fixture){
		"can't be made writable": func(f *fixture) { f.Write = []string{"/"} },
		"/proc/sys can't":        func(f *fixture) { f.Write = []string{"/proc/sys"} },
		"leads out of":           func(f *fixture) { f.Write = []string{filepath.Base(f.symlink(f.home, f.dir+"/out"))} },
		"too many levels":        func(f *fixture) { f.Hide = []string{f.symlink("loop", f.dir+"/loop")} },
		"/a\ufffd[2J":            func(f *fixture) { f.Secret = []string{f.mkdir(f.dir + "/a\x1b[2J")}; f.Write = f.Secret },
		"hide everything":        func(f *fixture) { f.Hide = []string{"/"} },
		"is hidden from it":      func(f *fixture) { f.Write = []string{f.mkdir(f.home + "/.ssh/keys")} },
		"can't work in":          func(f *fixture) { f.Secret = []string{f.root} },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, bySudo)
			set(f)
			f.refuses(name)
		})
	}
}

func TestHidden(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		callerHome := f.mkdir(f.root + "/caller")
		f.env = append(f.env, "HOME="+callerHome)
		f.symlink(f.mkdir(f.home+"/dotfiles/aws"), f.home+"/.aws")
		f.symlink("/dev/null", f.home+"/.bash_history")
		f.Hide, f.Secret = []string{"config/prod/.env", "~/diary", "absent"}, append(f.Secret, f.root+"/state")
		secrets := []string{
			f.home + "/.ssh/id_ed25519", f.home + "/.netrc", f.home + "/.config/gh/hosts.yml", f.home + "/dotfiles/aws/credentials",
			callerHome + "/.kube/config", f.dir + "/config/prod/.env", f.home + "/diary/today", f.root + "/state/log",
		}
		steps := []string{
			"read " + f.write(f.home+"/.config/editor", "plain") + " plain", "write config/prod/other x", "write /dev/null x",
			"!rename config moved", "!rename config/prod config/moved", "!remove " + f.home + "/.aws",
			"!rename " + f.home + "/dotfiles " + f.home + "/moved", "!dial " + f.Secret[0] + " " + goodTicket,
		}
		for _, path := range secrets {
			f.write(path, "secret")
			steps = append(steps, "!read "+path, "!write "+path+" x", "!chmod "+path+" 644", "!link "+path+" hard", "!remove "+path)
		}
		for _, f.Write = range [][]string{{"."}, {f.root}} {
			f.expect(steps...)
			for _, path := range secrets {
				f.holds(path, "secret")
			}
		}
	})
}

func TestProjectInHiddenHome(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		f.dir, f.Hide = f.mkdir(f.home+"/src/project"), []string{"~"}
		f.write(f.home+"/.gitconfig", "[user]\nname = Tester")
		f.write(f.home+"/.ssh/known_hosts", "host key")
		f.expect("write file x", "!see "+f.write(f.home+"/src/other", "x"), "!see $HOME/.gitconfig", "!see "+f.home+"/.ssh/known_hosts")
		f.holds(f.dir+"/file", "x")
	})
}

func TestHomeSettings(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		hosts := f.write(f.home+"/.ssh/known_hosts", "host key")
		f.write(f.home+"/.netrc", "[secret]\nkey = 1")
		f.write(f.home+"/more", "[user]\nemail = tester@example.com")
		f.write(f.home+"/.gitconfig", "\ufeff[User]\r\nName = Tester\r\n[include]\r\npath = more\r\npath = ~/.netrc\r\n")
		f.expect("read "+hosts+" host key", "read $HOME/.ssh/known_hosts host key", "!write "+hosts+" x",
			`read $HOME/.gitconfig name = "Tester"`, "read $HOME/.gitconfig tester@", "!read $HOME/.gitconfig secret")
		f.Hide = []string{"~/.ssh"}
		f.expect("!see "+hosts, "!see $HOME/.ssh")
	})
}

func TestRootCopiesOnlyWhatTheUserCanRead(t *testing.T) {
	f := newFixture(t, bySudo)
	private := f.root + "/private"
	f.must(os.WriteFile(private, []byte("[secret]\nkey = 1"), 0o600))
	f.symlink(private, f.home+"/.gitconfig")
	f.symlink(private, f.home+"/.ssh/known_hosts")
	f.expect("!see $HOME/.gitconfig", "!see $HOME/.ssh/known_hosts")
	f.give(private)
	f.expect("see $HOME/.gitconfig", "see $HOME/.ssh/known_hosts")
}

// unshared runs test on a thread that has a new namespace, as its children will.
func (f *fixture) unshared(namespace int, test func()) {
	done := make(chan struct{})
	go func() {
		_ = onSpareThread(func() error {
			defer close(done) // also after Fatal
			f.must(unix.Unshare(namespace))
			test()
			return nil
		})
	}()
	<-done
}

func (f *fixture) withMounts(test func()) {
	f.unshared(unix.CLONE_NEWNS, func() {
		f.must(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
		test()
	})
}

func TestNameResolutionFiles(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		run := f.tempDir("/run")
		f.write(f.root+"/etc/hosts", "127.0.0.1 localhost\r\n10.1.2.3 db.example\r\n::1 six\r\n")
		f.symlink(".."+f.write(run+"/resolv.conf", "nameserver 127.0.0.53"), f.root+"/etc/resolv.conf")
		f.withMounts(func() {
			f.must(unix.Mount(f.root+"/etc", "/etc", "", unix.MS_BIND, ""))
			f.expect("read /etc/hosts localhost", "read /etc/hosts six", "!read /etc/hosts db.example",
				"read /etc/resolv.conf nameserver", "!see "+f.write(run+"/other", "x"))
		})
	})
}

func TestSubmounts(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		outside, inside, cgroups := f.mkdir(f.home+"/disk"), f.mkdir(f.dir+"/disk"), f.mkdir(f.dir+"/cgroups")
		f.withMounts(func() {
			f.must(mountTmpfs("disk", outside, "mode=777"))
			f.must(mountTmpfs("disk", inside, "mode=777"))
			f.must(unix.Mount(f.Cgroup, cgroups, "", unix.MS_BIND, ""))
			f.expect("write disk/file x", "!write "+outside+"/file x", "!see cgroups/cgroup.procs")
			f.holds(inside+"/file", "x")
			f.holds(outside+"/file", "")
		})
	})
}

func TestResolveAgreesWithTheStandardLibrary(t *testing.T) {
	f := newFixture(t, asRoot)
	f.write(f.dir+"/a/b/file", "x")
	f.symlink("a/b", f.dir+"/down")
	f.symlink(f.dir+"/down/..", f.dir+"/a/b/up")
	names := []string{"a", "b", "file", "down", "up", "..", ".", "none"}
	for i := range 8 * 8 * 8 * 8 {
		path := strings.Join([]string{f.dir, names[i%8], names[i/8%8], names[i/64%8], names[i/512]}, "/")
		want, err := filepath.EvalSymlinks(path)
		if got, ok := existing(path); ok != (err == nil) || ok && got.real != want {
			t.Fatalf("%s: got %+v, want %q (%v)", path, got, want, err)
		}
	}
}

func FuzzHostTables(f *testing.F) {
	f.Add("36 27 0:32 / /a\\040b rw,relatime shared:1 - tmpfs tmpfs rw\n")
	f.Add("127.0.0.1 localhost\n10.0.0.1 db\n")
	f.Fuzz(func(t *testing.T, text string) {
		if mounts := parseMountTable(text); len(mounts) > strings.Count(text, " - ") {
			t.Errorf("%d mounts", len(mounts))
		}
		if kept := loopbackLines(text); loopbackLines(kept) != kept {
			t.Errorf("%q is not stable", kept)
		}
	})
}
