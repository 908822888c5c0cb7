package registry

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/strictyaml"
)

// patience is how long a tool may take to answer.
const patience = 30 * time.Second

// An inquiry is one asking of one tool.
type inquiry struct {
	name     string
	who      User
	programs []string          // every match in PATH, in order
	env      map[string]string // all that the tool is given
	started  time.Time

	found policy.Registry
	files []string // whose change, creation or removal would change found
}

func newInquiry(m manager, who User) *inquiry {
	dirs := searchPath(who)
	q := &inquiry{
		name: m.program, who: who, started: time.Now(),
		env:   map[string]string{"HOME": who.Home, "PATH": strings.Join(dirs, ":")},
		found: policy.Registry{To: []string{}, Env: map[string]string{}},
	}
	prefixes := append([]string{"XDG_CONFIG_", "SSL_CERT_", "ASDF_", "MISE_"}, m.variables...)
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		upper := strings.ToUpper(name)
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(upper, prefix) }) {
			q.env[name] = value
		}
	}
	for _, dir := range dirs {
		path := filepath.Join(dir, m.program)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			q.programs = append(q.programs, path)
		}
	}
	return q
}

// searchPath is PATH without what lies in the working directory, such as an
// active venv: a task can write there, and the tool runs outside any sandbox.
// From the home directory or above it, that would leave out the user's own
// installations, so there it is all of PATH.
func searchPath(who User) []string {
	below := func(path, dir string) bool { return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/") }
	logical, _ := os.Getwd()
	physical, _ := syscall.Getwd()
	return slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		return !filepath.IsAbs(dir) || slices.ContainsFunc([]string{logical, physical}, func(cwd string) bool {
			return below(filepath.Clean(dir), cwd) && !below(who.Home, cwd)
		})
	})
}

func (q *inquiry) environ() []string {
	pairs := make([]string, 0, len(q.env))
	for name, value := range q.env {
		pairs = append(pairs, name+"="+value)
	}
	slices.Sort(pairs)
	return pairs
}

// run runs the first of the programs that the user may run, from the root
// directory, with extra added to its environment.
func (q *inquiry) run(extra []string, args ...string) (stdout, stderr []byte, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var out, messages bytes.Buffer
	for _, program := range q.programs {
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Dir, cmd.Env, cmd.WaitDelay = "/", append(q.environ(), extra...), time.Second
		cmd.Stdout, cmd.Stderr = &out, &messages
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // away from the caller's terminal
		if os.Geteuid() == 0 && q.who.UID != 0 {
			cmd.SysProcAttr.Credential = &syscall.Credential{Uid: q.who.UID, Gid: q.who.GID}
		}
		if err = cmd.Run(); !errors.Is(err, fs.ErrPermission) {
			break
		}
	}
	if err != nil {
		err = fmt.Errorf("asking %s for its settings as uid %d: %w", q.name, q.who.UID, err)
	}
	if said := strings.TrimSpace(messages.String()); err != nil && said != "" {
		err = fmt.Errorf("%w: %s", err, strictyaml.Quote(said[strings.LastIndexByte(said, '\n')+1:]))
	}
	return out.Bytes(), messages.Bytes(), err
}

// runJSON is run for a tool that prints JSON.
func (q *inquiry) runJSON(answer any, extra []string, args ...string) error {
	out, _, err := q.run(extra, args...)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(out, answer); err != nil {
		return fmt.Errorf("reading %s's settings: %w", q.name, err)
	}
	return nil
}

// read returns a small file that the tool would read, and depends on it.
func (q *inquiry) read(path string) ([]byte, error) {
	q.files = append(q.files, path)
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > 1<<20) {
		return nil, fmt.Errorf("%s is not a regular file of at most 1 MiB", path)
	}
	return os.ReadFile(path)
}

// list returns the paths in a directory, if it exists, and depends on them all.
func (q *inquiry) list(dir string) []string {
	entries, _ := os.ReadDir(dir)
	var paths []string
	for _, e := range entries {
		paths = append(paths, filepath.Join(dir, e.Name()))
	}
	q.files = append(append(q.files, dir), paths...)
	return paths
}
