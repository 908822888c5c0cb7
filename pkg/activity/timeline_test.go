package activity

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"github.com/papd/papd/pkg/event"
)

func TestTimelineAndSummary(t *testing.T) {
	at := func(milliseconds int64) time.Time { return time.Unix(2e9, milliseconds*1e6) }
	var text strings.Builder
	timeline, summary := Timeline{Out: &text, Task: "t"}, Summary{}
	for _, e := range []event.Event{
		{Time: at(0), Component: event.Engine, Operation: event.Start, Resource: "task:t", Reason: event.Dispatched},
		{Time: at(30), Component: event.Harness, Operation: event.Read, Resource: "tool:get"},
		{Time: at(20), Component: event.Network, Operation: event.Connect, Resource: "tls://a.test:443", Count: 3},
		{Time: at(40), Component: event.Ratchet, Operation: event.Transition, Resource: "protected", Reason: event.Labelled},
		{Time: at(50), Component: event.Harness, Operation: event.Release, Resource: "tool:get", Records: 120},
		{Time: at(9000), Task: "sub", Component: event.DNS, Operation: event.Resolve, Resource: "\x1b[2J", Decision: event.Deny, Reason: event.Unlisted},
		{Time: at(9001), Component: event.Harness, Operation: event.Delete, Resource: "tool:drop"},
	} {
		e.Task, e.Decision, e.Reason = cmp.Or(e.Task, "t"), cmp.Or(e.Decision, event.Allow), cmp.Or(e.Reason, event.Granted)
		e.Actor, e.Principal, e.Template, e.State, e.Version = "agent", "user:alice", "job", "baseline", 1
		summary.Add(&e)
		check(t, timeline.Add(&e))
	}
	if printed := strings.Count(text.String(), "\n"); printed != 6 {
		t.Errorf("%d lines were printed before the end, want all but the last two seconds'", printed)
	}
	check(t, timeline.Flush())
	want := `task t: agent for user:alice, template job, from 2033-05-18T03:33:20.000Z
   +0.000s   engine  allow start      task:t dispatched template=job principal=user:alice
   +0.020s   network allow connect    tls://a.test:443 granted count=3
   +0.030s   harness allow read       tool:get granted
   +0.040s > ratchet allow transition protected labelled state=baseline/1
   +0.050s   harness allow release    tool:get granted records=120
   +9.000s ! dns     deny  resolve    \x1b[2J unlisted sub-task=sub
   +9.001s   harness allow delete     tool:drop granted
ran          1x template:job
changed      1x tool:drop
read         1x tool:get records=120
reached      3x tls://a.test:443
denied       1x \x1b[2J
`
	if got := text.String() + summary.String(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
