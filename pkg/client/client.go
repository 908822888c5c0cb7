// Package client is the Go API of the papd daemon: it starts, lists, narrows
// and ends tasks, and reads the activity log.
//
// This package is promised to importers.
package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"
)

// DefaultSocket is where the daemon listens unless it is configured otherwise.
const DefaultSocket = "/run/papd/papd.sock"

// insideAddress is where a task finds the daemon. The kernel programs redirect
// it, and tell the daemon which task is calling.
const insideAddress = "127.112.97.112:80"

// ErrUnreachable is in the chain of an error when no daemon took the request.
var ErrUnreachable = errors.New("no papd daemon answers")

// An Error is the daemon's refusal.
type Error struct {
	Status  int    `json:"-"` // the HTTP status
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// A Client calls one daemon. Any number of goroutines may share it.
type Client struct {
	network, address string
	http             http.Client
}

// New returns a client for the daemon at socket. With no socket it uses
// $PAPD_SOCKET or DefaultSocket, or from inside a task that task's daemon.
func New(socket string) *Client {
	c := &Client{network: "unix", address: cmp.Or(socket, os.Getenv("PAPD_SOCKET"), DefaultSocket)}
	if socket == "" && os.Getenv("PAPD_TASK") != "" {
		c.network, c.address = "tcp4", insideAddress
	}
	c.http.Transport = &http.Transport{
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dial(ctx) },
		DisableCompression: true,
		IdleConnTimeout:    10 * time.Second,
	}
	return c
}

func (c *Client) dial(ctx context.Context) (net.Conn, error) {
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, c.network, c.address)
	var failure *net.OpError
	if errors.As(err, &failure) {
		return nil, fmt.Errorf("%w at %s (%w)", ErrUnreachable, c.address, failure.Err)
	}
	return conn, err
}

// Close closes the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Dispatch makes a task. Within ten seconds a process must join it, through
// [Client.Enter] or by being started in its cgroup; the task ends when its last
// process does. This gives the process the task's network rules and no sandbox.
func (c *Client) Dispatch(ctx context.Context, request Dispatch) (*Launch, error) {
	return call[Launch](ctx, c, http.MethodPost, "/v1/tasks", request)
}

// Enter moves the calling process into the task whose ticket it holds. It sends
// the request at once, on a connection of its own; the kernel then takes some
// milliseconds, and wait returns the outcome. Sockets that the process has
// already stay unfiltered.
func (c *Client) Enter(ctx context.Context, ticket string) (wait func() error, err error) {
	request, err := newRequest(ctx, http.MethodPost, "/v1/enter", Entry{Ticket: ticket})
	if err != nil {
		return nil, err
	}
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	if err := request.Write(conn); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return func() error {
		defer conn.Close()
		response, err := http.ReadResponse(bufio.NewReader(conn), request)
		if err != nil {
			return fmt.Errorf("enter the task: %w", err)
		}
		defer response.Body.Close()
		return refusal(response)
	}, nil
}

// Tasks lists the live tasks that the caller may see, oldest first.
func (c *Client) Tasks(ctx context.Context) ([]Task, error) {
	tasks, err := call[[]Task](ctx, c, http.MethodGet, "/v1/tasks", nil)
	if err != nil {
		return nil, err
	}
	return *tasks, nil
}

// Task describes a task that lives or has only just ended.
func (c *Client) Task(ctx context.Context, id string) (*Task, error) {
	return call[Task](ctx, c, http.MethodGet, taskPath(id), nil)
}

// Ratchet makes a task's whole graph meet a label. A nil error is the
// acknowledgement. It is safe to repeat, and after an error it must be.
func (c *Client) Ratchet(ctx context.Context, id, label string) (*Transition, error) {
	return call[Transition](ctx, c, http.MethodPost, taskPath(id)+"/labels", Labelling{Label: label})
}

// End kills a task and its sub-tasks, and returns when they are gone.
func (c *Client) End(ctx context.Context, id string) (*Report, error) {
	return call[Report](ctx, c, http.MethodDelete, taskPath(id), nil)
}

// Exited tells the daemon how a task's command ended, which ends the task. What
// the command had already written to a connection is still delivered.
func (c *Client) Exited(ctx context.Context, id string, status int) (*Report, error) {
	return call[Report](ctx, c, http.MethodPost, taskPath(id)+"/exit", Exit{Status: status})
}

// Reload loads the installed templates, all or none, and returns their names.
func (c *Client) Reload(ctx context.Context) (*Reloaded, error) {
	return call[Reloaded](ctx, c, http.MethodPost, "/v1/reload", nil)
}

// Drain stops the daemon if it has no tasks. With force it ends them first.
func (c *Client) Drain(ctx context.Context, force bool) error {
	_, err := call[struct{}](ctx, c, http.MethodPost, "/v1/drain", Draining{Force: force})
	return err
}

// Log calls each with every matching event, oldest first, as a line of JSON that
// decodes into an event.Event. The line is valid only during the call.
func (c *Client) Log(ctx context.Context, query LogQuery, each func(line []byte) error) error {
	response, err := c.do(ctx, http.MethodGet, "/v1/log?"+query.values().Encode(), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	lines.Buffer(make([]byte, 128<<10), 1<<24)
	lines.Split(func(data []byte, _ bool) (int, []byte, error) {
		return bufio.ScanLines(data, false) // a daemon that dies can leave part of one
	})
	for lines.Scan() {
		if err := each(lines.Bytes()); err != nil {
			return err
		}
	}
	if message := response.Trailer.Get(ErrorTrailer); message != "" {
		return &Error{Status: http.StatusInternalServerError, Message: message}
	}
	return lines.Err()
}

// SignLog returns once all that has been logged is on the disk and under a signed
// checkpoint, or the disk has refused that. It gives the log's directory.
func (c *Client) SignLog(ctx context.Context) (dir string, err error) {
	answer, err := call[struct{ Dir string }](ctx, c, http.MethodGet, "/v1/log?sign=true", nil)
	if err != nil {
		return "", err
	}
	return answer.Dir, nil
}

func (q LogQuery) values() url.Values {
	values := url.Values{"task": {q.Task}, "template": {q.Template}, "principal": {q.Principal}}
	if q.Denied {
		values.Set("denied", "true")
	}
	if q.Follow {
		values.Set("follow", "true")
	}
	if !q.Since.IsZero() {
		values.Set("since", q.Since.Format(time.RFC3339Nano))
	}
	return values
}

func taskPath(id string) string { return "/v1/tasks/" + url.PathEscape(id) }

func call[Result any](ctx context.Context, c *Client, method, path string, body any) (*Result, error) {
	response, err := c.do(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	var result Result
	if err := json.Unmarshal(text, &result); err != nil {
		return nil, fmt.Errorf("the daemon's answer to %s %s: %w", method, path, err)
	}
	return &result, nil
}

func (c *Client) do(ctx context.Context, method, path string, body any) (*http.Response, error) {
	request, err := newRequest(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // the URL means nothing to a user
	}
	if err := refusal(response); err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	return response, nil
}

func newRequest(ctx context.Context, method, path string, body any) (*http.Request, error) {
	var text bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&text).Encode(body); err != nil {
			return nil, err
		}
	}
	return http.NewRequestWithContext(ctx, method, "http://papd"+path, &text)
}

func refusal(response *http.Response) error {
	if response.StatusCode == http.StatusOK {
		return nil
	}
	refused := &Error{Status: response.StatusCode, Message: response.Status}
	_ = json.NewDecoder(response.Body).Decode(refused) // the status will do
	return refused
}
