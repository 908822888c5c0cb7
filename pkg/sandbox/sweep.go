package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// sweepLimit bounds a sweep.
	sweepLimit = 5 * time.Second
	// minSwept unchanged directory entries are looked at whatever the budget.
	minSwept = 500
	// maxNotices bounds how much a task can make papd print.
	maxNotices = 20

	disabledSuffix = ".papd-disabled"
)

// sweepBudget says how long to search directories that look unchanged for
// changed ones below them. Little is spent on a brief task that wrote to no disk.
func sweepBudget(lifetime time.Duration) time.Duration {
	var usage unix.Rusage
	if unix.Getrusage(unix.RUSAGE_CHILDREN, &usage) != nil || usage.Oublock > 0 || lifetime > time.Second {
		return sweepLimit
	}
	return lifetime
}

// A sweeper disables what a task planted where no mount could stop it.
type sweeper struct {
	*plan
	notices []string
	omitted int
	// swept holds the git directories that are done.
	swept map[string]bool
}

// sweep runs when the task's processes are gone. It acts as the user, and only
// where the task could write, since it follows paths that the task chose.
func (p *plan) sweep(budget time.Duration) []string {
	if p.Watch.Since == 0 {
		return nil
	}
	s := &sweeper{plan: p, swept: map[string]bool{}}
	err := onSpareThread(func() error {
		rules, err := newRuleset(p.ABI)
		if err != nil {
			return err
		}
		defer rules.close()
		for _, path := range p.Write {
			_ = rules.allowPaths(accessDirectory, path) // it may have been removed
		}
		// Root may have started the task below a directory that the user can't enter.
		if err := errors.Join(p.becomeUser(1<<unix.CAP_DAC_READ_SEARCH), rules.enforce()); err != nil {
			return err
		}
		for _, absent := range p.Watch.Absent {
			s.keepAbsent(absent)
		}
		return s.walk(budget)
	})
	if s.omitted > 0 {
		s.notices = append(s.notices, fmt.Sprintf("%d more like these; look for *%s", s.omitted, disabledSuffix))
	}
	if err != nil {
		s.notices = append(s.notices, fmt.Sprintf("not all the task's files were checked for git hooks and settings: %v", err))
	}
	return s.notices
}

// keepAbsent disables a new file, or a new link on the way to it.
func (s *sweeper) keepAbsent(absent absence) {
	s.unlockWayTo(absent.Path)
	t, _ := resolve(absent.Path)
	switch {
	case len(t.links) > 0 && within(t.links[0].path, absent.First):
		s.disable(t.links[0].path)
	case t.missing == "" && len(t.links) == 0:
		s.disable(absent.Path)
	}
}

// walk looks for repositories, breadth first, and in changed directories first.
func (s *sweeper) walk(budget time.Duration) error {
	var unchanged []string
	changed := slices.Concat(s.Watch.Repositories, s.Write)
	for _, dir := range changed {
		s.unlockWayTo(dir)
	}
	for start, seen := time.Now(), 0; len(changed)+len(unchanged) > 0; {
		queue := &changed
		if len(changed) == 0 {
			queue = &unchanged
		}
		dir := (*queue)[0]
		*queue = (*queue)[1:]
		late := func() bool {
			elapsed := time.Since(start)
			return elapsed > sweepLimit || seen > minSwept && elapsed > budget && !s.changed(dir)
		}
		s.visit(dir, func(entry fs.DirEntry) bool {
			if path := dir + "/" + entry.Name(); entry.IsDir() && s.changed(path) {
				changed = append(changed, path)
			} else if entry.IsDir() {
				unchanged = append(unchanged, path)
			}
			seen++
			return seen%64 != 0 || !late()
		})
		if seen += 8; time.Since(start) > sweepLimit {
			return fmt.Errorf("stopped after %v, at %q", sweepLimit, dir)
		}
		if len(changed) == 0 && late() {
			break
		}
	}
	return nil
}

// visit checks one directory, and passes on its entries while found wants them.
func (s *sweeper) visit(dir string, found func(fs.DirEntry) bool) {
	if isGitDir(dir) {
		s.sweepGitDir(dir, false)
	}
	if pointer := dir + "/.git"; exists(pointer) {
		if t, ok := existing(pointer); ok && t.mode.IsDir() {
			s.sweepGitDir(t.real, len(t.links) > 0 && s.changed(pointer))
		} else if t, ok := existing(readPointer(pointer, "gitdir: ")); ok {
			s.sweepGitDir(t.real, s.changed(pointer))
		}
	}
	f, err := openDirectory(dir)
	if err != nil {
		return
	}
	defer f.Close()
	// Of a .git directory, only these parts hold further repositories.
	inGit := filepath.Base(dir) == ".git" || slices.Contains(s.Watch.Repositories, dir)
	for {
		entries, _ := f.ReadDir(256)
		if len(entries) == 0 {
			return
		}
		for _, entry := range entries {
			if (!inGit || entry.Name() == "modules" || entry.Name() == "worktrees") && !found(entry) {
				return
			}
		}
	}
}

func openDirectory(dir string) (*os.File, error) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), dir), nil
}

// changed reports whether a file was made, written, moved or linked since the
// task began. Unlike the time of modification, this can't be set back.
func (s *sweeper) changed(path string) bool {
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) != nil || stat.Ctim.Nano() < s.Watch.Since {
		return false
	}
	// The task may have locked a directory to keep the sweep out.
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR && stat.Mode&0o500 != 0o500 && s.writable(path) {
		_ = unix.Chmod(path, stat.Mode&0o7777|0o500)
	}
	return true
}

func (s *sweeper) unlockWayTo(path string) {
	if s.writable(path) {
		s.unlockWayTo(filepath.Dir(path))
		s.changed(path)
	}
}

// writable reports whether the task could change a resolved path.
func (s *sweeper) writable(path string) bool {
	for ; path != "/"; path = filepath.Dir(path) {
		if shared := slices.Contains(s.Write, path); shared || slices.Contains(s.Watch.Frozen, path) {
			return shared
		}
	}
	return false
}

// disable moves a file to a name that nothing runs, and says so.
func (s *sweeper) disable(path string) {
	s.setAside(path, "it would have run outside the task", nil)
}

// setAside renames a file and, unless it is nil, puts replacement in its place.
func (s *sweeper) setAside(path, why string, replacement []byte) {
	dir := filepath.Dir(path)
	if info, err := os.Stat(dir); err == nil && info.Mode()&0o300 != 0o300 && os.Chmod(dir, info.Mode()|0o300) == nil {
		defer func() { _ = os.Chmod(dir, info.Mode()) }()
	}
	aside := path + disabledSuffix
	if exists(aside) {
		aside = fmt.Sprintf("%s.%d%s", path, time.Now().UnixNano(), disabledSuffix)
	}
	err := os.Rename(path, aside)
	if err == nil && replacement != nil {
		err = os.WriteFile(path, replacement, 0o666)
	}
	switch {
	case err != nil:
		s.notices = append(s.notices[:min(len(s.notices), 2*maxNotices)],
			fmt.Sprintf("could not disable %q, which the task wrote (%v); check it before you work there", path, errors.Unwrap(err)))
	case len(s.notices) < maxNotices:
		s.notices = append(s.notices, fmt.Sprintf("moved %q to %q: %s", path, filepath.Base(aside), why))
	default:
		s.omitted++
	}
}

// isActiveHook reports whether git could run a file of this name: no hook's has a dot.
func isActiveHook(name string) bool { return !strings.Contains(name, ".") }
