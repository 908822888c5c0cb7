package requests

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
	"github.com/papd/papd/test/toolserver"
)

const proxyPassword = "pr0xy-pa55word"

// Like Debian's own configuration, this grants no tunnel to port 80.
const squidConf = `
http_port 203.0.113.200:3128
hosts_file /home/bob/hosts
dns_nameservers 198.51.100.53
auth_param basic program /home/bob/auth
acl users proxy_auth REQUIRED
acl tunnels port 443 7 3128
http_access deny CONNECT !tunnels
http_access allow users
http_access deny all
logformat brief %rm %ru %un
access_log stdio:/home/bob/access.log brief
cache_log /dev/null
cache deny all
pid_filename none
pinger_enable off
netdb_filename none
visible_hostname proxy.corp.test
`

// behindSquid returns a bench with names under public.test that only the proxy can resolve.
func behindSquid(t *testing.T, template, proxy, config string) *bench {
	t.Parallel()
	m := lab.NewNetwork(t).NewMachine(nil)
	m.DNS.Set("proxy.corp.test", "203.0.113.200")
	m.DNS.Set("alias.corp.test", "203.0.113.200")
	m.DNS.Set("inside.corp.test", "203.0.113.9")
	m.DNS.Set("private.public.test", "10.9.0.1")
	m.WriteFile(lab.Bob, "/home/bob/hosts", "203.0.113.1 site.public.test web.public.test tools.public.test neighbour.public.test\n"+
		"203.0.113.9 echo.public.test db.public.test\n10.9.0.1 private.public.test\n")
	m.WriteFile(lab.Bob, "/home/bob/auth", "#!/bin/sh\nwhile read user password; do [ $password = "+proxyPassword+" ] && echo OK || echo ERR; done\n")
	m.WriteFile(lab.Bob, "/home/bob/squid.conf", squidConf)
	m.WriteFile(lab.Root, "/home/password", proxyPassword)
	m.Program("chmod", "+x", "/home/bob/auth").Must()
	m.Squid("/home/bob/squid.conf").InWorld().Start().WaitOutput("Accepting HTTP")
	b := prepare(t, m, template, "proxy: {bypass: '**.corp.test', "+proxy+"}\n"+config)
	b.Start()
	return b
}

const proxyByURL = `url: "http://papd:` + proxyPassword + `@proxy.corp.test:3128"`

// proxied waits for Squid to log each of the lines, and returns its log.
func (b *bench) proxied(lines ...string) string {
	b.t.Helper()
	for _, line := range lines {
		lab.Eventually(b.t, line+" in Squid's log", func() bool { return strings.Contains(b.ReadFile("/home/bob/access.log"), line) })
	}
	return b.ReadFile("/home/bob/access.log")
}

func TestTasksAndHarnessGoThroughTheProxy(t *testing.T) {
	b := behindSquid(t, `
egress:
  names:    {to: [site.public.test, private.public.test, "tcp://inside.corp.test:7", "`+outside+`"]}
  requests: {to: [web.public.test, "http://web.public.test"], paths: /allowed}
tools: {echo: {server: s}}`,
		`url: "http://proxy.corp.test:3128", credential: proxy`, `
servers: {s: {url: "https://tools.public.test/mcp"}}
credentials: {proxy: {file: /home/password, user: papd, to: proxy.corp.test}}`)
	b.routes.Handle("/mcp", &toolserver.Server{Modern: true, Record: func(string) {}})
	a := b.agent()
	lab.Equal(t, "curl", a.Exec("curl", "-sS", "--cacert", b.CAFile, "https://site.public.test/twin"), lab.Result{Stdout: "hello"})
	a.allowed("GET https://web.public.test/allowed")
	lab.Contains(t, a.askOver(a.h1, "GET http://web.public.test/allowed?q"), "200")
	lab.Contains(t, a.Exec("papd", "tool", "call", "echo", `{"text": "twin"}`).Stdout, "twin")
	lab.Check(t, a.Reach(outside))
	lab.Check(t, a.Reach("tcp://inside.corp.test:7"))

	a.denied(event.WrongPath, "GET https://web.public.test/denied")
	for _, destination := range []string{"tls://neighbour.public.test:443", "tcp://site.public.test:7", "tls://private.public.test:443", "tcp://203.0.113.1:443"} {
		lab.Equal(t, destination+" was reached", a.Reach(destination) == nil, false)
	}
	_, err := a.DialTLS("site.public.test:443", "neighbour.public.test")
	lab.Equal(t, "another name passed through the tunnel", err == nil, false)
	b.WaitEvent(a.ID, "tls://neighbour.public.test:443", event.ServerName)
	b.WaitEvent(a.ID, "tcp://private.public.test:443", event.PrivateAddress)
	lab.Equal(t, "the event", b.WaitEvent(a.ID, "tls://site.public.test:443", event.Granted).Capability, "names")
	lab.Lacks(t, a.Exec("env").Stdout, "3128", proxyPassword)
	a.Exit()

	log := b.proxied("CONNECT site.public.test:443 papd", "CONNECT web.public.test:443", "GET http://web.public.test/allowed",
		"CONNECT tools.public.test:443", "CONNECT 203.0.113.9:7")
	lab.Lacks(t, log, "neighbour", "private", "inside", "203.0.113.1:", "site.public.test:7")
	lab.Lacks(t, b.heard(), "denied", "neighbour", "Proxy-Authorization")
	b.echo.WaitConns(2)
}

func TestTheRatchetHoldsThroughTheProxy(t *testing.T) {
	b := behindSquid(t, `
egress: {out: {to: "tcp://echo.public.test:7"}, db: {to: "tcp://db.public.test:7", label: protected}}
ratchet: {restricted: {after: protected, keep: db}}`, proxyByURL, "")
	a := b.agent()
	out, err := a.Open("tcp://echo.public.test:7")
	lab.Check(t, err)
	lab.Check(t, lab.RoundTrip(out, "twin"))
	lab.Check(t, a.Reach("tcp://db.public.test:7"))
	b.isShut("the database", out)
	b.echo.Wait("the cut connection's end", func(c lab.Conn) bool { return c.Closed && string(c.Data) == "twin" })
	b.WaitEvent(a.ID, "tcp://echo.public.test:7", event.Ratcheted)
}

func TestNoTaskReachesTheProxyItself(t *testing.T) {
	b := behindSquid(t, "mode: observe", proxyByURL, "")
	for _, rule := range []string{"tcp://proxy.corp.test:3128", "tcp://**.corp.test:1-65535", "tcp://203.0.113.0/24:3128", "http://proxy.corp.test:3128"} {
		result := b.Run("run", "--allow", rule, "--", "true")
		lab.Equal(t, rule, result.Status, 125)
		lab.Contains(t, result.Stderr, "reach the proxy")
	}
	b.Install("bad", `egress: {a: {to: "tcp://proxy.corp.test:3128"}}`)
	lab.Contains(t, b.Run("reload").Stderr, "bad.yaml:1", "reach the proxy")

	a := b.agent("--allow", "tcp://alias.corp.test:3128", "--allow", "tcp://loop.public.test:3128")
	b.DNS.Set("loop.public.test", "203.0.113.200")
	for _, host := range []string{"alias.corp.test", "proxy.corp.test", "203.0.113.200", "loop.public.test"} {
		if conn, err := a.Dial("tcp", host+":3128"); err == nil {
			_, _ = io.WriteString(conn, "GET http://site.public.test/smuggled HTTP/1.0\r\n\r\n")
			_, _ = io.ReadAll(conn)
		}
	}
	lab.Check(t, a.Reach("tcp://echo.public.test:7"))
	b.WaitEvent(a.ID, "tcp://echo.public.test:7", event.WouldDeny)
	lab.Lacks(t, b.proxied("CONNECT echo.public.test:7"), "smuggled", "3128")
}

// This proxy is careless, and says what it was sent.
func TestTheProxysPasswordStaysOutOfTasks(t *testing.T) {
	t.Parallel()
	m := lab.NewNetwork(t).NewMachine(nil)
	m.Serve(m.World, ":3128", func(conn net.Conn) {
		head := make([]byte, 4096)
		n, _ := conn.Read(head)
		fmt.Fprintf(conn, "HTTP/1.0 %d Refused\r\n\r\n%s", http.StatusProxyAuthRequired, head[:n])
	})
	b := prepare(t, m, `egress: {a: {to: [api.test, "http://mirror.test"]}}`, `proxy: {url: "http://papd:`+proxyPassword+`@203.0.113.200:3128"}`)
	b.Start()
	a := b.agent()
	got := a.askOver(a.h1, "GET http://mirror.test/")
	lab.Contains(t, got, "407", "Proxy-Authorization: Basic ***")
	lab.Equal(t, "a refused tunnel worked", a.Reach("tls://api.test:443") == nil, false)
	lab.Contains(t, b.WaitEvent(a.ID, "tcp://api.test:443", event.UpstreamFailed).Outcome, "407")
	lab.Lacks(t, got+b.Must("log", "--json"), proxyPassword, base64.StdEncoding.EncodeToString([]byte("papd:" + proxyPassword))[8:])
}

func TestAProxyOverTLSIsVerified(t *testing.T) {
	for name, verified := range map[string]bool{"proxy.corp.test": true, "impostor.corp.test": false} {
		t.Run(name, func(t *testing.T) {
			b := behindSquid(t, `egress: {a: {to: ["tcp://echo.public.test:7", "http://web.public.test"]}}`,
				`url: "https://papd:`+proxyPassword+`@`+name+`:3129"`, "")
			b.DNS.Set(name, "203.0.113.200")
			// Debian's Squid comes with either of two TLS libraries, so this ends TLS for it.
			b.Serve(b.World, ":3129", func(conn net.Conn) {
				secure := tls.Server(conn, &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
					return b.CA.Certify(&tls.ClientHelloInfo{ServerName: "proxy.corp.test"})
				}})
				if squid, err := b.World.DialContext(t.Context(), "tcp", "203.0.113.200:3128"); err == nil {
					defer squid.Close()
					go func() { _, _ = io.Copy(secure, squid) }()
					_, _ = io.Copy(squid, secure)
				}
			})
			a := b.agent()
			lab.Equal(t, "a tunnel works", a.Reach("tcp://echo.public.test:7") == nil, verified)
			lab.Equal(t, "a request works", strings.HasPrefix(a.askOver(a.h1, "GET http://web.public.test/"), "200"), verified)
			lab.Equal(t, "the tunnel arrived", len(b.echo.Conns()) > 0, verified)
			lab.Equal(t, "the request arrived", b.heard() != "", verified)
		})
	}
}
