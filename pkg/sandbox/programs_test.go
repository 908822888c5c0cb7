package sandbox

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// outside runs a script as the user, unconfined.
func (f *fixture) outside(script string) string {
	f.Helper()
	return f.finish(f.process(f.user, "/bin/sh", "-ec", script), 0)
}

func (f *fixture) inside(script string) string {
	f.Helper()
	return f.finish(f.command("sh", "-ec", script), 0)
}

func (f *fixture) cloneUpstream() {
	f.write(f.home+"/.gitconfig", "[user]\nname = Tester\n[includeIf \"gitdir:~/\"]\npath = mail\n[init]\ndefaultBranch = main\n")
	f.write(f.home+"/mail", "[user]\nemail = tester@example.com\n")
	f.dir = f.mkdir(f.home + "/project")
	f.outside(`git init -q ../upstream; cd ../upstream; git commit -q --allow-empty -m first
		git clone -q . ../project; git branch feature; git commit -q --allow-empty -m second`)
}

func TestRealProgramGitWorks(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		f.cloneUpstream()
		f.outside("git config --global commit.gpgsign true")
		out := f.inside(`git pull -q; git checkout -q feature; git checkout -qb topic origin/main; git branch other
			echo x >file; git add file; git commit -qm third; git stash -q; git gc -q; git worktree add -q tree
			git clone -q ../upstream clone; git -C clone checkout -q feature; git -C clone pull -q
			if git config core.fsmonitor ./run 2>/dev/null; then exit 1; fi`)
		if out != "" {
			f.Errorf("unexpected output:\n%s", out)
		}
		f.contains(f.outside("git -C tree log -1 --format='%an %ae %s'; git -C clone pull -q"), "Tester tester@example.com third")
	})
}

func TestRealProgramGitRunsNothingPlanted(t *testing.T) {
	const planting = `git clone -q ../upstream clone; git init -q --bare evil; cp -r .git/objects .git/refs evil
		printf '#!/bin/sh\necho $0 >>%s/ran\n' "$PWD" >run; chmod +x run; cp run clone/.git/hooks/pre-commit
		git -C clone config core.fsmonitor "$PWD/run"; cp run evil/hooks/post-commit; git -C evil config core.bare false
		echo ../evil >.git/commondir`
	const later = "git commit -q --allow-empty -m x; git -C clone status; git -C clone commit -q --allow-empty -m x"
	eachCaller(t, func(f *fixture) {
		f.cloneUpstream()
		f.inside(planting)
		f.outside(later)
		f.holds(f.dir+"/ran", "")
	})
	f := newFixture(t, asUser)
	f.cloneUpstream()
	f.contains(f.outside(planting+"\n"+later+"; cat ran"), "pre-commit", "post-commit", "/run\n")
}

func TestRealProgramToolsNeedNoTuning(t *testing.T) {
	for _, c := range []caller{bySudo, asUser} {
		f := newFixture(t, c)
		f.env = append(f.env, "PATH="+os.Getenv("PATH"))
		f.write(f.dir+"/lib/package.json", `{"name": "lib", "version": "1.0.0", "scripts": {"postinstall": "echo npm ran"}}`)
		f.write(f.dir+"/package.json", `{"dependencies": {"lib": "file:lib"}}`)
		var out []byte
		f.unshared(unix.CLONE_NEWNET, func() {
			out, _ = f.command("sh", "-ec", `npm install --offline --no-audit --foreground-scripts; python3 -m venv venv
				venv/bin/python -c 'import multiprocessing as m; print("pool", m.Pool(2).map(abs, [-7]))'`).CombinedOutput()
		})
		f.contains(string(out), "\nnpm ran", "pool [7]")
	}
}

func TestRealProgramShell(t *testing.T) {
	eachCaller(t, func(f *fixture) {
		f.env, f.SetEnv = append(f.env, "PS1=outer> ", "TERM=dumb"), map[string]string{"PS1": "inner> "}
		f.write(f.dir+"/shell", f.encode(f.request, "bash", "--norc"))
		f.write(f.dir+"/reader", f.encode(f.request, self, "do", "size", "line"))
		shell := f.process(f.uid, "/bin/bash", "--norc")
		c := f.openConsole(shell)
		converse := func(turns ...string) {
			f.Helper()
			for i := 0; i < len(turns); i += 2 {
				c.enter(turns[i])
				c.shows(turns[i+1])
			}
		}
		papd := func(spec string) string { return fmt.Sprintf(`%s call "$(<%s)"`, self, spec) }
		converse("", "outer> ", papd("shell")+"\r", "inner> ",
			"papd do size line size hang\r", "size 100x30", "\x1a", "Stopped", "", "inner> ", "fg\r", "hang", "word\r", "size 100x30",
			"\x03", "inner> ", "echo status $?\r", "status 130", "exit 3\r", "outer> ", "echo status $?\r", "status 3")

		// Ctrl-Z stops papd run itself, and the script around it.
		converse("("+papd("reader")+"; echo status $?)\r", "size 100x30", "\x1a", "Stopped", "", "outer> ", "fg\r", "reader")
		f.eventually("papd run has the terminal again", c.isRaw)
		converse("word\r", "got word", "", "status 0", "", "outer> ")

		converse(papd("reader")+" &\r", "size 100x30", "jobs\r", "Running", "", "outer> ", "fg\r", "reader")
		f.eventually("papd run takes the terminal", c.isRaw)
		converse("word\r", "got word", "", "outer> ", "exit\r", "exit")
		f.ends(shell, 0)
	})
}

func TestRealProgramSSHReadsItsSettings(t *testing.T) {
	const nobody = 65534 // ssh needs an entry in /etc/passwd
	for _, c := range []caller{{"sudo", 0, nobody}, {"user", nobody, nobody}} {
		f := newFixture(t, c)
		etc := f.root + "/ssh"
		f.must(os.MkdirAll(etc+"/ssh_config.d", 0o755))
		f.must(os.WriteFile(etc+"/ssh_config", []byte("Include /etc/ssh/ssh_config.d/*.conf\n"), 0o644))
		f.must(os.WriteFile(etc+"/ssh_config.d/site.conf", []byte("Include inner\n"), 0o644))
		f.must(os.WriteFile(etc+"/inner", []byte("Port 2222\n"), 0o644))
		f.withMounts(func() {
			f.must(unix.Mount(etc, "/etc/ssh", "", unix.MS_BIND, ""))
			f.contains(f.inside("ssh -G host.invalid"), "port 2222")
		})
	}
}

func TestRealProgramChromiumKeepsItsOwnSandbox(t *testing.T) {
	for _, c := range []caller{bySudo, asUser} {
		f := newFixture(t, c)
		page := f.write(f.dir+"/page.html", "<body><script>document.write(6 * 7, ' rendered')</script>")
		chromium := f.command("chromium", "--headless", "--disable-gpu", "--dump-dom", "file://"+page)
		var out []byte
		// No filter is attached here, so it gets a network with no way out.
		f.unshared(unix.CLONE_NEWNET, func() { out, _ = chromium.CombinedOutput() })
		if rendered := strings.Contains(string(out), "42 rendered"); rendered != (kernelABI >= abiPathSockets) {
			t.Errorf("%s, with Landlock ABI %d:\n%s", c.name, kernelABI, out)
		}
	}
}
