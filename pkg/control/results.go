package control

import (
	"cmp"
	"errors"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/strictyaml"
)

const (
	maxResults     = 1024 // of one graph
	maxResultBytes = 32 << 10
)

var resultID = regexp.MustCompile(`^r-[0-9a-f]{32}$`)

// A storedResult is a typed output on disk.
type storedResult struct {
	client.Result
	Graph     string   `json:"graph"`
	Owner     uint32   `json:"owner"`
	LoweredBy []string `json:"lowered_by,omitempty"`
}

func (d *Daemon) loadResult(id string) (*storedResult, error) {
	result, err := new(storedResult), fs.ErrNotExist
	if resultID.MatchString(id) {
		err = d.store.Result(id, result)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNoResult(id)
	}
	return result, err
}

func errNoResult(id string) error { return notFound("no result %s", strictyaml.Quote(id)) }

// storeResult keeps a value that the harness has checked, with all the labels that
// the graph has met: any of that data may have gone into it.
func (t *task) storeResult(r *link.Result) (id string, err error) {
	root, g := t.root(), t.graph
	rule := root.template.ToolRule(r.Rule)
	if rule == nil || !rule.Store || len(r.Value) > maxResultBytes {
		return "", badRequest("that is no result of a rule that stores")
	}
	g.mu.Lock()
	labels := append([]string{}, g.labels...)
	g.results++
	full := g.results > maxResults
	g.mu.Unlock()
	if full {
		return "", overLimit("a task may store %d results", maxResults)
	}
	result := storedResult{Graph: root.ID, Owner: t.Owner, LoweredBy: rule.LoweredBy, Result: client.Result{
		ID: "r-" + randomHex(16), Task: t.ID, Template: root.Template, Principal: t.Principal, Tenant: root.template.Tenant,
		Rule: rule.Name, Stored: time.Now().UTC(), Labels: labels, Value: r.Value,
	}}
	return result.ID, t.daemon.store.PutResult(result.ID, result)
}

// fetchResult returns a value that this graph stored through that rule.
func (t *task) fetchResult(r *link.Result) (string, error) {
	result, err := t.daemon.loadResult(r.ID)
	if err != nil {
		return "", err
	}
	if result.Graph != t.rootID() || result.Tenant != t.template.Tenant || result.Rule != r.Rule {
		return "", errNoResult(r.ID)
	}
	return string(result.Value), nil
}

func (c *caller) mayLower(result *storedResult) bool { return c.isAmong(result.LoweredBy) }

func (c *caller) seesResult(result *storedResult) bool {
	return c.uid == result.Owner || c.mayLower(result)
}

func (d *Daemon) getResults(r *request) (any, error) {
	ids, err := d.store.Results()
	results := []client.Result{}
	for _, id := range ids {
		if result, err := d.loadResult(id); err == nil && r.who.seesResult(result) {
			results = append(results, result.Result)
		}
	}
	slices.SortFunc(results, func(a, b client.Result) int { return cmp.Or(a.Stored.Compare(b.Stored), strings.Compare(a.ID, b.ID)) })
	return results, err
}

// namedResult needs d.changingResults.
func (d *Daemon) namedResult(r *request) (*storedResult, error) {
	result, err := d.loadResult(r.PathValue("id"))
	if err == nil && !r.who.seesResult(result) {
		return nil, errNoResult(result.ID)
	}
	return result, err
}

// resultEvent is a person's act on a result, logged with the task that stored it.
func resultEvent(result *storedResult, who *caller, operation event.Operation) event.Event {
	e := event.Event{
		Task: result.Task, Template: result.Template, Principal: result.Principal, Actor: principalOf(who.uid), Tenant: result.Tenant,
		Component: event.Engine, Operation: operation, Resource: "result:" + result.ID, Decision: event.Allow, Reason: event.Granted,
		State: "stored", Version: uint32(len(result.Labels) + 1),
	}
	if result.Graph != result.Task {
		e.Graph = result.Graph
	}
	return e
}

func (d *Daemon) postLower(r *request) (any, error) {
	var body client.Lowering
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	d.changingResults.Lock()
	defer d.changingResults.Unlock()
	result, err := d.namedResult(r)
	if err != nil {
		return nil, err
	}
	label := strings.ToLower(body.Label)
	if !slices.Contains(result.Labels, label) {
		return nil, badRequest("the result has no label %s%s", strictyaml.Quote(label), strictyaml.Hint(label, result.Labels))
	} else if strings.TrimSpace(body.Why) == "" || len(body.Why) > 1024 {
		return nil, badRequest("say why, in at most 1024 bytes; it goes in the log")
	}
	e := resultEvent(result, r.who, event.Declassify)
	if e.Labels, e.Evidence = []string{label}, body.Why; !r.who.mayLower(result) {
		e.Decision, e.Reason = event.Deny, event.NotGranted
		return nil, errors.Join(forbidden("only root, and those under the rule's lowered_by, may lower a label"), d.log.Commit(e))
	}
	// The log first, so that no label goes unrecorded.
	if err := d.log.Commit(e); err != nil {
		return nil, err
	}
	result.Labels = slices.DeleteFunc(result.Labels, func(other string) bool { return other == label })
	return result.Result, d.store.PutResult(result.ID, result)
}

func (d *Daemon) deleteResult(r *request) (any, error) {
	d.changingResults.Lock()
	defer d.changingResults.Unlock()
	result, err := d.namedResult(r)
	if err != nil {
		return nil, err
	} else if !r.who.isRoot() && r.who.uid != result.Owner {
		return nil, forbidden("only root and its owner may delete a result")
	}
	if err := d.log.Commit(resultEvent(result, r.who, event.Delete)); err != nil {
		return nil, err
	}
	return result.Result, d.store.RemoveResult(result.ID)
}
