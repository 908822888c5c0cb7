package harness

import (
	"context"
	"crypto/rand"
	"net/http"
	"strings"

	"github.com/papd/papd/pkg/mcp"
	"github.com/papd/papd/pkg/rawjson"
)

// questionPrefix begins the id of a question, which for a modern agent is a requestState.
const questionPrefix = "papd-question-"

// A pendingQuestion is a server's, put to an agent.
type pendingQuestion struct {
	task    *task
	answers chan mcp.Message
	// parked is the call that waits for a modern agent to come again.
	parked *conversation
}

// await shows a question to the agent under a new id, and waits for the answer.
func (cs *clients) await(ctx context.Context, q *pendingQuestion, show func(id string)) (mcp.Message, error) {
	id := questionPrefix + rand.Text()
	q.answers = make(chan mcp.Message, 1)
	cs.mu.Lock()
	if cs.asked == nil {
		cs.asked = map[string]*pendingQuestion{}
	}
	cs.asked[id] = q
	cs.mu.Unlock()
	defer cs.take(q.task, id)
	show(id)
	select {
	case answer := <-q.answers:
		return answer, nil
	case <-ctx.Done():
		return mcp.Message{}, ctx.Err()
	}
}

// take returns a task's question for one answer, or nil.
func (cs *clients) take(t *task, id string) *pendingQuestion {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	q := cs.asked[id]
	if q == nil || q.task != t {
		return nil
	}
	delete(cs.asked, id)
	return q
}

// askInStream asks an agent of a legacy revision.
func (t *turn) askInStream(ctx context.Context, m mcp.Message) (mcp.Message, error) {
	return t.h.clients.await(ctx, &pendingQuestion{task: t.task}, func(id string) {
		m.ID = rawjson.Quote(id)
		t.send(m)
	})
}

// A conversation is a modern agent's call that may span its requests: a legacy
// server asks in mid-call, and the agent can only be told to call again.
type conversation struct {
	messages chan mcp.Message // notifications, then a response
	cancel   context.CancelFunc
}

func (t *turn) converse(r *request) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.ctx))
	c := &conversation{make(chan mcp.Message), cancel}
	say := func(m mcp.Message) {
		select {
		case c.messages <- m:
		case <-ctx.Done():
		}
	}
	t.agent.notify = say
	t.agent.ask = func(ctx context.Context, m mcp.Message) (mcp.Message, error) {
		answer, err := t.h.clients.await(ctx, &pendingQuestion{task: t.task, parked: c}, func(id string) {
			asked := rawjson.Object{{Name: "method", Value: rawjson.Quote(m.Method)}, {Name: "params", Value: m.Body.Value()}}
			say(mcp.Message{Body: rawjson.Object{
				{Name: "resultType", Value: rawjson.Quote("input_required")}, {Name: "requestState", Value: rawjson.Quote(id)},
				{Name: "inputRequests", Value: rawjson.Object{{Name: "question", Value: asked.Value()}}.Value()},
			}})
		})
		if err != nil {
			cancel() // nobody is left to hear the rest
		}
		return answer, err
	}
	go func() {
		defer cancel()
		say(t.outcome(r)(t.h.call(ctx, t.agent, r)))
	}()
	t.follow(c)
}

// follow relays a conversation up to its next response.
func (t *turn) follow(c *conversation) {
	for {
		select {
		case m := <-c.messages:
			if m.IsResponse() {
				t.finish(m)
				return
			}
			t.send(m)
		case <-t.ctx.Done():
			c.cancel()
			return
		}
	}
}

// resumeParked takes a request that answers a parked call's question, if it is one.
// Its own arguments count for nothing: those of the call were frozen.
func (t *turn) resumeParked() bool {
	id := t.message.Body.Text("requestState")
	if !strings.HasPrefix(id, questionPrefix) {
		return false
	}
	answer := t.message.Body.Object("inputResponses").Object("question")
	if answer == nil {
		t.reject(http.StatusOK, mcp.CodeInvalidParams, "inputResponses has no answer to the question")
	} else if q := t.h.clients.take(t.task, id); q == nil || q.parked == nil {
		t.reject(http.StatusOK, mcp.CodeInvalidParams, "the call that this requestState belongs to has ended; make it again")
	} else {
		q.answers <- mcp.Message{Body: answer}
		t.follow(q.parked)
	}
	return true
}
