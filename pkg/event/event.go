// Package event is the contract of papd's activity log: one record shape and
// one vocabulary of reasons, shared by the kernel programs, the API, the log
// and the metrics.
//
// This package is promised to importers.
package event

import (
	"encoding/json"
	"time"
)

// Schema names the version of the record format.
const Schema = "papd.event/1"

// An Event is one decision, or one step in a task's life.
type Event struct {
	Schema    string    `json:"schema"`
	Time      time.Time `json:"time"` // UTC
	Task      string    `json:"task"`
	Template  string    `json:"template"`
	Principal string    `json:"principal"` // the person, as "user:NAME"
	Actor     string    `json:"actor"`     // the program that the task was started with
	Component Component `json:"component"`
	Operation Operation `json:"operation"`
	Resource  string    `json:"resource"`
	Decision  Decision  `json:"decision"`
	Reason    Reason    `json:"reason"`
	State     string    `json:"state"`
	Version   uint32    `json:"version"`

	Graph      string   `json:"graph,omitempty"`  // the root task, in a sub-task's events
	Policy     string   `json:"policy,omitempty"` // the template's digest
	Mode       Mode     `json:"mode,omitempty"`
	Capability string   `json:"capability,omitempty"` // the one that granted, or that used to
	Host       string   `json:"host,omitempty"`
	Address    string   `json:"address,omitempty"`
	Process    Process  `json:"process,omitzero"`
	Outcome    string   `json:"outcome,omitempty"`
	Bytes      Bytes    `json:"bytes,omitzero"`
	Labels     []string `json:"labels,omitempty"`
	Removed    []string `json:"removed,omitempty"` // capabilities that a transition took away
	// Evidence says why a response or an input has its labels.
	Evidence string `json:"evidence,omitempty"`

	Request   string `json:"request,omitempty"` // joins the events of one call
	Server    string `json:"server,omitempty"`
	Tenant    string `json:"tenant,omitempty"`
	Recipient string `json:"recipient,omitempty"`
	// Requested and Resolved hold the arguments that the rule constrains, as the
	// task gave them and as they ran. Other arguments are not recorded.
	Requested json.RawMessage `json:"requested,omitempty"`
	Resolved  json.RawMessage `json:"resolved,omitempty"`
	// Returned is the scope that the server says its response has.
	Returned json.RawMessage `json:"returned,omitempty"`
	// Records is how many the call touched, where its rule or its server says.
	Records uint64 `json:"records,omitempty"`
	Ran     Ran    `json:"ran,omitempty"`
	HTTP    HTTP   `json:"http,omitzero"`
	Client  Client `json:"client,omitzero"`

	// TraceID and SpanID are from the W3C traceparent that the task sent, in hex.
	TraceID    string `json:"trace_id,omitempty"`
	SpanID     string `json:"span_id,omitempty"`
	Delegation string `json:"delegation,omitempty"` // the authority under which the task runs
	Approval   string `json:"approval,omitempty"`   // the decision of a person that the call needed

	PreviousPolicy string `json:"previous_policy,omitempty"` // the digest that a template had
	Gap            Period `json:"gap,omitzero"`              // for which no daemon ran

	// Count is how many occurrences the record stands for. Zero means one.
	Count uint64 `json:"count,omitempty"`
	// Seq is the record's number in the log, from 1. Logs from before it was added have none.
	Seq uint64 `json:"seq,omitempty"`
}

// Occurrences returns how many times the event happened.
func (e *Event) Occurrences() uint64 { return max(e.Count, 1) }

// A Process is the one behind an event. The task chooses Name.
type Process struct {
	PID  uint32 `json:"pid"`
	Name string `json:"name"`
}

// A Period is a stretch of time, in UTC.
type Period struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

// A Mode is how a template is enforced. The zero value is in full.
type Mode string

// Observe lets unlisted public destinations through, as WouldDeny.
const Observe Mode = "observe"

// HTTP describes a request at the request depth. Its query is not recorded.
type HTTP struct {
	Method string `json:"method"`
	Path   string `json:"path"`
	Status int    `json:"status,omitempty"` // of the response
}

// A Client is where a call or a request came from. The task chooses Agent.
type Client struct {
	Address string `json:"address,omitempty"`
	Agent   string `json:"agent,omitempty"` // its User-Agent, or an MCP client's name and version
}

// Ran says whether a call that was refused or failed had its effect.
type Ran string

// The answers.
const (
	RanYes     Ran = "yes"
	RanNo      Ran = "no"
	RanUnknown Ran = "unknown"
)

// Bytes counts TCP and UDP payload, or a call's arguments and result, seen from the task.
type Bytes struct {
	Sent     uint64 `json:"sent"`
	Received uint64 `json:"received"`
}

// A Component is the part of papd that decided.
type Component string

// The components.
const (
	Network Component = "network"
	DNS     Component = "dns"
	Ratchet Component = "ratchet"
	Harness Component = "harness"
	Broker  Component = "broker"
	Engine  Component = "engine"
)

// An Operation is what was attempted.
type Operation string

// The operations.
const (
	Connect    Operation = "connect"    // a TCP connection
	Send       Operation = "send"       // a UDP datagram
	Accept     Operation = "accept"     // a connection or datagram from outside
	Socket     Operation = "socket"     // the creation of a socket
	Close      Operation = "close"      // papd cut a live connection
	Resolve    Operation = "resolve"    // a DNS lookup
	Transition Operation = "transition" // the ratchet met a label
	Start      Operation = "start"
	Readopt    Operation = "readopt" // a restarted daemon took the task back
	End        Operation = "end"
	Lose       Operation = "lose" // Count events of the task never reached the log
)

// The operations of the daemon itself, whose events have no task.
const (
	Install   Operation = "install"   // a template was added or changed
	Uninstall Operation = "uninstall" // a template was removed
	Gap       Operation = "gap"       // nothing was collected for a while
	Prune     Operation = "prune"     // retention removed the oldest records
)

// The operations of the harness. A call has its rule's, or Call if that gives none.
const (
	Read       Operation = "read"
	Create     Operation = "create"
	Update     Operation = "update"
	Delete     Operation = "delete"
	Call       Operation = "call"
	Store      Operation = "store"      // a typed result was offered to papd's adapter
	Ask        Operation = "ask"        // a server asked the agent for something
	Release    Operation = "release"    // a call's response was given to the task, or withheld
	Launch     Operation = "launch"     // the harness or a tool server was started
	Input      Operation = "input"      // a task's input was classified
	Declassify Operation = "declassify" // a label was taken off a stored result
)

// A Decision is the verdict.
type Decision string

// The decisions.
const (
	Allow Decision = "allow"
	Deny  Decision = "deny"
	Hold  Decision = "hold" // it waits for a person
)
