package harness

import (
	_ "embed"
	"net/http"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/rawjson"
	"github.com/papd/papd/pkg/upstream"
)

//go:embed openapi.yaml
var description []byte

func (x *exchange) getDescription() {
	x.w.Header().Set("Content-Type", "application/yaml")
	x.write(description)
}

func (x *exchange) getTools() {
	labels := x.h.currentLabels()
	offers, problems := x.h.list(x.Context(), &agent{task: x.task, era: upstream.AnyEra}, policy.KindTool, upstream.Tools)
	catalog := client.Catalog{State: x.task.state(labels), Version: uint32(len(labels) + 1), Tools: []client.Tool{}, Problems: problems}
	for _, o := range offers {
		catalog.Tools = append(catalog.Tools, client.Tool{
			Name: o.definition.Text("name"), Description: o.definition.Text("description"),
			InputSchema: o.definition.Get("inputSchema"), Operation: o.rule.Operation, Digest: o.digest,
		})
	}
	x.respond(http.StatusOK, rawjson.Of(catalog))
}

func (x *exchange) postCall() {
	text, status, refusal := x.body()
	if refusal != nil {
		x.respond(status, rawjson.Of(refusal))
		return
	}
	args, err := rawjson.Parse(text)
	if err != nil {
		x.fail(http.StatusBadRequest, event.BadRequest, "the arguments: "+err.Error())
		return
	}
	r := &request{method: mcp.CallTool, Call: policy.Call{Kind: policy.KindTool, Name: x.PathValue("name"), Args: args}}
	reply, refusal := x.h.call(x.Context(), &agent{task: x.task, origin: originOf(x.Header, nil), era: upstream.AnyEra}, r)
	switch {
	case refusal != nil:
		x.respond(statusOf(refusal), rawjson.Of(refusal))
	case reply.IsError: // to this API it is the tool's failure like any other
		result := mcp.TextResult(reply.Body.Text("message")).With("isError", rawjson.Of(true)).With("error", reply.Body.Value())
		x.respond(http.StatusOK, result.Pieces()...)
	default:
		x.respond(http.StatusOK, reply.Body.Pieces()...)
	}
}

func statusOf(refusal *client.Refusal) int {
	switch refusal.Reason {
	case event.BadRequest:
		return http.StatusBadRequest
	case event.Limit:
		return http.StatusTooManyRequests
	case event.UpstreamFailed, event.TooLarge:
		return http.StatusBadGateway
	case event.Unacknowledged, event.Cancelled:
		return http.StatusServiceUnavailable
	}
	return http.StatusForbidden
}
