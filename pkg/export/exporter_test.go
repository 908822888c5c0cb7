package export

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/event"
)

// A rig is a log, an exporter and a receiver, on a clock that is not real.
type rig struct {
	*Exporter
	t       *testing.T
	dir     string
	segment int
	written uint64

	mu sync.Mutex
	// answer writes nothing to take the events. An error is a broken connection.
	answer   func(w http.ResponseWriter, events []event.Event) error
	requests []time.Time
	taken    []uint64
	notices  []string
	cursor   activity.Position
	diskFull bool
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, dir: t.TempDir(), segment: 1}
		r.start()
		defer func() { Close(r.Exporter) }()
		test(t, r)
	})
}

func (r *rig) start() {
	r.Exporter = Start(Options{
		Receiver: Receiver{Name: "test", URL: "http://receiver.test/v1/logs", Plain: true}, Transport: r, LogDir: r.dir, After: r.cursor,
		Save: func(p activity.Position) (err error) {
			r.locked(func() {
				if err = errors.New("the disk is full"); !r.diskFull {
					r.cursor, err = p, nil
				}
			})
			return err
		},
	})
}

func (r *rig) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rig) path(segment int) string { return fmt.Sprintf("%s/%08d.jsonl", r.dir, segment) }

func (r *rig) append(text string) {
	file, err := os.OpenFile(r.path(r.segment), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err == nil {
		_, err = file.WriteString(text)
	}
	if err := errors.Join(err, file.Close()); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) write(count int, resource string) {
	var lines bytes.Buffer
	for range count {
		r.written++
		_ = json.NewEncoder(&lines).Encode(event.Event{
			Schema: event.Schema, Time: time.Now().UTC(), Task: "t1", Component: event.DNS, Operation: event.Resolve, Resource: resource, Seq: r.written,
		})
	}
	r.append(lines.String())
}

func (r *rig) RoundTrip(request *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	var events []event.Event
	scope := repeated(r.t, repeated(r.t, body, requestResourceLogs)[0], resourceLogsScopeLogs)[0]
	for _, logRecord := range repeated(r.t, scope, scopeLogsRecords) {
		var e event.Event
		if err := json.Unmarshal(bodyOf(r.t, logRecord), &e); err != nil {
			r.t.Error(err)
		}
		events = append(events, e)
	}

	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", protobufType)
	r.locked(func() {
		if r.requests = append(r.requests, time.Now()); r.answer != nil {
			err = r.answer(w, events)
		}
		if err != nil || w.Code != http.StatusOK || w.Header().Get("Content-Type") != protobufType {
			return
		}
		for _, e := range events {
			if e.Operation == event.Lose {
				r.notices = append(r.notices, e.Resource)
			} else {
				r.taken = append(r.taken, e.Seq)
			}
		}
	})
	if errors.Is(err, errHang) {
		<-request.Context().Done()
	}
	if err != nil {
		return nil, err
	}
	return w.Result(), nil
}

var errHang = errors.New("no answer")

func (r *rig) answerWith(answer func(http.ResponseWriter, []event.Event) error) {
	r.locked(func() { r.answer = answer })
}

// refuseIf answers with a status when the events are of a kind.
func (r *rig) refuseIf(code int, bad func([]event.Event) bool) {
	r.answerWith(func(w http.ResponseWriter, events []event.Event) error {
		if bad(events) {
			w.WriteHeader(code)
		}
		return nil
	})
}

func always([]event.Event) bool { return true }

// expect waits out the longest backoff. The receiver must then have each record once, in order.
func (r *rig) expect(but ...uint64) {
	r.t.Helper()
	time.Sleep(lastBackoff + requestTimeout + 2*saveInterval)
	var want []uint64
	for seq := range r.written {
		if !slices.Contains(but, seq+1) {
			want = append(want, seq+1)
		}
	}
	r.locked(func() {
		if !slices.Equal(r.taken, want) {
			r.t.Errorf("the receiver has %d records, want %d: %.200s", len(r.taken), len(want), fmt.Sprint(r.taken))
		}
	})
	if dropped := r.refused.Load() + r.missing.Load(); dropped != uint64(len(but)) || r.oldest.Load() != 0 || r.Saved().Seq != r.written {
		r.t.Errorf("%d dropped, the oldest is of %d, and %+v is saved", dropped, r.oldest.Load(), r.Saved())
	}
}

func TestAnHoursOutageLosesNothing(t *testing.T) {
	outages := map[string]func(http.ResponseWriter, []event.Event) error{
		"no connection": func(http.ResponseWriter, []event.Event) error { return errors.New("connection refused") },
		"no answer":     func(http.ResponseWriter, []event.Event) error { return errHang },
		"a web page": func(w http.ResponseWriter, _ []event.Event) error {
			w.Header().Set("Content-Type", "text/html; charset=utf-8")
			return nil
		},
	}
	for _, code := range []int{401, 500, 503} {
		outages[fmt.Sprint(code)] = func(w http.ResponseWriter, _ []event.Event) error {
			w.WriteHeader(code)
			return nil
		}
	}
	for name, outage := range outages {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.answerWith(outage)
				for minute := range 60 {
					r.segment = 1 + minute/10
					r.write(5, strings.Repeat("a", min(minute, 1)*4000)) // more than a batch in all
					time.Sleep(time.Minute)
				}
				synctest.Wait()
				if lag := time.Since(time.Unix(0, r.oldest.Load())); lag != time.Hour || r.Saved().Seq != 0 || r.failures.Load() < 60 || len(r.requests) > 400 {
					t.Errorf("the lag is %s, after %d failures in %d requests; %+v is saved", lag, r.failures.Load(), len(r.requests), r.Saved())
				}
				if r.filling != nil {
					t.Error("the exporter reads on while it has a full batch waiting")
				}
				r.answerWith(nil)
				r.expect()
			})
		})
	}
}

func TestARefusedRecordBlocksNoOther(t *testing.T) {
	for _, code := range []int{400, 403, 413, 500} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.refuseIf(code, func(events []event.Event) bool {
					return slices.ContainsFunc(events, func(e event.Event) bool { return e.Resource == "bad" })
				})
				r.write(300, "good")
				r.write(2, "bad")
				r.write(300, "good")
				r.write(1, "bad")
				r.expect(301, 302, 603)
				if want := []string{"record:301", "record:302", "record:603"}; !slices.Equal(r.notices, want) || len(r.requests) > 80 {
					t.Errorf("%d requests, with the notices %q", len(r.requests), r.notices)
				}
			})
		})
	}
}

func TestAReceiverThatRecoversDuringTheNoticeGetsTheRecord(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.refuseIf(500, func([]event.Event) bool { return len(r.requests) == 1 })
		r.write(1, "a")
		r.expect()
	})
}

func TestALimitOnSizeIsMet(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.refuseIf(413, func(events []event.Event) bool { return len(events) > 70 })
		r.write(1000, "a")
		r.expect()
	})
}

func TestAPartialSuccessIsCountedAndNotRetried(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.answerWith(func(w http.ResponseWriter, _ []event.Event) error {
			_, err := w.Write(partialSuccess(2, "too old"))
			return err
		})
		r.write(5, "a")
		time.Sleep(time.Minute)
		synctest.Wait()
		if len(r.requests) != 1 || r.sent.Load() != 3 || r.refused.Load() != 2 || r.Saved().Seq != 5 {
			t.Errorf("%d requests, %d sent, %d refused, %+v saved", len(r.requests), r.sent.Load(), r.refused.Load(), r.Saved())
		}
	})
}

func TestRetryAfterIsHonoured(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		date := time.Now().Add(150 * time.Second)
		r.answerWith(func(w http.ResponseWriter, _ []event.Event) error {
			if at := len(r.requests) - 1; at < 2 {
				w.Header().Set("Retry-After", []string{"90", date.UTC().Format(http.TimeFormat)}[at])
				w.WriteHeader(http.StatusTooManyRequests)
			}
			return nil
		})
		r.write(1, "a")
		time.Sleep(2 * time.Minute)
		r.expect()
		if at := r.requests; len(at) != 3 || at[1].Sub(at[0]) != 90*time.Second || !at[2].Equal(date) {
			t.Errorf("requests came at %v", at)
		}
	})
}

func TestRestartsAndFaultsInAnyOrderLoseNothing(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		random := rand.New(rand.NewPCG(1, 2))
		for range 150 {
			switch random.IntN(6) {
			case 0:
				Close(r.Exporter)
				r.start()
			case 1:
				r.refuseIf([]int{400, 404, 429, 500, 503}[random.IntN(5)], always)
			case 2:
				r.answerWith(nil)
			case 3:
				r.segment++
			default:
				r.write(1+random.IntN(20), "a")
			}
			time.Sleep(time.Duration(random.IntN(2000)) * time.Millisecond)
			synctest.Wait()
		}
		r.answerWith(nil)
		r.expect()
	})
}

func TestCloseDeliversTheRestOrGivesUpSoon(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.write(3, "a")
		if Close(r.Exporter); len(r.taken) != 3 || r.cursor.Seq != 3 {
			t.Errorf("%v were delivered, and %+v saved", r.taken, r.cursor)
		}
		r.answerWith(func(http.ResponseWriter, []event.Event) error { return errHang })
		r.start()
		r.write(3, "a")
		began := time.Now()
		if Close(r.Exporter); time.Since(began) != closeGrace || r.cursor.Seq != 3 {
			t.Errorf("closing took %s, and %+v is saved", time.Since(began), r.cursor)
		}
	})
}

func TestAFullDiskStopsNoDelivery(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.locked(func() { r.diskFull = true })
		r.write(3, "a")
		time.Sleep(5 * time.Second)
		if r.sent.Load() != 3 || r.Saved().Seq != 0 {
			t.Errorf("%d sent, %+v saved", r.sent.Load(), r.Saved())
		}
		r.locked(func() { r.diskFull = false })
		r.expect()
	})
}

func TestRecordsThatLeftTheLogAreCounted(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.write(2, "a")
		Close(r.Exporter)
		r.write(1, "removed")
		r.segment++
		r.write(1, "a")
		r.written += 2
		r.append("{\"schema\":\"papd.ev\n" + sample + `"version":"one","seq":6}` + "\n")
		r.write(1, "a")
		if err := os.Remove(r.path(1)); err != nil {
			t.Fatal(err)
		}
		r.start()
		r.expect(3, 5, 6)
	})
}

func TestALogThatWasBegunAnewIsSentWhole(t *testing.T) {
	for _, segment := range []int{1, 5} {
		t.Run(fmt.Sprint(segment), func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.segment = segment
				r.write(3, "old")
				Close(r.Exporter)
				r.dir, r.segment, r.written, r.taken = t.TempDir(), 1, 0, nil
				r.start()
				r.write(10, "a new one")
				r.expect()
			})
		})
	}
}
