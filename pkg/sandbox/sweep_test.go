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

// repository makes what git takes for one, and returns its git directory.
func (f *fixture) repository(tree string) string { return f.gitDir(tree + "/.git") }

const plainConfig = "[core]\n\tbare = false\n"

func (f *fixture) gitDir(dir string) string {
	f.write(dir+"/HEAD", "ref: refs/heads/main\n")
	f.write(dir+"/config", plainConfig)
	f.write(dir+"/hooks/pre-push", "the user's")
	f.mkdir(dir + "/objects")
	return dir
}

// settle lets the clock that stamps files move on, so that they predate the task.
func (f *fixture) settle() {
	now := time.Now().UnixNano()
	f.eventually("the coarse clock ticks", func() bool {
		var coarse unix.Timespec
		return unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &coarse) == nil && coarse.Nano() > now
	})
}

// plant returns the steps that make a repository with a hook.
func plant(gitDir string) []string {
	return []string{"write " + gitDir + "/HEAD x", "write " + gitDir + "/objects/x x", "write " + gitDir + "/hooks/pre-commit planted"}
}

func TestExistingRepositoryIsPinned(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		git := f.repository(f.dir)
		config := plainConfig + "hooksPath = tools/hooks\n[include]\npath = ../shared.config\n[includeIf \"onbranch:x\"]\npath = ../local.config\n"
		f.write(git+"/config", config)
		f.symlink("../../scripts/check", git+"/hooks/pre-commit")
		f.write(f.gitDir(git+"/modules/lib/a")+"/config", "[core]\nworktree = ../../../../lib/a\n")
		f.write(git+"/worktrees/w/HEAD", "x")
		frozen := map[string]string{
			".git/config": config, ".git/hooks/pre-push": "the user's", "scripts/check": "x", "tools/hooks/pre-push": "x",
			"shared.config": "#", ".git/modules/lib/a/hooks/pre-push": "the user's", "lib/a/.git": "gitdir: ../../.git/modules/lib/a\n",
			".git/worktrees/w/commondir": "../..\n", ".git/worktrees/w/gitdir": f.dir + "/trees/w/.git\n",
			"trees/w/.git": "gitdir: " + git + "/worktrees/w\n",
			f.repository(f.dir + "/child")[len(f.dir)+1:] + "/config": plainConfig,
		}
		steps := []string{
			"write .git/index x", "write .git/modules/lib/a/index x", "write scripts/other x", "!write .git/hooks/post-commit x",
			"write .git/commondir ../evil", "write local.config planted",
		}
		for path, text := range frozen {
			if f.write(f.dir+"/"+path, text); !strings.HasSuffix(path, "/gitdir") {
				steps = append(steps, "!write "+path+" planted", "!remove "+path)
			}
		}
		for _, dir := range []string{".git", ".git/hooks", ".git/modules", ".git/modules/lib/a", "tools", "scripts", "lib"} {
			steps = append(steps, "!rename "+dir+" "+dir+"-moved")
		}
		f.contains(f.expect(steps...), `commondir" to "commondir.papd-disabled"`, "local.config")
		for path, text := range frozen {
			f.holds(f.dir+"/"+path, text)
		}
		f.holds(git+"/index", "x")
		f.holds(git+"/commondir", "")
		f.holds(f.dir+"/local.config", "")
	})
}

func TestSweep(t *testing.T) {
	eachKernel(t, func(f *fixture) {
		old, outside := f.repository(f.dir+"/a/b/old"), f.repository(f.home+"/outside")
		f.settle()
		const remote = "[remote \"origin\"]\n\turl = \"ssh://[::1]/repo\"\n"
		out := f.expect(slices.Concat(
			plant("a/b/new/.git"), plant("bare"), plant("locked/.git"), plant(old), plant("linked/.git")[:2], plant("sub/.git/modules/m"),
			[]string{
				"write a/b/new/.git/config " + remote + "[Core] FSMonitor = ./run",
				"write a/b/new/.git/hooks/pre-push.sample x", "write bare/config " + remote, "write bare/hooks/pre-commit.papd-disabled/x x",
				"chmod locked/.git/hooks 0", "chmod locked/.git 500", "chmod locked 100",
				"symlink " + outside + "/hooks linked/.git/hooks", "write pointer/.git gitdir: " + outside,
				"write sub/.git/modules/m/config [broken",
			})...)
		for _, gitDir := range []string{"a/b/new/.git", "bare", "locked/.git", "a/b/old/.git", "sub/.git/modules/m"} {
			f.holds(f.dir+"/"+gitDir+"/hooks/pre-commit", "")
		}
		f.contains(out, "core.fsmonitor", "can't be read as git settings")
		f.holds(f.dir+"/a/b/new/.git/hooks/pre-commit"+disabledSuffix, "planted")
		f.holds(f.dir+"/a/b/new/.git/hooks/pre-push.sample", "x")
		f.holds(f.dir+"/a/b/new/.git/config", remote)
		f.holds(f.dir+"/bare/config"+disabledSuffix, "")
		f.holds(f.dir+"/linked/.git/hooks/pre-push", "")
		f.holds(old+"/hooks/pre-push", "the user's")
		f.holds(outside+"/hooks/pre-push", "the user's")
	})
}

func TestSweepBelowAClosedDirectory(t *testing.T) {
	f := newFixture(t, bySudo)
	f.must(os.Chown(f.root, 0, 0))
	f.must(os.Chmod(f.root, 0o700))
	f.expect(append(plant("new/.git"), "chmod . 0")...)
	f.holds(f.dir+"/new/.git/hooks/pre-commit"+disabledSuffix, "planted")
}

func TestSweepJudgesValues(t *testing.T) {
	s := &sweeper{plan: &plan{Write: []string{base}, User: User{Home: base + "/home"}}}
	for text, want := range map[string]bool{
		"[remote \"o\"] url = https://example.com/r": true, "[remote \"o\"] url = git@example.com:r": true,
		"[remote \"o\"] url = ext::sh -c [x": false, "[branch \"b\"] remote = -x": false, "[remote \"o\"] uploadpack = x": false,
		"[core] worktree = " + base + "/w": true, "[core] worktree = /etc": false, "[core] worktree = " + base + "/home": false,
	} {
		settings, err := parseGitConfig(text)
		if err != nil || s.hasInertValue(settings[0], base) != want {
			t.Errorf("%s: want inert = %v (%v)", text, want, err)
		}
	}
}

func TestSweepAfterAKill(t *testing.T) {
	for name, killed := range map[string][2]bool{"papd run": {true, false}, "cgroup": {false, true}, "both": {true, true}} {
		t.Run(name, func(t *testing.T) {
			eachCaller(t, func(f *fixture) {
				task := f.begin(f.probe(append(plant("new/.git"), "write ready x", "hang")...))
				if killed[0] && killed[1] {
					f.eventually("the standby has its plan", func() bool { return hasIdleStandby(task.Process.Pid) })
					f.must(task.Process.Signal(unix.SIGSTOP))
					f.eventually("papd run stops", func() bool { return stopped(strconv.Itoa(task.Process.Pid)) })
				}
				if killed[1] {
					f.must(os.WriteFile(f.Cgroup+"/cgroup.kill", []byte("1"), 0))
				}
				if killed[0] {
					f.must(task.Process.Kill())
				}
				_ = task.Wait()
				f.eventually("the hook is disabled", func() bool { return exists(f.dir + "/new/.git/hooks/pre-commit" + disabledSuffix) })
			})
		})
	}
}

// hasIdleStandby reports whether a child of pid is a standby whose runtime is up.
func hasIdleStandby(pid int) bool {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	return slices.ContainsFunc(processes, func(dir string) bool {
		command, _ := os.ReadFile(dir + "/cmdline")
		status, _ := os.ReadFile(dir + "/status")
		return string(command) == standbyName+"\x00" && strings.Contains(string(status), fmt.Sprintf("PPid:\t%d\n", pid)) &&
			strings.Contains(string(status), "State:\tS") && !strings.Contains(string(status), "Threads:\t1\n")
	})
}

func TestWritableHome(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		f.dir = f.home
		f.symlink("dotfiles/zshrc", f.home+"/.zshrc")
		frozen := []string{f.write(f.home+"/.bashrc", "kept"), f.write(f.home+"/dotfiles/zshrc", "kept"), f.write(f.home+"/.tool/rc", "kept")}
		f.Write = []string{".", "~/" + filepath.Base(f.mkdir(f.home+"/.cache"))}
		steps := []string{"write notes x", "write .cache/file x", "!remove .zshrc", "!rename dotfiles moved"}
		for _, path := range frozen {
			steps = append(steps, "!write "+path+" planted", "!remove "+path)
		}
		planted := []string{".profile", ".ssh/authorized_keys", ".gitconfig", ".config/git/config"}
		for _, name := range planted {
			steps = append(steps, "write "+name+" planted")
		}
		f.contains(f.expect(steps...), ".profile.papd-disabled")
		for _, path := range frozen {
			f.holds(path, "kept")
		}
		for _, name := range planted {
			f.holds(f.home+"/"+name, "")
		}
		f.holds(f.home+"/notes", "x")
	})
}

func TestNoticesAreBoundedText(t *testing.T) {
	f := newFixture(t, bySudo)
	steps := plant("\x1b[2J/.git")
	for i := range 3 * maxNotices {
		steps = append(steps, fmt.Sprintf("write \x1b[2J/.git/hooks/hook%d x", i))
	}
	if out := f.expect(steps...); strings.Contains(out, "\x1b") || strings.Count(out, "\n") != maxNotices+1 {
		t.Errorf("got %q", out)
	}
}
