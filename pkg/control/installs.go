package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/event"
)

// A Cause is what made the daemon read its templates.
type Cause struct {
	principal, actor, evidence string
}

// The causes that have no caller.
var (
	HangUp  = Cause{actor: "SIGHUP", evidence: "by a signal"}
	startUp = Cause{actor: "papd", evidence: "found at start-up"}
)

// causeOf names the person behind a caller who is root.
func causeOf(who *caller) Cause {
	c := Cause{principalOf(who.uid), "papd reload", "by its caller"}
	proc := "/proc/" + strconv.Itoa(who.pid)
	// The kernel keeps who logged in through sudo and su. Root can put anything in the environment.
	login, _ := os.ReadFile(proc + "/loginuid")
	environment, _ := os.ReadFile(proc + "/environ")
	_, sudo, _ := bytes.Cut(append([]byte{0}, environment...), []byte("\x00SUDO_UID="))
	sudo, _, _ = bytes.Cut(sudo, []byte{0})
	if uid, ok := personsUID(login); ok {
		c.principal, c.evidence = principalOf(uid), "by root, whom the kernel knows to have logged in as this user"
	} else if uid, ok := personsUID(sudo); ok {
		c.principal, c.evidence = principalOf(uid), "by root, whose SUDO_UID names this user"
	}
	return c
}

// personsUID declines root's, and the one that stands for none.
func personsUID(text []byte) (uint32, bool) {
	uid, err := strconv.ParseUint(string(text), 10, 32)
	return uint32(uid), err == nil && uid != 0 && uid != 1<<32-1
}

// installs is what the log has been told is installed. It is kept on disk, so
// that a change while no daemon runs is seen too.
type installs struct {
	Format  int               `json:"format"`
	Digests map[string]string `json:"digests"` // by name
	unsaved bool
}

const installsFormat = 1

// readInstalls counts nothing as installed if there is no file that it can read.
func readInstalls(path string) (*installs, error) {
	var found installs
	text, err := os.ReadFile(path)
	if err == nil && json.Unmarshal(text, &found) == nil && found.Format == installsFormat && found.Digests != nil {
		return &found, nil
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	} else {
		err = fmt.Errorf("%s is not in format %d, so every template is logged as added", path, installsFormat)
	}
	return &installs{Format: installsFormat, Digests: map[string]string{}}, err
}

// logInstalls logs how the templates now installed differ from those last
// logged. What a full disk keeps from that is done at the next reload.
func (d *Daemon) logInstalls(now map[string]*template, cause Cause) (err error) {
	path := filepath.Join(d.config.StateDir, "installed.json")
	if d.templates.logged == nil {
		d.templates.logged, err = readInstalls(path)
	}
	logged := d.templates.logged
	names := slices.AppendSeq(slices.Collect(maps.Keys(now)), maps.Keys(logged.Digests))
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		t, before := now[name], logged.Digests[name]
		if t != nil && t.Digest == before {
			continue
		}
		if commitErr := d.log.Commit(installEvent(name, before, t, cause)); commitErr != nil {
			return errors.Join(err, commitErr)
		}
		if logged.unsaved = true; t == nil {
			delete(logged.Digests, name)
		} else {
			logged.Digests[name] = t.Digest
		}
	}
	if !logged.unsaved {
		return err
	}
	// Signed first, so that a power loss repeats an event rather than losing it.
	saveErr := d.log.Sign()
	if saveErr == nil {
		text, _ := json.Marshal(logged) // strings always encode
		saveErr = activity.WriteWhole(path, text)
	}
	logged.unsaved = saveErr != nil
	return errors.Join(err, saveErr)
}

// installEvent says that a template with the digest before, if any, is now t, if any.
func installEvent(name, before string, t *template, cause Cause) event.Event {
	e := activity.DaemonEvent(event.Uninstall, "template:"+name, event.Removed)
	e.Template, e.Policy, e.Principal, e.Actor, e.Evidence = name, before, cause.principal, cause.actor, cause.evidence
	if t == nil {
		return e
	}
	e.Operation, e.Reason, e.Policy, e.PreviousPolicy = event.Install, event.Changed, t.Digest, before
	if before == "" {
		e.Reason = event.Added
	}
	if file, err := os.Stat(t.Source.File); err == nil {
		e.Evidence += fmt.Sprintf("; %s was last written at %s", t.Source.File, file.ModTime().UTC().Format(time.RFC3339))
	}
	return e
}
