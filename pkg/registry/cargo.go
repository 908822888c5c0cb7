package registry

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// defaultSource is cargo's name for the source that it has built in.
const defaultSource = "crates-io"

type cargoConfig struct {
	Source map[string]struct {
		ReplaceWith string `json:"replace-with"`
		Registry    string
	}
	Registries map[string]struct{ Index string }
	Registry   struct{ Default string }
	HTTP       struct{ CAInfo string }
}

func askCargo(q *inquiry) error {
	home := cmp.Or(q.env["CARGO_HOME"], filepath.Join(q.who.Home, ".cargo"))
	q.files = append(q.files, filepath.Join(home, "config"), filepath.Join(home, "config.toml"), "/.cargo/config.toml")
	var config cargoConfig
	// Printing the configuration is an unstable command, which the variable admits.
	err := q.runJSON(&config, []string{"RUSTC_BOOTSTRAP=1", "RUSTUP_AUTO_INSTALL=0"}, "-Zunstable-options", "config", "get", "--format=json")
	if err != nil {
		return err
	}
	q.set("CARGO_HTTP_CAINFO", cmp.Or(q.env["CARGO_HTTP_CAINFO"], config.HTTP.CAInfo))
	q.set("CARGO_REGISTRY_DEFAULT", cmp.Or(q.env["CARGO_REGISTRY_DEFAULT"], config.Registry.Default))
	// rustup's cargo finds its toolchain through the home directory.
	rustup := cmp.Or(q.env["RUSTUP_HOME"], filepath.Join(q.who.Home, ".rustup"))
	if len(q.list(rustup)) > 0 {
		q.set("RUSTUP_HOME", rustup)
		q.pass("RUSTUP_TOOLCHAIN")
	}

	indexes := map[string]string{}
	for name, r := range config.Registries {
		indexes[indexVariable(name)] = r.Index
	}
	for variable, index := range q.env {
		if strings.HasPrefix(variable, "CARGO_REGISTRIES_") && strings.HasSuffix(variable, "_INDEX") {
			indexes[variable] = index
		}
	}
	for variable, index := range indexes {
		_, failed := q.allowDownloads(home, index)
		if err := errors.Join(q.allowAndSet(variable, index), failed); err != nil {
			return err
		}
	}

	source := defaultSource
	for range len(config.Source) { // cargo refuses a cycle
		source = cmp.Or(config.Source[source].ReplaceWith, source)
	}
	index := config.Source[source].Registry // empty for a directory, or one of the registries above
	if source == defaultSource {
		if index, err = q.defaultIndex(); err != nil {
			return err
		}
	}
	if _, err := q.allow(index); err != nil {
		return err
	}
	known, err := q.allowDownloads(home, index)
	if u, _ := url.Parse(index); !known && source == defaultSource {
		// Until cargo has saved the download host, allow the index's siblings.
		_, domain, _ := strings.Cut(u.Hostname(), ".")
		q.found.To = append(q.found.To, "*."+domain)
	}
	return err
}

func indexVariable(registry string) string {
	return "CARGO_REGISTRIES_" + strings.ToUpper(strings.ReplaceAll(registry, "-", "_")) + "_INDEX"
}

// allowDownloads allows the host that an index sends downloads to, if cargo has
// used the index and so saved its config.json.
func (q *inquiry) allowDownloads(home, index string) (known bool, err error) {
	u, malformed := url.Parse(index)
	if malformed != nil || u.Host == "" {
		return false, nil
	}
	for _, dir := range q.list(filepath.Join(home, "registry", "index")) {
		if hash, ok := strings.CutPrefix(filepath.Base(dir), u.Hostname()+"-"); !ok || strings.ContainsAny(hash, ".-") {
			continue
		}
		var saved struct{ DL string }
		if text, err := q.read(filepath.Join(dir, "config.json")); err != nil || json.Unmarshal(text, &saved) != nil {
			continue
		}
		if _, err := q.allow(saved.DL); err != nil {
			return false, err
		}
		known = true
	}
	return known, nil
}

// defaultIndex returns the URL of the built-in source. No command prints it, so
// this has cargo try to resolve a package through a proxy of a kind that doesn't
// exist. That fails before any socket is opened, with a message that has the URL.
func (q *inquiry) defaultIndex() (string, error) {
	const manifest = "[package]\nname = 'probe'\nversion = '0.0.0'\n[lib]\npath = 'lib.rs'\n[dependencies]\nany = '1'\n[workspace]\n"
	dir, err := os.MkdirTemp("", "papd-cargo-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "Cargo.toml")
	if err := os.WriteFile(path, []byte(manifest), 0o644); err != nil {
		return "", err
	}
	if os.Geteuid() == 0 {
		if err := errors.Join(os.Chown(path, int(q.who.UID), -1), os.Chown(dir, int(q.who.UID), -1)); err != nil {
			return "", err
		}
	}
	_, said, _ := q.run([]string{
		"CARGO_HOME=" + filepath.Join(dir, "home"), "CARGO_HTTP_PROXY=none://none", "CARGO_NET_RETRY=0",
		"CARGO_REGISTRIES_CRATES_IO_PROTOCOL=sparse", "RUSTUP_AUTO_INSTALL=0",
	}, "generate-lockfile", "--manifest-path", path)
	for quoted := range strings.SplitSeq(string(said), "`") {
		if index, ok := strings.CutSuffix(quoted, "/config.json"); ok && strings.HasPrefix(index, "https://") {
			return index, nil
		}
	}
	return "", errors.New("cargo did not say where its default registry is; upgrade it, or list the registry as a destination")
}
