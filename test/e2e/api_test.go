package e2e

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/papd/papd/test/lab"
)

func TestBadRequestsAreRefusedAndChangeNothing(t *testing.T) {
	p := start(t, withTemplate(ratchetTemplate))
	probe := p.Probe("--template", "job")
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", p.Socket) }}
	defer transport.CloseIdleConnections()
	labels := "POST /v1/tasks/" + probe.ID + "/labels"

	for _, c := range []struct {
		route, body string
		status      int
		cause       string
	}{
		{"POST /v1/tasks", `{"template": `, 400, "unexpected EOF"},
		{"POST /v1/tasks", `{"templat": "job"}`, 400, "unknown field"},
		{"POST /v1/tasks", `{} {}`, 400, "more than one value"},
		{"POST /v1/tasks", `{"allow": ` + strings.Repeat("[", 100_000), 400, "max depth"},
		{"POST /v1/tasks", `{"allow": ["db.test:5432"]}`, 400, "tcp://"},
		{"POST /v1/tasks", `{"ttl_ns": -1}`, 400, "ttl"},
		{"POST /v1/tasks", `{"template": "jab"}`, 404, "job"},
		{"POST /v1/tasks", `{"template": "job", "labels": ["protectd"]}`, 400, "protected"},
		{"POST /v1/enter", `{"ticket": "` + probe.ID + `."}`, 403, "ticket"},
		{labels, `{}`, 400, "label"},
		{labels, `{"label": 1}`, 400, "label"},
		{"GET /v1/tasks/none", "", 404, "none"},
		{"GET /v1/log?since=yesterday", "", 400, "since"},
		{"PUT /v1/tasks", "", 404, "no route"},
	} {
		method, path, _ := strings.Cut(c.route, " ")
		request, err := http.NewRequest(method, "http://papd"+path, strings.NewReader(c.body))
		lab.Check(t, err)
		response, err := transport.RoundTrip(request)
		lab.Check(t, err)
		answer, err := io.ReadAll(response.Body)
		lab.Check(t, err)
		lab.Check(t, response.Body.Close())
		lab.Equal(t, c.route+" "+c.cause, response.StatusCode, c.status)
		lab.Contains(t, string(answer), `{"error":`, c.cause)
	}

	// The length alone is enough: the daemon doesn't wait for such a body.
	conn, err := net.Dial("unix", p.Socket)
	lab.Check(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "POST /v1/tasks HTTP/1.1\r\nHost: papd\r\nContent-Length: 99999999\r\n\r\n")
	lab.Check(t, err)
	answer, _ := io.ReadAll(conn)
	lab.Contains(t, string(answer), " 413 ", "at most")

	sameSet(t, "tasks", listTasks(t, p.Command("task", "list", "--json")), probe.ID)
	lab.Equal(t, "the task's version", p.Task(probe.ID).Version, 1)
}

// These are the examples of docs/api.md.
func TestRealProgramCurlCallsTheAPI(t *testing.T) {
	p := start(t, withTemplate(ratchetTemplate))
	probe := p.Probe("--template", "job")
	curl := func(args ...string) string {
		return p.Program("curl", append([]string{"-sS", "--unix-socket", p.Socket}, args...)...).Must()
	}
	lab.Contains(t, curl("http://papd/v1/tasks"), `[{"id":"`+probe.ID)
	lab.Contains(t, curl("http://papd/v1/tasks/"+probe.ID+"/labels", "-d", `{"label": "protected"}`), `"state":"restricted"`, `"changed":true`)
}
