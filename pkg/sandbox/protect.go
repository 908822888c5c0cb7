package sandbox

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// This file keeps a task from changing what runs outside it later. What exists
// gets a mount; what doesn't is left to the sweep.

const (
	// Repositories directly below a writable directory are pinned too, up to
	// maxChildRepositories among its first maxChildren entries.
	maxChildren          = 256
	maxChildRepositories = 16
	// maxMounts bounds what a repository's own contents can make papd do.
	maxMounts = 4000
)

// startupFiles are read or run when the user logs in or starts a shell, ssh or git.
const startupFiles = `.profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .bash_completion .bashrc.d
.zshenv .zshrc .zprofile .zlogin .zlogout .kshrc .cshrc .tcshrc .login .logout .inputrc .pam_environment
.xprofile .xsession .xsessionrc .xinitrc .ssh .gitconfig .config .local .vimrc .tmux.conf .forward bin`

// A watch is what the sweep needs to know of the time before the task.
type watch struct {
	// Since is when the task began, on the clock that stamps files.
	Since int64
	// Frozen lists the paths that the task could not change.
	Frozen []string
	// Repositories lists the git directories that are pinned.
	Repositories []string
	// Absent lists the files that must not appear.
	Absent []absence
}

// An absence is a Path of which nothing existed from First on.
type absence struct{ First, Path string }

type protector struct {
	*layout
	watch
	home string
	seen map[string]bool
}

// protectStartup covers the repositories and home directories that the task
// can write. home is the user's.
func (l *layout) protectStartup(write, homes []string, home string) (watch, error) {
	if len(write) == 0 {
		return watch{}, nil
	}
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now); err != nil {
		return watch{}, err
	}
	p := &protector{layout: l, watch: watch{Since: now.Nano()}, home: home, seen: map[string]bool{}}
	var globalHooks []string
	for _, dir := range homes {
		if l.view(dir) == writable {
			p.protectHome(dir)
		}
		for _, path := range globalGitConfigs(dir) {
			globalHooks = append(globalHooks, p.protectGitConfig(path, 0)...)
		}
	}
	for _, root := range write {
		for _, tree := range workTrees(root) {
			p.protectRepository(tree+"/.git", tree, globalHooks)
		}
		if isGitDir(root) {
			p.protectRepository(root, root, globalHooks)
		}
	}
	if len(l.mounts) > maxMounts {
		return watch{}, fmt.Errorf("protecting the git repositories in %s takes more than %d mounts; make less of it writable", write[0], maxMounts)
	}
	return p.watch, nil
}

// protect keeps the task from changing a file or what leads to it. It reports
// whether the file exists.
func (p *protector) protect(path string) bool {
	t, err := resolve(path)
	p.fix(t)
	switch {
	case err != nil:
		return false
	case t.missing == "":
		p.freeze(t.real, t.mode.IsDir())
		p.Frozen = append(p.Frozen, t.real)
	case p.view(t.missing) == writable:
		p.fixed = append(p.fixed, filepath.Dir(t.missing))
		p.Absent = append(p.Absent, absence{t.missing, t.real})
	}
	return t.missing == ""
}

func (p *protector) protectHome(home string) {
	names := strings.Fields(startupFiles)
	for _, entry := range list(home, -1) {
		if name := entry.Name(); name[0] == '.' && name != ".git" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	for _, name := range names {
		p.protect(home + "/" + name)
	}
}

// workTrees finds the repository that root is in, and those directly below it.
func workTrees(root string) []string {
	var trees []string
	for _, entry := range list(root, maxChildren) {
		if dir := root + "/" + entry.Name(); entry.IsDir() && len(trees) < maxChildRepositories && exists(dir+"/.git") {
			trees = append(trees, dir)
		}
	}
	for dir := root; dir != "/"; dir = filepath.Dir(dir) {
		if exists(dir + "/.git") {
			return append(trees, dir)
		}
	}
	return trees
}

// protectRepository pins a git directory, or the one that a .git file names,
// and freezes whatever in it makes git run a program.
func (p *protector) protectRepository(path, tree string, hooks []string) {
	t, ok := existing(path)
	if !ok || len(p.mounts) > maxMounts {
		return
	}
	p.fix(t)
	if !t.mode.IsDir() {
		p.protect(path)
		if t, ok = existing(readPointer(path, "gitdir: ")); !ok || !t.mode.IsDir() {
			return
		}
		p.fix(t)
	}
	dir := t.real
	if p.seen[dir+"\x00"+tree] {
		return
	}
	p.seen[dir+"\x00"+tree] = true
	p.fixed, p.Repositories = append(p.fixed, dir), append(p.Repositories, dir)
	common := dir
	if p.protect(dir + "/commondir") {
		if t, ok := existing(readPointer(dir+"/commondir", "")); ok {
			p.fix(t)
			common = t.real
		}
	}
	own := p.protectGitConfig(common+"/config", 0)
	if exists(dir + "/config.worktree") { // the sweep judges a new one, which sparse checkouts need
		own = append(own, p.protectGitConfig(dir+"/config.worktree", 0)...)
	}
	p.protectHooks(common + "/hooks")
	for _, path := range slices.Concat(hooks, own) {
		p.protectHooks(locate(path, p.home, tree))
	}
	for _, entry := range list(common+"/worktrees", -1) {
		linked := common + "/worktrees/" + entry.Name()
		if pointer := readPointer(linked+"/gitdir", ""); exists(pointer) {
			p.protectRepository(pointer, filepath.Dir(pointer), hooks)
		}
	}
	p.protectSubmodules(dir+"/modules", hooks)
}

// protectSubmodules descends, because a submodule's name may hold slashes.
func (p *protector) protectSubmodules(parent string, hooks []string) {
	for _, entry := range list(parent, -1) {
		dir := parent + "/" + entry.Name()
		if !isGitDir(dir) {
			if entry.IsDir() {
				p.protectSubmodules(dir, hooks)
			}
			continue
		}
		tree := dir
		text, _ := readSettings(dir + "/config")
		settings, _ := parseGitConfig(string(text))
		for _, s := range settings {
			if s.key() == "core.worktree" {
				tree = expand(s.value, p.home, dir)
				p.protectRepository(tree+"/.git", tree, hooks)
			}
		}
		p.protectRepository(dir, tree, hooks)
	}
}

// protectHooks also covers the scripts that hooks are links to.
func (p *protector) protectHooks(dir string) {
	if p.protect(dir) {
		for _, entry := range list(dir, -1) {
			if entry.Type() == os.ModeSymlink {
				p.protect(dir + "/" + entry.Name())
			}
		}
	}
}

// protectGitConfig covers a file and all that it might include, and returns
// the hook directories that they name.
func (p *protector) protectGitConfig(path string, depth int) (hooks []string) {
	if depth > maxIncludeDepth || len(p.Frozen) > maxMounts*maxIncludeDepth || !p.protect(path) {
		return nil
	}
	text, _ := readSettings(path)
	settings, _ := parseGitConfig(string(text))
	for _, s := range settings {
		if s.isInclude() {
			dir, _ := filepath.Split(path)
			hooks = append(hooks, p.protectGitConfig(locate(s.value, p.home, dir), depth+1)...)
		} else if s.key() == "core.hookspath" && s.value != "" {
			hooks = append(hooks, s.value)
		}
	}
	return hooks
}

// readPointer returns the path in one of git's one-line files, or "".
func readPointer(path, prefix string) string {
	text, _ := readSettings(path)
	text, _, _ = bytes.Cut(bytes.TrimRight(text, "\r\n"), []byte{0})
	if target, ok := strings.CutPrefix(string(text), prefix); ok && target != "" {
		dir, _ := filepath.Split(path)
		return absolute(target, dir)
	}
	return ""
}

func isGitDir(dir string) bool {
	return exists(dir+"/HEAD") && (exists(dir+"/objects") || exists(dir+"/commondir"))
}

func exists(path string) bool {
	var stat unix.Stat_t
	return unix.Lstat(path, &stat) == nil
}

// list returns up to limit entries of a directory (all for -1), or none if it can't be read.
func list(dir string, limit int) []os.DirEntry {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	entries, _ := f.ReadDir(limit)
	return entries
}
