package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/rawjson"
)

// A door is a listener for the connections that the daemon passes in.
type door struct {
	conns chan net.Conn
	open  atomic.Int32
}

type taskConn struct {
	net.Conn
	task *task
	// surplus is set past maxConnections, where a connection only gets its refusal.
	surplus bool
	leave   func()
}

func newDoor() *door { return &door{conns: make(chan net.Conn, 64)} }

func (d *door) Accept() (net.Conn, error) { return <-d.conns, nil }
func (d *door) Close() error              { return nil }
func (d *door) Addr() net.Addr            { return &net.UnixAddr{} }

// count returns a connection that is ready to be let in, or nil if it has been closed.
func (d *door) count(conn net.Conn, t *task) *taskConn {
	open := d.open.Add(1)
	c := &taskConn{conn, t, open > maxConnections, sync.OnceFunc(func() { d.open.Add(-1) })}
	if open > 2*maxConnections {
		_ = c.Close()
		return nil
	}
	return c
}

func (c *taskConn) Close() error {
	c.leave()
	return c.Conn.Close()
}

// An exchange is one HTTP request of a task's.
type exchange struct {
	*http.Request
	w        http.ResponseWriter
	h        *harness
	task     *task
	reserved int64 // for its body, in h.held
}

type connKey struct{}

func (h *harness) front() *http.Server {
	mux := http.NewServeMux()
	for pattern, serve := range map[string]func(*exchange){
		"GET /v1/tools":         (*exchange).getTools,
		"POST /v1/tools/{name}": (*exchange).postCall,
		"GET /v1/openapi.yaml":  (*exchange).getDescription,
		"POST /mcp":             (*exchange).postMCP,
		"GET /mcp":              (*exchange).getMCP,
		"DELETE /mcp":           (*exchange).deleteMCP,
		"/":                     (*exchange).notFound,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			conn := r.Context().Value(connKey{}).(*taskConn)
			x := &exchange{Request: r, w: w, h: h, task: conn.task}
			defer func() { h.held.Add(-x.reserved) }()
			switch {
			case conn.surplus:
				w.Header().Set("Connection", "close")
				x.fail(http.StatusTooManyRequests, event.Limit, fmt.Sprintf("a task may have %d connections to its harness", maxConnections))
			case !isLocal(r.Header.Get("Origin")):
				x.fail(http.StatusForbidden, event.BadRequest, "a web page from another host can't call the harness")
			default:
				serve(x)
			}
		})
	}
	return &http.Server{
		Handler: mux, ReadHeaderTimeout: clientWait, MaxHeaderBytes: 64 << 10,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
	}
}

// isLocal keeps a page that the task's browser shows from calling its tools.
func isLocal(origin string) bool {
	if origin == "" {
		return true
	}
	u, err := url.Parse(origin)
	if err != nil {
		return false
	}
	address, _ := netip.ParseAddr(u.Hostname())
	return u.Hostname() == "localhost" || address.IsLoopback()
}

var tooMuchHeld = fmt.Sprintf("the task has over %d bytes of requests under way and responses unread", maxHeldTotal)

// body reads a request's JSON, or returns the status and the refusal for it.
func (x *exchange) body() ([]byte, int, *client.Refusal) {
	if x.reserved = min(x.ContentLength, maxRequest); x.reserved < 0 {
		x.reserved = maxRequest // until its size is known
	}
	if x.h.held.Add(x.reserved) > maxHeldTotal && x.reserved > smallMessage {
		return nil, http.StatusTooManyRequests, x.h.refuse(x.task, event.Limit, tooMuchHeld)
	}
	control := http.NewResponseController(x.w)
	_ = control.SetReadDeadline(time.Now().Add(clientWait))
	text, err := mcp.ReadBody(x.Body, x.ContentLength, maxRequest)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, http.StatusRequestTimeout, x.h.refuse(x.task, event.BadRequest, fmt.Sprintf("the request did not arrive within %s", clientWait))
	} else if _, ok := errors.AsType[*mcp.TooLargeError](err); ok {
		return nil, http.StatusRequestEntityTooLarge, x.h.refuse(x.task, event.TooLarge, fmt.Sprintf("a request has at most %d bytes", maxRequest))
	}
	_ = control.SetReadDeadline(time.Time{})
	x.h.held.Add(int64(len(text)) - x.reserved)
	x.reserved = int64(len(text))
	if len(bytes.TrimSpace(text)) == 0 && err == nil {
		text = []byte("{}")
	}
	if err == nil {
		err = rawjson.Check(text)
	}
	if err != nil {
		return text, http.StatusBadRequest, x.h.refuse(x.task, event.BadRequest, err.Error())
	}
	rawjson.Flatten(text)
	return text, http.StatusOK, nil
}

// respond sends one JSON value.
func (x *exchange) respond(status int, pieces ...[]byte) {
	header := x.w.Header()
	header["Content-Type"], header["Content-Length"], header["Date"] = []string{"application/json"}, []string{strconv.FormatInt(lengthOf(pieces), 10)}, nil
	x.w.WriteHeader(status)
	x.write(pieces...)
}

// write gives up on a client that stops reading, which would else hold a response's memory.
func (x *exchange) write(pieces ...[]byte) {
	const part = 1 << 20
	x.h.held.Add(lengthOf(pieces))
	defer x.h.held.Add(-lengthOf(pieces))
	control := http.NewResponseController(x.w)
	_ = control.SetWriteDeadline(time.Now().Add(clientWait))
	for _, piece := range pieces {
		for ; len(piece) > part; piece = piece[part:] {
			_, _ = x.w.Write(piece[:part]) // a failure stays, and ends the connection
			_ = control.SetWriteDeadline(time.Now().Add(clientWait))
		}
		_, _ = x.w.Write(piece)
	}
	_ = control.Flush()
}

func lengthOf(pieces [][]byte) (length int64) {
	for _, piece := range pieces {
		length += int64(len(piece))
	}
	return length
}

func (x *exchange) fail(status int, reason event.Reason, text string) {
	x.respond(status, rawjson.Of(x.h.refuse(x.task, reason, text)))
}

func (x *exchange) notFound() {
	x.fail(http.StatusNotFound, event.BadRequest, "the harness has no such route; see /v1/openapi.yaml, or use MCP at /mcp")
}
