package harness

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/rawjson"
)

// maxSessions is how many are remembered. One that is forgotten loses only its log
// level and subscriptions.
const maxSessions = 1024

// clients is what the harness remembers of MCP clients between their requests.
type clients struct {
	mu        sync.Mutex // taken after harness.mu
	sessions  map[sessionKey]*session
	listeners map[*listener]struct{}
	// asked holds the questions that wait for an agent, by their id.
	asked map[string]*pendingQuestion
}

type sessionKey struct {
	task *task
	id   string
}

// A session is a client of a legacy revision. Its id holds its capabilities, so that
// it outlasts the harness.
type session struct {
	capabilities rawjson.Object
	lastUsed     time.Time
	ended        bool
	logLevel     string
	cancels      map[string]context.CancelFunc // by request id
	listener     *listener
}

func (t *turn) initialize() {
	params := t.message.Body
	version := params.Text("protocolVersion")
	if !slices.Contains(mcp.Versions[1:], version) {
		version = mcp.Legacy
	}
	declared := capabilitiesOf(policy.Questions, new(params.Object("capabilities")))
	t.w.Header().Set(mcp.HeaderSession, rand.Text()+"."+base64.RawURLEncoding.EncodeToString(declared.Value()))
	t.finish(mcp.Message{Body: rawjson.Object{
		{Name: "protocolVersion", Value: rawjson.Quote(version)}, {Name: "capabilities", Value: capabilities}, {Name: "serverInfo", Value: mcp.Identity},
	}})
}

// session returns the request's session, or nil if that has ended. A client with
// none gets one for this request.
func (cs *clients) session(x *exchange) *session {
	key := sessionKey{x.task, x.Header.Get(mcp.HeaderSession)}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	s := cs.sessions[key]
	if s == nil {
		s = &session{logLevel: logLevels[0], cancels: map[string]context.CancelFunc{}, listener: newListener(x.task)}
		if key.id == "" {
			return s
		}
		_, encoded, _ := strings.Cut(key.id, ".")
		text, _ := base64.RawURLEncoding.DecodeString(encoded)
		if s.capabilities, _ = rawjson.Parse(text); s.capabilities == nil || len(key.id) > 256 {
			return nil
		}
		cs.remember(key, s)
	}
	if s.lastUsed = time.Now(); s.ended {
		return nil
	}
	return s
}

func (cs *clients) remember(key sessionKey, s *session) {
	if cs.sessions == nil {
		cs.sessions = map[sessionKey]*session{}
	}
	if len(cs.sessions) >= maxSessions {
		var oldest sessionKey
		for key, other := range cs.sessions {
			if oldest.task == nil || other.lastUsed.Before(cs.sessions[oldest].lastUsed) {
				oldest = key
			}
		}
		delete(cs.sessions, oldest)
	}
	cs.sessions[key] = s
}

// track gives a turn what its session knows, and lets the client cancel it.
func (cs *clients) track(t *turn, cancel context.CancelFunc) (untrack func()) {
	id, s := string(t.message.ID), t.session
	cs.mu.Lock()
	defer cs.mu.Unlock()
	t.agent.capabilities, t.agent.logLevel, t.agent.ask, s.cancels[id] = s.capabilities, s.logLevel, t.askInStream, cancel
	return func() {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		delete(s.cancels, id)
	}
}

// told takes a client's notification or answer. None goes to a server as it is.
func (cs *clients) told(x *exchange, m mcp.Message) {
	if m.IsResponse() {
		if q := cs.take(x.task, rawjson.Plain(m.ID)); q != nil {
			q.answers <- m
		}
	} else if s := cs.session(x); s != nil && m.Method == mcp.Cancelled {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		if cancel := s.cancels[string(m.Body.Get("requestId"))]; cancel != nil {
			cancel()
		}
	}
}

// named returns the session that a GET or DELETE is for, or else answers it.
func (x *exchange) named() *session {
	if x.Header.Get(mcp.HeaderSession) == "" {
		x.w.Header().Set("Allow", http.MethodPost)
		x.respond(http.StatusMethodNotAllowed, rawjson.Of(x.h.refusal(x.task, event.BadRequest, event.RanNo, "this needs a session")))
		return nil
	}
	s := x.h.clients.session(x)
	if s == nil {
		x.fail(http.StatusNotFound, event.BadRequest, "that session has ended")
	}
	return s
}

func (x *exchange) deleteMCP() {
	if s := x.named(); s != nil {
		x.h.clients.mu.Lock()
		defer x.h.clients.mu.Unlock()
		s.ended = true
		for _, cancel := range s.cancels {
			cancel()
		}
	}
}

// getMCP is a session's stream of changes.
func (x *exchange) getMCP() {
	if s := x.named(); s != nil {
		ctx, cancel := context.WithCancel(x.Context())
		defer cancel()
		t := &turn{exchange: x, ctx: ctx, agent: &agent{}, session: s, message: mcp.Message{ID: rawjson.Quote(rand.Text())}}
		defer x.h.clients.track(t, cancel)()
		t.stream(s.listener, nil, nil)
	}
}
