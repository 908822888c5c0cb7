package harness

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/rawjson"
	"github.com/papd/papd/pkg/upstream"
)

// A turn is one MCP request, and the way back to its client.
type turn struct {
	*exchange
	message mcp.Message
	agent   *agent
	session *session // nil in the modern revision
	ctx     context.Context
	// streaming is set once the response has become a stream of events.
	streaming bool
}

func (x *exchange) postMCP() {
	text, status, refusal := x.body()
	m, err := mcp.Parse(text)
	t := &turn{exchange: x, message: m, ctx: x.Context()}
	switch {
	case refusal != nil:
		code := mcp.CodeParse
		if m.ID != nil {
			code = mcp.CodeInvalidRequest
		}
		t.finishWith(status, mcp.Failure(code, refusal.Error(), rawjson.Of(refusal)))
	case err != nil:
		t.reject(http.StatusBadRequest, mcp.CodeInvalidRequest, err.Error()+"; send one JSON-RPC message in each request")
	case m.ID == nil || m.IsResponse():
		x.h.clients.told(x, m)
		x.w.WriteHeader(http.StatusAccepted)
	default:
		t.serve()
	}
}

func (t *turn) serve() {
	meta := t.message.Body.Object("_meta")
	t.agent = &agent{task: t.task, origin: originOf(t.Header, meta), progress: meta.Get("progressToken"), notify: t.send}
	header := t.Header.Get(mcp.HeaderVersion)
	if meta.Text(mcp.MetaVersion) >= mcp.Modern || header >= mcp.Modern {
		if t.openModern(meta, header) {
			t.answer()
		}
		return
	}
	if header != "" && !slices.Contains(mcp.Versions, header) {
		t.unsupported(header)
		return
	}
	if t.message.Method == "initialize" {
		t.initialize()
		return
	}
	if t.session = t.h.clients.session(t.exchange); t.session == nil {
		t.reject(http.StatusNotFound, mcp.CodeInvalidRequest, "that session has ended; initialize another")
		return
	}
	var cancel context.CancelFunc
	t.ctx, cancel = context.WithCancel(t.ctx)
	defer cancel()
	defer t.h.clients.track(t, cancel)()
	t.answer()
}

// openModern checks what a request carries in place of a session.
func (t *turn) openModern(meta rawjson.Object, header string) bool {
	m, version := t.message, meta.Text(mcp.MetaVersion)
	a := t.agent
	a.era, a.capabilities = upstream.ModernEra, meta.Object(mcp.MetaCapabilities)
	if level := meta.Text(mcp.MetaLogLevel); slices.Contains(logLevels, level) {
		a.logLevel = level
	}
	switch {
	case version == "" || a.capabilities == nil:
		t.reject(http.StatusBadRequest, mcp.CodeInvalidParams, "_meta needs "+mcp.MetaVersion+" and "+mcp.MetaCapabilities)
	case version != header:
		t.reject(http.StatusBadRequest, mcp.CodeHeaderMismatch, "the header "+mcp.HeaderVersion+" must match _meta")
	case version != mcp.Modern:
		t.unsupported(version)
	case mcp.DecodeHeader(t.Header.Get(mcp.HeaderMethod)) != m.Method:
		t.reject(http.StatusBadRequest, mcp.CodeHeaderMismatch, "the header "+mcp.HeaderMethod+" must match the method")
	case mcp.Subject(m) != "" && mcp.DecodeHeader(t.Header.Get(mcp.HeaderName)) != mcp.Subject(m):
		t.reject(http.StatusBadRequest, mcp.CodeHeaderMismatch, "the header "+mcp.HeaderName+" must match the name or URI")
	default:
		return true
	}
	return false
}

func (t *turn) unsupported(version string) {
	data := rawjson.Of(map[string]any{"supported": mcp.Versions, "requested": version})
	t.finishWith(http.StatusBadRequest, mcp.Failure(mcp.CodeVersion, "papd does not speak that revision of MCP", data))
}

// reject refuses and logs a request that is no call.
func (t *turn) reject(status, code int, text string) {
	t.finishWith(status, mcp.Failure(code, text, rawjson.Of(t.h.refuse(t.task, event.BadRequest, text))))
}

// send puts a message ahead of the response.
func (t *turn) send(m mcp.Message) {
	t.startStream()
	t.write(slices.Concat([][]byte{[]byte("data: ")}, m.Pieces(), [][]byte{[]byte("\n\n")})...)
}

func (t *turn) startStream() {
	if !t.streaming {
		t.streaming = true
		t.w.Header().Set("Content-Type", "text/event-stream")
		t.w.Header().Set("Cache-Control", "no-store")
	}
}

// finish sends the response, in the form of the client's era.
func (t *turn) finish(m mcp.Message) {
	status := http.StatusOK
	if t.agent.era == upstream.ModernEra && m.IsError {
		switch code, _ := strconv.Atoi(string(m.Body.Get("code"))); code {
		case mcp.CodeNoMethod:
			status = http.StatusNotFound
		case mcp.CodeMissingCapability:
			status = http.StatusBadRequest
		case codeNoResource:
			m.Body = m.Body.With("code", rawjson.Of(mcp.CodeInvalidParams))
		}
	} else if t.agent.era == upstream.ModernEra {
		m.Body = m.Body.With("resultType", rawjson.Quote(cmp.Or(m.Body.Text("resultType"), "complete")))
	}
	t.finishWith(status, m)
}

// codeNoResource is how the legacy revisions say that a resource is not found.
const codeNoResource = -32002

func (t *turn) finishWith(status int, m mcp.Message) {
	if m.ID = t.message.ID; m.ID == nil {
		m.ID = rawjson.Value("null")
	}
	if t.streaming {
		t.send(m)
	} else {
		t.respond(status, m.Pieces()...)
	}
}
