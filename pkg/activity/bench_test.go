package activity

import (
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func BenchmarkRecordRepeat(b *testing.B) {
	l, e := open(b, b.TempDir()), denial("t", "tls://example.com:443")
	b.ReportAllocs()
	for b.Loop() {
		l.Record(e)
	}
}

func BenchmarkRecordDistinct(b *testing.B) {
	l := open(b, b.TempDir())
	b.ReportAllocs()
	for i := range b.N {
		l.Record(denial("t", strconv.Itoa(i)))
	}
	check(b, l.Flush())
	b.ReportMetric(float64(l.Lost())/float64(b.N), "lost/op")
}

func BenchmarkCommit(b *testing.B) {
	b.Run("alone", func(b *testing.B) { benchmarkCommit(b, open(b, b.TempDir())) })
	b.Run("flood", func(b *testing.B) {
		l := open(b, b.TempDir())
		var stop atomic.Bool
		var flood sync.WaitGroup
		flood.Go(func() {
			for i := 0; !stop.Load(); i++ {
				l.Record(denial("flood", strconv.Itoa(i)))
			}
		})
		benchmarkCommit(b, l)
		stop.Store(true)
		flood.Wait()
	})
}

// benchmarkCommit pauses between commits, so that they meet the background
// writer at every point of its work.
func benchmarkCommit(b *testing.B, l *Log) {
	var took []time.Duration
	for b.Loop() {
		time.Sleep(200 * time.Microsecond)
		start := time.Now()
		check(b, l.Commit(denial("t", "transition")))
		took = append(took, time.Since(start))
	}
	slices.Sort(took)
	b.ReportMetric(float64(took[len(took)/2]), "ns/op")
	b.ReportMetric(float64(took[len(took)*99/100]), "p99-ns")
}

func BenchmarkRead(b *testing.B) {
	const lines = 20_000
	dir := b.TempDir()
	l := open(b, dir)
	for i := range lines {
		check(b, l.Commit(denial("task"+strconv.Itoa(i%1000), "tls://example.com:443")))
	}
	for name, f := range map[string]Filter{"all": {}, "task": {Task: "task7"}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				check(b, Read(b.Context(), dir, f, false, func([]byte) error { return nil }))
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*lines), "ns/line")
		})
	}
}
