package upstream

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/rawjson"
)

// maxStructured is the largest body that is given both as text and as structure.
const maxStructured = 1 << 20

// An api is a plain HTTP API, made to look like an MCP server.
type api struct{ conn *Conn }

func (a *api) send(context.Context, mcp.Message) error { return nil }

func (a *api) exchange(ctx context.Context, x *exchange) (mcp.Message, error) {
	u := a.conn.upstream
	switch x.Method {
	case "initialize":
		return mcp.Message{Body: rawjson.Object{{Name: "protocolVersion", Value: rawjson.Quote(mcp.Legacy)}}}, nil
	case Tools.Method:
		var tools []rawjson.Value
		for _, e := range u.Endpoints {
			tools = append(tools, e.definition())
		}
		return mcp.Message{Body: rawjson.Object{{Name: Tools.Field, Value: rawjson.Array(tools)}}}, nil
	case mcp.CallTool:
		if at := slices.IndexFunc(u.Endpoints, func(e Endpoint) bool { return e.Name == x.Params.Text("name") }); at >= 0 {
			return a.call(ctx, &u.Endpoints[at], x.Params.Object("arguments"))
		}
	}
	return mcp.Failure(mcp.CodeNoMethod, "an HTTP API has only tools", nil), nil
}

func (e *Endpoint) definition() rawjson.Value {
	var properties rawjson.Object
	required := []string{}
	for _, p := range e.Args {
		properties = properties.With(p.Name, rawjson.Of(map[string]string{"type": p.Type}))
		if !p.Optional {
			required = append(required, p.Name)
		}
	}
	return rawjson.Of(map[string]any{
		"name": e.Name, "description": e.Description,
		"inputSchema": map[string]any{"type": "object", "properties": properties.Value(), "required": required, "additionalProperties": false},
	})
}

func (a *api) call(ctx context.Context, e *Endpoint, args rawjson.Object) (mcp.Message, error) {
	u := a.conn.upstream
	target, body, err := e.request(args)
	if err != nil {
		return mcp.Message{}, &Failure{Reason: event.BadArguments, Ran: event.RanNo, Text: err.Error()}
	}
	header := http.Header{"Accept": {"application/json, */*"}}
	if body != nil {
		header.Set("Content-Type", "application/json")
	}
	response, err := u.fetch(ctx, e.Method, strings.TrimSuffix(u.API, "/")+target, header, body)
	if err != nil {
		return mcp.Message{}, err
	}
	defer response.Body.Close()
	text, err := mcp.ReadBody(response.Body, response.ContentLength, u.MaxResponse)
	if err != nil {
		return mcp.Message{}, unreadable(err)
	}
	text = u.secret.scrub(text)
	if response.StatusCode/100 != 2 {
		result := mcp.TextResult(append(fmt.Appendf(nil, "HTTP status %d: ", response.StatusCode), text...))
		return mcp.Message{Body: result.With("isError", rawjson.Of(true))}, nil
	}
	result := mcp.TextResult(text)
	if len(text) <= maxStructured {
		if _, err := rawjson.Parse(text); err == nil {
			rawjson.Flatten(text)
			result = result.With("structuredContent", text)
		}
	}
	return mcp.Message{Body: result}, nil
}

// request places the arguments, which can't change the path's shape.
func (e *Endpoint) request(args rawjson.Object) (target string, body []byte, err error) {
	for _, given := range args {
		if !slices.ContainsFunc(e.Args, func(p Parameter) bool { return p.Name == given.Name }) {
			return "", nil, fmt.Errorf("it takes no argument %.64q", given.Name)
		}
	}
	target = e.Path
	hasBody := e.Method != http.MethodGet && e.Method != http.MethodDelete
	query, fields := url.Values{}, rawjson.Object{}
	for _, p := range e.Args {
		value, place := args.Get(p.Name), "{"+p.Name+"}"
		switch text := rawjson.Plain(value); {
		case value == nil && p.Optional:
		case value == nil || !hasType(value, p.Type):
			return "", nil, fmt.Errorf("it needs the argument %q, of type %s", p.Name, p.Type)
		case !strings.Contains(e.Path, place) && hasBody:
			fields = fields.With(p.Name, value)
		case !strings.Contains(e.Path, place):
			query.Set(p.Name, text)
		case strings.Trim(text, ".") == "" || strings.ContainsAny(text, `/\`): // many servers undo %2F
			return "", nil, fmt.Errorf("the argument %q goes in the path, and must be one segment of it", p.Name)
		default:
			target = strings.ReplaceAll(target, place, url.PathEscape(text))
		}
	}
	if len(query) > 0 {
		target += "?" + query.Encode()
	}
	if hasBody {
		body = fields.Value()
	}
	return target, body, nil
}

func hasType(value rawjson.Value, name string) bool {
	if name == "integer" {
		return strings.Trim(string(value), "-0123456789") == ""
	}
	starts := map[string]string{"string": `"`, "number": "-0123456789", "boolean": "tf", "array": "[", "object": "{"}
	return strings.IndexByte(starts[name], value[0]) >= 0
}
