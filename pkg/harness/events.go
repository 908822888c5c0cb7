package harness

import (
	"bytes"
	"time"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/ratchet"
	"github.com/papd/papd/pkg/rawjson"
)

func (c *call) resource() string { return string(c.Kind) + ":" + c.Name }

// event is the decision on the call itself. A denial has no id, so that its repeats coalesce.
func (c *call) event(reason event.Reason) *event.Event {
	e := &event.Event{Operation: event.Call, Resource: c.resource(), Reason: reason, Version: uint32(len(c.labels) + 1)}
	if rule := c.ruling.Rule; rule != nil {
		e.Operation, e.Capability, e.Server, e.Recipient = rule.Operation, rule.Name, rule.Server, rule.Recipient
		e.Requested = rule.Scope(c.Args)
	}
	if reason == event.Granted {
		e.Request, e.Resolved = c.id, c.ruling.Rule.Scope(c.ruling.Args)
	} else {
		e.Ran = event.RanNo
	}
	if bytes.Equal(e.Requested, e.Resolved) {
		e.Requested = nil
	}
	return e
}

// outcome is a later step of a call that was granted.
func (c *call) outcome(operation event.Operation, reason event.Reason) *event.Event {
	return &event.Event{
		Operation: operation, Resource: c.resource(), Reason: reason, Request: c.id,
		Capability: c.ruling.Rule.Name, Server: c.ruling.Rule.Server, Version: uint32(len(c.h.currentLabels()) + 1),
	}
}

func (h *harness) log(t *task, e *event.Event, now bool) bool {
	e.Time = time.Now()
	return h.daemon.report(&link.Report{Task: t.id, Event: e}, now)
}

// deny refuses a call that has not been sent.
func (c *call) deny(reason event.Reason, text string) *client.Refusal {
	c.log(c.event(reason), true)
	return c.h.refusal(c.agent.task, reason, event.RanNo, text)
}

// withhold refuses a call that may have been.
func (c *call) withhold(reason event.Reason, ran event.Ran, text string) *client.Refusal {
	e := c.outcome(event.Release, reason)
	e.Ran = ran
	c.log(e, true)
	return c.h.refusal(c.agent.task, reason, ran, text)
}

// refuse turns away what could not be read as a call.
func (h *harness) refuse(t *task, reason event.Reason, text string) *client.Refusal {
	refusal := h.refusal(t, reason, event.RanNo, text)
	h.log(t, &event.Event{Operation: event.Call, Resource: "request", Reason: reason, Version: refusal.Version, Ran: event.RanNo}, true)
	return refusal
}

func (h *harness) refusal(t *task, reason event.Reason, ran event.Ran, text string) *client.Refusal {
	labels := h.currentLabels()
	return &client.Refusal{Message: text, Reason: reason, State: t.state(labels), Version: uint32(len(labels) + 1), Ran: ran}
}

// state names the task's state. A sub-task with none of its own is in its parent's.
func (t *task) state(labels []string) string {
	name := t.template.Ratchet.State(labels).Name
	if name == ratchet.Baseline && t.parent != nil {
		return t.parent.state(labels)
	}
	return name
}

func sizeOf(object rawjson.Object) (size uint64) {
	for _, member := range object {
		size += uint64(len(member.Name) + len(member.Value) + len(`"":,`))
	}
	return size + 1
}
