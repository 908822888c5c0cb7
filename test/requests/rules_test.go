package requests

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

const rules = `
egress:
  read:   {to: [api.test, "http://mirror.test", "http://203.0.113.4"], methods: [get, HEAD], paths: ["/docs/**", "/@acme/*"]}
  write:  {to: api.test, methods: POST, paths: /v1/messages}
  other:  {to: [other.test, "http://other.test"], paths: /**}
  kernel: {to: kernel.test}
ratchet: {restricted: {after: protected, keep: [read, kernel]}}`

func TestMethodsAndPathsAreDecidedForEachRequest(t *testing.T) {
	b := start(t, rules, "")
	a := b.agent()
	a.allowed("GET https://api.test/docs/a/b?q=1;2", "POST https://API.test./v1/messages", "GET http://mirror.test/docs/", "HEAD http://203.0.113.4/docs")
	lab.Contains(t, b.heard(), "GET api.test/docs/a/b?q=1;2 ", "POST api.test/v1/messages ", "GET mirror.test/docs/ ", "HEAD 203.0.113.4/docs ")

	lab.Contains(t, a.denied(event.WrongMethod, "DELETE https://api.test/docs/a"), "read allows only the methods [GET HEAD]", "text/plain")
	lab.Contains(t, a.denied(event.WrongPath, "GET https://api.test/admin?token=private", "Accept: application/json"), `"reason":"path"`, "/docs/**")
	a.denied(event.WrongMethod, "get https://api.test/docs/a")
	a.denied(event.WrongPath, "GET https://api.test/DOCS/a")
	a.denied(event.WrongPath, "GET https://api.test/docsx")
	a.denied(event.WrongPath, "POST http://mirror.test/v1/messages")
	lab.Equal(t, "what arrived", b.heard(), "")

	e := b.WaitEvent(a.ID, "https://api.test/docs/a", event.WrongMethod)
	lab.Equal(t, "the event", fmt.Sprint(e.Operation, e.Capability, e.HTTP, e.Process.PID > 0), "deleteread{DELETE /docs/a 0} true")
	lab.Lacks(t, b.Must("log", "--json"), "private")
	lab.Equal(t, "denials", b.Metric("papd_egress_denied_total", `reason="path"`), 8)
	lab.Equal(t, "requests", b.Metric("papd_egress_requests_total", `template="job"`), 8)
	lab.Contains(t, a.Exit().Stderr, "denied https://api.test/admin (2 times): path")
}

func TestARequestMustNameItsConnectionsHost(t *testing.T) {
	b := start(t, rules, "")
	a := b.agent()
	for _, host := range []string{"other.test", "kernel.test", "unlisted.test", "api.test:8443", "203.0.113.1"} {
		a.denied(event.WrongHost, "GET https://api.test/docs/fronted", "Host: "+host)
	}
	const good = "GET /docs/twin HTTP/1.1\r\nHost: mirror.test\r\n\r\n"
	statuses := a.raw("mirror.test", good+
		"GET /docs/fronted HTTP/1.1\r\nHost: other.test\r\n\r\n"+
		"GET http://other.test/docs/fronted HTTP/1.1\r\nHost: mirror.test\r\n\r\n"+
		"CONNECT mirror.test:80 HTTP/1.1\r\nHost: mirror.test\r\n\r\n"+
		"OPTIONS * HTTP/1.1\r\nHost: mirror.test\r\n\r\n"+good, 6)
	lab.Equal(t, "statuses on one connection", fmt.Sprint(statuses), "[200 403 403 403 403 200]")

	for name, reason := range map[string]event.Reason{"other.test": event.ServerName, "": event.NoServerName} {
		conn, err := a.Dial("tcp", "api.test:443")
		lab.Check(t, err)
		if tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() == nil {
			t.Errorf("the harness answered a hello for %q", name)
		}
		b.WaitEvent(a.ID, "", reason)
	}
	// Its real address is open for another name, and not for this one.
	_, err := a.Get("https://kernel.test/")
	lab.Check(t, err)
	_, err = a.DialTLS("203.0.113.1:443", "api.test")
	lab.Equal(t, "a way around the harness", err == nil, false)
	heard := b.heard()
	lab.Equal(t, "twins", strings.Count(heard, "mirror.test/docs/twin"), 2)
	lab.Lacks(t, heard, "fronted", "CONNECT", "OPTIONS")
}

func TestWhatIsSentIsWhatWasDecided(t *testing.T) {
	b := start(t, rules, "")
	a := b.agent()
	get := func(target, rest string) string {
		return "GET " + target + " HTTP/1.1\r\nHost: mirror.test\r\n" + rest + "\r\n"
	}
	for target, sent := range map[string]string{
		"/admin/../docs/a": "/docs/a", "//docs///a/./b": "/docs/a/b", "/docs/a/%2e%2E/b": "/docs/b", "/%64ocs/a%20b%3f": "/docs/a%20b%3f",
		"/@acme%2fpkg": "/@acme%2fpkg", "/@acme/pkg": "/@acme/pkg", "/docs/a%2Fb|c": "/docs/a%2Fb%7Cc", "/docs/a#b": "/docs/a%23b",
	} {
		lab.Equal(t, target, fmt.Sprint(a.raw("mirror.test", get(target, ""), 1)), "[200]")
		lab.Contains(t, b.heard(), "GET mirror.test"+sent+" ")
	}
	for _, target := range []string{
		"/docs/../admin", "/docs/%2e%2e/admin", "/docs/..%2fadmin", "/docs/%252e%252e/admin", "/docs/..;/admin", `/docs/..\admin`,
		"/docs/%c0%ae%c0%ae/admin", "/docs%2fa", "/docs/a%00", "/@acme%2fpkg%2fmore", "/@acme%2f..", "/docs/a?_method=DELETE",
	} {
		lab.Equal(t, target, fmt.Sprint(a.raw("mirror.test", get(target, ""), 1)), "[403]")
	}
	const hidden = "DELETE /admin HTTP/1.1\r\nHost: mirror.test\r\n\r\n"
	lab.Equal(t, "two lengths", fmt.Sprint(a.raw("mirror.test", get("/docs/a", "Content-Length: 0\r\nContent-Length: 45\r\n")+hidden, 2)), "[400]")
	b.WaitEvent(a.ID, "http://mirror.test", event.BadRequest)
	lab.Equal(t, "what arrived", b.heard(), "")

	statuses := a.raw("mirror.test", get("/docs/a", "Content-Length: 50\r\nTransfer-Encoding: chunked\r\n")+"0\r\n\r\n"+hidden, 2)
	lab.Equal(t, "a length and chunks", statuses[0] == 200 && !slices.Contains(statuses[1:], 200), true)
	a.raw("mirror.test", get("/docs/b", "X-HTTP-Method-Override: DELETE\r\nX_Original_URL: /admin\r\nX-Forwarded-Host: admin\r\n"+
		"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\nX-Kept: twin\r\n"), 1)
	heard := b.heard()
	lab.Contains(t, heard, "X-Kept: twin")
	lab.Lacks(t, heard, "admin", "DELETE", "h2c", "Content-Length")
}

func TestTheTasksCAIsGoodOnlyForItsHosts(t *testing.T) {
	b := start(t, rules, "")
	a, second := b.agent(), b.agent()
	block, _ := pem.Decode([]byte(a.Exec("sh", "-c", `cat "$PAPD_CA"`).Stdout))
	ca, err := x509.ParseCertificate(block.Bytes)
	lab.Check(t, err)
	lab.Equal(t, "constraints", fmt.Sprint(ca.PermittedDNSDomainsCritical, ca.PermittedDNSDomains, ca.ExcludedIPRanges), "true [api.test other.test] [0.0.0.0/0 ::/0]")
	lab.Equal(t, "keys in the task", a.Exec("sh", "-c", "grep -rls PRIVATE /run/task/*.p* "+b.StateDir+"; env | grep PRIVATE").Stdout, "")
	second.h1.TLSClientConfig.RootCAs = a.roots
	_, err = second.send(second.h1, "GET https://api.test/docs", nil) //nolint:bodyclose // there is none
	lab.Contains(t, fmt.Sprint(err), "unknown authority")
	b.WaitEvent(second.ID, "tls://api.test:443", event.BadHello)

	// A name at the name depth keeps its own certificate, on the same address.
	_, err = a.Get("https://kernel.test/")
	lab.Check(t, err)
	b.Stop()
	b.Start()
	a.allowed("GET https://api.test/docs")
}

func TestTheSitesCertificateIsVerified(t *testing.T) {
	t.Parallel()
	m := lab.NewNetwork(t).NewMachine(nil)
	b := prepare(t, m, "egress: {a: {to: [api.test, private.test, nowhere.test], methods: GET}}", "")
	m.WriteFile(lab.Root, m.CAFile, string(lab.NewNetwork(t).CA.PEM()))
	m.DNS.Set("private.test", "10.9.0.1")
	b.Start()
	a := b.agent()
	lab.Contains(t, a.ask("GET https://api.test/"), "502", "certificate can't be verified")
	lab.Contains(t, a.ask("GET https://private.test/"), "502", "allow_private")
	lab.Contains(t, a.ask("GET https://nowhere.test/"), "502", "no address")
	lab.Equal(t, "what arrived", b.heard(), "")
	lab.Equal(t, "failures", b.WaitEvent(a.ID, "https://api.test/", event.UpstreamFailed).Ran, event.RanNo)
	lab.Contains(t, a.Exit().Stderr, "denied private.test", "private_address")
}

func TestOnlyMediatedDestinationsDependOnTheHarness(t *testing.T) {
	b := start(t, rules, "")
	b.routes.HandleFunc("/wait", func(w http.ResponseWriter, r *http.Request) {
		flush(w, "start")
		<-r.Context().Done()
	})
	a := b.agent()
	response, err := a.send(a.h1, "GET https://other.test/wait", nil)
	lab.Check(t, err)
	defer response.Body.Close()
	expect(t, response.Body, "start")
	direct, err := a.DialTLS("kernel.test:443", "kernel.test")
	lab.Check(t, err)

	lab.Check(t, syscall.Kill(b.Harnesses(a.ID)[0], syscall.SIGKILL))
	_, err = response.Body.Read(make([]byte, 1))
	lab.Contains(t, fmt.Sprint(err), "unexpected EOF")
	lab.Eventually(t, "another harness", func() bool { return a.Exec("curl", "-fsS", "https://api.test/docs").Status == 0 })

	b.Kill()
	b.heard()
	address := a.Exec("sh", "-c", "for at in 247.112.0.1 247.112.0.2 247.112.0.3 203.0.113.1; do curl -sm2 --resolve api.test:443:$at -k https://api.test/docs/orphan; done")
	lab.Equal(t, "with no daemon", address.Stdout, "")
	_, err = fmt.Fprint(direct, "GET /twin HTTP/1.1\r\nHost: kernel.test\r\n\r\n")
	lab.Check(t, err)
	expect(t, direct, "HTTP/1.1 200")
	heard := b.heard()
	lab.Contains(t, heard, "kernel.test/twin")
	lab.Lacks(t, heard, "orphan")
}

// mirror.test keeps its real address for the sake of its TLS rule, and other.test shares it.
func TestANameWithBothDepthsOnASharedAddress(t *testing.T) {
	b := start(t, `egress: {both: {to: [mirror.test, "http://mirror.test"]}, raw: {to: "tcp://other.test:80"}}`, "")
	for _, order := range [][]string{{"mirror.test", "other.test"}, {"other.test", "mirror.test"}} {
		a := b.agent()
		for _, name := range order {
			_, err := a.Lookup(name)
			lab.Check(t, err)
		}
		_, err := a.Get("https://mirror.test/")
		lab.Check(t, err)
		const request = "GET /from-%s HTTP/1.1\r\nHost: any.test\r\n\r\n"
		lab.Equal(t, "statuses", fmt.Sprint(a.raw("mirror.test", fmt.Sprintf(request, "mirror"), 1), a.raw("other.test", fmt.Sprintf(request, "other"), 1)), "[403] [200]")
		a.allowed("GET http://mirror.test/twin")
		heard := b.heard()
		lab.Contains(t, heard, "from-other", "twin")
		lab.Lacks(t, heard, "from-mirror")
	}
}

func TestASubTasksRequestsPassEveryAncestor(t *testing.T) {
	b := start(t, rules, "")
	b.WriteFile(lab.Root, "sub.yaml", "egress: {narrow: {to: [api.test, kernel.test], paths: [/docs/sub, /admin]}}")
	parent := b.agent()
	spawn := func(flags ...string) *agent {
		probe, err := parent.Spawn(slices.Concat([]string{lab.PapdPath, "run"}, flags, []string{"--", lab.ProbePath})...)
		lab.Check(t, err)
		return b.agentOf(probe)
	}
	plain, narrow := spawn("--allow", "api.test"), spawn("--template", "sub.yaml")
	plain.allowed("GET https://api.test/docs/a")
	narrow.allowed("GET https://api.test/docs/sub", "PUT https://kernel.test/admin")
	lab.Equal(t, "curl", narrow.Exec("curl", "-sS", "https://kernel.test/docs/sub"), lab.Result{Stdout: "hello"})
	b.heard()
	plain.denied(event.WrongPath, "GET https://api.test/admin")
	narrow.denied(event.WrongPath, "GET https://api.test/admin")
	narrow.denied(event.WrongPath, "GET https://api.test/docs/a")
	narrow.denied(event.WrongPath, "GET https://kernel.test/")
	lab.Contains(t, parent.Exec("papd", "run", "--allow", "tcp://mirror.test:80", "--", "true").Stderr, "can only be narrower")
	lab.Equal(t, "what arrived", b.heard(), "")
}
