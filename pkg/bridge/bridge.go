// Package bridge serves a task's harness to an MCP client that speaks stdio. It
// decides nothing, and keeps no more than a session's id, so it outlasts a harness.
//
// This package is not promised to importers.
package bridge

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/rawjson"
)

// maxResponse is past what any harness releases.
const maxResponse = 2 << 30

type bridge struct {
	transport http.RoundTripper
	// These are set by initialize, between other messages.
	version, session, agent string

	writing sync.Mutex
	out     io.Writer

	cancels sync.Map // by request id
}

// Serve relays lines until in ends, and the calls under way have been answered.
func Serve(ctx context.Context, transport http.RoundTripper, in io.Reader, out io.Writer) error {
	b := &bridge{transport: transport, out: out}
	streams, endStreams := context.WithCancel(ctx)
	var calls sync.WaitGroup
	defer calls.Wait()
	defer endStreams()
	for lines := bufio.NewReaderSize(in, 64<<10); ; {
		line, err := mcp.ReadLine(lines, client.MaxArguments)
		if _, tooLarge := errors.AsType[*mcp.TooLargeError](err); tooLarge {
			b.refuse(rawjson.Value("null"), &client.Refusal{Message: err.Error(), Reason: event.TooLarge, State: "unknown", Ran: event.RanNo})
			continue
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		m, _ := mcp.Parse(line) // the harness says what is wrong with it
		header := mcp.NewHeader(m, cmp.Or(m.Body.Object("_meta").Text(mcp.MetaVersion), b.version), b.session)
		if info := m.Body.Object("clientInfo"); m.Method == "initialize" {
			b.agent = mcp.EncodeHeader(mcp.Agent(info))
		}
		header.Set("User-Agent", b.agent)
		switch {
		case len(bytes.TrimSpace(line)) == 0:
		case m.Method == mcp.Cancelled:
			// Closing a request's connection cancels it, in both eras.
			if cancel, ok := b.cancels.Load(string(m.Body.Get("requestId"))); ok {
				(*cancel.(*context.CancelFunc))()
			}
		case m.Method == "initialize":
			if b.session = b.post(ctx, m, line, header); b.session != "" {
				b.version = mcp.Legacy // the harness goes by the session, not by this
				go b.follow(streams, mcp.NewHeader(mcp.Message{}, b.version, b.session))
			}
		case m.ID == nil || m.IsResponse():
			b.post(ctx, m, line, header)
		default:
			parent := ctx
			if m.Method == mcp.Listen {
				parent = streams
			}
			call, cancel := context.WithCancel(parent)
			b.cancels.Store(string(m.ID), &cancel)
			calls.Go(func() {
				defer cancel()
				defer b.cancels.CompareAndDelete(string(m.ID), &cancel) // the client may have used the id again
				b.post(call, m, line, header)
			})
		}
	}
}

// post relays a message and its answers, and returns the session that it opened, if any.
func (b *bridge) post(ctx context.Context, m mcp.Message, line []byte, header http.Header) (session string) {
	answered := false
	response, err := b.request(ctx, http.MethodPost, line, header)
	if err == nil {
		defer response.Body.Close()
		session = response.Header.Get(mcp.HeaderSession)
		err = mcp.ReadMessages(response, maxResponse, func(text []byte) bool {
			if text = bytes.TrimSpace(text); !bytes.HasPrefix(text, []byte(`{"jsonrpc"`)) { // the daemon's, or about HTTP
				refusal := &client.Refusal{Reason: event.UpstreamFailed, State: "unknown", Ran: event.RanNo}
				_ = json.Unmarshal(text, refusal)
				answered = b.refuse(m.ID, refusal)
				return false
			}
			b.write(text)
			// The harness writes the id first, and its questions have ids of their own.
			answered = bytes.HasPrefix(text, []byte(`{"jsonrpc":"2.0","id":`+string(m.ID)+`,`))
			return true
		})
	}
	if !answered && ctx.Err() == nil && !m.IsResponse() {
		refusal := client.Interrupted(cmp.Or(err, io.ErrUnexpectedEOF))
		if errors.Is(err, client.ErrUnreachable) {
			refusal.Ran = event.RanNo
		}
		b.refuse(m.ID, refusal)
	}
	return session
}

func (b *bridge) request(ctx context.Context, method string, body []byte, header http.Header) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, client.HarnessURL+"/mcp", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	return b.transport.RoundTrip(request)
}

// follow relays a session's changes, from whichever harness is running.
func (b *bridge) follow(ctx context.Context, header http.Header) {
	for ; ctx.Err() == nil; time.Sleep(time.Second) {
		if response, err := b.request(ctx, http.MethodGet, nil, header); err == nil {
			_ = mcp.ReadMessages(response, maxResponse, func(text []byte) bool { // it is opened again
				if response.StatusCode == http.StatusOK {
					b.write(bytes.TrimSpace(text))
				}
				return true
			})
			_ = response.Body.Close()
		}
	}
}

// refuse answers a request that the harness did not.
func (b *bridge) refuse(id rawjson.Value, refusal *client.Refusal) bool {
	if id != nil {
		m := mcp.Failure(mcp.CodeInternal, "papd: "+refusal.Error(), rawjson.Of(refusal))
		m.ID = id
		b.write(bytes.TrimSpace(m.Line()))
	}
	return true
}

func (b *bridge) write(text []byte) {
	b.writing.Lock()
	defer b.writing.Unlock()
	_, _ = b.out.Write(append(text, '\n')) // a client that has gone closes its end too
}
