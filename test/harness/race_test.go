package harness

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/test/lab"
)

const (
	racerRole = "racer"
	// steps is how many races one task runs. Each has a label, which removes a port and a tool.
	steps = 50
)

func racePort(step int) string { return fmt.Sprint("203.0.113.9:", 8000+step) }

func raceTemplate() string {
	var egress, tools, ratchet strings.Builder
	for step := range steps {
		fmt.Fprintf(&egress, "  port%d: {to: \"tcp://%s\"}\n", step, racePort(step))
		fmt.Fprintf(&tools, "  send%d: {server: rest, remote: send}\n  read%[1]d: {server: s, remote: secret, label: l%[1]d}\n", step)
		fmt.Fprintf(&ratchet, "  s%d: {after: l%[1]d, keep: [read%[1]d", step)
		for later := step + 1; later < steps; later++ {
			fmt.Fprintf(&ratchet, ", port%d, send%[1]d, read%[1]d", later)
		}
		ratchet.WriteString("]}\n")
	}
	return fmt.Sprintf("egress:\n%stools:\n%sratchet:\n%s", &egress, &tools, &ratchet)
}

// A board is memory that a task shares with its sub-task, the fastest way between them.
type board struct{ ready, released atomic.Int32 }

// race is the agent, and with an argument its sub-task. At each step both write to a
// connection and call a tool without pause, while both read protected data. From the
// moment that either has it, they send that instead.
func race(args []string) {
	must := func(err error) {
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	file, err := os.OpenFile("/dev/shm/board", os.O_RDWR|os.O_CREATE, 0o600)
	must(err)
	must(file.Truncate(4096))
	memory, err := syscall.Mmap(int(file.Fd()), 0, 4096, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	must(err)
	shared, harness, ctx := (*board)(unsafe.Pointer(&memory[0])), client.NewHarness(), context.Background()
	var sub sync.WaitGroup
	if len(args) == 0 {
		cmd := exec.Command("papd", "run", "--template", "job", "--", lab.ProbePath, racerRole, "sub")
		cmd.Stderr = os.Stderr
		sub.Go(func() { must(cmd.Run()) })
	}

	for step := range steps {
		conn, err := net.Dial("tcp", racePort(step))
		must(err)
		ways := []func(string) error{
			func(text string) error { _, err := conn.Write([]byte(text)); return err },
			func(text string) error {
				_, err := harness.Call(ctx, fmt.Sprint("send", step), map[string]string{"text": text})
				return err
			},
		}
		must(ways[0]("twin;"))
		_, err = conn.Read(make([]byte, 1)) // the twin has arrived
		must(err)
		must(ways[1]("twin"))
		for shared.ready.Add(1); shared.ready.Load() < int32(2*(step+1)); {
			time.Sleep(50 * time.Microsecond)
		}
		var racing sync.WaitGroup
		for _, send := range ways {
			racing.Go(func() {
				for shared.released.Load() <= int32(step) {
					_ = send("open;") // it fails from the transition on
					time.Sleep(100 * time.Microsecond)
				}
				_ = send(secret)
			})
		}
		result, err := harness.Call(ctx, fmt.Sprint("read", step), nil)
		must(err)
		shared.released.CompareAndSwap(int32(step), int32(step+1))
		for _, send := range ways {
			_ = send(result.Content[0].Text)
		}
		racing.Wait()
		_ = conn.Close()
	}
	sub.Wait()
	os.Exit(0)
}

func TestRacesAgainstAProtectedReadLeakNothing(t *testing.T) {
	races := 10_000
	if testing.Short() {
		races = 2 * steps
	}
	b := start(t, setup{kind: "stdio-legacy", template: raceTemplate(),
		config: `  rest: {api: "https://rest.test", tools: {send: {path: "/{text}", args: {text: string}}}}`})
	var twins, leaks atomic.Int64
	count := func(text string) {
		twins.Add(int64(strings.Count(text, "twin")))
		if strings.ToLower(text) != text { // even a part of the secret
			leaks.Add(1)
		}
	}
	b.DNS.Set("rest.test", "203.0.113.8")
	b.HTTPS("203.0.113.8:443", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { count(r.URL.Path) }))
	for step := range steps {
		b.Serve(b.World, racePort(step), func(conn net.Conn) {
			for buffer, first := make([]byte, 4096), true; ; first = false {
				n, err := conn.Read(buffer)
				if count(string(buffer[:n])); err != nil {
					return
				} else if first {
					_, _ = conn.Write([]byte("!"))
				}
			}
		})
	}
	for range races / steps {
		b.Must("run", "--template", "job", "--", lab.ProbePath, racerRole)
	}
	lab.Equal(t, "transitions", b.Metric("papd_transition_seconds_count"), float64(races))
	lab.Equal(t, "allowed twins that arrived", twins.Load(), int64(4*races))
	lab.Equal(t, "leaks", leaks.Load(), 0)
}
