package harness

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

const (
	token       = "s3cr3t/T0ken+value"
	credentials = "credentials: {c: {file: /home/token, to: [tools.test], env: TOKEN}}"
)

func TestCredentialGoesOutAndNeverComesBack(t *testing.T) {
	eachKind(t, setup{template: grantAll, server: "credential: c", config: credentials}, func(t *testing.T, b *bench) {
		a := b.agent()
		result := a.call("credential", "")
		size := len(token)
		if strings.Contains(t.Name(), "http") {
			size += len("Bearer ")
		}
		lab.Contains(t, result, fmt.Sprintf(`"size":%d`, size), "*****")
		lab.Lacks(t, result, "T0ken", `\u0054`)
		for skip := range 3 {
			lab.Lacks(t, result, base64.StdEncoding.EncodeToString([]byte(token[skip:skip+9])))
		}
		lab.Lacks(t, a.Exec("cat", "/home/token").String()+strings.Join(a.Env, " "), "T0ken")
		a.refused("crash", "", event.UpstreamFailed, event.RanUnknown)
		if size == len(token) {
			b.Daemon.WaitOutput("last words")
		}
		lab.Lacks(t, b.Daemon.Output().Stderr+b.Must("log", "--json"), "T0ken")
	})
}

func TestExpiredTokenIsRefreshedOnce(t *testing.T) {
	b := start(t, setup{kind: "http-modern", template: grantAll, server: "credential: c",
		config: `credentials: {c: {file: /home/token, to: tools.test, token_url: "https://tools.test/token", client_id: papd}}`})
	var issued, valid atomic.Int32
	b.guard = func(w http.ResponseWriter, r *http.Request) bool {
		if _, password, _ := r.BasicAuth(); r.URL.Path == "/token" && strings.Contains(password, "T0ken") {
			valid.Store(issued.Add(1))
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprintf(w, `{"access_token":"access-%d","token_type":"Bearer","expires_in":3600}`, valid.Load())
		} else if r.Header.Get("Authorization") != fmt.Sprint("Bearer access-", valid.Load()) {
			w.WriteHeader(http.StatusUnauthorized)
		} else {
			return false
		}
		return true
	}
	a := b.agent()
	lab.Lacks(t, a.call("credential", ""), "access-1")
	valid.Store(0)
	var calling sync.WaitGroup
	for range 20 {
		calling.Go(func() {
			if _, err := a.Call(t.Context(), "echo", nil); err != nil {
				t.Error(err)
			}
		})
	}
	calling.Wait()
	lab.Equal(t, "tokens issued", issued.Load(), 2)
	lab.Equal(t, "calls that ran", b.arrivals(`"echo"`), 20)
}

func TestSecretFileRotatesWithNoRestart(t *testing.T) {
	b := start(t, setup{kind: "http-legacy", template: grantAll, server: "credential: c", config: credentials})
	var valid atomic.Value
	valid.Store(token)
	b.guard = func(w http.ResponseWriter, r *http.Request) bool {
		wrong := r.Header.Get("Authorization") != fmt.Sprint("Bearer ", valid.Load())
		if wrong {
			w.WriteHeader(http.StatusUnauthorized)
		}
		return wrong
	}
	a := b.agent()
	a.call("echo", "")
	valid.Store("rotated-token")
	lab.Contains(t, a.refused("echo", "", event.UpstreamFailed, event.RanNo).Message, "refuses the credential c")
	b.WriteFile(lab.Root, "/home/token", "rotated-token\n")
	lab.Lacks(t, a.call("credential", ""), "rotated-token")
}

func TestToolServerIsConfinedAndEndsWithItsTask(t *testing.T) {
	b := start(t, setup{kind: "stdio-legacy", server: `egress: ["tcp://db.test:7"]`, config: credentials, template: `
egress: {own: {to: "tcp://203.0.113.2:7"}}
tools: {all: {server: s, tool: "*"}}`})
	b.DNS.Set("db.test", "203.0.113.1")
	db, agents := b.TCP("203.0.113.1:7"), b.TCP("203.0.113.2:7")
	a, other := b.agent(), b.agent()
	lab.Equal(t, "helpers before the first call", len(b.helpers(a.ID)), 0)
	lab.Check(t, a.Listen("tcp", "127.0.0.1:7007"))
	dial := func(address string) string { return a.call("dial", `{"text": "`+address+`"}`) }
	lab.Contains(t, dial("db.test:7"), "nil")
	for _, address := range []string{agents.Address, "127.0.0.1:7007", b.MetricsAddress} {
		lab.Contains(t, dial(address), "operation not permitted")
	}
	if a.Reach("tcp://"+db.Address) == nil || a.Reach("tcp://"+agents.Address) != nil {
		t.Error("the agent should reach its own destination, and not its server's")
	}
	lab.Equal(t, "arrivals", [...]int{len(db.Conns()), len(agents.Conns())}, [...]int{1, 1})
	lab.Contains(t, a.call("uid", ""), "65532")
	lab.Lacks(t, a.call("cat", `{"text": "/home/token"}`), "T0ken")
	lab.Lacks(t, a.call("cat", `{"text": "`+b.Config+`"}`), "servers")

	other.call("uid", "")
	lab.Equal(t, "helpers", len(b.helpers(a.ID)), 2)
	a.Exit()
	b.Must("task", "end", other.ID)
	lab.Eventually(t, "every cgroup to go", func() bool { return len(cgroup.Dir(b.Cgroup).Children()) == 0 })
}

func TestHarnessComesBack(t *testing.T) {
	b := start(t, setup{kind: "stdio-legacy", template: guarded})
	a := b.agent()
	c := a.mcp(false, "{}")
	a.call("secret", "")
	for name, upset := range map[string]func(){
		"its own death": func() { lab.Check(t, syscall.Kill(b.Harnesses(a.ID)[0], syscall.SIGKILL)) },
		"a crash":       func() { b.Kill(); b.Start() },
		"a restart":     func() { b.Stop(); b.Start() },
	} {
		upset()
		lab.Eventually(t, "the helpers to go after "+name, func() bool { return len(b.helpers(a.ID)) == 0 })
		lab.Contains(t, c.tool("uid", "{}"), "65532")
		lab.Contains(t, c.tool("echo", "{}"), "ratcheted")
	}
	lab.Equal(t, "calls of echo that arrived", b.arrivals(`"echo"`), 0)
}

func TestHTTPAPIAsTypedTools(t *testing.T) {
	b := start(t, setup{kind: "http-legacy", template: `tools: {all: {server: rest, tool: "*"}}`, config: `
  rest:
    api: https://tools.test/v1
    credential: c
    tools:
      get:  {path: "/items/{id}", args: {id: string, limit: optional integer}}
      post: {method: post, path: "/items/{id}/notes", args: {id: string, text: string}}
credentials: {c: {file: /home/token, to: tools.test, header: X-Api-Key}}`})
	b.guard = func(w http.ResponseWriter, r *http.Request) bool {
		body, _ := io.ReadAll(r.Body)
		b.note(fmt.Sprintf("%s %s %s", r.Method, r.RequestURI, body))
		if strings.Contains(r.URL.Path, "moved") {
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		}
		_, _ = fmt.Fprintf(w, "{\"n\":\n9007199254740993, \"key\": %q}", r.Header.Get("X-Api-Key"))
		return true
	}
	a := b.agent()
	lab.Equal(t, "tools", a.toolNames(), "get post")
	lab.Contains(t, a.call("get", `{"id": "a b?c#{id}", "limit": 5}`), `"structuredContent":{"n": 9007199254740993, "key": "`+strings.Repeat("*", len(token)))
	a.call("post", `{"id": "7", "text": "hi"}`)
	lab.Contains(t, a.call("get", `{"id": "moved"}`), `"isError":true`, "307")
	for _, args := range []string{`{"id": ".."}`, `{"id": "a/b"}`, `{"id": ""}`, `{"id": 7}`, `{}`, `{"id": "7", "limit": 1.5}`, `{"id": "7", "admin": true}`} {
		a.refused("get", args, event.BadArguments, event.RanNo)
	}
	lab.Equal(t, "requests", strings.Join(b.received, "\n"),
		"GET /v1/items/a%20b%3Fc%23%7Bid%7D?limit=5 \nPOST /v1/items/7/notes {\"text\":\"hi\"}\nGET /v1/items/moved ")
}
