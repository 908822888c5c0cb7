package export

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/event"
)

const (
	firstBackoff = 500 * time.Millisecond
	lastBackoff  = 30 * time.Second
)

// deliver returns true once each record is with the receiver or refused for good.
// A refusal halves the next request, which both finds the record at fault and
// meets a limit on size.
func (x *Exporter) deliver(ctx context.Context, b *batch) bool {
	rest, size := b.records, len(b.records)
	backoff, failing := firstBackoff, false
	for len(rest) > 0 {
		run := rest[:min(size, len(rest))]
		x.oldest.Store(run[0].time.UnixNano())
		err := x.post(ctx, b, run)
		if isRefusal(err) && len(run) > 1 {
			size = len(run) / 2
			continue
		} else if isRefusal(err) {
			err = x.settle(ctx, b, run)
		}
		if err == nil {
			if failing {
				x.journal.Info("the export works again")
			}
			x.delivered.Store(new(run[len(run)-1].next))
			rest, size, backoff, failing = rest[len(run):], 2*len(run), firstBackoff, false
			continue
		}
		failing = true
		x.warn("the export fails, and will be tried again", "error", err)
		wait := backoff/2 + rand.N(backoff/2)
		if status, ok := errors.AsType[*statusError](err); ok {
			wait = max(wait, status.retryAfter)
		}
		if backoff = min(2*backoff, lastBackoff); !x.pause(wait) {
			return false
		}
	}
	return true
}

// post sends a run of records, and counts what became of them.
func (x *Exporter) post(ctx context.Context, b *batch, run []record) error {
	receipt, err := x.client.post(ctx, b.run(run))
	if err != nil {
		x.failures.Add(1)
		return err
	}
	// OTLP does not say which were rejected, and forbids sending them again.
	rejected := min(receipt.rejected, uint64(len(run)))
	x.sent.Add(uint64(len(run)) - rejected)
	x.refused.Add(rejected)
	if rejected > 0 || len(receipt.message) > 0 {
		x.warn("the receiver reports a partial success", "rejected", rejected, "last_seq", run[len(run)-1].next.Seq, "message", receipt.message)
	}
	return nil
}

// settle decides whether a lone record that was refused is at fault, for a broken
// receiver refuses everything. The record is given up only if the receiver takes
// a notice of the refusal, and refuses the record once more after that.
func (x *Exporter) settle(ctx context.Context, b *batch, lone []record) error {
	seq := lone[0].next.Seq
	notice, err := x.notice(seq)
	if err == nil {
		_, err = x.client.post(ctx, notice)
	}
	if err != nil {
		x.failures.Add(1)
		return err
	}
	if err = x.post(ctx, b, lone); !isRefusal(err) {
		return err
	}
	x.refused.Add(1)
	x.warn("the receiver refuses a record, which stays in the log alone", "seq", seq, "error", err)
	return nil
}

// notice has nothing of the record but its number, lest it be refused for the same cause.
func (x *Exporter) notice(seq uint64) ([]byte, error) {
	e := activity.DaemonEvent(event.Lose, "record:"+strconv.FormatUint(seq, 10), event.UpstreamFailed)
	e.Schema, e.Time, e.Decision = event.Schema, time.Now().UTC(), event.Deny
	line, err := json.Marshal(e)
	if err != nil {
		return nil, err
	}
	logRecord, at, err := (&encoder{asOCSF: x.options.OCSF}).encode(line)
	var b batch
	b.add(logRecord, at, activity.Position{})
	return b.encoded, err
}
