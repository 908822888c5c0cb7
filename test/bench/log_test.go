package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

const eventsPerSecond = 100_000

func init() {
	// This runs a command with its output in the file that Data names.
	kinds["save"] = func(j *job) error {
		out, err := os.Create(string(j.Data))
		if err != nil {
			return err
		}
		cmd := exec.Command(j.Args[0], j.Args[1:]...)
		cmd.Stdout, cmd.Stderr, cmd.Env = out, os.Stderr, append(os.Environ(), "LC_ALL=C")
		return errors.Join(cmd.Run(), out.Close())
	}
	// These send Calls datagrams that are denied: all alike and at once, or each
	// to another destination and at a steady rate.
	kinds["flood"] = func(j *job) error {
		return sendDenied(j.Calls, func(int, *unix.SockaddrInet4) {})
	}
	kinds["stream"] = func(j *job) error {
		began := time.Now()
		return sendDenied(j.Calls, func(i int, to *unix.SockaddrInet4) {
			to.Addr[3], to.Port = byte(1+i/50_000%250), 1024+i%50_000
			if i%100 == 0 {
				time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / eventsPerSecond)))
			}
		})
	}
}

func sendDenied(count int, aim func(i int, to *unix.SockaddrInet4)) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	to := &unix.SockaddrInet4{Addr: [4]byte{203, 0, 113, 1}, Port: unlisted}
	for i := range count {
		aim(i, to)
		if err := unix.Sendto(fd, buffer[:1], 0, to); !errors.Is(err, unix.EPERM) {
			return fmt.Errorf("datagram %d was not denied: %w", i, err)
		}
	}
	return nil
}

// countDenials wants the metric, and the log with its losses, to have each of a template's denials.
func countDenials(b *testing.B, p *lab.Papd, template string, sent int) (records, lost uint64) {
	var logged uint64
	lab.Check(b, p.Client().Log(b.Context(), client.LogQuery{Template: template, Denied: true}, func(line []byte) error {
		var e event.Event
		err := json.Unmarshal(line, &e)
		if e.Operation == event.Lose {
			lost += e.Occurrences()
		} else {
			records, logged = records+1, logged+e.Occurrences()
		}
		return err
	}))
	lab.Equal(b, "denials in the metric", p.Metric("papd_egress_denied_total", fmt.Sprintf("template=%q", template)), float64(sent))
	lab.Equal(b, "denials logged or counted as lost", logged+lost, uint64(sent))
	return records, lost
}

// BenchmarkLogThroughput goes all the way: from the kernel to signed and indexed segments.
func BenchmarkLogThroughput(b *testing.B) {
	p, sent := lab.Start(b, lab.Options{Templates: map[string]string{"stream": ""}}), *historyEvents*3/10
	took := confined(b, p, "stream").do(job{Kind: "stream", Calls: sent})
	records, lost := countDenials(b, p, "stream", sent)
	fmt.Printf("%d different denials in %s, %.0f a second: %d records, %d lost\n", sent, short(took), float64(sent)/took.Seconds(), records, lost)
	p.Must("log", "verify")
	lab.Equal(b, "events lost", lost, 0)
	b.ReportMetric(0, "ns/op")
}

func BenchmarkLogFlood(b *testing.B) {
	const connections, rounds = 10, 20
	p := lab.Start(b, lab.Options{Templates: map[string]string{"steps": stepTemplate(0), "flood": ""}})
	for step := range steps {
		serve(b, p, stepPort(step), func(conn net.Conn, _ []byte) { time.AfterFunc(time.Second, func() { _ = conn.Close() }) })
	}
	api, flooder := p.Client(), confined(b, p, "flood")
	flooder.do(job{Kind: "drop"}) // so that it is listed before the others
	each, sent := *historyEvents/10, 0
	var flooding time.Duration
	transition := func(name string, denials int) rival {
		w := confined(b, p, "steps")
		w.do(job{Kind: "drop"})
		tasks, err := api.Tasks(b.Context())
		lab.Check(b, err)
		return stepper(name, w, connections, func(step int) time.Duration {
			flood := make(chan time.Duration, 1)
			go func() { flood <- flooder.do(job{Kind: "flood", Calls: denials}) }()
			time.Sleep(50 * time.Millisecond)
			took := timed(func() {
				_, err := api.Ratchet(b.Context(), tasks[len(tasks)-1].ID, fmt.Sprint("l", step))
				lab.Check(b, err)
			})
			if denials > 0 && len(flood) > 0 {
				b.Error("the flood ended before the transition; raise -events")
			}
			flooding, sent = flooding+<-flood, sent+denials
			return took
		})
	}
	compare(b, fmt.Sprintf("a transition that closes %d connections", connections), rounds,
		transition("on a quiet host", 0), transition(fmt.Sprintf("while another task is denied %d times", each), each))
	records, lost := countDenials(b, p, "flood", sent)
	fmt.Printf("    %d denials at %.0f a second, all in the metric: %d records, and %d counted as lost\n", sent, float64(sent)/flooding.Seconds(), records, lost)
}

// BenchmarkLogHistory times whole commands, with the segments in the page cache.
func BenchmarkLogHistory(b *testing.B) {
	p := lab.NewNetwork(b).NewMachine(nil).NewPapd(lab.Options{})
	dir := p.StateDir + "/log"
	tasks := writeHistory(b, dir, *historyEvents)
	segments, err := filepath.Glob(dir + "/*.jsonl")
	lab.Check(b, err)
	indexing := timed(func() { p.Must("log", "reindex", "--config", p.Config) })
	fmt.Printf("%d events in %d segments, indexed in %s; in MB:\n%s", *historyEvents, len(segments), short(indexing),
		p.Program("sh", "-c", "cd "+dir+"; for kind in jsonl hashes sqlite; do echo '   ' $(du -cBMB *.$kind | tail -1 | cut -f1) $kind; done").Must())
	p.Start()

	// Into a file: grep stops at the first match if nobody is to see it.
	operator := bare(b, p)
	kept := func(name, command string) rival {
		return operator.rival(name, job{Kind: "save", Args: strings.Fields(command), Data: []byte(p.Work + "/" + name)})
	}
	started := kept("papd --version", "papd --version")
	for _, query := range [][2]string{{"task", historyTask(tasks / 2)}, {"principal", historyPerson(7)}} {
		compare(b, "the events of one "+query[0], 7,
			kept("grep", fmt.Sprintf(`grep -hF "%s":"%s" %s`, query[0], query[1], strings.Join(segments, " "))),
			kept("papd log --json", fmt.Sprintf("papd log --json --%s %s", query[0], query[1])),
			kept("papd log", fmt.Sprintf("papd log --%s %s", query[0], query[1])), started)
		found := p.ReadFile("grep")
		lab.Equal(b, "papd finds what grep does", found != "" && p.ReadFile("papd log --json") == found, true)
		fmt.Printf("    %d events\n", strings.Count(found, "\n"))
	}
	all := kept("all", "papd log --json --since 60d --template "+historyTemplateName(0)).round()
	fmt.Printf("a template's events, a tenth of all: %s\n", short(all))

	verify := p.Command("log", "verify")
	took := timed(func() { verify.Must() })
	fmt.Printf("papd log verify: %s, in at most %d MB\n", short(took), verify.ProcessState.SysUsage().(*syscall.Rusage).Maxrss/1000)
}
