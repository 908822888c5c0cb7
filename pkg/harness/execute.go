package harness

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/rawjson"
	"github.com/papd/papd/pkg/strictyaml"
	"github.com/papd/papd/pkg/upstream"
)

const (
	// questionWait is how long an agent has for a server's question.
	questionWait = 10 * time.Minute
	// maxRounds bounds how often a call is made again, for an agent that can't do that itself.
	maxRounds = 16
	// maxHeld bounds the progress and log lines that wait with a response. More are dropped.
	maxHeld, maxHeldBytes = 256, 16 << 10
)

// A question is something that a server can ask of an agent.
type question struct {
	method, capability string
	extra              policy.Extras
	options            []string // the capability's parts that are passed on
}

var questions = []question{
	{"sampling/createMessage", "sampling", policy.Sampling, []string{"context", "tools"}},
	{"elicitation/create", "elicitation", policy.Elicitation, []string{"form", "url"}},
	{"roots/list", "roots", policy.Roots, nil},
}

// capabilitiesOf returns those of the declared capabilities that extras allow, or
// with none declared all. They are built afresh, so as to carry no data.
func capabilitiesOf(extras policy.Extras, declared *rawjson.Object) (capabilities rawjson.Object) {
	for _, q := range questions {
		if extras&q.extra == 0 || declared != nil && declared.Get(q.capability) == nil {
			continue
		}
		var options rawjson.Object
		for _, option := range q.options {
			if declared != nil && declared.Object(q.capability).Get(option) != nil {
				options = options.With(option, rawjson.Value("{}"))
			}
		}
		capabilities = capabilities.With(q.capability, options.Value())
	}
	return capabilities
}

// logLevels are in rising order.
var logLevels = []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// A heldMessage is progress or a log line that waits for the call's labels.
type heldMessage struct {
	mcp.Message
	shared bool
}

// execute sends the call, and returns the server's last word on it.
func (c *call) execute(conn *upstream.Conn, frozen *upstream.Request) (mcp.Message, error) {
	a := c.agent
	frozen.Capabilities, frozen.Progress = capabilitiesOf(c.ruling.Extras, &a.capabilities), a.progress != nil
	if a.notify != nil {
		frozen.Notify = c.notified
	}
	if c.ruling.Extras&policy.Logging != 0 {
		frozen.LogLevel = a.logLevel
	}
	frozen.Ask = func(m mcp.Message, shared bool) mcp.Message {
		answer, err := c.relay(m, shared)
		if err != nil {
			return mcp.Failure(mcp.CodeInvalidRequest, "papd: "+err.Error(), nil)
		}
		return answer
	}
	for range maxRounds {
		reply, err := c.server.Do(c.ctx, conn, frozen)
		if err != nil || !reply.NeedsInput() {
			return reply, err
		}
		asked, err := c.questionsIn(reply)
		if err != nil || a.era == upstream.ModernEra && c.ruling.Extras&policy.Questions != 0 {
			return reply, err
		}
		// This agent knows nothing of calling again.
		var answers rawjson.Object
		for _, q := range asked {
			answer, err := c.relay(q.Message, false)
			if err != nil {
				return reply, err
			} else if answer.IsError {
				return reply, errors.New("the agent did not answer the server's question")
			}
			answers = answers.With(q.key, answer.Body.Value())
		}
		frozen.Params = frozen.Params.With("inputResponses", answers.Value()).With("requestState", reply.Body.Get("requestState"))
	}
	return mcp.Message{}, errors.New("the server keeps asking for input")
}

type keyedQuestion struct {
	key string
	mcp.Message
}

// questionsIn returns what a response asks for, if the rule allows it all.
func (c *call) questionsIn(reply mcp.Message) (asked []keyedQuestion, err error) {
	var requests rawjson.Object
	if text := reply.Body.Get("inputRequests"); text != nil && string(text) != "null" {
		if requests, err = rawjson.Parse(text); err != nil {
			return nil, errors.New("the server's questions are malformed")
		}
	}
	for _, member := range requests {
		fields, _ := rawjson.Parse(member.Value)
		m := mcp.Message{Method: fields.Text("method"), Body: fields.Object("params")}
		if _, err := c.mayAsk(m.Method); err != nil {
			return nil, err
		}
		asked = append(asked, keyedQuestion{member.Name, m})
	}
	return asked, nil
}

// mayAsk refuses and logs a question that the rule doesn't allow.
func (c *call) mayAsk(method string) (question, error) {
	at := slices.IndexFunc(questions, func(q question) bool { return q.method == method })
	if at < 0 { // its name is the server's text, and stays here
		return question{}, c.logQuestion("unknown", &denial{event.NotGranted, "the server asked the agent for something that papd does not know"})
	}
	q := questions[at]
	if c.ruling.Extras&q.extra == 0 {
		return q, c.logQuestion(method, &denial{event.NotGranted, c.ruling.Rule.Name + " does not allow " + q.capability})
	}
	return q, nil
}

// logQuestion logs a question, and returns its denial if it has one.
func (c *call) logQuestion(method string, d *denial) error {
	e := c.outcome(event.Ask, event.Granted)
	if e.Outcome = method; d == nil {
		c.log(e, false)
		return nil
	}
	e.Reason = d.reason
	c.log(e, true)
	return d
}

// relay puts a server's question to the agent. A question can hold protected data,
// and can't wait to be classified, so it meets every label that it could have. The
// answer is data going out, so the rule must outlast those.
func (c *call) relay(m mcp.Message, shared bool) (mcp.Message, error) {
	q, err := c.mayAsk(m.Method)
	if err != nil {
		return m, err
	}
	if c.agent.ask == nil || c.agent.capabilities.Get(q.capability) == nil {
		return m, c.logQuestion(m.Method, &denial{event.NotGranted, "the agent has not declared the capability " + strictyaml.Quote(q.capability)})
	}
	labels := possibleLabels(c.ruling.Labels, c.ruling.LabelIf)
	c.h.mu.Lock()
	if shared {
		labels = append(labels, c.server.asked...)
	}
	survives := c.survives(slices.Concat(c.h.labels, labels))
	c.h.mu.Unlock()
	if !survives {
		return m, c.logQuestion(m.Method, &denial{event.Ratcheted, "the question could hold data whose label removes " + c.ruling.Rule.Name})
	}
	for _, label := range labels {
		if err := c.meet(label, "a question of the server "+c.server.Name); err != nil {
			return m, c.logQuestion(m.Method, &denial{event.Unacknowledged, err.Error()})
		}
	}
	_ = c.logQuestion(m.Method, nil)
	ctx, cancel := context.WithTimeout(c.ctx, questionWait)
	defer cancel()
	answer, err := c.agent.ask(ctx, m)
	// A fence cancels before anything is released, so a later answer is seen to be late.
	if err != nil || c.ctx.Err() != nil {
		return m, errors.New("the agent did not answer the server's question")
	}
	return answer, nil
}

// notified passes on progress or a log line, or holds it with the response.
func (c *call) notified(m mcp.Message, shared bool) {
	if m.Method == mcp.Progress {
		m.Body = m.Body.With("progressToken", c.agent.progress)
	} else if slices.Index(logLevels, m.Body.Text("level")) < slices.Index(logLevels, c.agent.logLevel) {
		return
	}
	if c.h.areAcknowledged(possibleLabels(c.ruling.Labels, c.ruling.LabelIf)) {
		c.pass(heldMessage{m, shared})
	} else if text := m.Body.Value(); len(c.held) < maxHeld && len(text) <= maxHeldBytes {
		c.held = append(c.held, heldMessage{m, shared})
	}
}

// pass drops a line from a shared channel if it may be about a labelled call.
func (c *call) pass(m heldMessage) {
	c.h.mu.Lock()
	asked := c.server.asked
	c.h.mu.Unlock()
	if !m.shared || c.h.areAcknowledged(asked) {
		c.agent.notify(m.Message)
	}
}
