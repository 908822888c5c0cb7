package crash

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/papd/papd/test/lab"
)

// Traffic is a task that never stops trying what it may do and what it may not.
type traffic struct {
	bench   *bench
	rounds  atomic.Int64
	stopped atomic.Bool
	running sync.WaitGroup
}

// startTraffic fails the test as soon as either kind has the wrong outcome.
func (b *bench) startTraffic(probe *lab.Probe, pause time.Duration) *traffic {
	b.t.Helper()
	tr := &traffic{bench: b}
	held, heldByName := b.open(probe, kept), b.open(probe, named)
	datagrams := b.open(probe, keptUDP)
	refusal := func(destination string) error {
		conn, err := probe.Open(destination)
		if err == nil {
			_, err = conn.Write([]byte("denied"))
			_ = conn.Close()
		}
		if errors.Is(err, syscall.EPERM) {
			return nil
		}
		return fmt.Errorf("%s was not refused, but gave: %w", destination, err)
	}
	round := func(n int64) error {
		err := errors.Join(lab.RoundTrip(held, "held"), lab.RoundTrip(heldByName, "held"), refusal(denied), refusal(deniedUDP))
		// The servers remember each of these, and each takes a port for a minute.
		if n%8 == 0 {
			err = errors.Join(err, probe.Reach(kept), lab.RoundTrip(datagrams, "datagram"))
		}
		return err
	}
	tr.running.Go(func() {
		for ; !tr.stopped.Load(); time.Sleep(pause) {
			if err := round(tr.rounds.Add(1)); err != nil {
				b.t.Errorf("traffic: %v", err)
				tr.stopped.Store(true)
			}
		}
	})
	b.t.Cleanup(tr.stop)
	return tr
}

// flows waits until a whole round of every kind has gone by.
func (tr *traffic) flows() {
	tr.bench.t.Helper()
	goal := tr.rounds.Load() + 9
	lab.Eventually(tr.bench.t, "traffic", func() bool { return tr.rounds.Load() > goal || tr.stopped.Load() })
}

func (tr *traffic) stop() {
	tr.stopped.Store(true)
	tr.running.Wait()
	for _, destination := range []string{denied, deniedUDP} {
		lab.Equal(tr.bench.t, "arrivals at "+destination, len(tr.bench.servers[destination].Conns()), 0)
	}
}
