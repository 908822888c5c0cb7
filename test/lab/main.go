package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// buildDir holds the binary under test. Only Main sets it.
var buildDir string

// Main is the TestMain of every package that makes a [Papd]. It lets the test
// binary double as the probe, and removes the papd binary afterwards.
func Main(m *testing.M) {
	if strings.HasPrefix(filepath.Base(os.Args[0]), filepath.Base(ProbePath)) {
		serveProbe()
	}
	var err error
	if buildDir, err = os.MkdirTemp("", "papd-build-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := m.Run()
	_ = os.RemoveAll(buildDir)
	os.Exit(status)
}

// Binary returns the path of papd: $PAPD_BIN, or else a build of this source,
// with the race detector if $PAPD_RACE is set.
func Binary(t testing.TB) string {
	t.Helper()
	if buildDir == "" {
		t.Fatal("this package needs: func TestMain(m *testing.M) { lab.Main(m) }")
	}
	path, err := build()
	Check(t, err)
	return path
}

var build = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("PAPD_BIN"); path != "" {
		return filepath.Abs(path)
	}
	return buildWith("")
})

// subverted is a papd with faults to inject, whose harness ignores the ratchet.
var subverted = sync.OnceValues(func() (string, error) { return buildWith("subverted") })

func buildWith(tags string) (string, error) {
	path := filepath.Join(buildDir, "papd"+tags)
	race, cgo := "-race=false", "CGO_ENABLED=0"
	if os.Getenv("PAPD_RACE") != "" {
		race, cgo = "-race", "CGO_ENABLED=1"
	}
	cmd := exec.Command("go", "build", race, "-tags="+tags, "-buildvcs=false", "-o", path, "github.com/papd/papd/cmd/papd")
	cmd.Env = append(os.Environ(), cgo)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build papd: %w\n%s", err, output)
	}
	return path, os.Chmod(path, 0o755)
}
