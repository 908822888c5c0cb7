package bench

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

var historyEvents = flag.Int("events", 10_000_000, "how many events the log benchmarks read")

// A history is a month of a busy host: tasks of about 100 events each, eight at
// a time, for 1,000 people and from 10 templates.
const (
	historyPeople    = 1000
	historyTemplates = 10
	historyAtOnce    = 8
	historySpan      = 30 * 24 * time.Hour
)

// historyTemplate is the text of each template. Nothing uses "spare" or "purge".
const historyTemplate = `
egress:
  model:    {to: [api.model.example]}
  packages: {to: ["*.packages.example"]}
  spare:    {to: [spare.example]}
tools:
  get_report: {server: ledger, operation: read, label: protected}
  open_case:  {server: ledger, operation: create}
  purge:      {server: ledger, operation: delete}
ratchet:
  restricted: {after: [protected], keep: [model, get_report, open_case]}
`

func historyTask(n int) string         { return fmt.Sprintf("%.6x", sha256.Sum256(fmt.Append(nil, n))) }
func historyPerson(n int) string       { return fmt.Sprintf("user:u%04d", n%historyPeople) }
func historyTemplateName(n int) string { return fmt.Sprint("job", n%historyTemplates) }

// writeHistory writes so many events to the log in dir, the same each time but
// for their dates, which end now. It returns how many tasks they started.
func writeHistory(b testing.TB, dir string, events int) (tasks int) {
	log, err := activity.Open(dir)
	lab.Check(b, err)
	random, began := rand.New(rand.NewPCG(5, 5)), time.Now().Add(-historySpan)
	var running [historyAtOnce]pastTask
	for i := range events {
		task := &running[random.IntN(len(running))]
		var e event.Event
		if task.left == 0 {
			e = task.start(tasks, random)
			tasks++
		} else {
			e = task.step(random)
		}
		e.Time = began.Add(historySpan / time.Duration(events) * time.Duration(i))
		// Committed, so that tasks alternate line by line, which is the worst for an index.
		if err := log.Commit(e); err != nil {
			b.Fatal(err)
		}
	}
	lab.Check(b, log.Close())
	return tasks
}

// A pastTask makes one task's events.
type pastTask struct {
	always event.Event
	left   int
}

func (t *pastTask) start(n int, random *rand.Rand) event.Event {
	template := historyTemplateName(n)
	t.left = 50 + random.IntN(100)
	t.always = event.Event{
		Task: historyTask(n), Template: template, Principal: historyPerson(random.IntN(historyPeople)), Actor: "/usr/bin/agent",
		Policy: fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(template))), State: "baseline", Version: 1,
	}
	return t.event(event.Engine, event.Start, "task:"+t.always.Task, event.Dispatched)
}

func (t *pastTask) step(random *rand.Rand) (e event.Event) {
	t.left--
	switch kind := random.IntN(100); {
	case t.left == 0:
		e = t.event(event.Engine, event.End, "task:"+t.always.Task, event.Exited)
		e.Outcome, e.Bytes = fmt.Sprint("status ", kind/95), event.Bytes{Sent: random.Uint64N(1 << 20), Received: random.Uint64N(1 << 26)}
	case t.left == 20:
		t.always.State, t.always.Version = "restricted", 2
		e = t.event(event.Ratchet, event.Transition, "protected", event.Labelled)
		e.Labels, e.Removed, e.Outcome = []string{"protected"}, []string{"packages", "spare", "purge"}, "closed 0"
	case kind < 3:
		e = t.traffic(random, fmt.Sprintf("cdn%d.unlisted.example", random.IntN(20)), "", event.Unlisted)
	case kind < 25 && t.always.Version == 1:
		e = t.traffic(random, fmt.Sprintf("mirror%d.packages.example", random.IntN(3)), "packages", event.Granted)
	case kind < 5:
		e = t.traffic(random, "mirror0.packages.example", "packages", event.Ratcheted)
	case kind < 70:
		e = t.traffic(random, "api.model.example", "model", event.Granted)
	default:
		tool, operation := "open_case", event.Create
		if t.always.Version > 1 {
			tool, operation = "get_report", event.Read
		}
		e = t.event(event.Harness, operation, "tool:"+tool, event.Granted)
		e.Capability, e.Server, e.Request, e.Records = tool, "ledger", fmt.Sprintf("%016x", random.Uint64()), 1+random.Uint64N(50)
	}
	return e
}

// traffic is a lookup of host, or if that is allowed maybe a connection to it.
func (t *pastTask) traffic(random *rand.Rand, host, capability string, reason event.Reason) event.Event {
	e := t.event(event.DNS, event.Resolve, host, reason)
	if reason != event.Granted {
		e.Decision = event.Deny
	} else if random.IntN(2) == 0 {
		e = t.event(event.Network, event.Connect, "tls://"+host+":443", reason)
		e.Address = fmt.Sprint("203.0.113.", 1+random.IntN(200))
	}
	e.Host, e.Capability, e.Process = host, capability, event.Process{PID: 1000 + random.Uint32N(60000), Name: "agent"}
	return e
}

func (t *pastTask) event(component event.Component, operation event.Operation, resource string, reason event.Reason) event.Event {
	e := t.always
	e.Component, e.Operation, e.Resource, e.Decision, e.Reason = component, operation, resource, event.Allow, reason
	return e
}
