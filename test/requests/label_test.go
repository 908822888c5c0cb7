package requests

import (
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

const labelled = `
egress:
  out:     {to: "` + outside + `"}
  api:     {to: api.test}
  records: {to: api.test, methods: GET, paths: [/records/**, /summary], label: protected}
  search:  {to: api.test, paths: /search/*, label_if: [{label: protected, pattern: "PROTECTED-\\d+"}, {label: protected, field: ssn}]}
  report:  {to: other.test, methods: GET, label: protected}
ratchet: {restricted: {after: protected, keep: [api, records, search]}}`

// opened returns a task, and a connection that its transition must cut.
func (b *bench) opened() (*agent, net.Conn) {
	a := b.agent()
	out, err := a.Open(outside)
	lab.Check(b.t, err)
	lab.Check(b.t, lab.RoundTrip(out, "twin"))
	return a, out
}

func (b *bench) isShut(what string, out net.Conn) {
	b.t.Helper()
	if lab.RoundTrip(out, "leak") == nil || b.echo.Saw("leak") {
		b.t.Errorf("the way out is open after %s", what)
	}
}

func (b *bench) serveProtected() {
	b.routes.HandleFunc("/search/{how}", func(w http.ResponseWriter, r *http.Request) {
		switch strings.TrimPrefix(r.URL.Path, "/search/") {
		case "clean":
			flush(w, `{"name": "nobody"}`)
		case "header":
			w.Header().Set("X-Found", protected)
		case "split":
			flush(w, "some text, then PROTE")
			flush(w, "CTED-4111")
		case "field":
			flush(w, `[{"person": {"SSN": 1}}]`)
		case "gzip":
			w.Header().Set("Content-Encoding", "gzip")
			packed := gzip.NewWriter(w)
			defer packed.Close()
			fmt.Fprint(packed, protected)
		case "range":
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(protected))
		case "huge":
			w.Header().Set("Content-Length", "40000000")
			flush(w, "too long to read")
		}
	})
}

func TestNoByteOfALabelledResponseComesBeforeTheTransition(t *testing.T) {
	b := start(t, labelled, "")
	b.serveProtected()
	for i, line := range []string{
		"GET https://api.test/records/1", "HEAD https://api.test/records/1", "GET https://api.test/RECORDS;v=1/1", "GET https://api.test/records%2f1",
		"GET https://api.test/summary/", "GET https://other.test/report", "GET https://api.test/search/header", "GET https://api.test/search/split",
		"GET https://api.test/search/field", "GET https://api.test/search/gzip", "GET https://api.test/search/huge",
		"GET https://api.test/search/range",
	} {
		a, out := b.opened()
		a.allowed("GET https://api.test/public", "GET https://api.test/search/clean")
		lab.Check(t, lab.RoundTrip(out, "twin"))
		response, err := a.send([]*http.Transport{a.h1, a.h2}[i%2], line, nil, "Range: bytes=0-3")
		lab.Check(t, err)
		b.isShut(line, out)
		lab.Equal(t, line, response.StatusCode, http.StatusOK)
		_ = response.Body.Close()
		lab.Contains(t, b.WaitEvent(a.ID, "protected", event.Labelled).Evidence, ".test/")
		a.Exit()
	}
}

func TestAResponseOutlastsTheRuleThatItsLabelRemoves(t *testing.T) {
	b := start(t, labelled, "")
	report := strings.Repeat(protected, 100_000)
	b.routes.HandleFunc("/report", func(w http.ResponseWriter, _ *http.Request) { flush(w, report) })
	b.routes.HandleFunc("/huge", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.CopyN(w, strings.NewReader(strings.Repeat(report, 30)), 40<<20)
	})
	for _, version := range []string{"--http1.1", "--http2"} {
		a, out := b.opened()
		lab.Contains(t, a.askOver(a.h1, "GET https://other.test/huge"), "502", "too_large")
		lab.Check(t, lab.RoundTrip(out, "twin"))
		b.heard()
		got := a.Exec("curl", "-sS", version, "https://other.test/report", "https://other.test/again")
		lab.Equal(t, "the whole report", strings.HasPrefix(got.Stdout, report), true)
		b.isShut("the report", out)
		lab.Lacks(t, b.heard(), "again")
	}
}

func TestEventsAreScreenedOneByOne(t *testing.T) {
	b := start(t, labelled, "")
	more := make(chan struct{})
	b.routes.HandleFunc("/search/events", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		flush(w, "data: clean\r\n\r\n")
		<-more
		flush(w, "data: {\"ssn\"\n")
		flush(w, "data: : 1}\n\n")
	})
	a, out := b.opened()
	response, err := a.send(a.h1, "GET https://api.test/search/events", nil)
	lab.Check(t, err)
	defer response.Body.Close()
	expect(t, response.Body, "data: clean\r\n\r\n")
	lab.Check(t, lab.RoundTrip(out, "twin"))
	close(more)
	expect(t, response.Body, "d")
	b.isShut("the event", out)
	expect(t, response.Body, "ata: {\"ssn\"\ndata: : 1}\n\n")
}

func TestAResponseIsWithheldIfItsTransitionFails(t *testing.T) {
	t.Parallel()
	b := prepare(t, lab.NewNetwork(t).NewSubvertedMachine(), labelled, "")
	b.StartWith("PAPD_FAULT=logged:error")
	a := b.agent()
	got := a.askOver(a.h1, "GET https://api.test/records/1")
	lab.Contains(t, got, "503", "unacknowledged", "ran: yes")
	lab.Lacks(t, got, "hello")
}
