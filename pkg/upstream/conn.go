package upstream

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/rawjson"
)

// A Request is one call to a server. It is sent as it is, but for its id and _meta.
type Request struct {
	Method string
	Params rawjson.Object
	// Schema is the tool's, for the headers that it asks for.
	Schema rawjson.Object

	Capabilities rawjson.Object // the questions that the caller can answer
	LogLevel     string         // empty for no log lines
	Progress     bool

	// Notify and Ask, which may be nil, get what the server sends before its
	// response. On a shared channel that may have been meant for another call.
	Notify func(m mcp.Message, shared bool)
	Ask    func(question mcp.Message, shared bool) mcp.Message

	endless bool
}

// A transport carries messages to one server.
type transport interface {
	// exchange sends a request, passes what precedes its response to x.interim, and
	// returns the response.
	exchange(ctx context.Context, x *exchange) (mcp.Message, error)
	// send delivers a notification or a response.
	send(ctx context.Context, m mcp.Message) error
}

// A Conn is an open connection to a server.
type Conn struct {
	upstream  *Upstream
	transport transport
	ctx       context.Context // ends when the connection does
	close     context.CancelFunc

	era          Era
	version      string
	capabilities rawjson.Object
	acknowledged chan struct{}

	firstID uint64
	issued  atomic.Uint64

	mu         sync.Mutex
	catalogs   map[*Listing]*catalog
	subscribed map[string]bool
}

// idStride spaces ids, so that a server that miscounts answers no call with
// another's response.
const idStride = 1009

func (u *Upstream) newConn() *Conn {
	c := &Conn{
		upstream: u, firstID: 100_000 + rand.Uint64N(100_000), acknowledged: make(chan struct{}, 1),
		catalogs: map[*Listing]*catalog{}, subscribed: map[string]bool{},
	}
	c.ctx, c.close = context.WithCancel(context.Background())
	return c
}

func (c *Conn) nextID() rawjson.Value {
	return strconv.AppendUint(nil, c.firstID+idStride*c.issued.Add(1), 10)
}

func (c *Conn) wasIssued(id rawjson.Value) bool {
	n, err := strconv.ParseUint(string(id), 10, 64)
	return err == nil && n > c.firstID && (n-c.firstID)%idStride == 0 && (n-c.firstID)/idStride <= c.issued.Load()
}

// An exchange is a request on its way.
type exchange struct {
	*Request
	conn    *Conn
	message mcp.Message
	silence *time.Timer
}

var errSilence = errors.New("the server is silent")

func (c *Conn) do(ctx context.Context, r *Request) (mcp.Message, error) {
	if r.Method == mcp.Subscribe {
		return c.subscribe(ctx, r)
	}
	return c.request(ctx, r)
}

func (c *Conn) request(ctx context.Context, r *Request) (mcp.Message, error) {
	x := &exchange{Request: r, conn: c, message: mcp.Message{ID: c.nextID(), Method: r.Method}}
	x.message.Body = r.Params.With("_meta", x.meta())
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	x.silence = time.AfterFunc(c.upstream.Timeout, func() { cancel(errSilence) })
	defer x.silence.Stop()
	if r.endless {
		x.silence.Stop()
	}

	reply, err := c.transport.exchange(ctx, x)
	failure, _ := errors.AsType[*Failure](err)
	if failure == nil || ctx.Err() == nil {
		return reply, err
	}
	if failure.Ran != event.RanNo && r.Method != "initialize" {
		go c.notify(mcp.Cancelled, rawjson.Object{{Name: "requestId", Value: x.message.ID}})
	}
	if errors.Is(context.Cause(ctx), errSilence) {
		failure = failed(failure.Ran, "it said nothing for %s", c.upstream.Timeout)
	}
	return reply, failure
}

// meta is made afresh, since the task's own could carry data past the rules.
func (x *exchange) meta() rawjson.Value {
	var meta rawjson.Object
	if x.Progress {
		meta = meta.With("progressToken", x.message.ID)
	}
	if x.conn.era == ModernEra {
		meta = append(meta,
			rawjson.Member{Name: mcp.MetaVersion, Value: rawjson.Quote(mcp.Modern)},
			rawjson.Member{Name: mcp.MetaClient, Value: mcp.Identity},
			rawjson.Member{Name: mcp.MetaCapabilities, Value: x.Capabilities.Value()})
		if x.LogLevel != "" {
			meta = meta.With(mcp.MetaLogLevel, rawjson.Quote(x.LogLevel))
		}
	}
	if meta == nil {
		return nil
	}
	return meta.Value()
}

// notify tells the server something, if it is still there to hear.
func (c *Conn) notify(method string, params rawjson.Object) {
	c.tell(mcp.Message{Method: method, Body: params})
}

func (c *Conn) tell(m mcp.Message) {
	ctx, cancel := context.WithTimeout(c.ctx, c.upstream.Timeout)
	defer cancel()
	_ = c.transport.send(ctx, m) // the call that it is about fails by itself
}

// wants reports whether the call has a use for a log line or a question.
func (x *exchange) wants(m mcp.Message) bool {
	if m.ID == nil {
		return x.Notify != nil && (m.Method == mcp.Log && x.LogLevel != "" ||
			m.Method == mcp.Progress && x.Progress && string(m.Body.Get("progressToken")) == string(x.message.ID))
	}
	return x.Ask != nil
}

// interim handles what a server sends during a call.
func (x *exchange) interim(m mcp.Message, shared bool) {
	switch {
	case !x.wants(m) || m.Method == "ping":
		x.conn.unasked(m)
	case m.ID == nil:
		x.silence.Reset(x.conn.upstream.Timeout)
		x.Notify(m, shared && m.Method != mcp.Progress)
	default:
		x.silence.Stop() // the agent's time is not the server's
		answer := x.Ask(m, shared)
		answer.ID = m.ID
		x.conn.tell(answer)
		x.silence.Reset(x.conn.upstream.Timeout)
	}
}

// unasked handles what belongs to no call. Nothing of its text goes further, but
// for the URI of a resource that was subscribed to.
func (c *Conn) unasked(m mcp.Message) {
	switch m.Method {
	case mcp.ToolsChanged, mcp.PromptsChanged, mcp.ResourcesChanged:
		c.mu.Lock()
		clear(c.catalogs)
		c.mu.Unlock()
		c.upstream.needs.Changed(m.Method, "")
	case mcp.ResourceUpdated:
		c.upstream.needs.Changed(m.Method, m.Body.Text("uri"))
	case mcp.Acknowledged:
		select {
		case c.acknowledged <- struct{}{}:
		default:
		}
	}
	if m.ID != nil && !m.IsResponse() {
		answer := mcp.Failure(mcp.CodeNoMethod, "papd passes this on only during a call that allows it", nil)
		if m.Method == "ping" {
			answer = mcp.Message{}
		}
		answer.ID = m.ID
		go c.tell(answer)
	}
}

// parse reads a message that has had the credential taken out.
func (c *Conn) parse(text []byte) (mcp.Message, error) {
	return mcp.Parse(c.upstream.secret.scrub(text))
}
