package control

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/ratchet"
)

// maxLabels bounds a graph's labels, which its sub-tasks can invent.
const maxLabels = 1024

// A meeting is a label, and if a harness brought it, the call that it came from.
type meeting struct {
	link.Meeting
	// fenced is a harness that has fenced itself already.
	fenced *harness
}

func labelled(label string) meeting {
	return meeting{Meeting: link.Meeting{Label: strings.ToLower(label)}}
}

// ratchet makes the task's graph meet a label. Its success is the
// acknowledgement.
func (t *task) ratchet(m meeting) (*client.Transition, error) {
	start, label := time.Now(), m.Label
	t.graph.mu.Lock()
	defer t.graph.mu.Unlock()
	if t.ended != "" {
		return nil, conflict("task %s has ended", t.ID)
	}
	if !slices.Contains(t.graph.labels, label) {
		if err := t.checkLabel(label); err != nil {
			return nil, err
		}
	}
	transition, err := t.meet(m)
	if err != nil {
		return nil, err
	}
	if transition.Changed {
		t.daemon.metrics.transitions.Observe(time.Since(start).Seconds())
	}
	return transition, nil
}

// meet is the transition. It needs graph.mu. If it fails, the graph stays
// narrowed, and meeting the label again completes what is missing.
func (t *task) meet(m meeting) (*client.Transition, error) {
	g, label := t.graph, m.Label
	if !slices.Contains(g.labels, label) {
		// An operator's label is one that the root's template names, and always fits.
		if len(g.labels) >= maxLabels && !g.members[0].template.Ratchet.Knows(label) {
			return nil, overLimit("a task may meet %d labels", maxLabels)
		}
		g.labels, g.unacknowledged = append(g.labels, label), append(g.unacknowledged, label)
		// Ahead of the kernel, so that the next daemon can finish what this one
		// begins. A full disk delays no narrowing: see graph.resume.
		warn("record a transition", t.daemon.store.BeginLabel(t.rootID(), label))
	}
	defer g.openGates()
	if !slices.Contains(g.unacknowledged, label) {
		return &client.Transition{Task: t.describe()}, nil
	}

	err := fault("noted")

	// Every member and helper is narrowed before anything slower is done for any.
	all := g.all()
	cut := make([]int, len(all))
	for i, member := range all {
		cut[i] = member.kernel.Cut()
		member.narrow()
	}
	var closed int
	err = errors.Join(err, fault("narrowed"))
	for _, h := range g.harnesses {
		if h != nil && h != m.fenced {
			err = errors.Join(err, h.fence(g.labels))
		}
	}
	for i, member := range all {
		err = errors.Join(err, member.kernel.CutRevoked())
		cut[i] = member.kernel.Cut() - cut[i]
		closed += cut[i]
		if member.helps != nil {
			cut[0] += cut[i]
		}
	}
	err = errors.Join(err, fault("cut"))
	for i, member := range g.members {
		if err == nil && member.ended == "" {
			err = member.recordTransition(m, cut[i])
		}
	}
	if err = errors.Join(err, fault("logged")); err == nil {
		err = errors.Join(t.daemon.store.AddLabel(t.rootID(), label), fault("recorded"))
	}
	if err != nil {
		return nil, fmt.Errorf("the task is narrowed, but the transition is not acknowledged; repeat it: %w", err)
	}
	g.unacknowledged = slices.DeleteFunc(g.unacknowledged, func(pending string) bool { return pending == label })
	return &client.Transition{Task: t.describe(), Changed: true, Closed: closed}, nil
}

// narrow brings the kernel's word down to what the graph's labels leave.
func (t *task) narrow() {
	live := t.advance()
	t.kernel.Narrow(live, max(t.version(), t.kernel.Version()))
}

// advance catches up with the graph's labels, and returns the capabilities that
// they leave. The parent must have been narrowed already.
func (t *task) advance() ratchet.Bits {
	if t.helps != nil {
		t.states.Store(t.helps.states.Load())
		return t.reach()
	}
	labels := t.graph.labels
	var states []string
	if known := t.states.Load(); known != nil {
		states = slices.Clip(*known)
	}
	for version := len(states) + 1; version <= len(labels)+1; version++ {
		name := t.template.Ratchet.State(labels[:version-1]).Name
		if name == baseline && t.parent != nil {
			name = t.parent.stateAt(uint32(version))
		}
		states = append(states, name)
	}
	t.states.Store(&states)

	live := t.template.Ratchet.State(labels).Live
	if t.parent != nil {
		covered, _ := t.template.Within(t.parent.template.Template, t.parent.kernel.Live())
		live &= covered
	}
	return live
}

// liveAfter returns what labels leave the task, whatever the kernel says by now.
func (t *task) liveAfter(labels []string) ratchet.Bits {
	live := t.template.Ratchet.State(labels).Live
	if t.parent != nil {
		covered, _ := t.template.Within(t.parent.template.Template, t.parent.liveAfter(labels))
		live &= covered
	}
	return live
}

// recordTransition logs the same step whether it is the first try or a later one.
func (t *task) recordTransition(m meeting, closed int) error {
	t.kernel.CatchUp() // so that what came before is logged before
	labels, label := t.graph.labels, m.Label
	at := slices.Index(labels, label)
	e := t.event(event.Ratchet, event.Transition, label, event.Labelled, uint32(at+2))
	e.Labels, e.Removed = []string{label}, t.template.Names(t.liveAfter(labels[:at])&^t.liveAfter(labels[:at+1]))
	kept := t.template.LiveTools(labels[:at+1])
	for _, tool := range t.template.LiveTools(labels[:at]) {
		if !slices.Contains(kept, tool) {
			e.Removed = append(e.Removed, tool.Name)
		}
	}
	e.Outcome, e.Evidence, e.Request = "closed "+strconv.Itoa(closed), m.Evidence, m.Request
	e.TraceID, e.SpanID = m.TraceID, m.SpanID
	return t.daemon.log.Commit(e)
}
