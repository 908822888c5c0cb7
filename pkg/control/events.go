package control

import (
	"cmp"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/papd/papd/pkg/egress"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/ratchet"
	"github.com/papd/papd/pkg/state"
)

// eventOf starts an event with what is always said of its task.
func eventOf(t *state.Task) event.Event {
	return event.Event{
		Task: t.ID, Graph: t.Graph, Template: t.Template, Policy: t.Policy, Principal: t.Principal, Actor: t.Actor, Mode: t.Mode,
		Component: event.Engine, Resource: "task:" + t.ID, Decision: event.Allow,
	}
}

func (t *task) event(component event.Component, operation event.Operation, resource string, reason event.Reason, version uint32) event.Event {
	e := eventOf(&t.Task)
	e.Component, e.Operation, e.Resource, e.Reason = component, operation, resource, reason
	e.State, e.Version = t.stateAt(version), version
	return e
}

func (t *task) lifeEvent(operation event.Operation, reason event.Reason) event.Event {
	return t.event(event.Engine, operation, "task:"+t.ID, reason, t.version())
}

// decided logs one of the kernel's decisions.
func (t *task) decided(decision egress.Decision) {
	if decision.Gates != 0 {
		t.held(decision.Gates, resourceOf(&decision))
		return
	} else if decision.Operation == event.Lose {
		cmp.Or(t.helps, t).kernel.Logged(decision.Lost)
		t.recordLoss(decision.Lost, event.Overflow)
		return
	}
	e := t.event(event.Network, decision.Operation, resourceOf(&decision), decision.Reason, decision.Version)
	e.Time, e.Process, e.Capability = decision.Time, decision.Process, t.capability(decision.Grant)
	if decision.Operation != event.Socket {
		e.Host, e.Address = decision.Host, decision.Peer.Addr().String()
	}
	if policy.StandIns.Contains(decision.Peer.Addr()) {
		e.Address = ""
	}
	t.record(e)
}

// record logs a decision on traffic, a lookup or a call.
func (t *task) record(e event.Event) {
	if e.Operation == event.Close && e.Reason == event.Ratcheted {
		t.daemon.metrics.countClosed(t)
	}
	if !e.Reason.Allows() {
		e.Decision = event.Deny
		if t.helps == nil {
			t.denials.add(&e)
		} else if t.Actor == event.RequestHarness { // the task sees only a failure
			t.helps.denials.add(&e)
		}
	}
	cmp.Or(t.helps, t).kernel.Logged(1)
	t.daemon.log.Record(e)
}

func (t *task) recordLoss(count uint64, reason event.Reason) {
	e := t.lifeEvent(event.Lose, reason)
	e.Time, e.Count, e.Decision = time.Now(), count, event.Deny
	t.daemon.metrics.lost.Add(count)
	t.daemon.log.Record(e)
}

// capability names the first of bits that is live, or else the first.
func (t *task) capability(bits ratchet.Bits) string {
	if live := bits & t.kernel.Live(); live != 0 {
		bits = live
	}
	bits &^= t.template.Observed
	return strings.Join(t.template.Names(bits&-bits), "")
}

// resourceOf spells what was attempted as a template would.
func resourceOf(d *egress.Decision) string {
	port := strconv.Itoa(int(d.Peer.Port()))
	scheme, host := d.Protocol.String(), d.Host
	switch {
	case d.Operation == event.Socket:
		return "ip-protocol:" + strconv.Itoa(int(d.Protocol))
	case d.Operation == event.Accept:
		return "listen:" + port + "/" + scheme
	case d.Peer.Addr().IsLoopback():
		return string(policy.SchemeHost) + "://" + port
	case d.TLS:
		scheme = string(policy.SchemeTLS)
	}
	if _, err := netip.ParseAddr(host); host == "" || err == nil {
		host = d.Peer.Addr().String()
	}
	return scheme + "://" + net.JoinHostPort(host, port)
}
