package bench

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/export"
	"github.com/papd/papd/test/lab"
)

// BenchmarkExport sends over TLS to a receiver on loopback, which discards what it gets.
func BenchmarkExport(b *testing.B) {
	const rate = 100_000
	events := min(*historyEvents, 10*rate)
	var received atomic.Int64
	server := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		received.Add(size)
	}))
	defer server.Close()

	// exportAll returns how long the export went on after write was done.
	exportAll := func(dir string, ocsf bool, write func()) time.Duration {
		x := export.Start(export.Options{
			Receiver:  export.Receiver{Name: "bench", URL: server.URL, OCSF: ocsf},
			Transport: server.Client().Transport, LogDir: dir, Save: func(activity.Position) error { return nil },
		})
		defer export.Close(x)
		write()
		return timed(func() {
			for deadline := time.Now().Add(lab.Patience); x.Delivered().Seq < uint64(events); time.Sleep(time.Millisecond) {
				if time.Now().After(deadline) {
					b.Fatalf("%d of %d events were delivered", x.Delivered().Seq, events)
				}
			}
		})
	}
	backlog := b.TempDir()
	writeHistory(b, backlog, events)
	fmt.Printf("export %d events, with gzip\n", events)
	for _, body := range []string{"papd", "ocsf"} {
		received.Store(0)
		took := exportAll(backlog, body == "ocsf", func() {})
		fmt.Printf("    body: %s, a backlog: %.0f events a second, %d bytes each\n", body, float64(events)/took.Seconds(), received.Load()/int64(events))

		dir := b.TempDir()
		var wrote time.Duration
		behind := exportAll(dir, body == "ocsf", func() { wrote = timed(func() { writeAtRate(b, dir, events, rate) }) })
		fmt.Printf("    body: %s, as the log takes %.0f a second: done %s after the last\n", body, float64(events)/wrote.Seconds(), short(behind))
	}
	b.ReportMetric(0, "ns/op")
}

// writeAtRate logs events that do not coalesce.
func writeAtRate(b *testing.B, dir string, events, rate int) {
	log, err := activity.Open(dir)
	lab.Check(b, err)
	random, began := rand.New(rand.NewPCG(4, 4)), time.Now()
	var task pastTask
	for i := range events {
		if task.left <= 1 {
			task.start(i, random)
		}
		e := task.step(random)
		e.Time, e.Request = time.Now(), fmt.Sprintf("%016x", i)
		log.Record(e)
		time.Sleep(time.Until(began.Add(time.Second * time.Duration(i/100*100) / time.Duration(rate))))
	}
	lab.Check(b, log.Close())
}
