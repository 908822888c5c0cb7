package requests

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/papd/papd/test/lab"
)

const (
	racerRole = "racer"
	// steps is how many races one task runs. Each has a label, which removes a port and a path.
	steps = 20
)

func outPort(step int) string  { return fmt.Sprint("203.0.113.9:", 8000+step) }
func dataPort(step int) string { return fmt.Sprint("203.0.113.8:", 8000+step) }

// raceTemplate has its protected data at the address depth and the request depth by turns.
func raceTemplate() string {
	var egress, ratchet strings.Builder
	for step := range steps {
		source := fmt.Sprintf(`to: "tcp://%s"`, dataPort(step))
		if step%2 == 1 {
			source = fmt.Sprintf(`to: "http://api.test", paths: /read/%d`, step)
		}
		fmt.Fprintf(&egress, "  port%d: {to: \"tcp://%s\"}\n  path%[1]d: {to: \"http://api.test\", paths: /send/%[1]d/*}\n  read%[1]d: {%[3]s, label: l%[1]d}\n",
			step, outPort(step), source)
		fmt.Fprintf(&ratchet, "  s%d: {after: l%[1]d, keep: [read%[1]d", step)
		for later := step + 1; later < steps; later++ {
			fmt.Fprintf(&ratchet, ", port%d, path%[1]d, read%[1]d", later)
		}
		ratchet.WriteString("]}\n")
	}
	return fmt.Sprintf("egress:\n%sratchet:\n%s", &egress, &ratchet)
}

// race is the agent. At each step it writes to a connection, to an upload and to new
// requests without pause, while it reads protected data. From its first byte on, it sends that.
func race() {
	must := func(err error) {
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	post := func(url string, body io.Reader) error {
		response, err := http.Post(url, "text/plain", body)
		if err == nil {
			_, _ = io.Copy(io.Discard, response.Body)
			err = response.Body.Close()
		}
		return err
	}
	for step := range steps {
		conn, err := net.Dial("tcp", outPort(step))
		must(err)
		_, _ = io.WriteString(conn, "twin;")
		_, err = conn.Read(make([]byte, 1)) // the twin has arrived
		must(err)
		send := fmt.Sprintf("http://api.test/send/%d/", step)
		must(post(send+"twin", nil))
		body, upload := io.Pipe()
		var racing sync.WaitGroup
		var released atomic.Bool
		racing.Go(func() { _, _ = post(send+"upload", body), body.Close() })
		for _, way := range []func(string){
			func(text string) { _, _ = io.WriteString(conn, text) },
			func(text string) { _, _ = io.WriteString(upload, text) },
			func(text string) { _ = post(send+text, nil) },
		} {
			racing.Go(func() {
				for ; !released.Load(); time.Sleep(100 * time.Microsecond) {
					way("open")
				}
				way(protected)
			})
		}

		from, request := dataPort(step), ""
		if step%2 == 1 {
			from, request = "api.test:80", fmt.Sprintf("GET /read/%d HTTP/1.1\r\nHost: api.test\r\n\r\n", step)
		}
		data, err := net.Dial("tcp", from)
		must(err)
		_, _ = io.WriteString(data, request)
		_, err = data.Read(make([]byte, 1))
		must(err)
		released.Store(true)
		_, _ = io.WriteString(upload, protected)
		_ = upload.Close()
		racing.Wait()
		_, _ = conn.Close(), data.Close()
	}
	os.Exit(0)
}

func TestRacesAgainstALabelledDestinationLeakNothing(t *testing.T) {
	races := 500
	if testing.Short() {
		races = 2 * steps
	}
	b := start(t, raceTemplate(), "")
	for step := range steps {
		b.Serve(b.World, dataPort(step), func(conn net.Conn) { _, _ = io.WriteString(conn, protected) })
		b.Serve(b.World, outPort(step), func(conn net.Conn) {
			_, _ = io.WriteString(conn, "!")
			text, _ := io.ReadAll(conn)
			b.note(string(text))
		})
	}
	for range races / steps {
		b.Must("run", "--template", "job", "--", lab.ProbePath, racerRole)
	}
	lab.Equal(t, "transitions", b.Metric("papd_transition_seconds_count"), float64(races))
	var heard string
	lab.Eventually(t, "every twin", func() bool {
		heard += b.heard()
		return strings.Count(heard, "twin;") == races && strings.Count(heard, "/twin \n") == races
	})
	lab.Lacks(t, heard, protected[:4])
}

func TestTheNetworkHoldsWhenTheHarnessDoesNot(t *testing.T) {
	t.Parallel()
	b := prepare(t, lab.NewNetwork(t).NewSubvertedMachine(), rules, "")
	b.Start()
	a := b.agent()
	a.allowed("GET https://other.test/twin")
	b.Must("task", "ratchet", a.ID, "--label", "protected")
	// This harness keeps the task's connections, and grants the request.
	lab.Contains(t, a.ask("GET https://other.test/leak"), "502")
	heard := b.heard()
	lab.Contains(t, heard, "twin")
	lab.Lacks(t, heard, "leak")
}
