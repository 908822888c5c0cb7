package harness

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

func TestCallsAreLoggedUnderTheirTrace(t *testing.T) {
	b := start(t, setup{kind: "stdio-modern", template: guarded})
	a := b.agent()
	trace := func(digit string) string { return strings.Repeat(digit, 32) }
	parent := func(digit string) string { return "00-" + trace(digit) + "-00f067aa0ba902b7-01" }

	_, err := a.Call(client.WithTraceparent(t.Context(), parent("1")), "echo", nil)
	lab.Check(t, err)
	a.Exec("env", "TRACEPARENT="+parent("2"), "papd", "tool", "call", "uid")
	for _, malformed := range []string{parent("0"), parent("A"), parent("3") + "-more", "ff" + parent("3")[2:], "a\nb"} {
		_, err = a.Call(client.WithTraceparent(t.Context(), malformed), "echo", nil)
		lab.Check(t, err)
	}
	call := `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"secret","_meta":{"traceparent":"` + parent("4") + `"}}}`
	response := a.mcp(false, "{}").post(call, http.Header{"User-Agent": {"planner/2"}})
	_, _ = io.Copy(io.Discard, response.Body)
	lab.Check(t, response.Body.Close())
	_, _ = a.Call(client.WithTraceparent(t.Context(), parent("5")), "echo", nil)

	b.WaitEvent(a.ID, "tool:echo", event.Ratcheted)
	var got []string
	for _, e := range b.Events("--task", a.ID) {
		if e.TraceID != "" {
			got = append(got, fmt.Sprint(e.TraceID[:1], " ", e.Operation, " ", e.Decision))
			lab.Equal(t, "span", e.SpanID, "00f067aa0ba902b7")
		}
		if e.TraceID == trace("4") && e.Operation == event.Read {
			lab.Equal(t, "client", e.Client.Agent, "planner/2")
		}
	}
	lab.Equal(t, "traced events", strings.Join(got, ", "),
		"1 create allow, 1 release allow, 2 call allow, 2 release allow, 4 read allow, 4 transition allow, 4 release allow, 5 create deny")
	lab.Equal(t, "traces that reached the server", b.arrivals("00f067aa0ba902b7"), 0)
}

func TestAReleaseSaysHowMuchWasTouched(t *testing.T) {
	b := start(t, setup{kind: "stdio-modern", template: "tools: {raw: {server: s}}"})
	a := b.agent()
	cases := [][2]string{
		{`{"content":[],"structuredContent":{"page":1,"rows":[{"a":[1,2]},2,3]}}`, "3 "},
		{`{"content":[{"type":"text","text":"[1, 2]"}]}`, "2 "},
		{`{"content":[{"type":"text","text":"[draft] a, b"}]}`, "0 "},
		{`{"content":[],"structuredContent":{"rows":[1],"errors":[1,2]}}`, "0 "},
		{`{"content":[],"structuredContent":{"rows":[1]},"_meta":{"papd/records":10000,"papd/scope":{"table":"orders"}}}`, `10000 {"table":"orders"}`},
		{`{"content":[],"_meta":{"papd/records":-1,"papd/scope":"` + strings.Repeat("x", 300) + `"}}`, "0 "},
	}
	for _, c := range cases {
		args, _ := json.Marshal(map[string]string{"text": c[0]})
		a.call("raw", string(args))
	}
	b.Must("task", "end", a.ID)
	for _, e := range b.Events("--task", a.ID) {
		if e.Operation == event.Release {
			lab.Equal(t, cases[0][0], fmt.Sprint(e.Records, " ", string(e.Returned)), cases[0][1])
			cases = cases[1:]
		}
	}
	lab.Equal(t, "calls with no release", len(cases), 0)
}
