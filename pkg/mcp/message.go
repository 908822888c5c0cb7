// Package mcp is the wire format of the Model Context Protocol, as papd relays
// it: JSON-RPC messages that keep their payload as text, and their framing.
//
// This package is not promised to importers.
package mcp

import (
	"errors"
	"slices"

	"github.com/papd/papd/pkg/rawjson"
)

// Modern is the revision with no sessions, and Legacy the last with them.
const (
	Modern = "2026-07-28"
	Legacy = "2025-11-25"
)

// Versions lists the revisions that papd speaks, newest first.
var Versions = []string{Modern, Legacy, "2025-06-18", "2025-03-26", "2024-11-05"}

// The keys of _meta that take the place of a session in the modern revision.
const (
	MetaVersion      = "io.modelcontextprotocol/protocolVersion"
	MetaCapabilities = "io.modelcontextprotocol/clientCapabilities"
	MetaClient       = "io.modelcontextprotocol/clientInfo"
	MetaServer       = "io.modelcontextprotocol/serverInfo"
	MetaLogLevel     = "io.modelcontextprotocol/logLevel"
	MetaSubscription = "io.modelcontextprotocol/subscriptionId"
)

// Identity is how papd introduces itself, to both sides.
var Identity = rawjson.Value(`{"name":"papd","version":"1"}`)

// The error codes.
const (
	CodeParse             = -32700
	CodeInvalidRequest    = -32600
	CodeNoMethod          = -32601
	CodeInvalidParams     = -32602
	CodeInternal          = -32603
	CodeHeaderMismatch    = -32020
	CodeMissingCapability = -32021
	CodeVersion           = -32022
)

// The methods that both sides of papd handle.
const (
	CallTool        = "tools/call"
	ReadResource    = "resources/read"
	GetPrompt       = "prompts/get"
	Subscribe       = "resources/subscribe"
	Listen          = "subscriptions/listen"
	Progress        = "notifications/progress"
	Log             = "notifications/message"
	Cancelled       = "notifications/cancelled"
	Acknowledged    = "notifications/subscriptions/acknowledged"
	ResourceUpdated = "notifications/resources/updated"

	ToolsChanged     = "notifications/tools/list_changed"
	PromptsChanged   = "notifications/prompts/list_changed"
	ResourcesChanged = "notifications/resources/list_changed"
)

// A Message is a request, a notification or a response.
type Message struct {
	ID     rawjson.Value
	Method string
	// Body is the params of a request or notification, and else the result or error.
	Body    rawjson.Object
	IsError bool
}

// Parse reads one message. It puts text on one line, and shares its memory.
func Parse(text []byte) (m Message, err error) {
	rawjson.Flatten(text)
	envelope, err := rawjson.Parse(text)
	if err != nil {
		return m, err
	}
	m.ID, m.Method = envelope.Get("id"), envelope.Text("method")
	if string(m.ID) == "null" {
		m.ID = nil
	}
	var body rawjson.Value
	switch result, failure := envelope.Get("result"), envelope.Get("error"); {
	case m.ID != nil && (len(m.ID) > 256 || !slices.Contains([]byte(`"-0123456789`), m.ID[0])):
		return Message{}, errors.New("an id is a string or a number, of at most 256 bytes")
	case envelope.Text("jsonrpc") != "2.0":
		return m, errors.New(`a message needs "jsonrpc": "2.0"`)
	case m.Method != "":
		if body = envelope.Get("params"); body == nil || string(body) == "null" {
			return m, nil
		}
	case failure != nil && string(failure) != "null":
		body, m.IsError = failure, true
	case result != nil:
		body = result
	default:
		return m, errors.New("a message needs a method, a result or an error")
	}
	m.Body, err = rawjson.Parse(body)
	return m, err
}

// IsResponse reports whether the message answers a request.
func (m Message) IsResponse() bool { return m.Method == "" }

// NeedsInput reports whether a response asks the caller for more, and to call again.
func (m Message) NeedsInput() bool {
	return !m.IsError && m.Body.Text("resultType") == "input_required"
}

// Pieces returns the message's text in parts, so that a large body isn't copied.
func (m Message) Pieces() [][]byte {
	head := append(make([]byte, 0, 96), `{"jsonrpc":"2.0"`...)
	if m.ID != nil {
		head = append(append(head, `,"id":`...), m.ID...)
	}
	switch {
	case m.Method != "":
		head = append(append(append(head, `,"method":`...), rawjson.Quote(m.Method)...), `,"params":`...)
	case m.IsError:
		head = append(head, `,"error":`...)
	default:
		head = append(head, `,"result":`...)
	}
	return append(append([][]byte{head}, m.Body.Pieces()...), []byte("}"))
}

// Line returns the message's text and a newline.
func (m Message) Line() []byte { return slices.Concat(append(m.Pieces(), []byte("\n"))...) }

// Failure returns an error response, with no id yet. data may be nil.
func Failure(code int, message string, data rawjson.Value) Message {
	body := rawjson.Object{{Name: "code", Value: rawjson.Of(code)}, {Name: "message", Value: rawjson.Quote(message)}}
	return Message{IsError: true, Body: body.With("data", data)}
}

// TextResult returns a tool's result that holds one text.
func TextResult[T ~string | ~[]byte](text T) rawjson.Object {
	content := rawjson.AppendQuote(append(make([]byte, 0, len(text)+len(text)/8+32), `[{"type":"text","text":`...), text)
	return rawjson.Object{{Name: "content", Value: append(content, "}]"...)}}
}
