package upstream

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/mcp"
)

// drainWait is how long a stream may stay open after its response, for the sake
// of using its connection again.
const drainWait = time.Second

// A streamable is a server at a URL.
type streamable struct {
	conn    *Conn
	session string // set before the connection is shared
}

// fetch makes one HTTP request, with the credential. It follows no redirect, which
// could lead the credential or the arguments elsewhere.
func (u *Upstream) fetch(ctx context.Context, method, url string, header http.Header, body []byte) (*http.Response, error) {
	var connected atomic.Bool
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	token, err := u.secret.get(ctx)
	for renewed := false; err == nil; renewed = true {
		var request *http.Request
		if request, err = http.NewRequestWithContext(traced, method, url, bytes.NewReader(body)); err != nil {
			break
		}
		if request.Header = header.Clone(); token != nil {
			request.Header.Set(u.Credential.Header, u.Credential.headerValue(token.value))
		}
		var response *http.Response
		if response, err = u.needs.HTTP.RoundTrip(request); err != nil && connected.Load() {
			return nil, failed(event.RanUnknown, "its connection broke")
		} else if err != nil || response.StatusCode != http.StatusUnauthorized || token == nil || renewed {
			if err == nil {
				return response, nil
			}
			break
		}
		_ = response.Body.Close()
		connected.Store(false)
		refused := token.value
		if token, err = u.secret.renew(ctx, token); err == nil && token.value == refused {
			err = errors.New("it refuses the credential " + u.Credential.Name)
		}
	}
	return nil, failed(event.RanNo, "%v", err)
}

func (s *streamable) post(ctx context.Context, m mcp.Message, header http.Header) (*http.Response, error) {
	return s.conn.upstream.fetch(ctx, http.MethodPost, s.conn.upstream.URL, header, m.Line())
}

func (s *streamable) exchange(ctx context.Context, x *exchange) (reply mcp.Message, err error) {
	header := mcp.NewHeader(x.message, s.conn.version, s.session)
	if s.conn.era == ModernEra && x.Schema != nil {
		mcp.MirrorArguments(header, x.Schema, x.Params.Object("arguments"))
	}
	// The stream outlives the call by a moment.
	streaming, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, hangUp)
	response, err := s.post(streaming, x.message, header)
	if err != nil {
		hangUp()
		return reply, err
	}
	defer func() {
		stop()
		go func() {
			defer hangUp()
			defer time.AfterFunc(drainWait, hangUp).Stop()
			_, _ = io.CopyN(io.Discard, response.Body, 4<<10)
			_ = response.Body.Close()
		}()
	}()
	if x.Method == "initialize" {
		s.session = response.Header.Get(mcp.HeaderSession)
	} else if response.StatusCode == http.StatusNotFound && s.session != "" {
		s.conn.close()
		return reply, &Failure{Reason: event.UpstreamFailed, Ran: event.RanNo, Text: "it has forgotten its session", stale: true}
	}

	answered, stray := false, false
	err = mcp.ReadMessages(response, s.conn.upstream.MaxResponse, func(text []byte) bool {
		switch m, err := s.conn.parse(text); {
		case err != nil: // dropped, so that it can skip no check
		case !m.IsResponse():
			x.interim(m, false)
		case bytes.Equal(m.ID, x.message.ID), m.ID == nil && m.IsError:
			reply, answered = m, true
		default:
			stray = true
		}
		return !answered && !stray
	})
	switch status := response.StatusCode; {
	case answered:
		return reply, nil
	case status/100 == 3 || status/100 == 4:
		return reply, failed(event.RanNo, "it answered with HTTP status %d", status)
	case status != http.StatusOK:
		return reply, failed(event.RanUnknown, "it answered with HTTP status %d", status)
	case stray:
		return reply, failed(event.RanUnknown, "it answered with an id that it was not given")
	}
	return reply, unreadable(err)
}

func (s *streamable) send(ctx context.Context, m mcp.Message) error {
	if s.conn.era == ModernEra {
		return nil // a closed stream is all the notice that it takes
	}
	response, err := s.post(ctx, m, mcp.NewHeader(m, s.conn.version, s.session))
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// openChanges opens the stream on which a server with sessions announces changes.
func (s *streamable) openChanges() {
	c, opened := s.conn, make(chan struct{})
	go func() {
		response, err := c.upstream.fetch(c.ctx, http.MethodGet, c.upstream.URL, mcp.NewHeader(mcp.Message{}, c.version, s.session), nil)
		if close(opened); err != nil {
			return
		}
		defer response.Body.Close()
		_ = mcp.ReadMessages(response, c.upstream.MaxResponse, func(text []byte) bool { // without it, lists are fetched again in time
			if m, err := c.parse(text); err == nil {
				c.unasked(m)
			}
			return true
		})
	}()
	select {
	case <-opened:
	case <-time.After(listenWait / 10): // some servers send no header until their first event
	}
}
