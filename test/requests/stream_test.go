package requests

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/net/websocket"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

// streaming scrubs and screens all that comes from api.test, and lets it be read after a transition.
const streaming = `
egress:
  all:  {to: api.test, credential: model, label_if: {label: other, field: ssn}, paths: /sse}
  rest: {to: api.test, credential: model}
  read: {to: api.test, paths: /kept}
  bare: {to: "http://mirror.test"}
ratchet: {restricted: {after: protected, keep: read}, same: {after: other, keep: [all, rest]}}`

// duplex answers each piece of a request as it comes, as a gRPC server does.
func (b *bench) duplex(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
	flush(w, "")
	for piece := make([]byte, 64); ; {
		n, err := r.Body.Read(piece)
		b.note(string(piece[:n]))
		if flush(w, string(piece[:n])); err != nil {
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", r.Header.Get("Te"))
			return
		}
	}
}

func (a *agent) openDuplex(over *http.Transport, url string) (io.WriteCloser, *http.Response) {
	a.t.Helper()
	from, to := io.Pipe()
	a.t.Cleanup(func() { _ = to.Close() })
	go func() { _, _ = io.WriteString(to, "first") }()
	response, err := a.send(over, "POST "+url, from, "Content-Type: application/grpc", "Te: trailers")
	lab.Check(a.t, err)
	expect(a.t, response.Body, "first")
	return to, response
}

func (a *agent) openSocket(path string) (*websocket.Conn, error) {
	conn, err := a.Dial("tcp", "api.test:443")
	lab.Check(a.t, err)
	config, err := websocket.NewConfig("wss://api.test"+path, "https://api.test")
	lab.Check(a.t, err)
	return websocket.NewClient(config, tls.Client(conn, &tls.Config{ServerName: "api.test", RootCAs: a.roots}))
}

func (b *bench) socket(conn *websocket.Conn) {
	for text := ""; websocket.Message.Receive(conn, &text) == nil; {
		b.note(text)
		_ = websocket.Message.Send(conn, strings.ReplaceAll(text, "KEY", conn.Request().Header.Get("X-Api-Key")))
	}
}

// Each side waits for the other, so a buffer anywhere would hang these.
func TestStreamsAreNotBuffered(t *testing.T) {
	b := start(t, streaming, credentials)
	more := make(chan struct{})
	b.routes.HandleFunc("/duplex", b.duplex)
	b.routes.Handle("/socket", websocket.Handler(b.socket))
	b.routes.HandleFunc("/{kind}", func(w http.ResponseWriter, r *http.Request) {
		if r.PathValue("kind") == "sse" || r.URL.Path == "/sse" {
			w.Header().Set("Content-Type", "text/event-stream")
		} else {
			w.Header().Set("Content-Length", "22")
		}
		flush(w, "data: one\n\n")
		<-more
		flush(w, "data: two\n\n")
	})
	a := b.agent()
	for _, over := range []*http.Transport{a.h1, a.h2} {
		for _, url := range []string{"https://api.test/sse", "https://api.test/sized", "http://mirror.test/sse"} {
			response, err := a.send(over, "GET "+url, nil)
			lab.Check(t, err)
			expect(t, response.Body, "data: one\n\n")
			more <- struct{}{}
			expect(t, response.Body, "data: two\n\n")
			lab.Check(t, response.Body.Close())
		}
		for _, url := range []string{"https://api.test/duplex", "http://mirror.test/duplex"} {
			to, response := a.openDuplex(over, url)
			for _, piece := range []string{"second", "ends like the secret: s3c"} {
				_, _ = io.WriteString(to, piece)
				expect(t, response.Body, piece)
			}
			lab.Check(t, to.Close())
			_, err := io.ReadAll(response.Body)
			lab.Check(t, err)
			lab.Equal(t, "the trailer", response.Trailer.Get("Grpc-Status"), "trailers")
			lab.Check(t, response.Body.Close())
		}
	}

	socket, err := a.openSocket("/socket")
	lab.Check(t, err)
	for sent, want := range map[string]string{"messages": "messages", "<KEY>": "<" + strings.Repeat("*", len(secret)) + ">"} {
		_, _ = io.WriteString(socket, sent)
		expect(t, socket, want)
	}
	lab.Equal(t, "the state", b.Task(a.ID).State, "baseline")
}

func TestATransitionCutsRevokedStreams(t *testing.T) {
	b := start(t, streaming, credentials)
	b.routes.HandleFunc("/", b.duplex)
	b.routes.Handle("/socket", websocket.Handler(b.socket))
	a := b.agent()
	var revoked []io.Writer
	var broken []io.Reader
	for _, over := range []*http.Transport{a.h1, a.h2} {
		for _, url := range []string{"https://api.test/duplex", "http://mirror.test/duplex"} {
			to, response := a.openDuplex(over, url) //nolint:bodyclose // it is cut
			revoked, broken = append(revoked, to), append(broken, response.Body)
		}
	}
	socket, err := a.openSocket("/socket")
	lab.Check(t, err)
	lab.Check(t, lab.RoundTrip(socket, "first"))
	idle, err := a.Dial("tcp", "mirror.test:80")
	lab.Check(t, err)
	_, _ = io.WriteString(idle, "GET /idle HTTP/1.1\r\nHost: mirror.test\r\n\r\n")
	expect(t, idle, "HTTP/1.1 200")

	lab.Contains(t, b.Must("task", "ratchet", a.ID, "--label", "protected"), "closed 3 connection(s)")
	for _, to := range append(revoked, socket) {
		go func() { _, _ = io.WriteString(to, "leak") }()
	}
	for i, from := range append(broken, socket, idle) {
		if text, err := io.ReadAll(from); strings.Contains(string(text), "leak") || err == nil && i < len(broken) {
			t.Errorf("stream %d went on: %q, %v", i, text, err)
		}
	}
	lab.Equal(t, "closed", b.Metric("papd_transition_closed_total", `template="job"`), 3)
	a.denied(event.Ratcheted, "POST https://api.test/duplex")
	response, err := a.send(a.h2, "POST https://api.test/duplex", nil, "Content-Type: application/grpc")
	lab.Check(t, err)
	lab.Equal(t, "the gRPC status", fmt.Sprint(response.Header["Grpc-Status"], response.Body.Close()), "[7] <nil>")
	a.allowed("GET https://api.test/kept")
	heard := b.heard()
	lab.Contains(t, heard, "api.test/kept")
	lab.Lacks(t, heard, "leak")
	b.WaitEvent(a.ID, "https://api.test/socket", event.Ratcheted)
}
