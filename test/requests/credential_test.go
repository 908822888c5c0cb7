package requests

import (
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/papd/papd/test/lab"
)

const (
	credentials = `
credentials:
  model: {file: /home/token, to: [api.test], header: X-Api-Key, env: MODEL_API_KEY}
  basic: {systemd: token, to: mirror.test, user: robot}`
	withCredentials = `
principals: "group:finance"
egress:
  model: {to: api.test, paths: /v1/**, credential: model}
  open:  {to: [api.test, other.test], paths: /open}
  basic: {to: mirror.test, credential: basic}`
)

func startWithCredentials(t *testing.T) *bench {
	t.Parallel()
	b := prepare(t, lab.NewNetwork(t).NewMachine(nil), withCredentials, credentials)
	b.StartWith("CREDENTIALS_DIRECTORY=/home")
	return b
}

func TestTheSecretReplacesTheTasksOwn(t *testing.T) {
	b := startWithCredentials(t)
	b.routes.Handle("/v1/moved", http.RedirectHandler("https://other.test/open", http.StatusFound))
	a := b.agent()
	lab.Equal(t, "the placeholder", a.Getenv("MODEL_API_KEY"), "papd-placeholder-model")
	lab.Lacks(t, a.Exec("sh", "-c", "env; cat /home/token").Stdout, secret)

	a.ask("POST https://api.test/v1/messages?a=1&Access_Token=theirs&b=2;api%5Fkey=theirs&c=3", "X-Api-Key: theirs", "x_api_key: theirs",
		"Authorization: Bearer theirs", "Cookie: session=theirs", "Proxy-Authorization: theirs")
	a.askOver(a.h1, "GET https://api.test/v1/hop", "Connection: X-Api-Key")
	heard := b.heard()
	lab.Equal(t, "secrets that arrived", strings.Count(heard, "X-Api-Key: "+secret+"\r"), 3)
	lab.Contains(t, heard, "/v1/messages?a=1&c=3 ")
	lab.Lacks(t, heard, "theirs")

	a.allowed("GET https://mirror.test/")
	lab.Contains(t, b.heard(), "Authorization: Basic "+base64.StdEncoding.EncodeToString([]byte("robot:"+secret)))

	lab.Equal(t, "a redirect", a.Exec("sh", "-c", `curl -sSL -H "X-Api-Key: $MODEL_API_KEY" https://api.test/v1/moved https://api.test/open`), lab.Result{Stdout: "hellohello"})
	_, after, _ := strings.Cut(b.heard(), "GET other.test/open")
	lab.Contains(t, after, "papd-placeholder-model", "api.test/open")
	lab.Lacks(t, after, secret)

	b.WriteFile(lab.Root, "/home/token", "rotated-secret\n")
	lab.Eventually(t, "the new secret", func() bool {
		a.allowed("GET https://api.test/v1/")
		return strings.Contains(b.heard(), "X-Api-Key: rotated-secret")
	})
	b.WriteFile(lab.Root, "/home/token", "")
	lab.Eventually(t, "a refusal", func() bool {
		b.heard()
		return strings.HasPrefix(a.askOver(a.h1, "GET https://api.test/v1/"), "502")
	})
	lab.Equal(t, "what arrives with no secret", b.heard(), "")
	lab.Lacks(t, b.Must("log", "--json")+b.Daemon.Output().Stderr, secret, "rotated-secret")
}

func TestAnEchoOfTheSecretIsScrubbed(t *testing.T) {
	b := startWithCredentials(t)
	b.routes.HandleFunc("/v1/echo", func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("X-Api-Key") + r.Header.Get("Authorization")
		w.Header().Set("X-Early", key)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Set-Cookie", "session=opened")
		w.Header().Set("Location", "/?key="+url.QueryEscape(key))
		var to io.Writer = w
		if encoding := r.URL.RawQuery; encoding != "" {
			w.Header().Set("Content-Encoding", encoding)
			packed := gzip.NewWriter(w)
			defer packed.Close()
			to = packed
		}
		fmt.Fprint(to, "<", strings.ReplaceAll(key, "/", `\/`), "|", base64.StdEncoding.EncodeToString([]byte(key)), "|")
		for _, c := range key + ">" {
			fmt.Fprintf(to, "%c", c)
			flush(w, "")
		}
		w.Header().Set(http.TrailerPrefix+"X-Late", key)
	})
	a := b.agent()
	for _, target := range []string{"api.test/v1/echo", "api.test/v1/echo?gzip", "mirror.test/v1/echo"} {
		got := a.ask("GET https://"+target, "Accept-Encoding: br")
		lab.Contains(t, got, "200", "***>", "X-Late:[", "X-Early:[")
		lab.Lacks(t, got, "3t/", "T0ken", "VDBrZW4r", "cm9ib3Q6", "opened")
	}
	lab.Contains(t, a.ask("GET https://api.test/v1/echo?br"), "502", "encoding")
	lab.Lacks(t, a.Exec("curl", "-sv", "https://api.test/v1/echo").String(), "T0ken", " 103")
}

func TestCredentialsComeOnlyThroughInstalledTemplates(t *testing.T) {
	b := startWithCredentials(t)
	run := func(user lab.User, flags ...string) lab.Result {
		return b.Command(append(append([]string{"run"}, flags...), "--", "curl", "-sS", "https://api.test/v1/")...).As(user).Run()
	}
	b.WriteFile(lab.Alice, "own.yaml", withCredentials)
	lab.Contains(t, run(lab.Alice, "--template", "own.yaml").Stderr, "only through installed templates")
	lab.Contains(t, run(lab.Bob, "--template", "job").Stderr, "group:finance")
	lab.Contains(t, run(lab.Alice, "--template", "job", "--allow", "evil.test").Stderr, "only root may widen")
	lab.Equal(t, "what arrived", b.heard(), "")
	lab.Equal(t, "a principal", run(lab.Alice, "--template", "job"), lab.Result{Stdout: "hello"})
	lab.Contains(t, b.heard(), secret)

	for text, want := range map[string]string{
		`egress: {a: {to: [api.test, other.test], credential: model}}`: `would send "model" to other.test`,
		`egress: {a: {to: "*.test", credential: model}}`:               `would send "model" to *.test`,
		`egress: {a: {to: api.test, credential: modex}}`:               `did you mean "model"`,
		`egress: {a: {to: "http://api.test", credential: model}}`:      "in the clear",
	} {
		b.Install("bad", text)
		lab.Contains(t, b.Run("reload").Stderr, "bad.yaml:1", want)
	}

	// A sub-task can neither move the credential nor leave it out to use its own.
	b.WriteFile(lab.Root, "sub.yaml", "egress: {a: {to: other.test, credential: model}, b: {to: api.test}}")
	b.Must("run", "--template", "job", "--", "papd", "run", "--template", "sub.yaml", "--",
		"curl", "-sS", "-H", "X-Api-Key: theirs", "https://api.test/v1/", "https://other.test/open")
	before, after, _ := strings.Cut(b.heard(), "GET other.test")
	lab.Contains(t, before, secret)
	lab.Lacks(t, after, secret)
	lab.Equal(t, "denials", b.Must("log", "--denied"), "")
}

func TestATokenIsFetchedForRequestsAndFetchedAgainWhenRefused(t *testing.T) {
	b := start(t, `egress: {api: {to: api.test, credential: c}}`,
		`credentials: {c: {file: /home/token, to: [api.test, other.test], token_url: "https://other.test/token", client_id: papd}}`)
	var issued atomic.Int32
	b.routes.HandleFunc("other.test/token", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"access_token":"access-token-%d","token_type":"Bearer","expires_in":3600}`, issued.Add(1))
	})
	b.routes.HandleFunc("/expired", func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, r.Header.Get("Authorization"), http.StatusUnauthorized)
	})
	a := b.agent()
	a.allowed("GET https://api.test/")
	lab.Equal(t, "uses of the first token", strings.Count(b.heard(), "Authorization: Bearer access-token-1"), 2)
	refusal := a.askOver(a.h1, "GET https://api.test/expired")
	lab.Contains(t, refusal, "401")
	lab.Lacks(t, refusal, "access-token")
	lab.Eventually(t, "a second token", func() bool {
		a.allowed("GET https://api.test/")
		return strings.Contains(b.heard(), "Authorization: Bearer access-token-2")
	})
	lab.Equal(t, "the task reached the issuer", a.Reach("tls://other.test:443") == nil, false)
}
