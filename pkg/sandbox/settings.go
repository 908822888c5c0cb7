package sandbox

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// This file carries over the host's settings that a task needs for ordinary work.

const (
	sshConfig = "/etc/ssh/ssh_config"
	// pinnedGitConfig, in the task's home, applies to repositories whose settings are read-only.
	pinnedGitConfig = ".gitconfig-pinned"
	// maxIncludeDepth is git's limit, and less than ssh's.
	maxIncludeDepth = 10
)

// trimHosts leaves other names than the loopback's to papd's DNS, which is
// what opens their addresses to the task.
func (l *layout) trimHosts() {
	t, ok := existing("/etc/hosts")
	text, err := readSettings(t.real)
	if !ok || err != nil {
		return
	}
	kept := loopbackLines(string(text))
	// Git, Java and others look the host's own name up as they start.
	if own, _ := os.Hostname(); own != "" && !slices.Contains(strings.Fields(kept), own) {
		kept = "127.0.1.1 " + own + "\n" + kept
	}
	if kept != string(text) {
		l.replace(t, []byte(kept))
	} else {
		l.keepVisible("/etc/hosts")
	}
}

func loopbackLines(hosts string) string {
	var kept strings.Builder
	for line := range strings.Lines(strings.TrimPrefix(hosts, "\ufeff")) {
		if fields := strings.Fields(line); len(fields) > 1 {
			if address, err := netip.ParseAddr(fields[0]); err == nil && address.IsLoopback() {
				kept.WriteString(line)
			}
		}
	}
	return kept.String()
}

// ownSSHIncludes shows copies of the files that ssh's system configuration
// includes. In a user namespace root's look like nobody's, and ssh refuses those.
func (l *layout) ownSSHIncludes(text []byte, depth int) {
	for line := range strings.Lines(string(text)) {
		fields := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n=\"", r) })
		if len(fields) < 2 || !strings.EqualFold(fields[0], "include") || depth == maxIncludeDepth {
			continue
		}
		for _, pattern := range fields[1:] {
			paths, _ := filepath.Glob(absolute(pattern, filepath.Dir(sshConfig)))
			for _, path := range paths {
				t, _ := existing(path)
				if included, err := readSettings(path); err == nil && l.mounts[t.real].Kind != replaced {
					l.replace(t, included)
					l.ownSSHIncludes(included, depth+1)
				}
			}
		}
	}
}

// sshDirectory returns the mount that hides the user's ~/.ssh, unless the template asked for it.
func (l *layout) sshDirectory(u User) (mount, bool) {
	t, ok := existing(expand("~/.ssh", u.Home, "/"))
	m := l.mounts[t.real]
	return m, ok && m.Kind == hidden && m.IsDir && !m.named && l.view(filepath.Dir(t.real)) != hidden
}

// furnishHome copies the user's git settings and known hosts. It reads as the
// user, whose files may be links to anything.
func (p *plan) furnishHome(l *layout) error {
	return onSpareThread(func() error {
		if err := p.becomeUser(0); err != nil {
			return err
		}
		var settings []setting
		for _, path := range globalGitConfigs(p.User.Home) {
			settings = append(settings, p.portableGitConfig(l, path, map[string]bool{})...)
		}
		// Git reports an error when it can't record a new branch's upstream.
		for _, dir := range p.Watch.Repositories {
			pattern := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "\n", "?").Replace(dir)
			settings = append(settings, setting{
				section: "includeif", subsection: "gitdir:" + pattern, hasSubsection: true, name: "path", value: pinnedGitConfig, hasValue: true,
			})
		}
		if len(p.Watch.Repositories) > 0 {
			p.Home = append(p.Home, file{pinnedGitConfig, []byte("[branch]\n\tautoSetupMerge = false\n")})
		}
		if len(settings) > 0 {
			p.Home = append(p.Home, file{".gitconfig", formatGitConfig(settings)})
		}
		// ssh looks in the home directory that /etc/passwd names, and libraries in $HOME.
		ssh, ok := l.sshDirectory(p.User)
		if hosts, err := readSettings(ssh.Path + "/known_hosts"); ok && err == nil && !l.mounts[ssh.Path+"/known_hosts"].named {
			ssh.Files = []file{{"known_hosts", hosts}}
			l.add(ssh)
			p.Home = append(p.Home, file{".ssh/known_hosts", hosts})
		}
		return nil
	})
}

func globalGitConfigs(home string) []string {
	return []string{expand("~/.config/git/config", home, "/"), expand("~/.gitconfig", home, "/")}
}

// portableGitConfig returns a file's settings as they must be spelt under another $HOME.
func (p *plan) portableGitConfig(l *layout, path string, seen map[string]bool) []setting {
	t, ok := existing(path)
	if !ok || seen[t.real] || l.view(t.real) == hidden {
		return nil
	}
	seen[t.real] = true
	text, _ := readSettings(t.real)
	parsed, _ := parseGitConfig(string(text))
	var settings []setting
	for _, s := range parsed {
		if s.isInclude() || strings.HasPrefix(s.value, "~/") {
			s.value = locate(s.value, p.User.Home, filepath.Dir(path))
		}
		switch key := s.key(); {
		case key == "include.path":
			settings = append(settings, p.portableGitConfig(l, s.value, seen)...)
			continue
		case key == "includeif.*.path":
			s.subsection = strings.Replace(s.subsection, ":~/", ":"+p.User.Home+"/", 1)
			l.keepVisible(s.value)
		case s.name == "gpgsign" && len(p.Sockets) == 0:
			continue // with no key and no agent, every commit would fail
		}
		settings = append(settings, s)
	}
	return settings
}
