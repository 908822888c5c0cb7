package harness

import (
	"bufio"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

func TestWhatWasAuthorisedIsWhatRuns(t *testing.T) {
	b := start(t, setup{kind: "stdio-legacy", template: `
tenant: acme
tools:
  refund:
    server: s
    remote: echo
    operation: create
    args: {amount: {min: 0, max: 5000}, account: {set: operating}, ledger: {set: $tenant}, text: any}
    when: "args.amount != 13"
  never: {deny: true, tool: "*", args: {text: {pattern: ".*prod.*"}}}
  typo:  {server: s, remote: echo, args: {amout: {max: 1}}}
  gone:  {server: s}`})
	a := b.agent()
	lab.Contains(t, a.call("refund", `{"account": "mine", "amount": 5e3, "text": "payload"}`), `{"amount":5e3,"account":"operating","ledger":"acme","text":"payload"}`)
	for args, reason := range map[string]event.Reason{
		`{"amount": 5000.0000000000000001}`: event.BadArguments, `{"amount": "1"}`: event.BadArguments, `{}`: event.BadArguments,
		`{"amount": 1, "path": "x"}`: event.BadArguments, `{"Amount": 1}`: event.BadArguments, `{"amount": 13}`: event.Condition,
		`{"amount": 1, "text": "in prod"}`: event.DenyRule, `{"amount": 1, "text": ["prod"]}`: event.DenyRule,
		`{"amount": 1, "amount": 9999}`: event.BadRequest, `{"amount": 1, "AMOUNT": 9999}`: event.BadRequest,
		`{"amount": 1, "text": {"k": 1, "\u212a": 2}}`: event.BadRequest,
	} {
		lab.Equal(t, "state", a.refused("refund", args, reason, event.RanNo).State, "baseline")
	}
	a.refused("echo", "", event.Unlisted, event.RanNo)
	lab.Contains(t, a.refused("typo", `{"amout": 1}`, event.BadRule, event.RanNo).Message, `did you mean "amount"`)
	a.refused("gone", "", event.BadRule, event.RanNo)
	lab.Equal(t, "calls that arrived", b.arrivals("tools/call"), 1)

	list := a.Exec("papd", "tool", "list", "--json")
	lab.Contains(t, list.Stdout, `"amount":{"minimum":0,"maximum":5000}`, `"required":["amount"]`)
	lab.Lacks(t, list.Stdout, "account", "typo")
	lab.Contains(t, list.Stderr, `no argument "amout"`, `no tool "gone"`)
	lab.Equal(t, "status of a list with problems", list.Status, 1)

	e := b.WaitEvent(a.ID, "tool:refund", event.Granted)
	lab.Equal(t, "the call's event", [...]string{string(e.Component), string(e.Operation), e.Server, e.Tenant, string(e.Requested), string(e.Resolved)},
		[...]string{"harness", "create", "s", "acme", `{"amount":5e3,"account":"mine"}`, `{"amount":5e3,"account":"operating","ledger":"acme"}`})
	lab.Lacks(t, b.Must("log", "--json"), "payload")
	lab.Equal(t, "allowed", b.Metric("papd_tool_calls_total", `template="job"`), 1)
	lab.Equal(t, "denied for their arguments", b.Metric("papd_tool_denied_total", `reason="arguments"`), 5)
	lab.Contains(t, a.Exit().Stderr, "denied tool:echo: unlisted")
}

func TestMaxCallsHoldsAcrossRacesSubtasksAndRestarts(t *testing.T) {
	const template = `tools: {echo: {server: s, max_calls: 3}}`
	b := start(t, setup{kind: "http-legacy", template: template})
	a := b.agent()
	b.subtask(a, "--template", "job").call("echo", "")
	b.Kill()
	b.Start()
	var allowed atomic.Int32
	var calling sync.WaitGroup
	for range 16 {
		calling.Go(func() {
			if _, err := a.Call(t.Context(), "echo", nil); err == nil {
				allowed.Add(1)
			}
		})
	}
	calling.Wait()
	lab.Equal(t, "calls allowed after the restart", allowed.Load(), 2)
	a.refused("echo", "", event.MaxCalls, event.RanNo)
	lab.Equal(t, "calls that arrived", b.arrivals("tools/call"), 3)
	b.agent().call("echo", "")
}

func (b *bench) subtask(parent *agent, flags ...string) *agent {
	b.t.Helper()
	probe, err := parent.Spawn(append(append([]string{lab.PapdPath, "run"}, flags...), "--", lab.ProbePath)...)
	if err != nil {
		b.t.Fatal(err, parent.Cmd.Output())
	}
	return b.agentOf(probe)
}

func TestSubtaskToolsOnlyNarrow(t *testing.T) {
	b := start(t, setup{kind: "stdio-legacy", template: `
tools:
  echo:   {server: s, args: {amount: {max: 100}}}
  secret: {server: s, label: protected}
ratchet: {restricted: {after: protected}}`})
	b.WriteFile(lab.Root, "sub.yaml", `tools: {echo: {server: s, args: {amount: {min: 10}}}, secret: {server: s}}`)
	b.WriteFile(lab.Root, "wider.yaml", `tools: {cat: {server: s}}`)
	parent := b.agent()
	lab.Contains(t, parent.Exec("papd", "run", "--template", "wider.yaml", "--", "true").Stderr, `has no tool "cat"`)
	b.subtask(parent).refused("echo", `{"amount": 50}`, event.Unlisted, event.RanNo)
	sub := b.subtask(parent, "--template", "sub.yaml")
	sub.call("echo", `{"amount": 50}`)
	sub.refused("echo", `{"amount": 5}`, event.BadArguments, event.RanNo)
	sub.refused("echo", `{"amount": 500}`, event.BadArguments, event.RanNo)

	// Its own template knows of no label, and the parent's still applies to both.
	lab.Contains(t, sub.call("secret", ""), secret)
	parent.refused("echo", `{"amount": 50}`, event.Ratcheted, event.RanNo)
	lab.Equal(t, "the sub-task's state", sub.refused("echo", `{"amount": 50}`, event.Ratcheted, event.RanNo).State, "restricted")
	lab.Equal(t, "calls of echo that arrived", b.arrivals(`"echo"`), 1)
	lab.Equal(t, "a harness and a server for the graph", len(b.helpers(parent.ID)), 2)
}

func TestPinnedDefinition(t *testing.T) {
	b := start(t, setup{kind: "stdio-modern", template: `tools: {echo: {server: s}}`})
	catalog, err := b.agent().Tools(t.Context())
	lab.Check(t, err)
	b.Install("job", `tools: {echo: {server: s, pin: "`+catalog.Tools[0].Digest+`"}, change: {server: s}}`)
	b.Must("reload")
	a := b.agent()
	a.call("echo", "")
	a.call("change", `{"text": "anything"}`)
	a.refused("echo", "", event.DefinitionChanged, event.RanNo)
	lab.Equal(t, "tools", a.toolNames(), "change")
	lab.Equal(t, "calls of echo that arrived", b.arrivals(`"echo"`), 1)
}

func TestToolsComeOnlyThroughInstalledTemplates(t *testing.T) {
	const tools = `tools: {echo: {server: s}}`
	b := start(t, setup{kind: "stdio-legacy", template: tools + "\nprincipals: user:alice"})
	b.Install("unassigned", tools)
	b.Must("reload")
	b.WriteFile(lab.Alice, "mine.yaml", tools)
	run := func(user lab.User, flags string) lab.Result {
		return b.Command(strings.Fields("run " + flags + " -- papd tool call echo")...).As(user).Run()
	}
	lab.Equal(t, "alice's call", run(lab.Alice, "--template job").Status, 0)
	lab.Contains(t, run(lab.Bob, "--template job").Stderr, "principals")
	lab.Contains(t, run(lab.Alice, "--template unassigned").Stderr, "principals")
	lab.Contains(t, run(lab.Alice, "--template mine.yaml").Stderr, "installed")
	lab.Contains(t, run(lab.Alice, "--template job --allow a.test").Stderr, "only root")
	lab.Contains(t, run(lab.Alice, "").Stderr, "unlisted")
	lab.Contains(t, b.Command("tool", "call", "echo").With("PAPD_HARNESS="+b.Socket+".harness/socket").Run().Stderr, "only inside a task")
	lab.Equal(t, "calls that arrived", b.arrivals("tools/call"), 1)

	b.Install("job", `tools: {echo: {server: ss}}`)
	lab.Contains(t, b.Run("reload").Stderr, `job.yaml:1: echo: the configuration has no server "ss"`)
}

func TestBadInputIsRefusedAndTheHarnessCarriesOn(t *testing.T) {
	b := start(t, setup{kind: "stdio-legacy", template: grantAll})
	a := b.agent()
	a.call("echo", "\ufeff{}\r\n")
	pid := b.Harnesses(a.ID)[0]
	raw := func(request string) string {
		conn, err := a.Transport.DialContext(t.Context(), "", "")
		lab.Check(t, err)
		defer conn.Close()
		_, err = io.WriteString(conn, request)
		lab.Check(t, err)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		lab.Check(t, err)
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return response.Status + string(text)
	}
	const head = "POST /v1/tools/echo HTTP/1.1\r\nHost: papd\r\n"
	var slow sync.WaitGroup
	slow.Go(func() { lab.Contains(t, raw(head+"Content-Length: 100\r\n\r\n{"), "408", "did not arrive within") })
	lab.Contains(t, raw(head+"Content-Length: 8388609\r\n\r\n"), "413", "at most 8388608 bytes")
	lab.Contains(t, raw(head+"Origin: https://page.test\r\nContent-Length: 0\r\n\r\n"), "403", "another host")
	lab.Contains(t, raw("GET /other HTTP/1.1\r\nHost: papd\r\n\r\n"), "404", "openapi")
	lab.Contains(t, raw("GET /v1/openapi.yaml HTTP/1.1\r\nHost: papd\r\n\r\n"), "200", "operationId: callTool")
	a.refused("\xff\x1b[2J", "", event.Unlisted, event.RanNo)
	for args, cause := range map[string]string{
		`{"text": `: "malformed JSON", `[]`: "object", `{} {}`: "more follows", "{\"text\": \"\xff\"}": "UTF-8",
		`{"a":` + strings.Repeat("[", 100_000): "nested more than 64",
	} {
		lab.Contains(t, a.refused("echo", args, event.BadRequest, event.RanNo).Message, cause)
	}
	a.eras("{}", func(c *mcpClient) {
		lab.Contains(t, c.tool("echo", `{"text":1,"Text":2}`), "letter case")
		lab.Contains(t, c.request("tools/call", `"name":"echo","name":"cat"`), "duplicate key")
		lab.Contains(t, c.tool("echo", `"text"`), "object")
		lab.Contains(t, c.tool("nothing", `{}`), "-32602", "unlisted")
		response := c.post(`[{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo"}}]`, http.Header{})
		lab.Equal(t, "status of a batch", response.StatusCode, http.StatusBadRequest)
		_ = response.Body.Close()
	})
	slow.Wait()
	var promised []net.Conn
	for range 32 {
		conn, err := a.Transport.DialContext(t.Context(), "", "")
		lab.Check(t, err)
		_, err = io.WriteString(conn, head+"Expect: 100-continue\r\nContent-Length: 8388608\r\n\r\n")
		lab.Check(t, err)
		_, err = conn.Read(make([]byte, 1)) // the harness is waiting for the body
		lab.Check(t, err)
		promised = append(promised, conn)
	}
	lab.Contains(t, raw(head+"Content-Length: 1000000\r\n\r\n"), "429", "under way")
	a.call("uid", "")
	for _, conn := range promised {
		lab.Check(t, conn.Close())
	}
	lab.Eventually(t, "the harness to let go", func() bool {
		_, err := a.Call(t.Context(), "uid", json.RawMessage(`{"text": "`+strings.Repeat("x", client.MaxArguments-12)+`"}`))
		return err == nil
	})
	lab.Equal(t, "calls that arrived", b.arrivals("tools/call"), 3)
	lab.Equal(t, "the harness's process", b.Harnesses(a.ID)[0], pid)
}
