package client

import (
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

	"github.com/papd/papd/pkg/event"
)

// HarnessURL reaches a task's harness over TCP, on any kernel and from a container.
// The kernel redirects it, and says which task is calling.
const HarnessURL = "http://" + harnessAddress

const harnessAddress = "127.112.97.112:81"

// MaxArguments bounds a request to the harness, in bytes.
const MaxArguments = 8 << 20

// A Refusal is a call that the harness denied, or whose response it did not release.
type Refusal struct {
	Message string       `json:"error"`
	Reason  event.Reason `json:"reason"`
	State   string       `json:"state"`
	Version uint32       `json:"version"`
	Ran     event.Ran    `json:"ran"`
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("%s (reason: %s, state: %s, ran: %s)", r.Message, r.Reason, r.State, r.Ran)
}

// A Catalog is what a task may call now.
type Catalog struct {
	State   string `json:"state"`
	Version uint32 `json:"version"`
	Tools   []Tool `json:"tools"`
	// Problems says why tools that the template grants are missing.
	Problems []string `json:"problems,omitempty"`
}

// A Tool is one that a task may call.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	InputSchema json.RawMessage `json:"inputSchema"`
	Operation   event.Operation `json:"operation"`
	// Digest is what a template's "pin" takes.
	Digest string `json:"digest,omitempty"`
}

// A ToolResult is what a tool answered, as MCP has it.
type ToolResult struct {
	Content           []Content       `json:"content"`
	StructuredContent json.RawMessage `json:"structuredContent,omitempty"`
	// IsError is set if the tool ran and failed.
	IsError bool `json:"isError,omitempty"`
	// Raw is the whole result, as the server wrote it.
	Raw json.RawMessage `json:"-"`
}

// Content is one part of a result. For types other than "text", see Raw.
type Content struct {
	Type string `json:"type"`
	Text string `json:"text,omitempty"`
}

// A Harness calls tools from inside a task. Any number of goroutines may share it.
type Harness struct {
	// Transport carries any HTTP request to the harness, such as MCP's to HarnessURL + "/mcp".
	Transport *http.Transport
}

// NewHarness returns a client for the harness of the task that the caller is in.
func NewHarness() *Harness {
	c := &Client{network: "unix", address: os.Getenv("PAPD_HARNESS")}
	if c.address == "" {
		c.network, c.address = "tcp4", harnessAddress
	}
	return &Harness{&http.Transport{
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dial(ctx) },
		DisableCompression: true, MaxIdleConnsPerHost: 64,
	}}
}

// Tools lists the tools that the task may call in its present state.
func (h *Harness) Tools(ctx context.Context) (*Catalog, error) {
	text, err := h.do(ctx, http.MethodGet, "/v1/tools", nil)
	if err != nil {
		return nil, err
	}
	catalog := new(Catalog)
	return catalog, json.Unmarshal(text, catalog)
}

// Call calls a tool with arguments that encode to a JSON object; a
// [json.RawMessage] is sent as it is. If the result is labelled, Call returns only
// once the task has been narrowed. An error is a [*Refusal], unless nothing was sent.
func (h *Harness) Call(ctx context.Context, name string, args any) (*ToolResult, error) {
	body, isRaw := args.(json.RawMessage)
	if !isRaw && args != nil {
		var err error
		if body, err = json.Marshal(args); err != nil {
			return nil, err
		}
	}
	text, err := h.do(ctx, http.MethodPost, "/v1/tools/"+url.PathEscape(name), body)
	if err != nil {
		return nil, err
	}
	result := &ToolResult{Raw: text}
	_ = json.Unmarshal(text, result) // a server's odd field is still in Raw
	return result, nil
}

type traceKey struct{}

// WithTraceparent has the calls made with the context logged under that W3C
// traceparent. Without it they have $TRACEPARENT's.
func WithTraceparent(ctx context.Context, traceparent string) context.Context {
	return context.WithValue(ctx, traceKey{}, traceparent)
}

func (h *Harness) do(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, HarnessURL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	traceparent, _ := ctx.Value(traceKey{}).(string)
	if traceparent = cmp.Or(traceparent, os.Getenv("TRACEPARENT")); traceparent != "" {
		request.Header.Set("Traceparent", url.PathEscape(traceparent)) // a malformed one fails no call
	}
	var text []byte
	response, err := h.Transport.RoundTrip(request)
	if errors.Is(err, ErrUnreachable) {
		return nil, err
	} else if err == nil {
		defer response.Body.Close()
		text, err = io.ReadAll(response.Body)
	}
	if err != nil {
		return nil, errors.Join(ctx.Err(), Interrupted(err))
	}
	if response.StatusCode == http.StatusOK {
		return text, nil
	}
	refusal := &Refusal{Message: response.Status, Reason: event.UpstreamFailed, State: "unknown", Ran: event.RanNo}
	_ = json.Unmarshal(text, refusal) // the status will do
	return nil, refusal
}

// Interrupted is the refusal of a call whose connection to the harness broke.
func Interrupted(cause error) *Refusal {
	return &Refusal{Message: "the harness gave no answer: " + cause.Error(), Reason: event.UpstreamFailed, State: "unknown", Ran: event.RanUnknown}
}
