package review

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
)

const (
	maxDenials = 50_000
	// maxNewDenials is one run's share, so that a flood of names can't crowd out others.
	maxNewDenials = 256
	maxResource   = 300 // bytes
)

// A denial is something that runs asked for and the template lacks.
type denial struct {
	denialKey
	tally
	reason event.Reason
	// byLookup is set while it is known only by name, so that its port is a guess.
	byLookup bool
}

type denialKey struct {
	// resource is spelled as a destination, if one would allow it.
	resource string
	// bar says why it is never proposed, if that is so.
	bar string
	// call is the reason for which the harness refused.
	call     event.Reason
	observed bool
}

// ruleReasons are those for which a wider rule would have let a call through.
var ruleReasons = []event.Reason{event.Unlisted, event.BadArguments, event.Condition, event.OutsideWindow, event.MaxCalls, event.NotGranted}

// denied returns a denial's tally, or false if there is no room for it.
func (v *Review) denied(run *run, r *record, role role) (_ []*tally, fits bool) {
	reason := event.Reason(r.reason)
	if reason == event.Quiet || reason == event.SearchDomain || reason == event.Expired {
		return nil, true
	}
	key := v.classify(r, role)
	d := v.denials[key]
	if d == nil {
		if len(v.denials) == maxDenials || run.denials == maxNewDenials {
			return nil, false
		}
		d = &denial{denialKey: key, tally: tally{bySuccess: key.observed}, reason: reason, byLookup: true}
		v.denials[key] = d
		run.denials++
	}
	d.byLookup = d.byLookup && r.is(event.Resolve)
	return []*tally{&d.tally}, true
}

func (v *Review) classify(r *record, role role) denialKey {
	reason := event.Reason(r.reason)
	key := denialKey{resource: clip(r.resource), observed: reason == event.WouldDeny}
	kind, name, isCall := callOf(r)
	to, hasRemedy := v.template.Remedy(string(r.resource), reason)
	if r.method != nil {
		key.resource = clip(slices.Concat(r.method, []byte(" "), r.resource))
		key.call, hasRemedy = reason, (reason == event.WrongMethod || reason == event.WrongPath) && isPlain(key.resource)
	} else if string(r.component) == string(event.Harness) {
		key.call, hasRemedy = reason, isCall && slices.Contains(ruleReasons, reason) && isPlain(name)
	} else if hasRemedy = hasRemedy && (!r.is(event.Resolve) || to.Name == key.resource); hasRemedy {
		key.resource = to.String() // a lookup is never of a URL, whatever a task spells
	}
	address, _ := netip.ParseAddr(string(r.address))
	switch {
	case role == widened:
		key.bar = "--allow granted it, and the template does not"
	case reason == event.Ratcheted:
		key.bar = "the ratchet had removed it"
	case r.version > 1:
		key.bar = "it was asked for after a transition"
	case reason == event.DenyRule, isCall && v.template.Excepts(kind, name):
		key.bar = "a deny rule names it"
	case reason == event.PrivateAddress, reason == event.ForbiddenAddress, isInternal(to), address.IsValid() && !policy.IsPublic(address):
		key.bar = "it is private, loopback or link-local"
	case !hasRemedy:
		key.bar = "there is no one rule that would allow it"
	case role == subTask:
		key.bar = "it was a sub-task's, which can't be wider than its parent"
	}
	return key
}

// isPlain is false of a name that, copied into a rule, would be a pattern or not what it seems.
func isPlain(name string) bool { return !strings.Contains(name, "*") && activity.Inert(name) == name }

// isInternal is true of an address, or a name, that the internet doesn't have.
func isInternal(to policy.Destination) bool {
	if to.Name == "" {
		return to.Prefix.IsValid() && !policy.IsPublic(to.Prefix.Addr())
	}
	top := to.Name[strings.LastIndexByte(to.Name, '.')+1:]
	return slices.Contains([]string{to.Name, "arpa", "internal", "local", "localdomain"}, top)
}

// clip bounds a text that a task chose.
func clip(text []byte) string {
	if len(text) > maxResource {
		return strings.ToValidUTF8(string(text[:maxResource]), "") + "…"
	}
	return string(text)
}

// barRetries finds the names that a resolver made by appending a search domain to
// a name that was refused in as many runs.
func (v *Review) barRetries() {
	runs := map[string]int{}
	for _, d := range v.denials {
		name := strings.TrimSuffix(strings.TrimPrefix(d.resource, "tls://"), ":443")
		runs[name] += d.total()
	}
	for _, d := range v.denials {
		for at, c := range d.resource {
			if c == '.' && d.bar == "" && d.byLookup && runs[d.resource[:at]] >= d.total() {
				d.bar = "it is " + d.resource[:at] + " with what may be a search domain"
			}
		}
	}
}
