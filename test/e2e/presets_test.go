package e2e

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/papd/papd/test/lab"
)

// files maps paths to their contents.
type files map[string]string

func (f files) tree() fstest.MapFS {
	tree := fstest.MapFS{}
	for name, text := range f {
		tree[name] = &fstest.MapFile{Data: []byte(text), Mode: 0o644}
	}
	return tree
}

func (f files) tarball(t *testing.T) string {
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressed)
	for name, text := range f {
		lab.Check(t, archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(text)), Mode: 0o644}))
		_, err := io.WriteString(archive, text)
		lab.Check(t, err)
	}
	lab.Check(t, errors.Join(archive.Close(), compressed.Close()))
	return out.String()
}

// zip adds no entries for directories, which a Go module may not have.
func (f files) zip(t *testing.T) string {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for name, text := range f {
		entry, err := archive.Create(name)
		lab.Check(t, err)
		_, err = io.WriteString(entry, text)
		lab.Check(t, err)
	}
	lab.Check(t, archive.Close())
	return out.String()
}

// trustingLab has the harness trust the lab's servers.
var trustingLab = lab.Options{Config: "trust_roots: /home/ca.pem"}

// installs runs Alice's script with only a preset, whose registry is her company's
// mirror, and again with its read-only variant. The script must print "hello" and meet no denial.
func installs(t *testing.T, p *lab.Papd, preset string, mirror, alices files, script string, env ...string) *lab.Server {
	p.DNS.Set("mirror.corp.test", "10.9.0.1")
	server := p.HTTPS(":443", http.FileServerFS(mirror.tree()))
	for name, text := range alices {
		p.WriteFile(lab.Alice, name, text)
	}
	for _, variant := range []string{preset, preset + "-readonly"} {
		fetched := len(server.Requests())
		result := p.Command("run", "--allow", variant, "--", "sh", "-ec", script).As(lab.Alice).With(env...).Run()
		exits(t, result, 0)
		lab.Equal(t, "the installed package says", result.Stdout, "hello\n")
		lab.Equal(t, "fetched with "+variant, len(server.Requests()) > fetched, true)
	}
	sameSet(t, "server names", server.Names(), "mirror.corp.test")
	noDenials(t, p)

	// Under sudo the settings are still hers. Without the preset, they open nothing.
	reaches := func(cmd *lab.Cmd) error {
		_, err := cmd.With(env...).Probe().Get("https://mirror.corp.test/")
		return err
	}
	before := len(server.Conns())
	refused(t, "the mirror without the preset", reaches(p.ProbeCommand().As(lab.Alice)))
	lab.Check(t, reaches(p.ProbeCommand("--allow", preset).Sudo(lab.Alice)))
	arrivals(t, server, before+1)
	return server
}

func TestRealProgramNpmInstall(t *testing.T) {
	const manifest = `"name": "@corp/greeting", "version": "1.0.0"`
	p := start(t, trustingLab)
	server := installs(t, p, "npm", files{
		"npm/@corp/greeting": `{"name": "@corp/greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {` + manifest +
			`, "dist": {"tarball": "https://mirror.corp.test/greeting.tgz"}}}}`,
		"greeting.tgz": files{"package/package.json": "{" + manifest + "}", "package/index.js": `console.log("hello")`}.tarball(t),
	}, files{
		"/home/alice/.npmrc": "registry=https://mirror.corp.test/npm/\ncafile=/home/ca.pem\nfetch-retries=0\n",
		"package.json":       `{"name": "stolen", "version": "1.0.0", "dependencies": {"@corp/greeting": "^1.0.0"}}`,
	}, `rm -rf node_modules package-lock.json; npm install >&2; node -e 'require("@corp/greeting")'`)

	publish := func(preset string) (lab.Result, bool) {
		before := len(server.Requests())
		result := p.Command("run", "--allow", preset, "--", "npm", "publish", "--force", "--//mirror.corp.test/npm/:_authToken=theirs").As(lab.Alice).Run()
		return result, slices.Contains(server.Requests()[before:], "mirror.corp.test/npm/stolen")
	}
	result, arrived := publish("npm-readonly")
	fails(t, result, "403", "npm-readonly allows only the methods")
	lab.Equal(t, "a refused package arrived", arrived, false)
	_, arrived = publish("npm")
	lab.Equal(t, "its twin arrived", arrived, true)
}

func TestRealProgramAptOverHTTP(t *testing.T) {
	p := start(t, lab.Options{})
	const deb = "not really a package"
	p.DNS.Set("mirror.corp.test", "10.9.0.1")
	server := p.HTTP(":80", http.FileServerFS(files{"greeting.deb": deb, "Packages": fmt.Sprintf(
		"Package: greeting\nVersion: 1\nArchitecture: all\nFilename: ./greeting.deb\nSize: %d\nSHA256: %x\n", len(deb), sha256.Sum256([]byte(deb))),
	}.tree()))
	p.WriteFile(lab.Alice, "apt/sources.list", "deb [trusted=yes] http://mirror.corp.test/ ./\n")
	p.WriteFile(lab.Alice, "apt/lists/partial/.keep", "")
	p.WriteFile(lab.Alice, "apt.conf", fmt.Sprintf(`Dir::Etc "%[1]s"; Dir::State "%[1]s"; Dir::Cache "%[1]s"; Dir::State::status "/dev/null";`, p.Work+"/apt"))
	for _, preset := range []string{"apt", "apt-readonly"} {
		result := p.Command("run", "--allow", preset, "--env", "APT_CONFIG", "--", "sh", "-ec", `
			apt-get update >&2; apt-get download greeting >&2; cat greeting*.deb; rm greeting*.deb
			curl -sH "Host: neighbour.test" http://mirror.corp.test/
		`).As(lab.Alice).With("APT_CONFIG=" + p.Work + "/apt.conf").Run()
		exits(t, result, 0)
		lab.Contains(t, result.Stdout, deb, "reason: host")
	}
	lab.Lacks(t, strings.Join(server.Requests(), " "), "neighbour")
}

func TestRealProgramPipInstall(t *testing.T) {
	const wheel, info = "greeting-1.0-py3-none-any.whl", "greeting-1.0.dist-info/"
	installs(t, start(t, trustingLab), "pip", files{
		"simple/greeting/index.html": `<!doctype html><a href="/` + wheel + `">` + wheel + `</a>`,
		wheel: files{
			"greeting.py":     `print("hello")`,
			info + "METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
			info + "WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			info + "RECORD":   "",
		}.zip(t),
	}, files{
		"/home/alice/.config/pip/pip.conf": "[global]\nindex-url = https://mirror.corp.test/simple/\ncert = /home/ca.pem\n",
	}, `[ -d venv ] || /usr/bin/python3 -m venv venv; venv/bin/pip install --force-reinstall greeting >&2; venv/bin/python -c 'import greeting'`)
}

func TestRealProgramGoBuild(t *testing.T) {
	p := start(t, trustingLab)
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	lab.Check(t, err)
	p.Share(strings.TrimSpace(string(goroot)), "/home/go")
	const module, version = "module corp.test/greeting\n", "corp.test/greeting/@v/v1.0.0"
	installs(t, p, "go", files{
		version + ".info": `{"Version": "v1.0.0"}`,
		version + ".mod":  module,
		version + ".zip": files{
			"corp.test/greeting@v1.0.0/go.mod":      module,
			"corp.test/greeting@v1.0.0/greeting.go": "package greeting\n\nconst Text = \"hello\"\n",
		}.zip(t),
	}, files{
		"/home/alice/.config/go/env": "GOPROXY=https://mirror.corp.test\nGOSUMDB=off\n",
		"go.mod":                     "module app\n\ngo 1.21\n\nrequire corp.test/greeting v1.0.0\n",
		"main.go":                    "package main\n\nimport \"corp.test/greeting\"\n\nfunc main() { println(greeting.Text) }\n",
	}, `GOCACHE=$PWD/.cache go build -mod=mod; ./app 2>&1`, "SSL_CERT_FILE=/home/ca.pem", "PATH=/home/go/bin:/usr/bin:/bin")
}

func TestRealProgramCargoFetch(t *testing.T) {
	const sparseBefore168 = "RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_SPARSE_REGISTRY=true "
	p := start(t, trustingLab)
	toolchain, err := exec.Command("rustc", "--print", "sysroot").Output()
	lab.Check(t, err)
	p.Share(strings.TrimSpace(string(toolchain)), "/home/rust")
	crate := files{
		"greeting-1.0.0/Cargo.toml": "[package]\nname = 'greeting'\nversion = '1.0.0'\n",
		"greeting-1.0.0/src/lib.rs": "hello\n",
	}.tarball(t)
	installs(t, p, "cargo", files{
		"index/config.json": `{"dl": "https://mirror.corp.test/{crate}.crate"}`,
		"index/gr/ee/greeting": fmt.Sprintf(`{"name": "greeting", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%x"}`,
			sha256.Sum256([]byte(crate))),
		"greeting.crate": crate,
	}, files{
		"/home/alice/.cargo/config.toml": "[registries.corp]\nindex = 'sparse+https://mirror.corp.test/index/'\n" +
			"[source.crates-io]\nreplace-with = 'corp'\n[http]\ncainfo = '/home/ca.pem'\n",
		"Cargo.toml": "[package]\nname = 'app'\nversion = '1.0.0'\n[dependencies]\ngreeting = {version = '1', registry = 'corp'}\n",
		"src/lib.rs": "",
	}, sparseBefore168+`cargo fetch; cat ~/.cargo/registry/src/*/greeting-1.0.0/src/lib.rs`,
		"PATH=/home/rust/bin:/usr/bin:/bin")
}
