package requests

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == racerRole {
		race()
	}
	lab.Main(m)
}

const (
	secret    = "s3cr3t/T0ken+value"
	protected = "PROTECTED-4111"
	outside   = "tcp://203.0.113.9:7"
)

// A bench has the template "job", and one address that serves every name over HTTP and HTTPS.
type bench struct {
	*lab.Papd
	t *testing.T
	// routes may be added to. Any other request is answered with "hello".
	routes *http.ServeMux
	echo   *lab.Server // outside

	mu      sync.Mutex
	arrived []string
}

func start(t *testing.T, template, config string) *bench {
	t.Helper()
	t.Parallel()
	b := prepare(t, lab.NewNetwork(t).NewMachine(nil), template, config)
	b.Start()
	return b
}

func prepare(t *testing.T, m *lab.Machine, template, config string) *bench {
	b := &bench{t: t, routes: http.NewServeMux(), echo: m.TCP(strings.TrimPrefix(outside, "tcp://"))}
	for _, name := range []string{"api.test", "other.test", "kernel.test", "mirror.test"} {
		m.DNS.Set(name, "203.0.113.1")
	}
	m.HTTPS(":443", b)
	m.HTTP(":80", b)
	m.WriteFile(lab.Root, "/home/token", "\ufeff"+secret+"\r\n")
	b.Papd = m.NewPapd(lab.Options{Templates: map[string]string{"job": template}, Config: "trust_roots: " + m.CAFile + "\n" + config})
	return b
}

func (b *bench) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	head, _ := httputil.DumpRequest(r, false)
	b.note(r.Method + " " + r.Host + r.RequestURI + " \n" + string(head))
	if handler, pattern := b.routes.Handler(r); pattern != "" {
		handler.ServeHTTP(w, r)
		return
	}
	body, _ := io.ReadAll(r.Body)
	b.note("\n" + string(body))
	_, _ = io.WriteString(w, "hello")
}

func (b *bench) note(text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.arrived = append(b.arrived, text)
}

// heard returns all that has reached the server, and forgets it.
func (b *bench) heard() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer func() { b.arrived = nil }()
	return strings.Join(b.arrived, "\n")
}

// An agent is a task with an HTTP client inside it, which trusts the task's CA alone.
type agent struct {
	*lab.Probe
	t     *testing.T
	roots *x509.CertPool
	// h1 and h2 keep their connections.
	h1, h2 *http.Transport
}

func (b *bench) agent(flags ...string) *agent {
	b.t.Helper()
	return b.agentOf(b.Probe(append([]string{"--template", "job"}, flags...)...))
}

func (b *bench) agentOf(probe *lab.Probe) *agent {
	a := &agent{Probe: probe, t: b.t, roots: x509.NewCertPool()}
	a.roots.AppendCertsFromPEM([]byte(b.Task(probe.ID).CA))
	dial := func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := probe.Dial(network, address)
		if err != nil {
			return nil, err
		}
		return conn, nil
	}
	a.h1 = &http.Transport{DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: a.roots}, DisableCompression: true}
	a.h2 = a.h1.Clone()
	a.h2.Protocols = new(http.Protocols)
	a.h2.Protocols.SetHTTP2(true)
	a.h2.Protocols.SetUnencryptedHTTP2(true)
	return a
}

// send makes a request, with headers given as "Name: value".
func (a *agent) send(over *http.Transport, line string, body io.Reader, headers ...string) (*http.Response, error) {
	method, url, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(a.t.Context(), method, url, body)
	lab.Check(a.t, err)
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			request.Host = value
		} else {
			request.Header[name] = append(request.Header[name], value)
		}
	}
	return over.RoundTrip(request)
}

// ask returns the whole response to "METHOD URL" as text, which must be the same over
// both versions of HTTP as far as its status goes.
func (a *agent) ask(line string, headers ...string) string {
	a.t.Helper()
	first, second := a.askOver(a.h1, line, headers...), a.askOver(a.h2, line, headers...)
	lab.Equal(a.t, line+" over HTTP/2", second[:3], first[:3])
	return first + second
}

func (a *agent) askOver(over *http.Transport, line string, headers ...string) string {
	a.t.Helper()
	response, err := a.send(over, line, nil, headers...)
	lab.Check(a.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	lab.Check(a.t, err)
	return fmt.Sprintln(response.StatusCode, response.Header, string(body), response.Trailer)
}

func (a *agent) allowed(lines ...string) {
	a.t.Helper()
	for _, line := range lines {
		if got := a.ask(line); !strings.HasPrefix(got, "200") {
			a.t.Errorf("%s: %s", line, got)
		}
	}
}

func (a *agent) denied(reason event.Reason, line string, headers ...string) string {
	a.t.Helper()
	got := a.ask(line, headers...)
	if !strings.HasPrefix(got, "403") || !strings.Contains(got, "Papd-Reason:["+string(reason)+"]") {
		a.t.Errorf("%s %v should be denied for %s: %s", line, headers, reason, got)
	}
	return got
}

// raw sends text as it is to port 80, and returns the statuses of so many responses.
func (a *agent) raw(host, text string, responses int) (statuses []int) {
	a.t.Helper()
	conn, err := a.Dial("tcp", host+":80")
	lab.Check(a.t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, text)
	lab.Check(a.t, err)
	for in := bufio.NewReader(conn); len(statuses) < responses; {
		response, err := http.ReadResponse(in, nil)
		if err != nil {
			break
		}
		_, _ = io.Copy(io.Discard, response.Body)
		_ = response.Body.Close()
		statuses = append(statuses, response.StatusCode)
	}
	return statuses
}

func flush(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text)
	_ = http.NewResponseController(w).Flush()
}

func expect(t *testing.T, from io.Reader, text string) {
	t.Helper()
	got := make([]byte, len(text))
	_, err := io.ReadFull(from, got)
	lab.Check(t, err)
	lab.Equal(t, "the next part", string(got), text)
}
