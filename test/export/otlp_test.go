package export

import (
	"bufio"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

const (
	siem    = "trust_roots: /home/ca.pem\nexport: {siem: {url: \"https://siem.test:4318\", %s}}\n"
	traceID = "0af7651916cd43dd8448eb211c80319c"
	spanID  = "b7ad6b7169203331"
)

// A logRecord is one that the Collector has decoded.
type logRecord struct {
	Resource, Attributes                              map[string]any
	Time                                              time.Time
	Scope, Severity, EventName, TraceID, SpanID, Body string
}

// A collector is the program in ./collector, at siem.test.
type collector struct {
	*lab.Cmd
	t *testing.T
}

// building lets a second build use what the first has compiled.
var building sync.Mutex

func startCollector(t *testing.T, p *lab.Papd, refuse ...string) collector {
	t.Helper()
	program := p.Dir + "/collector"
	build := exec.Command("go", "build", "-C", "collector", "-buildvcs=false", "-ldflags=-s", "-o", program)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	building.Lock()
	out, err := build.CombinedOutput()
	if building.Unlock(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	certificate, err := p.CA.Issue("siem.test")
	lab.Check(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	lab.Check(t, err)
	settings := fmt.Sprintf(`{"protocols": {"http": {"endpoint": "203.0.113.9:4318", "tls": {"cert_pem": %q, "key_pem": %q}}}}`,
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	c := collector{p.Program(program, append([]string{settings}, refuse...)...).InWorld().Start(), t}
	c.WaitOutput("ready")
	return c
}

func (c collector) records() []logRecord {
	printed := c.Output().Stdout
	return lab.Decode[logRecord](c.t, printed[:strings.LastIndexByte(printed, '\n')+1])
}

// await returns the first record of that name and reason, once there is one.
func (c collector) await(name string, reason event.Reason) (found logRecord) {
	c.t.Helper()
	c.WaitUntil(name, func() bool {
		return slices.ContainsFunc(c.records(), func(r logRecord) bool {
			found = r
			return r.EventName == name && r.Attributes["papd.reason"] == string(reason)
		})
	})
	return found
}

// logOf needs no daemon.
func logOf(p *lab.Papd, format string) []string {
	return strings.Split(strings.TrimSpace(p.Must("log", "--config", p.Config, format)), "\n")
}

func TestTheCollectorGetsEveryEventThroughAnOutageAndAKill(t *testing.T) {
	p := prepare(t, fmt.Sprintf(siem, ""))
	p.Start()
	before := startCollector(t, p)
	task := p.Probe("--template", "job")
	lab.Check(t, task.Reach("tls://a.test:443"))
	connection := before.await("papd.network.connect", event.Granted)
	lab.Contains(t, fmt.Sprint(connection.Attributes, connection.Resource), "server.address:a.test ", "server.port:443 ",
		"network.peer.address:203.0.113.5 ", "user.name:root", "session.id:"+task.ID, "security_rule.name:web ", "service.name:papd")
	lab.Equal(t, "the scope and severity", connection.Scope+" "+connection.Severity, "papd.activity Info")
	lab.Equal(t, "the time", connection.Time, p.WaitEvent(task.ID, "tls://a.test:443", event.Granted).Time)
	lab.Eventually(t, "the cursor to pass the start", func() bool {
		var cursor struct{ Delivered struct{ Seq uint64 } }
		text, _ := os.ReadFile(p.StateDir + "/export-siem.json")
		return json.Unmarshal(text, &cursor) == nil && cursor.Delivered.Seq >= p.WaitEvent(task.ID, "", event.Dispatched).Seq
	})

	before.Signal(os.Kill)
	before.Wait()
	lab.Contains(t, task.Exec("sh", "-c", `curl -sS --unix-socket $PAPD_HARNESS http://papd/mcp -H 'Content-Type: application/json' `+
		`-d '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","_meta":{"traceparent":"00-`+traceID+`-`+spanID+`-01"}}}'`).String(), `"result"`)
	crossTheRatchet(t, task)
	p.WaitEvent(task.ID, "tool:echo", event.Ratcheted)
	p.Daemon.WaitOutput("the export fails")
	lab.Eventually(t, "the outage to show in the metrics", func() bool {
		return p.Metric("papd_export_failures_total", `receiver="siem"`) > 0 && p.Metric("papd_export_lag_seconds") > 0
	})
	p.Kill()
	p.Start()
	lab.Equal(t, "the task's status", task.Exit().Status, 0)

	after := startCollector(t, p)
	after.await("papd.engine.end", event.Exited)
	call := after.await("papd.harness.create", event.Granted)
	lab.Equal(t, "the call's trace", fmt.Sprintf("%s %s %s", call.TraceID, call.SpanID, call.Attributes["gen_ai.tool.name"]), traceID+" "+spanID+" echo")
	lab.Equal(t, "the severity after a transition", after.await("papd.harness.create", event.Ratcheted).Severity, "Error")
	lab.Lacks(t, after.Output().Stdout, "papd.engine.start")
	lab.Eventually(t, "the lag to go", func() bool { return p.Metric("papd_export_lag_seconds") == 0 })
	lab.Equal(t, "the records dropped", p.Metric("papd_export_dropped_total"), 0)

	want := logOf(p, "--json")
	var got []string
	after.WaitUntil("whole log", func() bool {
		got = nil
		for _, r := range slices.Concat(before.records(), after.records()) {
			if !slices.Contains(got, r.Body) { // at least once
				got = append(got, r.Body)
			}
		}
		return len(got) >= len(want)
	})
	lab.Equal(t, "what arrived", strings.Join(got[:len(want)], "\n"), strings.Join(want, "\n"))
}

func TestOCSFBodiesAndARecordThatTheCollectorRefuses(t *testing.T) {
	p := prepare(t, fmt.Sprintf(siem, "body: ocsf, compression: none"))
	p.Start()
	c := startCollector(t, p, "tcp://203.0.113.66")
	task := p.Probe("--template", "job")
	lab.Check(t, task.Reach("tls://a.test:443"))
	if task.Reach("tcp://203.0.113.66:25") == nil {
		t.Fatal("an unlisted address was reached")
	}
	refused := p.WaitEvent(task.ID, "tcp://203.0.113.66:25", event.Unlisted)
	crossTheRatchet(t, task)
	task.Exit()
	c.await("papd.engine.end", event.Exited)
	lab.Equal(t, "the records dropped", p.Metric("papd_export_dropped_total", `reason="refused"`), 1)
	lab.Equal[any](t, "the notice", c.await("papd.engine.lose", event.UpstreamFailed).Attributes["papd.resource"], fmt.Sprint("record:", refused.Seq))
	p.Daemon.WaitOutput("this record is not welcome")

	var bodies []string
	for _, r := range c.records() {
		bodies = append(bodies, r.Body)
	}
	for _, line := range logOf(p, "--ocsf") {
		if strings.Contains(line, task.ID) && slices.Contains(bodies, line) == strings.Contains(line, refused.Resource) {
			t.Errorf("only the refused record should be missing: %s", line)
		}
	}
	lab.Contains(t, strings.Join(bodies, "\n"), `"type_uid":300201`, `"type_uid":400301`, `"type_uid":400101`, `"type_uid":600203`,
		`"type_uid":600302`, `"type_uid":300502`, `"type_uid":300202`)
}

func TestTheCredentialGoesToTheReceiverAloneAndRotates(t *testing.T) {
	p := prepare(t, fmt.Sprintf(siem, "credential: key")+"credentials: {key: {file: /home/key, to: siem.test, header: X-Key}}")
	p.WriteFile(lab.Root, "/home/key", "\ufefffirst-s3cr3t\r\n")
	elsewhere := p.HTTPS("203.0.113.10:443", nil)
	var status atomic.Int32
	var key atomic.Value
	status.Store(http.StatusTemporaryRedirect)
	key.Store("first-s3cr3t")
	receiver := p.HTTPS("203.0.113.9:4318", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Location", "https://203.0.113.10/"); r.Header.Get("X-Key") != key.Load() || status.Load() == http.StatusTemporaryRedirect {
			w.WriteHeader(int(status.Load()))
		}
	}))
	p.Start()
	p.Must("run", "--", "true")
	p.Daemon.WaitOutput("HTTP status 307")
	lab.Equal(t, "the path", receiver.Requests()[0], "siem.test:4318/v1/logs")

	for _, refusal := range []int32{http.StatusUnauthorized, http.StatusForbidden} {
		rotated := fmt.Sprint("s3cr3t-", refusal)
		p.WriteFile(lab.Root, "/home/key", rotated)
		key.Store(rotated)
		status.Store(refusal)
		p.Must("run", "--", "true")
		records := float64(len(p.Events()))
		lab.Eventually(t, "delivery with the new key", func() bool { return p.Metric("papd_export_records_total") >= records })
	}
	lab.Equal(t, "the records dropped", p.Metric("papd_export_dropped_total"), 0)
	lab.Equal(t, "connections after the redirect", len(elsewhere.Conns()), 0)
	lab.Lacks(t, p.Stop().String(), "s3cr3t")
}

func TestAnUntrustedReceiverGetsNothingAndABadCursorMeansRepeats(t *testing.T) {
	p := prepare(t, `export: {siem: {url: "https://siem.test:4318"}}`)
	receiver := p.HTTPS("203.0.113.9:4318", nil)
	p.WriteFile(lab.Root, p.StateDir+"/export-siem.json", `{"format":2,"delivered":{"segment":99}}`)
	p.Start()
	p.Must("run", "--", "true")
	p.Daemon.WaitOutput("has format 2")
	p.Daemon.WaitOutput("certificate signed by unknown authority")
	lab.Equal(t, "its requests", len(receiver.Requests()), 0)
}

func TestTheExportGoesThroughTheProxyUnlessToldOtherwise(t *testing.T) {
	p := prepare(t, `trust_roots: /home/ca.pem
proxy: {url: "http://203.0.113.200:3128", bypass: siem.test}
export: {near: {url: "https://siem.test:4318"}, far: {url: "https://far.test"}, local: {url: "http://127.0.0.1:4318"}}`)
	near, far := p.HTTPS("203.0.113.9:4318", nil), p.HTTPS("203.0.113.10:443", nil)
	local := p.Serve(p.Host, "127.0.0.1:4318", lab.Discard)
	proxy := p.Serve(p.World, "203.0.113.200:3128", func(conn net.Conn) {
		_, err := http.ReadRequest(bufio.NewReader(conn))
		onward, dialErr := p.World.DialContext(t.Context(), "tcp", far.Address)
		if err != nil || dialErr != nil {
			return
		}
		defer onward.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(conn, onward) }()
		_, _ = io.Copy(onward, conn)
	})
	p.Start()
	local.WaitText("POST /v1/logs")
	lab.Eventually(t, "both receivers to get events", func() bool { return len(near.Requests()) > 0 && len(far.Requests()) > 0 })
	if !proxy.Saw("CONNECT far.test:443") || proxy.Saw("siem.test") || proxy.Saw("127.0.0.1") {
		t.Errorf("the proxy saw %v", proxy.Conns())
	}
}

// Each task starts papd twice.
func TestPapdLinksNoGRPC(t *testing.T) {
	imports, err := exec.Command("go", "list", "-deps", "../../cmd/papd").Output()
	lab.Check(t, err)
	lab.Contains(t, string(imports), "pkg/export")
	lab.Lacks(t, string(imports), "google.golang.org/grpc", "go.opentelemetry.io")
}
