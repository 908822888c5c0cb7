package control

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/papd/papd/pkg/config"
	"github.com/papd/papd/pkg/egress"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/registry"
	"github.com/papd/papd/pkg/state"
	"github.com/papd/papd/pkg/strictyaml"
)

// A template is a parsed source, shared by the tasks that have it.
type template struct {
	*policy.Template
	key     string
	holders int // under templates.mu

	mu     sync.Mutex
	stored bool
	rules  *egress.Ruleset
}

// templates holds the installed templates and those that tasks still use.
type templates struct {
	enforcer *egress.Enforcer
	store    *state.Store
	common   []policy.AddressRule // for every template

	reloading sync.Mutex
	logged    *installs // under reloading
	mu        sync.Mutex
	byKey     map[string]*template
	installed map[string]*template
}

func newTemplates(enforcer *egress.Enforcer, store *state.Store) *templates {
	return &templates{enforcer: enforcer, store: store, byKey: map[string]*template{}}
}

// keyOf identifies a source, as a sub-task of parent if that is not nil.
func keyOf(source policy.Source, parent *template) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(source) // strings and bytes always encode
	if parent != nil {
		hash.Write([]byte(parent.key))
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// acquire returns the template for a source, which the caller must release.
func (ts *templates) acquire(source policy.Source, parent *template) (*template, error) {
	if t := ts.hold(keyOf(source, parent), nil); t != nil {
		return t, nil
	}
	parsed, err := policy.Parse(source, nil)
	if err == nil && parent != nil {
		parsed, err = parsed.Under(parent.Template)
	}
	if err != nil {
		return nil, badRequest("%v", err)
	}
	return ts.hold(keyOf(parsed.Source, parent), parsed), nil
}

// hold returns the template with that key, adding parsed if there is none.
func (ts *templates) hold(key string, parsed *policy.Template) *template {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.byKey[key]
	if t == nil && parsed != nil {
		t = &template{Template: parsed, key: key}
		ts.byKey[key] = t
	}
	if t != nil {
		t.holders++
	}
	return t
}

func (ts *templates) acquireInstalled(name string) (*template, error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.installed[name]
	if t == nil {
		return nil, notFound("no template %s is installed%s", strictyaml.Quote(name),
			strictyaml.Hint(name, slices.Sorted(maps.Keys(ts.installed))))
	}
	t.holders++
	return t, nil
}

func (ts *templates) release(t *template) {
	ts.mu.Lock()
	t.holders--
	unused := t.holders == 0
	if unused {
		delete(ts.byKey, t.key)
		// Under the lock, or it could remove the file of a successor.
		warn("remove a stored template", ts.store.RemoveTemplate(t.key))
	}
	ts.mu.Unlock()
	if unused && t.rules != nil {
		warn("unload a template's rules", t.rules.Release())
	}
}

// save puts a template on disk, once, for the daemon that takes its tasks back.
func (ts *templates) save(t *template) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.stored {
		err = ts.store.AddTemplate(t.key, t.Source)
		t.stored = err == nil
	}
	return err
}

// load puts a template's rules in the kernel, once.
func (ts *templates) load(t *template) (rules *egress.Ruleset, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rules == nil {
		t.rules, err = ts.enforcer.LoadRules(t.Template, ts.common...)
	}
	return t.rules, err
}

// Reload installs the templates of the policy directory for future tasks, all
// or none, and returns their names.
func (d *Daemon) Reload(cause Cause) ([]string, error) {
	ts := d.templates
	ts.reloading.Lock()
	defer ts.reloading.Unlock()

	spare, err := ts.read(d.config)
	names := slices.Sorted(maps.Keys(spare))
	if err == nil {
		d.metrics.expect(names)
		warn("log the change of templates", d.logInstalls(spare, cause))
		ts.mu.Lock()
		ts.installed, spare = spare, ts.installed
		ts.mu.Unlock()
	}
	for _, t := range spare {
		ts.release(t)
	}
	return names, err
}

func (ts *templates) read(c *config.Config) (map[string]*template, error) {
	entries, err := os.ReadDir(c.PolicyDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	found := map[string]*template{}
	for _, entry := range entries {
		path := filepath.Join(c.PolicyDir, entry.Name())
		extension := filepath.Ext(path)
		name := strings.TrimSuffix(entry.Name(), extension)
		// Editors keep their drafts in dot-files.
		if !policy.IsFileName(path) || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		if found[name] != nil || name == adHoc {
			err = errors.Join(err, badRequest("%s: the name %q is taken; rename the file", path, name))
			continue
		}
		t, readErr := ts.readFile(c, path)
		if t != nil {
			found[name] = t
		}
		err = errors.Join(err, readErr)
	}
	return found, err
}

func (ts *templates) readFile(c *config.Config, path string) (*template, error) {
	text, err := strictyaml.ReadFile(path)
	if err != nil {
		return nil, err
	}
	parsed, err := policy.Parse(policy.Source{File: path, Text: text}, func(preset string) (policy.Registry, error) {
		return registry.Find(preset, registry.User{Home: "/root"})
	})
	if err == nil {
		err = c.Check(parsed)
	}
	if err != nil {
		return nil, badRequest("%v", err)
	}
	t := ts.hold(keyOf(parsed.Source, nil), parsed)
	// Now, so that the first task of a large template doesn't wait.
	if _, err := ts.load(t); err != nil {
		return t, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}
