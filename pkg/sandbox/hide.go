package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// credentials lists what is hidden in every home directory.
const credentials = `
.ssh .gnupg .password-store .pki .local/share/keyrings .local/share/kwalletd .Xauthority .config/age .config/sops .config/op
.aws .azure .config/gcloud .gsutil .boto .s3cfg .oci .config/doctl .config/rclone .fly .config/.wrangler .wrangler
.kube .docker .config/containers/auth.json .config/helm .vault-token .terraformrc .terraform.d/credentials.tfrc.json
.pulumi/credentials.json .config/gh .config/hub .config/glab-cli
.netrc .git-credentials .config/git/credentials .git-credential-cache .cache/git/credential .subversion/auth
.npmrc .yarnrc .yarnrc.yml .pypirc .config/pypoetry/auth.toml .cargo/credentials .cargo/credentials.toml
.gem/credentials .m2/settings.xml .m2/settings-security.xml .gradle/gradle.properties
.composer/auth.json .config/composer/auth.json .pgpass .my.cnf .mylogin.cnf
.mozilla .config/mozilla .thunderbird .config/google-chrome .config/chromium .config/BraveSoftware .config/microsoft-edge
.config/vivaldi .config/opera snap/firefox snap/chromium .var/app
.bash_history .zsh_history .zhistory .sh_history .history .local/share/fish/fish_history .local/share/atuin
.python_history .node_repl_history .psql_history .mysql_history .sqlite_history .rediscli_history
.claude.json .claude/.credentials.json .codex/auth.json .gemini/oauth_creds.json .gemini/.env .config/github-copilot
.local/share/opencode/auth.json .config/anthropic .config/openai .aider.conf.yml .ollama/id_ed25519
.cache/huggingface/token .cache/huggingface/stored_tokens .huggingface
`

// rootSecrets lists what a task that runs as root could read with no capability.
const rootSecrets = `/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssl/private /etc/krb5.keytab
/etc/ssh/ssh_host_rsa_key /etc/ssh/ssh_host_ecdsa_key /etc/ssh/ssh_host_ed25519_key`

// homeDirectories returns the user's home and the caller's, resolved.
func homeDirectories(u User) []string {
	names := []string{u.Home, os.Getenv("HOME")}
	if uid := os.Geteuid(); uint32(uid) != u.UID {
		if caller, err := user.LookupId(strconv.Itoa(uid)); err == nil {
			names = append(names, caller.HomeDir)
		}
	}
	var homes []string
	for _, name := range names {
		t, err := resolve(name)
		if err != nil {
			t.real = name // whether that matters is for hide to say
		}
		if filepath.IsAbs(name) && t.missing == "" && t.mode.IsDir() && !slices.Contains(homes, t.real) {
			homes = append(homes, t.real)
		}
	}
	return homes
}

// hideAll hides credentials, papd's own files, what the template names, and
// the filesystems through which a process could leave the task or see outside.
func (l *layout) hideAll(spec Spec, dir string, homes []string, mounts []hostMount) error {
	var sealed []string
	for _, home := range homes {
		for name := range strings.FieldsSeq(credentials) {
			// Most don't exist, and this is the quickest way to learn it.
			if _, err := os.Lstat(home + "/" + name); !errors.Is(err, fs.ErrNotExist) {
				sealed = append(sealed, home+"/"+name)
			}
		}
	}
	if spec.User.UID == 0 || spec.User.GID == 0 {
		sealed = append(sealed, strings.Fields(rootSecrets)...)
	}
	for _, name := range spec.Secret {
		if name != "" {
			sealed = append(sealed, expand(name, spec.User.Home, dir))
		}
	}
	sealed = append(sealed, "/sys/fs/cgroup")
	for _, m := range mounts {
		switch m.fstype {
		case "cgroup", "cgroup2", "bpf", "proc", "mqueue", "devpts", "debugfs", "tracefs":
			if !within(m.path, "/sys/fs/cgroup") && l.view(m.path) != builtIn {
				sealed = append(sealed, m.path)
			}
		}
	}
	shared := []string{dir}
	for path, m := range l.mounts {
		if m.Kind == writable {
			shared = append(shared, path)
		}
	}
	for _, path := range sealed {
		if err := l.hide(path, shared, false); err != nil {
			return err
		}
	}
	for _, name := range spec.Hide {
		if err := l.hide(expand(name, spec.User.Home, dir), shared, true); err != nil {
			return err
		}
	}
	if l.view(dir) == hidden {
		l.add(mount{Kind: readOnly, Path: dir, IsDir: true})
	}
	return nil
}

// hide covers a path. Only one that the template named may hold a shared
// directory, so that it can hide the home and still work in a project there.
func (l *layout) hide(path string, shared []string, named bool) error {
	t, err := resolve(path)
	switch {
	case errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0:
		return nil // as far out of the task's reach as it is out of the caller's
	case err != nil:
		return fmt.Errorf("hiding %s: %w", path, err)
	case t.real == "/":
		return fmt.Errorf("hiding %s would hide everything", path)
	}
	l.fix(t)
	// A history file is often a link to /dev/null.
	if t.missing != "" || l.view(t.real) == builtIn || l.mounts[t.real].Kind == private {
		return nil
	}
	for _, dir := range shared {
		if dir == t.real || within(dir, t.real) && !named {
			return fmt.Errorf("the task can't work in %s, because %s is hidden from it; use another directory", dir, path)
		}
	}
	l.add(mount{Kind: hidden, Path: t.real, IsDir: t.mode.IsDir(), named: named})
	return nil
}
