package harness

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/policy"
)

// release returns a response once the graph has met its labels. Until then the task
// has had nothing of it.
func (c *call) release(reply mcp.Message, err error) (mcp.Message, *client.Refusal) {
	if err != nil {
		reason, ran, text := c.explain(err)
		if ran == event.RanNo {
			c.refund()
		}
		return mcp.Message{}, c.withhold(reason, ran, text)
	}
	if sizeOf(reply.Body) > smallMessage && c.h.held.Load() > maxHeldTotal {
		return mcp.Message{}, c.withhold(event.Limit, event.RanYes, tooMuchHeld)
	}
	c.h.mu.Lock()
	c.answered = true
	c.h.mu.Unlock()

	found := c.classify(reply)
	e := c.outcome(event.Release, event.Granted)
	for _, meeting := range found {
		if err := c.meet(meeting.Label, meeting.Evidence); err != nil {
			return mcp.Message{}, c.withhold(event.Unacknowledged, event.RanYes, err.Error())
		}
		e.Labels = append(e.Labels, meeting.Label)
	}
	if e.Outcome = "ok"; reply.IsError || reply.Body.IsTrue("isError") {
		e.Outcome = "error"
	} else if reply.NeedsInput() {
		e.Outcome = "input required"
		c.refund() // the call that completes it counts
	}
	e.Bytes = event.Bytes{Sent: sizeOf(c.ruling.Args), Received: sizeOf(reply.Body)}
	if e.Outcome == "ok" {
		e.Records, e.Returned = extentOf(reply.Body)
	}
	c.log(e, false)
	for _, m := range c.held {
		c.pass(m)
	}
	return reply, nil
}

// classify returns the labels of a response and of what is held with it.
func (c *call) classify(reply mcp.Message) (found []link.Meeting) {
	for _, label := range c.ruling.Labels {
		found = append(found, link.Meeting{Label: label, Evidence: "declared for " + c.resource()})
	}
	for _, classifier := range c.ruling.LabelIf {
		finds := func(m heldMessage) bool { return classifier.Finds(m.Body) }
		if slices.ContainsFunc(found, func(m link.Meeting) bool { return m.Label == classifier.Label }) {
			continue
		}
		if classifier.Finds(reply.Body) || slices.ContainsFunc(c.held, finds) {
			found = append(found, link.Meeting{Label: classifier.Label, Evidence: classifier.String() + " in " + c.resource()})
		}
	}
	return found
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
func (c *call) meet(label, evidence string) error {
	h := c.h
	h.mu.Lock()
	known := h.acknowledged[label]
	h.fence([]string{label})
	h.mu.Unlock()
	if known {
		return nil
	}
	meeting := &link.Meeting{Label: label, Evidence: evidence, Request: c.id, TraceID: c.agent.traceID, SpanID: c.agent.spanID}
	if _, err := h.daemon.ask(context.Background(), &link.Report{Task: c.agent.id, Meet: meeting}); err != nil {
		return fmt.Errorf("the response is withheld, as the transition for %s was not acknowledged: %w", label, err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.acknowledged[label] = true
	return nil
}

// fence makes every later decision go by labels too, and cancels the calls that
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
	for c := range h.calls {
		if !c.answered && !c.survives(h.labels) {
			c.cancel(&denial{event.Ratcheted, "a transition removed " + c.ruling.Chain[0].Name + " during the call"})
		}
	}
	for _, method := range []string{mcp.ToolsChanged, mcp.PromptsChanged, mcp.ResourcesChanged} {
		h.clients.announce(method, "", "")
	}
}

// survives reports whether labels leave every rule that granted the call.
func (c *call) survives(labels []string) bool {
	for up, rule := range c.ruling.Chain {
		if !rule.KeptIn(c.agent.ancestor(up).template.Ratchet.State(labels)) {
			return false
		}
	}
	return true
}

// abandonCalls ends the calls under way, and gives each a moment to log that.
func (h *harness) abandonCalls() {
	h.mu.Lock()
	clear(h.tasks)
	var ending []*call
	for c := range h.calls {
		c.cancel(&denial{event.Cancelled, "the harness is stopping"})
		ending = append(ending, c)
	}
	h.mu.Unlock()
	limit, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	for _, c := range ending {
		select {
		case <-c.ended:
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
