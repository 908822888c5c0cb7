package harness

import (
	"net/http"
	"slices"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/rawjson"
	"github.com/papd/papd/pkg/strictyaml"
	"github.com/papd/papd/pkg/upstream"
)

// capabilities are the same for every task: a list that it has no rule for is empty.
var capabilities = rawjson.Value(`{"tools":{"listChanged":true},"prompts":{"listChanged":true},` +
	`"resources":{"listChanged":true,"subscribe":true},"completions":{},"logging":{}}`)

// answer runs a method. What is not here is passed to no server.
func (t *turn) answer() {
	m, modern := t.message, t.session == nil
	switch method := m.Method; {
	case method == mcp.CallTool:
		t.invoke(policy.KindTool)
	case method == mcp.ReadResource:
		t.invoke(policy.KindResource)
	case method == mcp.GetPrompt:
		t.invoke(policy.KindPrompt)
	case method == "completion/complete":
		t.complete()
	case method == upstream.Tools.Method:
		t.list(policy.KindTool, upstream.Tools)
	case method == upstream.Prompts.Method:
		t.list(policy.KindPrompt, upstream.Prompts)
	case method == upstream.Resources.Method:
		t.list(policy.KindResource, upstream.Resources)
	case method == upstream.Templates.Method:
		t.list(policy.KindResource, upstream.Templates)
	case modern && method == "server/discover":
		t.finish(mcp.Message{Body: t.uncached(rawjson.Object{
			{Name: "supportedVersions", Value: rawjson.Of(mcp.Versions)}, {Name: "capabilities", Value: capabilities},
			{Name: "_meta", Value: rawjson.Object{{Name: mcp.MetaServer, Value: mcp.Identity}}.Value()},
		})})
	case modern && method == mcp.Listen:
		t.listen()
	case !modern && method == "ping":
		t.finish(mcp.Message{})
	case !modern && method == "logging/setLevel":
		t.setLevel()
	case !modern && (method == mcp.Subscribe || method == "resources/unsubscribe"):
		t.subscribeInSession()
	default:
		text := "papd has no method " + strictyaml.Quote(method)
		t.finish(mcp.Failure(mcp.CodeNoMethod, text, rawjson.Of(t.h.refuse(t.task, event.NotGranted, text))))
	}
}

// uncached marks a result as good for this task and this state alone.
func (t *turn) uncached(result rawjson.Object) rawjson.Object {
	if t.agent.era != upstream.ModernEra {
		return result
	}
	return result.With("ttlMs", rawjson.Of(0)).With("cacheScope", rawjson.Quote("private"))
}

func (t *turn) list(kind policy.Kind, listing *upstream.Listing) {
	offers, problems := t.h.list(t.ctx, t.agent, kind, listing)
	definitions := make([]rawjson.Value, len(offers))
	for i, o := range offers {
		definitions[i] = o.definition.Value()
	}
	result := rawjson.Object{{Name: listing.Field, Value: rawjson.Array(definitions)}}
	if problems != nil {
		result = result.With("_meta", rawjson.Of(map[string]any{"papd/problems": problems}))
	}
	t.finish(mcp.Message{Body: t.uncached(result)})
}

// invoke calls a tool, reads a resource or gets a prompt. Of the params it keeps
// only what the rules are about.
func (t *turn) invoke(kind policy.Kind) {
	params := t.message.Body
	if t.resumeParked() {
		return
	}
	r := &request{method: t.message.Method, Call: policy.Call{Kind: kind, Name: mcp.Subject(t.message)}}
	if args := params.Get("arguments"); args != nil && string(args) != "null" && kind != policy.KindResource {
		var err error
		if r.Args, err = rawjson.Parse(args); err != nil {
			t.reject(http.StatusOK, mcp.CodeInvalidParams, "the arguments: "+err.Error())
			return
		}
	}
	if t.agent.era == upstream.ModernEra {
		r.params = r.params.With("inputResponses", params.Get("inputResponses")).With("requestState", params.Get("requestState"))
		if len(capabilitiesOf(policy.Questions, &t.agent.capabilities)) > 0 {
			t.converse(r)
			return
		}
	}
	t.finish(t.outcome(r)(t.h.call(t.ctx, t.agent, r)))
}

func (t *turn) complete() {
	params := t.message.Body
	ref := params.Object("ref")
	r := &request{method: t.message.Method, Call: policy.Call{Kind: policy.KindPrompt, Name: ref.Text("name"), Extra: policy.Completion}}
	own := rawjson.Object{{Name: "type", Value: rawjson.Quote("ref/prompt")}, {Name: "name", Value: ref.Get("name")}}
	if ref.Text("type") == "ref/resource" {
		r.Kind, r.Name = policy.KindResource, ref.Text("uri")
		own = rawjson.Object{{Name: "type", Value: ref.Get("type")}, {Name: "uri", Value: ref.Get("uri")}}
	}
	r.params = r.params.With("ref", own.Value()).With("argument", params.Get("argument")).With("context", params.Get("context"))
	t.finish(t.outcome(r)(t.h.call(t.ctx, t.agent, r)))
}

// outcome returns the function that makes a call's result a response. A tool's
// refusal is a result, so that the model gets to read it.
func (t *turn) outcome(r *request) func(mcp.Message, *client.Refusal) mcp.Message {
	return func(reply mcp.Message, refusal *client.Refusal) mcp.Message {
		if refusal == nil {
			if r.method == mcp.ReadResource && !reply.IsError && !reply.NeedsInput() {
				reply.Body = t.uncached(reply.Body)
			}
			return reply
		}
		text, data := "papd: "+refusal.Error(), rawjson.Of(refusal)
		if r.method == mcp.CallTool && refusal.Reason != event.Unlisted && refusal.Reason != event.BadRequest {
			meta := rawjson.Object{{Name: "papd/refusal", Value: data}}.Value()
			return mcp.Message{Body: mcp.TextResult(text).With("isError", rawjson.Of(true)).With("_meta", meta)}
		}
		if fields, _ := rawjson.Parse(data); r.Kind == policy.KindResource {
			data = fields.With("uri", rawjson.Quote(r.Name)).Value()
		}
		if status := statusOf(refusal); status != http.StatusForbidden && status != http.StatusBadRequest {
			return mcp.Failure(mcp.CodeInternal, text, data)
		}
		return mcp.Failure(mcp.CodeInvalidParams, text, data)
	}
}

func (t *turn) setLevel() {
	level := t.message.Body.Text("level")
	if !slices.Contains(logLevels, level) {
		t.reject(http.StatusOK, mcp.CodeInvalidParams, "no log level "+strictyaml.Quote(level))
		return
	}
	t.h.clients.mu.Lock()
	t.session.logLevel = level
	t.h.clients.mu.Unlock()
	t.finish(mcp.Message{})
}
