package sandbox

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// inertSettings can't make git run a program. Every other setting is taken to.
const inertSettings = `
core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase core.precomposeunicode
core.symlinks core.autocrlf core.safecrlf core.eol core.sparsecheckout core.sparsecheckoutcone core.sharedrepository
core.quotepath core.untrackedcache core.compression core.abbrev core.whitespace index.sparse index.version
extensions.objectformat extensions.refstorage extensions.worktreeconfig extensions.relativeworktrees
user.name user.email user.signingkey init.defaultbranch commit.gpgsign tag.gpgsign gc.auto maintenance.auto
pull.rebase pull.ff push.default push.autosetupremote fetch.prune merge.ff merge.conflictstyle rerere.enabled
color.ui advice.detachedhead receive.denycurrentbranch receive.denynonfastforwards branch.autosetupmerge
remote.*.fetch remote.*.push remote.*.mirror remote.*.prune remote.*.tagopt remote.*.promisor remote.*.partialclonefilter
remote.*.gh-resolved branch.*.merge branch.*.rebase branch.*.description submodule.active submodule.*.active
submodule.*.branch lfs.repositoryformatversion lfs.*.access
`

// sweepGitDir disables the new hooks and settings of a resolved git directory.
// If the way to it is new, they all count as new.
func (s *sweeper) sweepGitDir(dir string, newlyUsed bool) {
	if done, ok := s.swept[dir]; ok && (done || !newlyUsed) || !s.writable(dir) {
		return
	}
	s.swept[dir] = newlyUsed
	s.changed(dir) // unlocks it
	planted := func(path string) bool { return s.writable(path) && (s.changed(path) || newlyUsed && exists(path)) }

	// A linked work tree's points two levels up, and that is the only use of the file.
	if pointer := dir + "/commondir"; exists(pointer) {
		common, ok := existing(readPointer(pointer, ""))
		if planted(pointer) && filepath.Dir(dir) != common.real+"/worktrees" {
			s.disable(pointer)
		} else if ok {
			s.sweepGitDir(common.real, false)
		}
	}
	for _, path := range []string{dir + "/config", dir + "/config.worktree"} {
		if planted(path) {
			s.sweepGitConfig(path)
		}
	}
	hooks := dir + "/hooks"
	replaced := planted(hooks)
	if t, _ := resolve(hooks); len(t.links) > 0 {
		if replaced && !slices.Contains(s.Watch.Frozen, t.real) {
			s.disable(hooks)
		}
		return
	}
	for _, entry := range list(hooks, -1) {
		if path := hooks + "/" + entry.Name(); isActiveHook(entry.Name()) && planted(path) {
			s.disable(path)
		}
	}
}

// sweepGitConfig rewrites a file with only its inert settings.
func (s *sweeper) sweepGitConfig(path string) {
	if t, _ := resolve(path); len(t.links) > 0 {
		if !slices.Contains(s.Watch.Frozen, t.real) {
			s.disable(path)
		}
		return
	}
	text, err := readSettings(path)
	settings, syntaxErr := parseGitConfig(string(text))
	why := ""
	if err != nil || syntaxErr != nil {
		why = "it can't be read as git settings"
	}
	inert := strings.Fields(inertSettings)
	settings = slices.DeleteFunc(settings, func(setting setting) bool {
		if slices.Contains(inert, setting.key()) || s.hasInertValue(setting, filepath.Dir(path)) {
			return false
		}
		why = fmt.Sprintf("%.60s might run a program outside the task; the harmless settings were kept", setting.key())
		return true
	})
	if why != "" {
		s.setAside(path, why, append([]byte{}, formatGitConfig(settings)...))
	}
}

func (s *sweeper) hasInertValue(setting setting, gitDir string) bool {
	switch setting.key() {
	case "remote.*.url", "remote.*.pushurl", "submodule.*.url", "branch.*.remote", "branch.*.pushremote":
		// HELPER::ADDRESS runs a program. An IPv6 address has a bracket before its colons.
		helper, _, found := strings.Cut(setting.value, "::")
		return !strings.HasPrefix(setting.value, "-") && (!found || strings.Contains(helper, "["))
	case "core.worktree":
		// Submodules have one. Elsewhere it would make a checkout write outside.
		t, err := resolve(absolute(setting.value, gitDir))
		return err == nil && s.writable(t.real) && !within(s.User.Home, t.real)
	}
	return false
}
