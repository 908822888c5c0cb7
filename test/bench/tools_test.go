package bench

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/test/lab"
	"github.com/papd/papd/test/toolserver"
)

const (
	stdioServer = lab.ProbePath + " " + toolserver.Role + " legacy"
	httpServer  = "http://127.0.0.1:8000"
	harnessMCP  = client.HarnessURL + "/mcp"
)

// toolTemplate has a constrained tool, and one for each of many transitions.
func toolTemplate(server string) string {
	var tools, ratchet strings.Builder
	for step := range steps {
		fmt.Fprintf(&tools, "  read%d: {server: %s, remote: echo, label: l%[1]d}\n", step, server)
		fmt.Fprintf(&ratchet, "  s%d: {after: l%[1]d, keep: [echo, big", step)
		for kept := step + 1; kept < steps; kept++ {
			fmt.Fprintf(&ratchet, ", read%d", kept)
		}
		ratchet.WriteString("]}\n")
	}
	return fmt.Sprintf(`tools:
  echo: {server: %s, operation: read, args: {amount: {min: 0, max: 5000}, ledger: {in: [receivables, payables]}, text: any}}
  big:  {server: %[1]s, operation: read}
%sratchet:
%s`, server, &tools, &ratchet)
}

var echo = []string{"echo", `{"amount":100,"ledger":"payables","text":"the rows for last night"}`, "last night"}

func startTools(b *testing.B) *lab.Papd {
	p := lab.Start(b, lab.Options{
		Templates: map[string]string{"piped": toolTemplate("piped"), "remote": toolTemplate("remote"), "small": "tools: {echo: {server: piped}}"},
		Config:    fmt.Sprintf("servers: {piped: {command: [%s]}, remote: {url: %q}}", strings.ReplaceAll(stdioServer, " ", ", "), httpServer+"/mcp"),
	})
	listener, err := p.Host.Listen(strings.TrimPrefix(httpServer, "http://"))
	lab.Check(b, err)
	b.Cleanup(func() { _ = listener.Close() })
	go func() { _ = http.Serve(listener, new(toolserver.Server)) }()
	return p
}

func opened(w *worker, target string) *worker {
	w.do(job{Kind: "mcp open", Args: strings.Fields(target)})
	return w
}

// BenchmarkGateways needs the peers that make bench installs.
func BenchmarkGateways(b *testing.B) {
	p := startTools(b)
	dir, err := filepath.Abs("../../.cache/mcp")
	lab.Check(b, err)
	p.Share(dir, "/home/mcp")
	// ToolHive's proxy uses no runtime, but wants to be told of one.
	peer := func(port int, command ...string) *worker {
		cmd := p.Program(command[0], command[1:]...).With("TOOLHIVE_SKIP_UPDATE_CHECK=true", "TOOLHIVE_RUNTIME=kubernetes", "PATH=/home/mcp/bin:/usr/bin:/bin").Start()
		cmd.WaitUntil("listener", func() bool {
			conn, err := p.Host.DialContext(b.Context(), "tcp", fmt.Sprint("127.0.0.1:", port))
			return err == nil && conn.Close() == nil
		})
		return opened(bare(b, p), fmt.Sprintf("http://127.0.0.1:%d/mcp", port))
	}
	const node, programs = "/home/mcp/bin/node", "/home/mcp/node_modules/.bin/"
	proxy := peer(8001, append([]string{node, programs + "mcp-proxy", "--host", "127.0.0.1", "--port", "8001", "--"}, strings.Fields(stdioServer)...)...)
	super := peer(8002, node, programs+"supergateway", "--stdio", stdioServer, "--outputTransport", "streamableHttp", "--stateful", "--port", "8002", "--logLevel", "none")
	hive := peer(8003, "/home/mcp/bin/thv", "proxy", "bench", "--host", "127.0.0.1", "--port", "8003", "--target-uri", httpServer)
	piped, remote := opened(confined(b, p, "piped"), harnessMCP), opened(confined(b, p, "remote"), harnessMCP)
	direct := opened(bare(b, p), httpServer+"/mcp")

	one := job{Kind: "mcp call", Count: 100, Args: echo}
	compare(b, "a tool call to a stdio server", 60, opened(bare(b, p), stdioServer).rival("no gateway", one),
		piped.rival("papd", one), opened(confined(b, p, "piped"), "papd mcp").rival("papd mcp", one),
		proxy.rival("mcp-proxy", one), super.rival("supergateway", one))
	compare(b, "a tool call to an HTTP server", 60, direct.rival("no gateway", one), remote.rival("papd", one), hive.rival("ToolHive", one))

	many := job{Kind: "mcp call", Callers: 16, Calls: 64, Args: echo}
	compare(b, "1,024 calls from 16 callers to a stdio server", 20, piped.rival("papd", many), proxy.rival("mcp-proxy", many), super.rival("supergateway", many))
	compare(b, "the same to an HTTP server", 20, remote.rival("papd", many), hive.rival("ToolHive", many), direct.rival("no gateway", many))
	if lost := p.Metric("papd_events_lost_total"); lost > 0 || p.Metric("papd_tool_calls_total") == 0 {
		b.Fatalf("the calls were not all logged: %v lost", lost)
	}
}

func BenchmarkHarness(b *testing.B) {
	p := startTools(b)
	w, step := opened(confined(b, p, "piped"), harnessMCP), -1
	w.do(job{Kind: "mcp call", Count: 100, Args: echo})
	compare(b, "one call", steps-1, w.rival("with no label", job{Kind: "mcp call", Args: echo}), rival{"that triggers a transition", func() time.Duration {
		step++
		return w.do(job{Kind: "mcp call", Args: []string{fmt.Sprint("read", step), echo[1], echo[2]}})
	}})

	time.Sleep(2 * time.Second)
	idle, _ := harnessMemory(b, p)
	took := w.do(job{Kind: "mcp call", Args: []string{"big", `{"amount":50000000}`, `xx"`}})
	_, peak := harnessMemory(b, p)
	fmt.Printf("the harness's resident memory\n    idle %.0f MB; at its peak with a 50 MB result, which took %s, %.0f MB\n", idle, short(took), peak)

	first := func(name string, j ...job) rival {
		return rival{name, func() (took time.Duration) {
			w := confined(b, p, "small")
			time.Sleep(20 * time.Millisecond)
			for _, j := range j {
				took += w.do(j)
			}
			_ = w.cmd.Process.Kill()
			time.Sleep(20 * time.Millisecond)
			return took
		}}
	}
	open := job{Kind: "mcp open", Args: []string{harnessMCP}}
	compare(b, "a task's first use", 30, first("starting its harness", open), first("and a stdio server, and one call", open, job{Kind: "mcp call", Args: echo}))
}

// harnessMemory returns the only harness's memory now and at its peak, in MB.
func harnessMemory(b *testing.B, p *lab.Papd) (now, peak float64) {
	for _, pid := range p.Harnesses("") {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		lab.Check(b, err)
		field := func(name string) float64 {
			kB, _ := strconv.ParseFloat(string(regexp.MustCompile(name + `:\s*(\d+)`).FindSubmatch(status)[1]), 64)
			return kB * 1024 / 1e6
		}
		return field("VmRSS"), field("VmHWM")
	}
	b.Fatal("there is no harness")
	return 0, 0
}
