package harness

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

const outside = "tcp://203.0.113.9:7"

// guarded has a way out on each layer, and several ways to read what closes both.
const guarded = `
egress: {out: {to: "` + outside + `"}}
tools:
  echo:   {server: s, operation: create}
  hang:   {server: s}
  uid:    {server: s}
  secret: {server: s, operation: read, label: protected}
  fail:   {server: s, label: protected}
  noisy:  {server: s, allow: logging, label: protected}
  found:  {server: s, remote: noisy, allow: logging, label_if: {label: protected, pattern: "PROTECTED-\\d+"}}
  raw:    {server: s, label_if: [{label: protected, field: ssn}, {label: protected, field: class, pattern: "^secret$"}]}
  ask:    {server: s, allow: elicitation, label: protected}
  kept:   {server: s, remote: ask, allow: elicitation, label: protected}
ratchet: {restricted: {after: protected, keep: [uid, kept]}}`

// isShut fails the test unless both of a task's ways out are closed.
func (b *bench) isShut(a *agent, open *lab.Server, write func(string) error) {
	b.t.Helper()
	if write("leak") == nil || a.Reach(outside) == nil {
		b.t.Error("the network is still open")
	}
	a.refused("echo", `{"text": "leak"}`, event.Ratcheted, event.RanNo)
	lab.Equal(b.t, "leaks", open.Saw("leak") || b.arrivals("leak") > 0, false)
}

// opened returns a task that has used both of its ways out, and has a connection open.
func (b *bench) opened() (*agent, func(string) error) {
	b.t.Helper()
	a := b.agent()
	conn, err := a.Open(outside)
	lab.Check(b.t, err)
	lab.Check(b.t, lab.RoundTrip(conn, "twin"))
	a.call("echo", `{"text": "twin"}`)
	return a, func(text string) error { return lab.RoundTrip(conn, text) }
}

func TestNothingOfAResponseComesBeforeTheTransition(t *testing.T) {
	eachKind(t, setup{template: guarded}, func(t *testing.T, b *bench) {
		server := b.TCP(strings.TrimPrefix(outside, "tcp://"))
		for i, tool := range []string{"secret", "fail", "noisy", "found", "kept"} {
			a, write := b.opened()
			c := a.mcp(i%2 == 0, `{"elicitation":{}}`)
			c.heard = func(string) { b.isShut(a, server, write) } // at the first byte
			all := c.tool(tool, `{"text":"elicitation/create"}`)
			lab.Contains(t, all, secret)
			lab.Lacks(t, all, "not JSON", "notifications/unknown")
			if tool == "noisy" || tool == "found" {
				lab.Contains(t, all, "log "+secret, `"progressToken":"p"`, "done")
			}
			lab.Equal(t, "tools afterwards", a.toolNames(), "uid kept")
		}
	})
}

func TestLabelIsFoundByField(t *testing.T) {
	b := start(t, setup{kind: "stdio-legacy", template: guarded})
	for result, state := range map[string]string{
		`{"structuredContent":{"class":"public","ssn":null,"note":"no ssn here"}}`: "baseline",
		`{"structuredContent":{"people":[{"S\u0053N":"078"}]}}`:                    "restricted",
		`{"content":[{"type":"text","text":"{\"class\": \"secret\"}"}]}`:           "restricted",
		`{"content":[{"type":"text","text":"Found {one}: {\"ssn\": 1} so far"}]}`:  "restricted",
	} {
		a := b.agent()
		a.call("raw", fmt.Sprintf(`{"text": %q}`, result))
		lab.Equal(t, result, b.Task(a.ID).State, state)
	}
	lab.Contains(t, b.Must("log"), `evidence="field \"ssn\" in tool:raw"`, "removed=out,echo,hang,secret")
}

func TestQuestionThatWouldOutliveItsRuleIsNeverAnswered(t *testing.T) {
	eachKind(t, setup{template: guarded}, func(t *testing.T, b *bench) {
		for _, modern := range []bool{false, true} {
			b.agent().mcp(modern, `{"elicitation":{}}`).tool("ask", `{"text":"elicitation/create"}`)
		}
		lab.Equal(t, "answers", b.arrivals("my answer"), 0)
		lab.Equal(t, "calls", b.arrivals(`"name":"ask"`), 2)
	})
}

func TestTransitionCancelsOtherCalls(t *testing.T) {
	eachKind(t, setup{template: guarded}, func(t *testing.T, b *bench) {
		for round, transition := range []func(a *agent){
			func(a *agent) { lab.Contains(t, a.call("secret", ""), secret) },
			func(a *agent) { b.Must("task", "ratchet", a.ID, "--label", "protected") },
		} {
			a := b.agent()
			var hanging sync.WaitGroup
			hanging.Go(func() {
				lab.Equal(t, "state", a.refused("hang", "", event.Ratcheted, event.RanUnknown).State, "restricted")
			})
			lab.Eventually(t, "the call that hangs", func() bool { return b.arrivals(`"hang"`) == round+1 })
			transition(a)
			hanging.Wait()
			a.call("uid", "")
		}
	})
}

func TestHarnessThatDoesNotAcknowledgeIsKilled(t *testing.T) {
	b := start(t, setup{kind: "stdio-legacy", template: guarded})
	server := b.TCP(strings.TrimPrefix(outside, "tcp://"))
	a, write := b.opened()
	stuck := b.Harnesses(a.ID)[0]
	lab.Check(t, syscall.Kill(stuck, syscall.SIGSTOP))
	b.Must("task", "ratchet", a.ID, "--label", "protected")
	if syscall.Kill(stuck, 0) == nil {
		t.Error("the transition was acknowledged while the harness lived")
	}
	b.isShut(a, server, write)
	a.call("uid", "")
}

func TestRealProgramFaultAtAnyStepWithholdsTheResponse(t *testing.T) {
	t.Parallel()
	faults := []string{"cut:hang"}
	for _, step := range []string{"noted", "narrowed", "cut", "logged", "recorded"} {
		faults = append(faults, step+":error", step+":crash")
	}
	for _, fault := range faults {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			b := prepare(t, lab.NewNetwork(t).NewSubvertedMachine(), setup{kind: "stdio-legacy", template: guarded})
			server := b.TCP(strings.TrimPrefix(outside, "tcp://"))
			b.StartWith("PAPD_FAULT=" + fault)
			a, write := b.opened()
			const call = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"noisy","_meta":{"progressToken":1}}}`
			output := a.Exec("sh", "-c", "echo '"+call+"' | papd mcp")
			lab.Lacks(t, output.String(), secret, "done")
			lab.Contains(t, output.Stdout, `"id":1`, `"ran":`)
			lab.Equal(t, "calls that ran", b.arrivals(`"noisy"`), 1)

			// The next daemon finishes the transition.
			_ = b.Daemon.Process.Kill()
			b.Daemon.Wait()
			b.Start()
			lab.Equal(t, "state", b.Task(a.ID).State, "restricted")
			if write("leak") == nil || server.Saw("leak") {
				t.Error("the network is still open")
			}
		})
	}
}

func TestRealProgramNetworkHoldsWhenTheHarnessDoesNot(t *testing.T) {
	t.Parallel()
	b := prepare(t, lab.NewNetwork(t).NewSubvertedMachine(), setup{
		kind: "http-legacy", config: "  local: {command: [" + lab.ProbePath + ", toolserver, legacy], egress: [\"" + outside + "\"]}",
		template: `
tools:
  echo:   {server: s}
  dial:   {server: local}
  secret: {server: local, label: protected}
ratchet: {restricted: {after: protected}}`,
	})
	server := b.TCP(strings.TrimPrefix(outside, "tcp://"))
	b.Start()
	a, dial := b.agent(), `{"text": "`+server.Address+`"}`
	a.call("echo", `{"text": "twin"}`)
	lab.Contains(t, a.call("dial", dial), "nil")
	lab.Contains(t, a.call("secret", ""), secret)

	// This harness grants both calls, and neither gets anywhere.
	a.refused("echo", `{"text": "leak"}`, event.UpstreamFailed, event.RanNo)
	lab.Contains(t, a.call("dial", dial), "operation not permitted")
	lab.Equal(t, "arrivals", [...]int{b.arrivals("twin"), b.arrivals("leak"), len(server.Conns())}, [...]int{1, 0, 1})
	actors := map[string]bool{}
	for _, e := range b.Events("--denied", "--task", a.ID) {
		actors[e.Actor] = actors[e.Actor] || e.Component != event.Harness && e.Reason == event.Ratcheted
	}
	lab.Equal(t, "the network's denials of the harness and the server", actors["harness"] && actors["server:local"], true)
}
