package harness

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/policy"
)

// An errand is a call or an HTTP request from its decision to its response: what a
// transition must find, and may cut short.
type errand struct {
	h      *harness
	agent  *agent
	id     string
	labels []string // as they stood at the decision
	ctx    context.Context
	cancel context.CancelCauseFunc
	ended  chan struct{}

	capability string
	// survives reports whether labels leave all that granted the errand.
	survives func(labels []string) bool
	// answered is set under harness.mu once the response is in hand, and so
	// nothing more can go out on this errand.
	answered bool
}

// A denial is a refusal that has been decided but not yet logged.
type denial struct {
	reason event.Reason
	text   string
}

func (d *denial) Error() string { return d.text }

func (e *errand) open(ctx context.Context, h *harness, a *agent) {
	e.h, e.agent, e.ended = h, a, make(chan struct{})
	e.ctx, e.cancel = context.WithCancelCause(ctx)
}

// enlist puts a granted errand where a fence finds it. It needs harness.mu, which must
// have been held since the decision.
func (e *errand) enlist(limit int) *denial {
	switch h := e.h; {
	case h.tasks[e.agent.id] == nil:
		return &denial{event.Cancelled, "the task has ended"}
	case len(h.errands) >= limit:
		return &denial{event.Limit, fmt.Sprintf("a task may have %d calls or requests under way", limit)}
	default:
		e.id, h.errands[e] = strconv.FormatUint(rand.Uint64()|1<<63, 36), struct{}{}
		return nil
	}
}

func (e *errand) close() {
	e.cancel(nil)
	close(e.ended)
	e.h.mu.Lock()
	defer e.h.mu.Unlock()
	delete(e.h.errands, e)
	e.h.idle.Reset(idleAfter)
}

func (e *errand) markAnswered() {
	e.h.mu.Lock()
	defer e.h.mu.Unlock()
	e.answered = true
}

func (e *errand) log(record *event.Event, now bool) bool {
	return e.h.log(e.agent.task, e.agent.sign(record), now)
}

// possibleLabels returns all the labels that a response could have.
func possibleLabels(declared []string, classifiers []policy.Classifier) []string {
	labels := slices.Clip(declared)
	for _, classifier := range classifiers {
		labels = append(labels, classifier.Label)
	}
	return labels
}

// meet returns once the harness, the kernel and the log all have the label. A
// client that goes away doesn't stop it.
func (e *errand) meet(label, evidence string) error {
	h := e.h
	h.mu.Lock()
	known := h.acknowledged[label]
	h.fence([]string{label})
	h.mu.Unlock()
	if known {
		return nil
	}
	meeting := &link.Meeting{Label: label, Evidence: evidence, Request: e.id, TraceID: e.agent.traceID, SpanID: e.agent.spanID}
	if _, err := h.daemon.ask(context.Background(), &link.Report{Task: e.agent.id, Meet: meeting}); err != nil {
		return fmt.Errorf("the response is withheld, as the transition for %s was not acknowledged: %w", label, err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.acknowledged[label] = true
	return nil
}

// fence makes every later decision go by labels too, and cancels the errands that
// those revoke. It needs mu.
func (h *harness) fence(labels []string) {
	before := len(h.labels)
	for _, label := range labels {
		if !slices.Contains(h.labels, label) {
			h.labels = append(slices.Clip(h.labels), label)
		}
	}
	if len(h.labels) == before {
		return
	}
	for e := range h.errands {
		if !e.answered && !e.survives(h.labels) {
			e.cancel(&denial{event.Ratcheted, "a transition removed " + e.capability + " while it was in use"})
		}
	}
	h.cutSites()
	for _, method := range []string{mcp.ToolsChanged, mcp.PromptsChanged, mcp.ResourcesChanged} {
		h.clients.announce(method, "", "")
	}
}

// abandonErrands ends those under way, and gives each a moment to log that.
func (h *harness) abandonErrands() {
	h.mu.Lock()
	clear(h.tasks)
	var ending []*errand
	for e := range h.errands {
		e.cancel(&denial{event.Cancelled, "the harness is stopping"})
		ending = append(ending, e)
	}
	h.mu.Unlock()
	limit, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	for _, e := range ending {
		select {
		case <-e.ended:
		case <-limit.Done():
		}
	}
}

func (h *harness) currentLabels() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.labels
}

func (h *harness) areAcknowledged(labels []string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return !slices.ContainsFunc(labels, func(label string) bool { return !h.acknowledged[label] })
}
