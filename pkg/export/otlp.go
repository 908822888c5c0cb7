package export

// OTLP's messages are written field by field. Its generated code would bring in
// gRPC, and add to the start of every task.

import (
	"cmp"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/papd/papd/pkg/event"
)

// The fields, by message, from opentelemetry/proto.
const (
	requestResourceLogs = 1

	resourceLogsResource, resourceLogsScopeLogs = 1, 2
	resourceAttributes                          = 1
	scopeLogsScope, scopeLogsRecords            = 1, 2
	scopeName, scopeVersion                     = 1, 2

	recordTime, recordObservedTime     = 1, 11
	recordSeverity, recordSeverityText = 2, 3
	recordBody, recordAttributes       = 5, 6
	recordTraceID, recordSpanID        = 9, 10
	recordEventName                    = 12

	pairKey, pairValue    = 1, 2
	valueString, valueInt = 1, 3

	responsePartialSuccess          = 1
	partialRejected, partialMessage = 1, 2
	statusMessage                   = 2
)

// A message is a protocol buffer that is being written.
type message []byte

// begin starts a field whose size bytes are to follow.
func (m *message) begin(field protowire.Number, size int) {
	*m = protowire.AppendVarint(protowire.AppendTag(*m, field, protowire.BytesType), uint64(size))
}

// sizeOf counts a field of that many bytes. Every field here has a tag of one byte.
func sizeOf(size int) int { return 1 + protowire.SizeBytes(size) }

func (m *message) bytes(field protowire.Number, value []byte) {
	m.begin(field, len(value))
	*m = append(*m, value...)
}

func (m *message) text(field protowire.Number, value string) {
	m.begin(field, len(value))
	*m = append(*m, value...)
}

func (m *message) number(field protowire.Number, value uint64) {
	*m = protowire.AppendVarint(protowire.AppendTag(*m, field, protowire.VarintType), value)
}

func (m *message) time(field protowire.Number, t time.Time) {
	*m = protowire.AppendFixed64(protowire.AppendTag(*m, field, protowire.Fixed64Type), uint64(max(t.UnixNano(), 0)))
}

// id writes a trace's or a span's id. One of another length would spoil the whole request.
func (m *message) id(field protowire.Number, digits string, size int) {
	if id, err := hex.DecodeString(digits); err == nil && len(id) == size {
		m.bytes(field, id)
	}
}

// attributes writes key-value pairs in one field of a message, and leaves out the empty ones.
type attributes struct {
	to    *message
	field protowire.Number
}

func (a attributes) begin(key string, valueSize int) {
	a.to.begin(a.field, sizeOf(len(key))+sizeOf(valueSize))
	a.to.text(pairKey, key)
	a.to.begin(pairValue, valueSize)
}

func (a attributes) text(key, value string) {
	if value != "" {
		a.begin(key, sizeOf(len(value)))
		a.to.text(valueString, value)
	}
}

func (a attributes) number(key string, value int64) {
	if value != 0 {
		a.begin(key, 1+protowire.SizeVarint(uint64(value)))
		a.to.number(valueInt, uint64(value))
	}
}

// requestHead returns what comes before size bytes of records in a request.
func requestHead(size int) (head message) {
	var resource, scope message
	described := attributes{&resource, resourceAttributes}
	described.text("service.name", "papd")
	described.text("host.name", strings.ToValidUTF8(hostname(), "?"))
	scope.text(scopeName, logName)
	scope.text(scopeVersion, event.Schema)

	size += sizeOf(len(scope))
	head.begin(requestResourceLogs, sizeOf(len(resource))+sizeOf(size))
	head.bytes(resourceLogsResource, resource)
	head.begin(resourceLogsScopeLogs, size)
	head.bytes(scopeLogsScope, scope)
	return head
}

// logRecord writes the fields of a LogRecord. All of its text must be valid UTF-8.
func (m *message) logRecord(e *event.Event, body []byte) {
	severity := severityOf(e).otlp
	m.time(recordTime, e.Time)
	m.time(recordObservedTime, e.Time)
	m.number(recordSeverity, uint64(severity.id))
	m.text(recordSeverityText, severity.name)
	m.text(recordEventName, "papd."+string(e.Component)+"."+string(e.Operation))
	m.id(recordTraceID, e.TraceID, 16)
	m.id(recordSpanID, e.SpanID, 8)
	attributes{m, recordAttributes}.describe(e)
	m.begin(recordBody, sizeOf(len(body)))
	m.bytes(valueString, body)
}

// describe gives what people filter on, under OpenTelemetry's names where it has any.
func (a attributes) describe(e *event.Event) {
	a.text("log.record.uid", uidOf(e))
	a.text("user.name", nameOf(e.Principal))
	a.text("gen_ai.agent.name", e.Actor)
	a.text("session.id", e.Task)
	a.text("security_rule.ruleset.name", e.Template)
	a.text("security_rule.name", e.Capability)
	a.text("papd.decision", string(e.Decision))
	a.text("papd.reason", string(e.Reason))
	a.text("papd.resource", e.Resource)
	a.text("papd.state", e.State)
	a.text("papd.graph", e.Graph)
	a.text("papd.request", e.Request)
	a.number("papd.count", signed(e.Count))
	a.number("process.pid", int64(e.Process.PID))
	a.text("process.title", e.Process.Name)
	a.text("user_agent.original", e.Client.Agent)

	switch {
	case isHTTP(e):
		a.describePeer(peerOf(e))
		a.text("url.full", e.Resource)
		a.number("http.response.status_code", int64(e.HTTP.Status))
		if method := e.HTTP.Method; method == "" || slices.Contains(httpMethods, method) {
			a.text("http.request.method", method)
		} else {
			a.text("http.request.method", "_OTHER")
			a.text("http.request.method_original", method)
		}
	case e.Component == event.Network:
		a.describePeer(peerOf(e))
	case e.Component == event.DNS:
		a.text("dns.question.name", e.Resource)
	case e.Component == event.Harness:
		if kind, name := splitResource(e.Resource); callTargets[kind] != "" {
			a.text(callTargets[kind], name)
		}
	}
}

var callTargets = map[string]string{"tool": "gen_ai.tool.name", "prompt": "gen_ai.prompt.name", "resource": "mcp.resource.uri"}

func (a attributes) describePeer(p peer) {
	a.text("network.transport", p.transport)
	a.text("network.peer.address", p.ip)
	a.number("network.local.port", int64(p.localPort))
	if p.localPort == 0 {
		a.text("server.address", cmp.Or(p.name, p.ip))
		a.number("server.port", int64(p.port))
	}
}

// fieldOf returns a field of a message, as bytes or as a number. It takes a
// malformed message to end where it goes wrong.
func fieldOf(m []byte, wanted protowire.Number) (bytes []byte, number uint64) {
	for {
		field, kind, size := protowire.ConsumeField(m)
		if size < 0 {
			return bytes, number
		}
		if _, _, tag := protowire.ConsumeTag(m); field == wanted && kind == protowire.BytesType {
			bytes, _ = protowire.ConsumeBytes(m[tag:])
		} else if field == wanted && kind == protowire.VarintType {
			number, _ = protowire.ConsumeVarint(m[tag:])
		}
		m = m[size:]
	}
}
