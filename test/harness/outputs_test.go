package harness

import (
	"regexp"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

const typedOutput = `
principals: [user:alice, user:bob]
tenant: acme
tools:
  secret: {server: s, label: protected}
  echo:   {server: s}
  submit:
    store: {status: {in: [matched, mismatched]}, total: {min: 0, max: 1e6, decimals: 2}}
    lowered_by: user:bob
  other: {store: {count: {min: 0, max: 9}}}
  post:
    server: s
    remote: echo
    output: submit
    recipient: "#finance"
    args: {account: {set: $recipient}, text: {set: $output_text}}
ratchet: {restricted: {after: protected, keep: [submit, other, post]}}`

func (a *agent) store(tool, args string) string {
	a.t.Helper()
	return regexp.MustCompile(`r-[0-9a-f]{32}`).FindString(a.call(tool, args))
}

func byID(id string) string { return `{"result_id": "` + id + `"}` }

func TestOutputToolTakesOnlyAStoredResult(t *testing.T) {
	b := start(t, setup{kind: "http-legacy", template: typedOutput})
	a := b.agent()
	a.call("secret", "")
	for _, args := range []string{
		`{"status": "leak", "total": 1}`, `{"status": "matched", "total": 1.4111}`, `{"status": "matched", "total": 1, "note": "leak"}`, `{"total": 1}`,
	} {
		a.refused("submit", args, event.BadArguments, event.RanNo)
	}
	id := a.store("submit", `{"total": 0.125e2, "status": "m\u0061tched"}`)
	a.refused("post", `{"result_id": "`+id+`", "text": "leak"}`, event.BadArguments, event.RanNo)
	a.refused("post", `{"result_id": "`+id+`", "account": "leak"}`, event.BadArguments, event.RanNo)
	for _, wrong := range []string{"r-leak", "r-/../../instance", a.store("other", `{"count": 1}`), b.agent().store("submit", `{"status": "matched", "total": 1}`)} {
		a.refused("post", byID(wrong), event.UnknownResult, event.RanNo)
	}
	lab.Equal(t, "posts so far", b.arrivals(`"echo"`), 0)
	b.Kill()
	b.Start()
	a.call("post", byID(id))
	lab.Equal(t, "posts", b.arrivals(`"arguments":{"account":"#finance","text":"{\"status\":\"matched\",\"total\":12.50}"}`), 1)
	lab.Equal(t, "recipient", b.WaitEvent(a.ID, "tool:post", event.Granted).Recipient, "#finance")
	lab.Contains(t, a.Exec("papd", "tool", "list").Stdout, "result_id", "#finance", "status, total")
}

func TestResultKeepsItsLabelsUntilTheyAreLowered(t *testing.T) {
	b := start(t, setup{kind: "stdio-legacy", template: typedOutput})
	b.Install("rival", strings.Replace(typedOutput, "acme", "rival", 1))
	b.Install("careless", "tenant: acme")
	b.Must("reload")
	as := func(user lab.User, command string) lab.Result {
		return b.Command(strings.Fields(command)...).As(user).Run()
	}
	first := b.agentOf(b.ProbeCommand("--template", "job").As(lab.Alice).Probe())
	first.call("secret", "")
	id := first.store("submit", `{"status": "matched", "total": 3}`)
	first.Exit()

	later := b.agent("--input", "result:"+id)
	lab.Equal(t, "the later task's input", later.Getenv("PAPD_RESULTS"), `{"`+id+`":{"status":"matched","total":3.00}}`)
	later.refused("echo", "", event.Ratcheted, event.RanNo)
	lab.Contains(t, as(lab.Alice, "run --template rival --input result:"+id+" -- true").Stderr, `for the tenant "acme"`)
	lab.Contains(t, as(lab.Alice, "run --template careless --input result:"+id+" -- true").Stderr, "no state of this template names")

	lower := "result lower " + id + " --label protected --why aggregates"
	lab.Contains(t, as(lab.Alice, lower).Stderr, "lowered_by")
	lab.Equal(t, "labels", strings.Join(lab.Decode[client.Result](t, as(lab.Alice, "result list --json").Stdout)[0].Labels, ","), "protected")
	lab.Contains(t, later.Exec(strings.Fields("papd "+lower)...).Stderr, "inside a task")
	lab.Contains(t, as(lab.Bob, lower).Stdout, "none")
	b.agent("--input", "result:"+id).call("echo", "")
	later.refused("echo", "", event.Ratcheted, event.RanNo)
	lab.Contains(t, b.Must("log", "--json"), `"actor":"user:bob","component":"engine","operation":"declassify","resource":"result:`+id+`","decision":"allow"`,
		`"actor":"user:alice","component":"engine","operation":"declassify","resource":"result:`+id+`","decision":"deny"`, "aggregates")

	lab.Equal(t, "status of deleting another's", as(lab.Bob, "result delete "+id).Status, 1)
	lab.Equal(t, "status of deleting one's own", as(lab.Alice, "result delete "+id).Status, 0)
	lab.Equal(t, "results", b.Must("result", "list", "--json"), "")
}

func TestInputsAreClassifiedAtDispatch(t *testing.T) {
	const rest = ", paths: {/home/open: [], /home/open/export: protected}}\ntools: {echo: {server: s}}\nratchet: {restricted: {after: protected}}"
	b := start(t, setup{kind: "stdio-legacy", template: "inputs: {unknown: protected" + rest})
	b.Install("strict", "inputs: {unknown: refuse"+rest)
	b.Must("reload")
	for _, path := range []string{"/home/open/prompt", "/home/open/export/rows", "/home/opener"} {
		b.WriteFile(lab.Root, path, "text")
	}
	b.Program("ln", "-s", "/home/opener", "/home/open/link").Must()
	for command, want := range map[string]string{
		"RUN job CALL":                                "structuredContent",
		"RUN job --input /home/open/prompt CALL":      "structuredContent",
		"RUN strict CALL </home/open/prompt":          "structuredContent",
		"RUN job --input /home/open/export/rows CALL": "ratcheted",
		"RUN job --input /home/open/link CALL":        "ratcheted",
		"echo hello | RUN job CALL":                   "ratcheted",
		"RUN strict --input /home/opener CALL":        "unknown provenance",
		"echo hello | RUN strict CALL":                "unknown provenance",
	} {
		script := strings.NewReplacer("RUN", "papd run --template", "CALL", "-- papd tool call echo").Replace(command)
		lab.Contains(t, command+b.Program("sh", "-c", script).With("PAPD_SOCKET="+b.Socket).Run().String(), want)
	}
	lab.Equal(t, "calls that arrived", b.arrivals("tools/call"), 3)
	lab.Contains(t, b.Must("log"), "input      /home/open/export/rows granted")
}
