// Package link is the connection between the daemon and one graph's harness: JSON
// lines, in order, with descriptors. The daemon trusts nothing that comes over it
// beyond that graph.
//
// This package is not promised to importers.
package link

import (
	"net/netip"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/authority"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/rawjson"
	"github.com/papd/papd/pkg/upstream"
)

// Command is the hidden command of papd's that is a harness, with its link at standard input.
const Command = "harness"

const (
	// MaxReport bounds a Report's line.
	MaxReport = 256 << 10
	// MaxAgent bounds what is kept of a client's name for itself.
	MaxAgent = 128
)

// An Order goes to the harness. It has one field set besides ID.
type Order struct {
	// ID joins a Fence to its Report, and an Answer to its question.
	ID uint64 `json:"id,omitempty"`

	Setup  *Setup `json:"setup,omitempty"`
	Task   *Task  `json:"task,omitempty"`
	Forget string `json:"forget,omitempty"` // a task that has ended
	// Caller is the task that opened the connection which comes with the order.
	Caller string  `json:"caller,omitempty"`
	Site   *Site   `json:"site,omitempty"` // with Caller, for requests
	Fence  *Fence  `json:"fence,omitempty"`
	Answer *Answer `json:"answer,omitempty"`
}

// Setup is the first order.
type Setup struct {
	// Requests makes it the harness for HTTP requests, and not for tools.
	Requests bool `json:"requests,omitempty"`
	// Servers and Credentials are the template's alone.
	Servers     []upstream.Server     `json:"servers"`
	Credentials []upstream.Credential `json:"credentials,omitempty"`
	TrustRoots  []byte                `json:"trust_roots,omitempty"`
}

// A Site is where a task meant a connection to go, in the kernel's word.
type Site struct {
	Name    string         `json:"name,omitempty"` // whose lookup gave the address, if any did
	Address netip.AddrPort `json:"address"`
	Process event.Process  `json:"process"`
}

// A Task is a member of the graph, sent before its first connection and after its parent.
type Task struct {
	ID        string         `json:"id"`
	Parent    string         `json:"parent,omitempty"`
	Principal string         `json:"principal"`
	Source    policy.Source  `json:"source"`
	Spent     map[string]int `json:"spent,omitempty"` // calls so far, by rule
	CA        *authority.CA  `json:"ca,omitempty"`
}

// A Fence gives labels that the graph has met. The harness acknowledges it once it
// decides by them and has cancelled the calls that they revoke.
type Fence struct {
	Labels []string `json:"labels"`
}

// An Answer is the outcome of a question.
type Answer struct {
	Error string `json:"error,omitempty"`
	// Text is a secret, a result's id or its value. A launch comes with two descriptors.
	Text  string `json:"text,omitempty"`
	Files int    `json:"files,omitempty"`
}

// A Report goes to the daemon. But for Event and Fenced it is a question, which
// gets an Answer.
type Report struct {
	ID   uint64 `json:"id,omitempty"`
	Task string `json:"task,omitempty"`

	// Event has only what the harness knows. The daemon adds who the task is.
	Event  *event.Event `json:"event,omitempty"`
	Fenced bool         `json:"fenced,omitempty"`

	// Meet asks for a transition, for which the harness has fenced itself.
	Meet       *Meeting `json:"meet,omitempty"`
	Spend      *Spend   `json:"spend,omitempty"`
	Launch     string   `json:"launch,omitempty"`     // a server
	Secret     string   `json:"secret,omitempty"`     // a server, for its credential
	Credential string   `json:"credential,omitempty"` // one for requests
	Store      *Result  `json:"store,omitempty"`
	Fetch      *Result  `json:"fetch,omitempty"`
}

// Append appends the report's line, without its end.
func (r *Report) Append(to []byte) ([]byte, error) {
	if r.Event != nil { // there are two for each call
		line, err := activity.AppendEvent(append(rawjson.AppendQuote(append(to, `{"task":`...), r.Task), `,"event":`...), r.Event)
		return append(line, '}'), err
	}
	line, err := json.Marshal(r, jsontext.AllowInvalidUTF8(true))
	return append(to, line...), err
}

// Unmarshal undoes Append.
func (r *Report) Unmarshal(line []byte) error { return json.Unmarshal(line, r) }

// A Meeting is a label, and where it was found.
type Meeting struct {
	Label    string `json:"label"`
	Evidence string `json:"evidence"`
	Request  string `json:"request"`
	TraceID  string `json:"trace_id,omitempty"`
	SpanID   string `json:"span_id,omitempty"`
}

// A Spend counts a call against a rule's max_calls, or takes it back.
type Spend struct {
	Rule  string `json:"rule"`
	Calls int    `json:"calls"`
}

// A Result is a typed output: its Value to store it, its ID to fetch it.
type Result struct {
	Rule  string        `json:"rule"`
	ID    string        `json:"id,omitempty"`
	Value rawjson.Value `json:"value,omitempty"`
}
