package harness

import (
	"slices"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/mcp"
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
	c.markAnswered()

	found := c.classify(reply)
	for _, meeting := range found {
		if err := c.meet(meeting.Label, meeting.Evidence); err != nil {
			return mcp.Message{}, c.withhold(event.Unacknowledged, event.RanYes, err.Error())
		}
	}
	e := c.outcome(event.Release, event.Granted)
	e.Labels = labelsOf(found)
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
	found = declared(c.ruling.Labels, c.resource())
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

func declared(labels []string, resource string) (found []link.Meeting) {
	for _, label := range labels {
		found = append(found, link.Meeting{Label: label, Evidence: "declared for " + resource})
	}
	return found
}

// rulesSurvive reports whether labels leave every rule that granted the call.
func (c *call) rulesSurvive(labels []string) bool {
	for up, rule := range c.ruling.Chain {
		if !rule.KeptIn(c.agent.ancestor(up).template.Ratchet.State(labels)) {
			return false
		}
	}
	return true
}
