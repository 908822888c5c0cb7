package harness

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"
	"sync"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/rawjson"
)

// An origin is what a client says of itself and of its trace. It goes to the log
// and to no server.
type origin struct {
	traceID, spanID string
	agent           string
}

// A later version of traceparent may add fields.
var traceparent = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}(-.*)?$`)
})

// originOf reads a request's headers, and its MCP _meta if it has one.
func originOf(header http.Header, meta rawjson.Object) (o origin) {
	o.agent = header.Get("User-Agent")
	if info := meta.Object(mcp.MetaClient); info != nil {
		o.agent = mcp.Agent(info)
	}
	o.agent = o.agent[:min(len(o.agent), link.MaxAgent)]
	if text := cmp.Or(meta.Text("traceparent"), header.Get("Traceparent")); text != "" {
		parts := traceparent().FindStringSubmatch(text)
		if parts != nil && parts[1] != "ff" && (parts[1] != "00" || parts[4] == "") &&
			strings.Trim(parts[2], "0") != "" && strings.Trim(parts[3], "0") != "" {
			o.traceID, o.spanID = parts[2], parts[3]
		}
	}
	return o
}

func (o origin) sign(e *event.Event) *event.Event {
	e.TraceID, e.SpanID, e.Client.Agent = o.traceID, o.spanID, o.agent
	return e
}
