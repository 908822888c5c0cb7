package harness

import (
	"net/http"
	"slices"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/rawjson"
)

// maxSubscriptions bounds one client's resources.
const maxSubscriptions = 256

// A listener is a client that wants to hear of changes. It is under clients.mu.
type listener struct {
	task *task
	// lists holds the methods that it wants, and resources each URI's server.
	lists     []string
	resources map[string]string
	changes   chan change
}

type change struct{ method, server, uri string }

var listChanges = map[string]string{
	"toolsListChanged": mcp.ToolsChanged, "promptsListChanged": mcp.PromptsChanged, "resourcesListChanged": mcp.ResourcesChanged,
}

func newListener(t *task) *listener {
	return &listener{task: t, lists: []string{mcp.ToolsChanged, mcp.PromptsChanged, mcp.ResourcesChanged}}
}

// announce tells those who listen. It never waits for one.
func (cs *clients) announce(method, server, uri string) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for l := range cs.listeners {
		if slices.Contains(l.lists, method) || method == mcp.ResourceUpdated && l.resources[uri] == server {
			select {
			case l.changes <- change{method, server, uri}:
			default:
			}
		}
	}
}

// stream sends first, if there is one, and then changes until the client goes.
func (t *turn) stream(l *listener, meta rawjson.Value, first *mcp.Message) {
	cs := &t.h.clients
	cs.mu.Lock()
	if cs.listeners == nil {
		cs.listeners = map[*listener]struct{}{}
	}
	changes := make(chan change, 64)
	cs.listeners[l], l.changes = struct{}{}, changes
	cs.mu.Unlock()
	defer func() {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		if l.changes == changes { // unless a later stream has taken over
			delete(cs.listeners, l)
		}
	}()

	if t.startStream(); first != nil {
		t.send(*first)
	} else {
		t.write()
	}
	for {
		select {
		case <-t.ctx.Done():
			return
		case c := <-changes:
			params := rawjson.Object{}.With("_meta", meta)
			if c.uri == "" {
				t.send(mcp.Message{Method: c.method, Body: params})
			} else if l.task.template.Offers(policy.KindResource, c.uri, c.server, t.h.currentLabels()) != nil {
				t.send(mcp.Message{Method: c.method, Body: params.With("uri", rawjson.Quote(c.uri))})
			}
		}
	}
}

// subscribe is a call like any other, decided by the resource's rule.
func (t *turn) subscribe(l *listener, uri string) (*request, mcp.Message, *client.Refusal) {
	r := &request{method: mcp.Subscribe, Call: policy.Call{Kind: policy.KindResource, Name: uri, Extra: policy.Subscription}}
	quiet := &agent{task: t.task, era: t.agent.era}
	reply, refusal := t.h.call(t.ctx, quiet, r)
	if refusal == nil && !reply.IsError {
		t.h.clients.mu.Lock()
		defer t.h.clients.mu.Unlock()
		if l.resources == nil {
			l.resources = map[string]string{}
		}
		l.resources[uri] = r.Server
	}
	return r, reply, refusal
}

func (t *turn) subscribeInSession() {
	l, uri := t.session.listener, t.message.Body.Text("uri")
	if t.message.Method == mcp.Subscribe {
		r, reply, refusal := t.subscribe(l, uri)
		t.finish(t.outcome(r)(reply, refusal))
		return
	}
	t.h.clients.mu.Lock()
	delete(l.resources, uri)
	t.h.clients.mu.Unlock()
	t.finish(mcp.Message{})
}

// listen is the modern revision's stream of changes.
func (t *turn) listen() {
	wanted := t.message.Body.Object("notifications")
	uris, _ := rawjson.List(wanted.Get("resourceSubscriptions"))
	if len(uris) > maxSubscriptions {
		t.reject(http.StatusOK, mcp.CodeInvalidParams, "that is more resources than one client may subscribe to")
		return
	}
	l := &listener{task: t.task}
	var agreed rawjson.Object
	for _, member := range wanted {
		if method := listChanges[member.Name]; method != "" && wanted.IsTrue(member.Name) {
			l.lists, agreed = append(l.lists, method), append(agreed, member)
		}
	}
	uris = slices.DeleteFunc(uris, func(uri rawjson.Value) bool {
		_, reply, refusal := t.subscribe(l, rawjson.Plain(uri))
		return refusal != nil || reply.IsError
	})
	if len(uris) > 0 {
		agreed = agreed.With("resourceSubscriptions", rawjson.Array(uris))
	}
	meta := rawjson.Object{{Name: mcp.MetaSubscription, Value: t.message.ID}}.Value()
	t.stream(l, meta, &mcp.Message{Method: mcp.Acknowledged, Body: rawjson.Object{{Name: "_meta", Value: meta}, {Name: "notifications", Value: agreed.Value()}}})
}
