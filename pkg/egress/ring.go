package egress

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/event"
)

const (
	// ringPause lets records gather, so that a busy task pays for one wake-up
	// in many connections. It also bounds how long a refused hello waits.
	ringPause = 5 * time.Millisecond
	// ringBatch is how many records are read before others may have the lock.
	ringBatch = 128
)

// ring is the reading end of the programs' records.
type ring struct {
	ready   *os.File // the same map, for the runtime's poller
	running sync.WaitGroup

	mu     sync.Mutex
	reader *ringbuf.Reader
	record ringbuf.Record
}

func (r *ring) open(records *ebpf.Map) (err error) {
	if r.reader, err = ringbuf.NewReader(records); err != nil {
		return err
	}
	// Reads never wait, so that any goroutine can catch up when it needs to.
	r.reader.SetDeadline(time.Unix(1, 0))
	fd, err := unix.FcntlInt(uintptr(records.FD()), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("poll the ring: %w", err)
	}
	err = unix.SetNonblock(fd, true)
	r.ready = os.NewFile(uintptr(fd), "ring")
	return err
}

func (r *ring) close() (err error) {
	if r.ready != nil {
		err = r.ready.Close()
		r.running.Wait()
	}
	if r.reader != nil {
		err = errors.Join(err, r.reader.Close())
	}
	return err
}

// Start passes on decisions, those made while no daemon ran too, until Close.
func (e *Enforcer) Start() error {
	raw, err := e.ring.ready.SyscallConn()
	if err != nil {
		return err
	}
	pending := func(uintptr) bool { return e.ring.reader.AvailableBytes() > 0 }
	e.ring.running.Go(func() {
		for raw.Read(pending) == nil {
			if e.readRecords() < ringBatch {
				time.Sleep(ringPause)
			}
		}
	})
	return nil
}

// Stop ends what Start began. Later decisions wait in the ring for the next daemon.
func (e *Enforcer) Stop() {
	_ = e.ring.ready.SetReadDeadline(time.Unix(1, 0))
	e.ring.running.Wait()
}

// CatchUp passes on the decisions that are waiting, a ringful at most.
func (e *Enforcer) CatchUp() {
	for range int(bpfLimitRING_BYTES)/int(unsafe.Sizeof(bpfRecord{}))/ringBatch + 1 {
		if e.readRecords() < ringBatch {
			return
		}
	}
}

// CatchUp returns once all that the kernel has decided for the task so far has
// been passed on. It costs nothing when only other tasks are busy.
func (t *Task) CatchUp() {
	written := uint32(atomic.LoadUint64(&t.slot.RecordsWritten))
	for int32(written-atomic.LoadUint32(&t.slot.RecordsRead)) > 0 {
		if t.enforcer.readRecords() < ringBatch {
			break
		}
	}
	t.reportLost()
}

func (e *Enforcer) readRecords() (n int) {
	r := &e.ring
	r.mu.Lock()
	defer r.mu.Unlock()
	boot := time.Now().Add(-bootTime())
	for ; n < ringBatch && r.reader.AvailableBytes() > 0; n++ {
		err := r.reader.ReadInto(&r.record)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			// The reader reports each time that it ran dry, even after more came.
			err = r.reader.ReadInto(&r.record)
		}
		if err != nil {
			break
		}
		var named bpfNamedRecord
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&named)), unsafe.Sizeof(named)), r.record.RawSample)
		if t := e.tasks[named.Record.Slot].Load(); t != nil && t.cgroup == named.Record.Cgroup {
			t.handle(&named, boot)
		}
	}
	return n
}

func (t *Task) handle(named *bpfNamedRecord, boot time.Time) {
	record := &named.Record
	defer func() {
		if atomic.AddUint32(&t.slot.RecordsRead, 1) == uint32(atomic.LoadUint64(&t.slot.RecordsWritten)) {
			t.reportLost()
		}
	}()
	w := t.watch.Load()
	if w == nil {
		return
	}

	if record.Operation == uint8(bpfOperationOP_HOLD) {
		d := t.decision(&record.Flow, event.Connect, "")
		d.Gates = d.Grant
		w.decided(d)
		return
	}
	var cutFor event.Reason
	if operation := operations[record.Operation]; operation == event.Close {
		cutFor = reasons[record.Reason]
	} else {
		d := t.decision(&record.Flow, operation, reasons[record.Reason])
		d.Time, d.Version = boot.Add(time.Duration(record.Time)), record.Version
		if named.Name[0] != 0 {
			d.Host, d.TLS = unix.ByteSliceToString(named.Name[:]), true
		}
		w.decided(d)
	}
	if record.Destroy {
		if err := t.destroy([]bpfFlow{record.Flow}, cutFor); err != nil {
			slog.Warn("a refused connection is blocked but still open", "error", err)
		}
	}
}

func (t *Task) reportLost() {
	if w := t.watch.Load(); w != nil && atomic.LoadUint64(&t.slot.RecordsLost) > 0 {
		if lost := atomic.SwapUint64(&t.slot.RecordsLost, 0); lost > 0 {
			w.decided(Decision{Time: time.Now(), Operation: event.Lose, Reason: event.Overflow, Version: t.version(), Lost: lost})
		}
	}
}

func (t *Task) version() uint32 { return atomic.LoadUint32(&t.slot.Version) }
