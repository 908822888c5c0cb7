package e2e

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"os/exec"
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
	lab.Check(t, errors.Join(archive.AddFS(f.tree()), archive.Close(), compressed.Close()))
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

// installs runs Alice's script with only a preset, whose registry is her
// company's mirror. The script must print "hello" and meet no denial.
func installs(t *testing.T, p *lab.Papd, preset string, mirror, alices files, script string, env ...string) {
	p.DNS.Set("mirror.corp.test", "10.9.0.1")
	server := p.HTTPS(":443", http.FileServerFS(mirror.tree()))
	for name, text := range alices {
		p.WriteFile(lab.Alice, name, text)
	}
	result := p.Command("run", "--allow", preset, "--", "sh", "-ec", script).As(lab.Alice).With(env...).Run()
	exits(t, result, 0)
	lab.Equal(t, "the installed package says", result.Stdout, "hello\n")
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
}

func TestRealProgramNpmInstall(t *testing.T) {
	const manifest = `"name": "greeting", "version": "1.0.0"`
	installs(t, start(t, lab.Options{}), "npm", files{
		"npm/greeting": `{"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {` + manifest +
			`, "dist": {"tarball": "https://mirror.corp.test/greeting.tgz"}}}}`,
		"greeting.tgz": files{"package/package.json": "{" + manifest + "}", "package/index.js": `console.log("hello")`}.tarball(t),
	}, files{
		"/home/alice/.npmrc": "registry=https://mirror.corp.test/npm/\ncafile=/home/ca.pem\nfetch-retries=0\n",
		"package.json":       `{"dependencies": {"greeting": "^1.0.0"}}`,
	}, `npm install >&2; node -e 'require("greeting")'`)
}

func TestRealProgramPipInstall(t *testing.T) {
	const wheel, info = "greeting-1.0-py3-none-any.whl", "greeting-1.0.dist-info/"
	installs(t, start(t, lab.Options{}), "pip", files{
		"simple/greeting/index.html": `<!doctype html><a href="/` + wheel + `">` + wheel + `</a>`,
		wheel: files{
			"greeting.py":     `print("hello")`,
			info + "METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
			info + "WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			info + "RECORD":   "",
		}.zip(t),
	}, files{
		"/home/alice/.config/pip/pip.conf": "[global]\nindex-url = https://mirror.corp.test/simple/\ncert = /home/ca.pem\n",
	}, `/usr/bin/python3 -m venv venv; venv/bin/pip install greeting >&2; venv/bin/python -c 'import greeting'`)
}

func TestRealProgramGoBuild(t *testing.T) {
	p := start(t, lab.Options{})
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
	}, `go build -mod=mod; ./app 2>&1`, "SSL_CERT_FILE=/home/ca.pem", "PATH=/home/go/bin:/usr/bin:/bin")
}
