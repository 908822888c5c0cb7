package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/rawjson"
	"github.com/papd/papd/pkg/strictyaml"
	"github.com/papd/papd/pkg/upstream"
)

// maxName bounds a tool's or prompt's name, and a resource's URI.
const maxName = 4096

// An agent is the client on whose behalf a call is made.
type agent struct {
	*task
	origin
	era          upstream.Era
	capabilities rawjson.Object // as it declared them
	logLevel     string
	progress     rawjson.Value // its token, if it wants progress
	// notify and ask may be nil. Both are called only while the call lasts.
	notify func(mcp.Message)
	ask    func(context.Context, mcp.Message) (mcp.Message, error)
}

// A request is what an agent asks of a server.
type request struct {
	policy.Call
	method string
	// params is the rest of the method's: for a completion, or a call made again
	// with answers.
	params rawjson.Object
}

// A call is a request from its decision to its response.
type call struct {
	*request
	errand
	ruling policy.Ruling

	server *server
	held   []heldMessage
	spent  bool // the daemon has counted the call
}

// call decides a request and, if that is granted, runs it. It returns a refusal, or
// a response that the task may see.
func (h *harness) call(ctx context.Context, a *agent, r *request) (mcp.Message, *client.Refusal) {
	if r.Name == "" || len(r.Name) > maxName {
		return mcp.Message{}, h.refuse(a.task, event.BadRequest, fmt.Sprintf("name the %s, in at most %d bytes", r.Kind, maxName))
	}
	c := &call{request: r}
	c.open(ctx, h, a)
	defer c.close()
	r.Server = h.route(c.ctx, a, r.Kind, r.Name)
	if !c.decide() {
		return mcp.Message{}, c.deny(c.ruling.Reason, c.ruling.Detail)
	}
	if c.ruling.Rule.Store {
		return c.store()
	}

	conn, frozen, err := c.prepare()
	if err == nil {
		err = c.begin()
	}
	if err != nil {
		c.refund()
		reason, _, text := c.explain(err)
		return mcp.Message{}, c.deny(reason, text)
	}
	reply, err := c.execute(conn, frozen)
	return c.release(reply, err)
}

// decide rules on the call, and if that grants it puts it where a fence finds it.
func (c *call) decide() bool {
	h, t := c.h, c.agent.task
	h.mu.Lock()
	defer h.mu.Unlock()
	c.labels = h.labels
	c.ruling = t.template.DecideCall(c.Call, policy.Moment{
		Principal: t.principal, Labels: h.heeded(), Now: time.Now(),
		UsedUp: func(up int, rule *policy.Tool) bool { return t.ancestor(up).spent[rule.Name] >= rule.MaxCalls },
	})
	switch {
	case c.ruling.Reason != event.Granted:
	case c.resumes() && c.ruling.Extras&policy.Questions == 0:
		c.ruling.Reason, c.ruling.Detail = event.NotGranted, "inputResponses and requestState need a rule that allows a server's questions"
	default:
		c.Server, c.capability, c.survives = c.ruling.Rule.Server, c.ruling.Chain[0].Name, c.rulesSurvive
		if d := c.enlist(maxCalls); d != nil {
			c.ruling.Reason, c.ruling.Detail = d.reason, d.text
			return false
		}
		c.eachCounted(func(t *task, rule *policy.Tool) { t.spent[rule.Name]++ })
		return true
	}
	return false
}

func (r *request) resumes() bool { return r.Extra == 0 && len(r.params) > 0 }

func (c *call) eachCounted(visit func(*task, *policy.Tool)) {
	for up, rule := range c.ruling.Chain {
		if rule.MaxCalls > 0 {
			visit(c.agent.ancestor(up), rule)
		}
	}
}

// spend has the daemon keep the count, which must outlast this process.
func (c *call) spend(calls int) (err error) {
	c.eachCounted(func(t *task, rule *policy.Tool) {
		_, failure := c.h.daemon.ask(context.Background(), &link.Report{Task: t.id, Spend: &link.Spend{Rule: rule.Name, Calls: calls}})
		err = cmp.Or(err, failure)
	})
	return err
}

// refund takes back the count of a call that did not run.
func (c *call) refund() {
	if c.spent && c.spend(-1) != nil {
		return
	}
	c.h.mu.Lock()
	defer c.h.mu.Unlock()
	c.eachCounted(func(t *task, rule *policy.Tool) { t.spent[rule.Name]-- })
}

// prepare makes the server's request from the ruling alone.
func (c *call) prepare() (*upstream.Conn, *upstream.Request, error) {
	rule := c.ruling.Rule
	args, err := c.ruling.Args, error(nil)
	if rule.Output != "" {
		if args, err = c.fetchOutput(); err != nil {
			return nil, nil, err
		}
	}
	c.server = c.h.servers[rule.Server]
	conn, err := c.server.Connect(c.ctx, c.agent.era)
	if err != nil {
		return nil, nil, err
	}
	frozen := &upstream.Request{Method: c.method, Params: c.params}
	name := cmp.Or(rule.Remote, c.Name)
	switch {
	case c.Extra == policy.Completion:
	case c.Kind == policy.KindResource:
		frozen.Params = frozen.Params.With("uri", rawjson.Quote(name))
	default:
		item, err := c.server.Find(c.ctx, conn, listingOf(c.Kind), name)
		if err == nil {
			err = checkDefinition(c.agent.task, c.Kind, c.Name, c.ruling.Chain, item)
		}
		if err != nil {
			return nil, nil, err
		}
		frozen.Params, frozen.Schema = frozen.Params.With("name", rawjson.Quote(name)).With("arguments", args.Value()), item.Schema
	}
	return conn, frozen, nil
}

// checkDefinition refuses a tool that is not what its rules were written for. The
// root task's rule is last.
func checkDefinition(t *task, kind policy.Kind, name string, rules []*policy.Tool, item *upstream.Item) error {
	own := rules[len(rules)-1]
	if item == nil && own.IsPattern() {
		return &denial{event.Unlisted, fmt.Sprintf("the server %s has no %s %s", own.Server, kind, strictyaml.Quote(name))}
	} else if item == nil {
		return &denial{event.BadRule, fmt.Sprintf("%s: the server %s has no %s %s", own.Name, own.Server, kind, strictyaml.Quote(cmp.Or(own.Remote, name)))}
	}
	for _, rule := range slices.Concat(rules, t.root().template.Exceptions(own, name)) {
		if rule.Pin != "" && rule.Pin != item.Digest {
			return &denial{event.DefinitionChanged, fmt.Sprintf("%s: the definition of %s is now %s, not the one that was pinned", rule.Name, name, item.Digest)}
		}
		if rule.IsPattern() || item.Arguments == nil || own.Output != "" && rule != own {
			continue
		}
		for _, used := range rule.Uses() {
			if !slices.Contains(item.Arguments, used) {
				return &denial{event.BadRule, fmt.Sprintf("%s: the %s %s has no argument %s%s", rule.Name, kind, name, strictyaml.Quote(used), strictyaml.Hint(used, item.Arguments))}
			}
		}
	}
	return nil
}

// begin counts and logs the call. What may change something is in the daemon's
// hands before it runs.
func (c *call) begin() error {
	if err := c.spend(1); err != nil {
		return &denial{event.Unacknowledged, "the call could not be counted: " + err.Error()}
	}
	if c.spent = true; !c.log(c.event(event.Granted), c.ruling.Rule.Operation != event.Read) {
		return &denial{event.Unacknowledged, "the call could not be logged"}
	}
	c.h.mu.Lock()
	defer c.h.mu.Unlock()
	for _, label := range possibleLabels(c.ruling.Labels, c.ruling.LabelIf) {
		if !slices.Contains(c.server.asked, label) {
			c.server.asked = append(c.server.asked, label)
		}
	}
	return nil
}

// explain words an error of a call's, or what cut the call short.
func (c *call) explain(err error) (reason event.Reason, ran event.Ran, text string) {
	reason, ran, text = event.UpstreamFailed, event.RanUnknown, err.Error()
	if failure, ok := errors.AsType[*upstream.Failure](err); ok {
		reason, ran, text = failure.Reason, failure.Ran, "the server "+c.ruling.Rule.Server+": "+failure.Text
	}
	if d, ok := errors.AsType[*denial](cmp.Or(context.Cause(c.ctx), err)); ok {
		return d.reason, ran, d.text
	} else if c.ctx.Err() != nil {
		return event.Cancelled, ran, "the call was cancelled"
	}
	return reason, ran, text
}

// route returns the server that has a name, if patterns for several match it.
func (h *harness) route(ctx context.Context, a *agent, kind policy.Kind, name string) string {
	template := a.root().template
	var servers []string
	for _, rule := range template.Candidates(kind, name) {
		if !slices.Contains(servers, rule.Server) {
			servers = append(servers, rule.Server)
		}
	}
	if len(servers) < 2 {
		return ""
	}
	labels := h.currentLabels()
	servers = slices.DeleteFunc(servers, func(s string) bool { return a.template.Offers(kind, name, s, labels) == nil })
	for _, s := range servers {
		if conn, err := h.servers[s].Connect(ctx, a.era); err == nil {
			if item, _ := h.servers[s].Find(ctx, conn, listingOf(kind), name); item != nil {
				return s
			}
		}
	}
	return cmp.Or(servers...)
}

func listingOf(kind policy.Kind) *upstream.Listing {
	switch kind {
	case policy.KindPrompt:
		return upstream.Prompts
	case policy.KindResource:
		return upstream.Resources
	}
	return upstream.Tools
}
