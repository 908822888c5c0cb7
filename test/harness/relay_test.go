package harness

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
	"github.com/papd/papd/test/toolserver"
)

const grantAll = `tools: {all: {server: s, tool: "*"}}`

func TestAllToolsAppearInAStableOrder(t *testing.T) {
	eachKind(t, setup{template: grantAll}, func(t *testing.T, b *bench) {
		a := b.agent()
		lab.Equal(t, "tools", a.toolNames(), strings.Join(toolserver.Tools, " "))
		a.call("change", `{"text": "middle"}`)
		want := slices.Sorted(slices.Values(append([]string{"middle"}, toolserver.Tools...)))
		lab.Equal(t, "tools after a change", a.toolNames(), strings.Join(want, " "))
		lab.Contains(t, a.call("middle", ""), "middle")
		a.eras("{}", func(c *mcpClient) {
			list := c.request("tools/list", "")
			lab.Equal(t, "tools over MCP", strings.Count(list, `"x-unknown":9007199254740993`), len(want))
			lab.Equal(t, "the result's type is given", strings.Contains(list, `"resultType":"complete"`), c.modern)
		})
	})
}

func TestPayloadsAreRelayedUnchanged(t *testing.T) {
	const args = `{"amount":9007199254740993123,"path":{"z":1.10,"a":[1e400,"\u00e9\ud83d\ude00"]}}`
	const result = `"content":[],"structuredContent":{"z":18446744073709551617,"a":1.10},"x-unknown":{"k":null}`
	eachKind(t, setup{template: grantAll}, func(t *testing.T, b *bench) {
		a := b.agent()
		lab.Contains(t, a.call("echo", args), args)
		lab.Equal(t, "a result", a.call("raw", fmt.Sprintf(`{"text": %q}`, "{"+result+"}")), "{"+result+"}")
		a.eras("{}", func(c *mcpClient) {
			lab.Contains(t, c.tool("echo", args), args)
			lab.Contains(t, c.tool("raw", fmt.Sprintf(`{"text": %q}`, "{"+result+"}")), result)
		})
		// A line break must not start a second message, nor _meta carry what no rule saw.
		lab.Contains(t, a.call("echo", "{\"path\": {\n\"a\":\r\n1}}"), `"a":`)
		lab.Equal(t, "calls with the agent's _meta", b.arrivals("contraband"), 0)
	})
}

func TestOneCallsFailureIsItsOwn(t *testing.T) {
	eachKind(t, setup{template: grantAll, server: "timeout: 3s, max_response: 1M"}, func(t *testing.T, b *bench) {
		a := b.agent()
		a.call("echo", "")
		var hanging sync.WaitGroup
		hanging.Go(func() {
			lab.Contains(t, a.refused("hang", "", event.UpstreamFailed, event.RanUnknown).Message, "said nothing for 3s")
		})
		lab.Eventually(t, "the call that hangs", func() bool { return b.arrivals(`"hang"`) == 1 })
		a.call("echo", "")
		a.refused("big", `{"amount": 1048577}`, event.TooLarge, event.RanYes)
		hanging.Wait()

		lab.Equal(t, "a result below the limit", strings.Count(a.call("big", `{"amount": 1000000}`), "xx"), 500_000)
		a.refused("wrong_id", "", event.UpstreamFailed, event.RanUnknown)
		a.call("echo", "")
		a.refused("crash", "", event.UpstreamFailed, event.RanUnknown)
		a.call("echo", "")
		lab.Equal(t, "calls that crashed", b.arrivals(`"crash"`), 1)
		lab.Contains(t, a.call("fail", ""), `"isError":true`)
	})
}

func TestServersQuestionsNeedAGrant(t *testing.T) {
	const template = `
tools:
  ask:    {server: s, allow: [elicitation]}
  closed: {server: s, remote: ask}`
	eachKind(t, setup{template: template}, func(t *testing.T, b *bench) {
		b.agent().eras(`{"elicitation":{},"sampling":{"smuggled":"contraband"}}`, func(c *mcpClient) {
			before := b.arrivals("my answer")
			lab.Lacks(t, c.tool("closed", `{"text":"elicitation/create"}`), secret)
			lab.Lacks(t, c.tool("ask", `{"text":"sampling/createMessage"}`), secret)
			lab.Lacks(t, c.tool("ask", `{"text":"unheard/of"}`), secret)
			if c.modern {
				lab.Contains(t, c.request("tools/call", `"name":"closed","inputResponses":{"q":{"text":"my answer"}}`), "not_granted")
			}
			lab.Equal(t, "answers without a grant", b.arrivals("my answer"), before)
			lab.Contains(t, c.tool("ask", `{"text":"elicitation/create"}`), secret, "my answer")
			lab.Equal(t, "answers with one", b.arrivals("my answer"), before+1)
		})
		lab.Equal(t, "messages with the agent's own capabilities", b.arrivals("contraband"), 0)
		lab.Contains(t, b.Must("log", "--denied"), "ask", "not_granted", "sampling/createMessage")
	})
}

func TestResourcesAndPromptsAreGovernedLikeReads(t *testing.T) {
	const template = `
tools:
  open:    {server: s, resource: "doc://open/*"}
  guarded: {server: s, resource: "doc://secret/*", label: protected}
  hidden:  {deny: true, resource: "doc://open/hidden"}
  brief:   {server: s, prompt: brief, args: {topic: {in: [tax]}}}
ratchet: {restricted: {after: protected, keep: [guarded]}}`
	eachKind(t, setup{template: template}, func(t *testing.T, b *bench) {
		for _, modern := range []bool{false, true} {
			c := b.agent().mcp(modern, "{}")
			read := func(uri string) string { return c.request("resources/read", fmt.Sprintf(`"uri":%q`, uri)) }
			lab.Contains(t, c.request("resources/list", ""), "doc://open/a")
			lab.Lacks(t, c.request("resources/list", ""), secret, "doc://other")
			lab.Contains(t, read("doc://open/a"), "text of doc://open/a")
			for _, uri := range []string{"doc://other/c", "doc://open/../other/c", "doc://open/%2e%2e%2fother", "doc://open/hidden", "doc://open//./Hid%64en?x"} {
				lab.Contains(t, read(uri), `"ran":"no"`)
				lab.Equal(t, "reads of "+uri, b.arrivals(uri), 0)
			}
			lab.Lacks(t, c.request("prompts/list", ""), `"other"`)
			lab.Contains(t, c.request("prompts/get", `"name":"brief","arguments":{"topic":"tax"}`), `"topic":"tax"`)
			lab.Contains(t, c.request("prompts/get", `"name":"brief","arguments":{"topic":"leak"}`), `"reason":"arguments"`)
			lab.Contains(t, c.request("completion/complete", `"ref":{"type":"ref/prompt","name":"brief"},"argument":{"name":"topic","value":"leak"}`), "not_granted")
			lab.Contains(t, c.request("tasks/get", `"taskId":"leak"`), "-32601")
			lab.Equal(t, "leaks", b.arrivals("leak"), 0)

			lab.Contains(t, read("doc://secret/b"), "text of")
			lab.Equal(t, "state", b.Task(c.ID).State, "restricted")
			lab.Contains(t, read("doc://open/a"), "ratcheted")
			lab.Contains(t, c.request("resources/list", ""), secret)
		}
	})
}
