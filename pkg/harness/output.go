package harness

import (
	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/rawjson"
)

// store is the trusted adapter. The ruling has checked each field and respelled it.
func (c *call) store() (mcp.Message, *client.Refusal) {
	var stored answer
	err := c.spend(1)
	if err == nil {
		result := &link.Result{Rule: c.ruling.Rule.Name, Value: c.ruling.Args.Value()}
		stored, err = c.h.daemon.ask(c.ctx, &link.Report{Task: c.agent.id, Store: result})
	}
	if err != nil {
		return mcp.Message{}, c.deny(event.Unacknowledged, "the result could not be stored: "+err.Error())
	}
	e := c.event(event.Granted)
	e.Outcome = "result:" + stored.text
	c.log(e, true)
	receipt := rawjson.Object{{Name: policy.ResultID, Value: rawjson.Quote(stored.text)}}.Value()
	return mcp.Message{Body: mcp.TextResult(receipt).With("structuredContent", receipt)}, nil
}

// fetchOutput returns an output tool's real arguments, made from a stored result.
func (c *call) fetchOutput() (rawjson.Object, error) {
	rule, root := c.ruling.Rule, c.agent.root()
	id := c.ruling.Args.Text(policy.ResultID)
	stored, err := c.h.daemon.ask(c.ctx, &link.Report{Task: c.agent.id, Fetch: &link.Result{Rule: rule.Output, ID: id[:min(len(id), 64)]}})
	if err != nil {
		return nil, &denial{event.UnknownResult, err.Error()}
	}
	return root.template.WithOutput(rule, root.principal, rawjson.Value(stored.text))
}
