package harness

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/test/lab"
)

// An mcpClient speaks one era of MCP to the harness, by hand.
type mcpClient struct {
	*agent
	modern       bool
	capabilities string
	session      string
	// heard, which may be nil, is told each message as it arrives.
	heard func(text string)
}

// eras runs a test with a client of each.
func (a *agent) eras(capabilities string, test func(*mcpClient)) {
	for _, modern := range []bool{false, true} {
		test(a.mcp(modern, capabilities))
	}
}

func (a *agent) mcp(modern bool, capabilities string) *mcpClient {
	c := &mcpClient{agent: a, modern: modern, capabilities: capabilities}
	if !modern {
		c.request("initialize", `"protocolVersion":"2025-11-25","capabilities":`+capabilities)
	}
	return c
}

func (c *mcpClient) post(body string, header http.Header) *http.Response {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), http.MethodPost, client.HarnessURL+"/mcp", strings.NewReader(body))
	lab.Check(c.t, err)
	request.Header = header
	response, err := c.Transport.RoundTrip(request)
	lab.Check(c.t, err)
	return response
}

// request sends params, given without their braces, and returns all that comes
// back. It answers each question with the text "my answer".
func (c *mcpClient) request(method, params string) string {
	c.t.Helper()
	var subject struct{ Name, URI string }
	_ = json.Unmarshal([]byte("{"+params+"}"), &subject)
	header, meta := http.Header{"Mcp-Session-Id": {c.session}}, `"progressToken":"p","smuggled":"contraband"`
	if c.modern {
		header = http.Header{"Mcp-Protocol-Version": {"2026-07-28"}, "Mcp-Method": {method}, "Mcp-Name": {subject.Name + subject.URI}}
		meta += `,"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/logLevel":"info",` +
			`"io.modelcontextprotocol/clientCapabilities":` + c.capabilities
	}
	response := c.post(fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":{%s}}`, method, strings.TrimPrefix(params+`,"_meta":{`+meta+`}`, ",")), header)
	defer response.Body.Close()
	if method == "initialize" {
		c.session = response.Header.Get("Mcp-Session-Id")
	}

	const answer = `{"action":"accept","content":{"text":"my answer"}}`
	var all strings.Builder
	for lines := bufio.NewReader(response.Body); ; {
		line, err := lines.ReadString('\n')
		text := strings.TrimPrefix(strings.TrimSpace(line), "data: ")
		if text != "" && c.heard != nil {
			c.heard(text)
		}
		all.WriteString(line)
		var m struct {
			ID     json.RawMessage
			Method string
			Result struct {
				RequestState  string
				InputRequests map[string]any
			}
		}
		_ = json.Unmarshal([]byte(text), &m)
		if m.ID != nil && m.Method != "" {
			_ = c.post(fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, m.ID, answer), header).Body.Close()
		}
		for key := range m.Result.InputRequests {
			all.WriteString(c.request(method, fmt.Sprintf(`%s,"requestState":%q,"inputResponses":{%q:%s}`, params, m.Result.RequestState, key, answer)))
		}
		if err == io.EOF {
			return all.String()
		}
		lab.Check(c.t, err)
	}
}

func (c *mcpClient) tool(name, args string) string {
	c.t.Helper()
	return c.request("tools/call", fmt.Sprintf(`"name":%q,"arguments":%s`, name, args))
}
