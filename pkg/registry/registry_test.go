package registry_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/registry"
)

// newUser returns the caller with an empty home, cache and environment, in an
// empty working directory.
func newUser(t testing.TB) registry.User {
	t.Helper()
	if home, err := os.UserHomeDir(); err == nil && os.Getenv("RUSTUP_HOME") == "" {
		t.Setenv("RUSTUP_HOME", filepath.Join(home, ".rustup"))
	}
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); name != "PATH" && name != "RUSTUP_HOME" && name != "PYENV_ROOT" {
			t.Setenv(name, "") // so that it is restored
			if err := os.Unsetenv(name); err != nil {
				t.Fatal(err)
			}
		}
	}
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Chdir(t.TempDir())
	return registry.User{UID: uint32(os.Getuid()), GID: uint32(os.Getgid()), Home: t.TempDir()}
}

// write saves a file with a time in the past, as the cache distrusts a fresh one.
func write(t testing.TB, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.Chtimes(path, time.Time{}, time.Now().Add(-time.Minute)); err != nil {
		t.Fatal(err)
	}
}

func find(t testing.TB, preset string, who registry.User) policy.Registry {
	t.Helper()
	found, err := registry.Find(preset, who)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := policy.Parse(policy.Source{Allow: []string{preset}, Registries: map[string]policy.Registry{preset: found}}, nil); err != nil {
		t.Fatal(err)
	}
	return found
}

func needTool(t testing.TB, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		t.Fatalf("%s is not installed; make test installs it", program)
	}
}

func TestMirrors(t *testing.T) {
	for _, test := range []struct {
		preset, program string
		home, here, env map[string]string // files, files in the working directory, variables
		to              []string
		set             map[string]string
	}{{
		preset: "npm", program: "npm",
		home: map[string]string{".npmrc": "registry=https://me:hunter2@NPM.corp.test/all/\n@acme:registry=http://127.0.0.1:4873/\n" +
			"//npm.corp.test/:_authToken=hunter2\ncafile=/etc/corp.pem\n"},
		here: map[string]string{".npmrc": "registry=https://planted.test/\n", "package.json": "{}"},
		to:   []string{"host://4873", "npm.corp.test"},
		set: map[string]string{
			"npm_config_registry": "https://NPM.corp.test/all/", "npm_config_@acme:registry": "http://127.0.0.1:4873/",
			"npm_config_cafile": "/etc/corp.pem",
		},
	}, {
		preset: "pip", program: "python3",
		home: map[string]string{".config/pip/pip.conf": "[global]\nindex-url = https://me:hunter2@py.corp.test:8443/simple\ncert = /etc/corp.pem\n" +
			"[install]\nextra-index-url =\n  http://wheels.corp.test/\n  https://10.9.0.4/simple\n"},
		here: map[string]string{"pip.py": "raise SystemExit('planted')"},
		to:   []string{"http://wheels.corp.test", "tcp://10.9.0.4:443", "tls://py.corp.test:8443"},
		set: map[string]string{
			"PIP_INDEX_URL": "https://py.corp.test:8443/simple", "PIP_CERT": "/etc/corp.pem",
			"PIP_EXTRA_INDEX_URL": "http://wheels.corp.test/ https://10.9.0.4/simple",
		},
	}, {
		preset: "go", program: "go",
		home: map[string]string{".config/go/env": "GOPROXY=https://me:hunter2@go.corp.test|backup.corp.test,file:///srv/go,direct\n"},
		env:  map[string]string{"GOSUMDB": "sums.corp.test+1234+abcd http://localhost:3000", "GOPRIVATE": "*.corp.test"},
		to:   []string{"backup.corp.test", "go.corp.test", "host://3000"},
		set: map[string]string{
			"GOPROXY": "https://go.corp.test|https://backup.corp.test,file:///srv/go,direct",
			"GOSUMDB": "sums.corp.test+1234+abcd http://localhost:3000", "GONOSUMDB": "*.corp.test",
		},
	}, {
		preset: "cargo", program: "cargo",
		home: map[string]string{
			".cargo/config.toml": "[source.crates-io]\nreplace-with = 'corp'\n[source.corp]\nregistry = 'sparse+https://rust.corp.test/'\n" +
				"[registries.my-team]\nindex = 'sparse+https://team.corp.test/'\ntoken = 'hunter2'\n",
			".cargo/registry/index/rust.corp.test-0123/config.json":  `{"dl": "https://files.corp.test/{crate}"}`,
			".cargo/registry/index/other.corp.test-0123/config.json": `{"dl": "https://unused.corp.test/"}`,
		},
		here: map[string]string{".cargo/config.toml": "[registries.planted]\nindex = 'sparse+https://planted.test/'\n"},
		env:  map[string]string{"CARGO_REGISTRIES_OLD_INDEX": "ssh://git.corp.test/index"},
		to:   []string{"files.corp.test", "rust.corp.test", "tcp://git.corp.test:22", "team.corp.test"},
		set:  map[string]string{"CARGO_REGISTRIES_MY_TEAM_INDEX": "sparse+https://team.corp.test/"},
	}, {
		preset: "apt", program: "apt-get",
		home: map[string]string{
			"apt.conf":              `Dir::Etc "$HOME";`,
			"sources.list":          "deb http://me:hunter2@apt.corp.test/os stable main\ndeb mirror+file:$HOME/mirrors stable main\n",
			"sources.list.d/a.list": "deb https://[2001:db8::5]/extra stable main\n",
			"mirrors":               "# https://old.corp.test/\nhttps://near.corp.test/os\tpriority:1\n",
		},
		env: map[string]string{"APT_CONFIG": "$HOME/apt.conf"},
		to:  []string{"http://apt.corp.test", "near.corp.test", "tcp://[2001:db8::5]:443"},
	}} {
		t.Run(test.preset, func(t *testing.T) {
			needTool(t, test.program)
			who := newUser(t)
			for path, text := range test.home {
				write(t, filepath.Join(who.Home, path), strings.ReplaceAll(text, "$HOME", who.Home))
			}
			for path, text := range test.here {
				write(t, path, text)
			}
			for name, value := range test.env {
				t.Setenv(name, strings.ReplaceAll(value, "$HOME", who.Home))
			}
			found := find(t, test.preset, who)
			if !slices.Equal(found.To, test.to) {
				t.Errorf("destinations are %q, want %q", found.To, test.to)
			}
			for name, want := range test.set {
				if found.Env[name] != want {
					t.Errorf("%s is %q, want %q", name, found.Env[name], want)
				}
			}
			for name, value := range found.Env {
				if strings.Contains(value, "hunter2") {
					t.Errorf("%s has the password: %q", name, value)
				}
			}
		})
	}
}

// The defaults come from the tools, so only their number can be known here.
func TestDefaults(t *testing.T) {
	for _, test := range []struct {
		preset, program string
		least           int
	}{{"npm", "npm", 1}, {"pip", "python3", 2}, {"go", "go", 2}, {"cargo", "cargo", 2}} {
		t.Run(test.preset, func(t *testing.T) {
			needTool(t, test.program)
			who := newUser(t)
			t.Setenv("PIP_CONFIG_FILE", os.DevNull)
			if found := find(t, test.preset, who); len(found.To) < test.least {
				t.Errorf("destinations are %q, want at least %d", found.To, test.least)
			}
		})
	}
}

// fakeNPM puts an npm in PATH that answers with the file it returns, and logs
// the uid and directory of each call to that path plus ".calls".
func fakeNPM(t testing.TB, dir string) string {
	t.Helper()
	answer := filepath.Join(dir, "answer")
	write(t, filepath.Join(dir, "npm"), "#!/bin/sh\necho $(id -u) $(pwd) >>"+answer+".calls\n"+
		`printf 'userconfig = "`+answer+`"\nregistry = "%s"\n' "${npm_config_registry:-$(cat `+answer+`)}"`+"\n")
	write(t, answer, "https://one.test/")
	t.Setenv("PATH", dir+":/usr/bin:/bin")
	return answer
}

func TestCache(t *testing.T) {
	who := newUser(t)
	answer := fakeNPM(t, t.TempDir())
	expect := func(host string, calls int) policy.Registry {
		t.Helper()
		found := find(t, "npm", who)
		log, _ := os.ReadFile(answer + ".calls")
		if got := strings.Count(string(log), "\n"); !slices.Equal(found.To, []string{host}) || got != calls {
			t.Fatalf("got %q after %d calls, want %s after %d", found.To, got, host, calls)
		}
		return found
	}
	if cold, warm := expect("one.test", 1), expect("one.test", 1); !reflect.DeepEqual(cold, warm) {
		t.Errorf("the cache turned %v into %v", cold, warm)
	}
	write(t, answer, "https://two.test/")
	expect("two.test", 2)
	t.Setenv("UNRELATED", "1")
	expect("two.test", 2)
	t.Setenv("npm_config_registry", "https://three.test/")
	expect("three.test", 3)
	files, _ := filepath.Glob(os.Getenv("XDG_CACHE_HOME") + "/papd/*")
	for _, file := range files {
		write(t, file, "{")
	}
	expect("three.test", 4)
	expect("three.test", 4)
}

// The real tools must name the files that the cache has to watch.
func TestNewSettingIsSeen(t *testing.T) {
	for _, test := range []struct{ preset, program, path, text string }{
		{"npm", "npm", ".npmrc", "registry=https://new.test/"},
		{"pip", "python3", ".pip/pip.conf", "[global]\nindex-url = https://new.test/"},
		{"go", "go", ".config/go/env", "GOPROXY=https://new.test/"},
		{"cargo", "cargo", ".cargo/config.toml", "[registries.new]\nindex = 'sparse+https://new.test/'"},
	} {
		t.Run(test.preset, func(t *testing.T) {
			needTool(t, test.program)
			who := newUser(t)
			find(t, test.preset, who)
			if saved, _ := filepath.Glob(os.Getenv("XDG_CACHE_HOME") + "/papd/*.json"); len(saved) != 1 {
				t.Fatalf("the cache holds %q, want one answer", saved)
			}
			write(t, filepath.Join(who.Home, test.path), test.text+"\n")
			if found := find(t, test.preset, who); !slices.Contains(found.To, "new.test") {
				t.Errorf("destinations are still %q", found.To)
			}
		})
	}
}

func TestToolInWorkingDirectoryIsNotRun(t *testing.T) {
	who := newUser(t)
	here, err := filepath.Abs("node_modules/.bin")
	if err != nil {
		t.Fatal(err)
	}
	answer := fakeNPM(t, here)
	t.Setenv("PATH", here+":node_modules/.bin")
	if _, err := registry.Find("npm", who); err == nil || !strings.Contains(err.Error(), "npm is not installed") {
		t.Errorf("got %v, want npm to be missing", err)
	}
	if _, err := os.Stat(answer + ".calls"); err == nil {
		t.Error("the working directory's npm ran")
	}
}

func TestRunsAsTheUserFromRoot(t *testing.T) {
	who := newUser(t)
	dir, want := t.TempDir(), who.UID
	if os.Geteuid() == 0 {
		who.UID, who.GID, want = 65534, 65534, 65534
	}
	answer := fakeNPM(t, dir)
	for _, d := range []string{dir, filepath.Dir(dir)} {
		if err := os.Chmod(d, 0o777); err != nil {
			t.Fatal(err)
		}
	}
	find(t, "npm", who)
	if log, _ := os.ReadFile(answer + ".calls"); string(log) != fmt.Sprintln(want, "/") {
		t.Errorf("npm ran as %q, want uid %d in /", log, want)
	}
}

func TestFailingTool(t *testing.T) {
	who, dir := newUser(t), t.TempDir()
	write(t, filepath.Join(dir, "npm"), "#!/bin/sh\necho broken config >&2\nexit 3\n")
	t.Setenv("PATH", dir)
	if _, err := registry.Find("npm", who); err == nil || !strings.Contains(err.Error(), `exit status 3: "broken config"`) {
		t.Errorf("got %v, want the tool's status and message", err)
	}
}

func BenchmarkWarm(b *testing.B) {
	needTool(b, "npm")
	who := newUser(b)
	find(b, "npm", who)
	for b.Loop() {
		if _, err := registry.Find("npm", who); err != nil {
			b.Fatal(err)
		}
	}
}
