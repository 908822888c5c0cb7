package policy

import (
	"cmp"
	"net/netip"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/ratchet"
)

// An AddressRule is a rule that needs no lookup.
type AddressRule struct {
	Prefix netip.Prefix // ::1/128 for host://
	Grant
}

// AddressRules returns the rules and exceptions for literal addresses, ranges
// and host://, with reserved addresses taken out of wide ranges. They may
// overlap: bits add up, and an exception beats them all.
func (t *Template) AddressRules() []AddressRule {
	rules := make([]AddressRule, 0, t.rules.size)
	for from := t; from != nil; from = from.parent {
		for _, p := range from.rules.prefixes {
			for _, r := range from.rules.addresses[p].rules {
				if g, holds := t.inherit(from, r.Grant); holds {
					rules = append(rules, AddressRule{p, g})
				}
			}
		}
	}
	return rules
}

// inherit returns a rule of from, which is t or an ancestor, as it holds in t. An
// ancestor grants nothing, but its exceptions, labels and depth all apply.
func (t *Template) inherit(from *Template, g Grant) (_ Grant, holds bool) {
	if from.parent != nil {
		g.Gates, g.NameGates = g.Gates<<len(from.parent.Gates), g.NameGates<<len(from.parent.Gates)
	}
	if from == t {
		return g, true
	}
	return g.conditions()
}

// Lookup decides whether a task may resolve name, which is in lower case with
// no trailing dot, and otherwise as the task sent it. The reason is Granted, WouldDeny,
// Unlisted, DenyRule, Quiet or Ratcheted. The bits are those of the rules that
// open something for name, live or not.
func (t *Template) Lookup(name string, live ratchet.Bits) (ratchet.Bits, event.Reason) {
	if !wellFormed(name) {
		return 0, event.Unlisted
	}
	var sum entry
	var found [8]*entry
	for from := t; from != nil; from = from.parent {
		for _, e := range from.rules.appendNamed(found[:0], pattern{domain: name}) {
			if from == t {
				sum.bits |= e.bits
			}
			sum.refusal = stronger(sum.refusal, e.refusal)
			sum.partial = sum.partial || e.partial
			sum.background = sum.background || e.background
		}
	}
	if sum.refusal != "" {
		return 0, sum.refusal
	}
	if sum.partial { // the lookup stands only if some port does
		sum.bits = 0
		for _, g := range flatten(grantsOf(t.nameRules(name))) {
			if sum.refusal = stronger(sum.refusal, g.Refusal); g.Refusal == "" {
				sum.bits |= g.bits() &^ t.Observed
			}
		}
	}
	switch {
	case sum.bits&live != 0:
		return sum.bits, event.Granted
	case sum.bits != 0:
		return sum.bits, event.Ratcheted
	case sum.background:
		return 0, cmp.Or(sum.refusal, event.Quiet)
	case t.Observed&live != 0:
		return t.Observed, event.WouldDeny
	case t.Observed != 0:
		return t.Observed, event.Ratcheted
	}
	return 0, cmp.Or(sum.refusal, event.Unlisted)
}

// Grants returns what resolving name to addr opens, whether live or not, as
// sorted and disjoint port ranges without those that an exception names. own
// says that addr is one of the host's. The reason is Granted, or says why
// nothing opens: PrivateAddress, ForbiddenAddress, or what Lookup would.
func (t *Template) Grants(name string, addr netip.Addr, own bool) ([]Grant, event.Reason) {
	if _, reason := t.Lookup(name, t.Ratchet.All); !reason.Allows() {
		return nil, reason
	}
	class := classify(single(plainAddress(addr)))
	if own || class > private {
		return nil, event.ForbiddenAddress
	}
	rules := t.nameRules(name)
	for i, r := range rules {
		if class == private && !r.from.AllowPrivate {
			rules[i].Grant, _ = r.conditions()
		}
	}
	var grants []Grant
	var opens ratchet.Bits
	for _, g := range flatten(grantsOf(rules)) {
		if g.Refusal != "" && t.Observed != 0 {
			grants = append(grants, Grant{Protocol: g.Protocol, Ports: g.Ports, Marks: Unobserved})
		} else if g.Refusal == "" {
			grants, opens = append(grants, g), opens|g.bits()
		}
	}
	if opens == 0 {
		return nil, event.PrivateAddress
	}
	if t.parent != nil {
		inherited, _ := t.parent.Grants(name, addr, own)
		grants = deepen(grants, inherited)
	}
	return grants, event.Granted
}

// deepen moves a sub-task's grants to the name depth on the ports where its
// parent's TLS hello would be checked. Otherwise a sub-task could shed the
// check by leaving the parent's TLS rule out.
func deepen(grants, inherited []Grant) []Grant {
	for _, g := range inherited {
		if g.Name != 0 {
			grants = append(grants, Grant{Protocol: g.Protocol, Ports: g.Ports, Refusal: mark})
		}
	}
	var deep []Grant
	for _, g := range flatten(grants) {
		if g.Refusal == mark {
			g.Address, g.Name, g.Refusal = 0, g.bits(), ""
		}
		if _, imposes := g.conditions(); imposes || g.bits() != 0 {
			deep = appendJoined(deep, g)
		}
	}
	return deep
}

// nameRules returns the rules and exceptions that match name.
func (t *Template) nameRules(name string) []rule {
	if !wellFormed(name) {
		return nil
	}
	return t.withObserved(t.collect(func(x *index) []*entry { return x.appendNamed(nil, pattern{domain: name}) }))
}

// collect returns the rules that find gives for t, and what t inherits of those
// that it gives for t's ancestors.
func (t *Template) collect(find func(*index) []*entry) []rule {
	var rules []rule
	for from := t; from != nil; from = from.parent {
		for _, e := range find(from.rules) {
			for _, r := range e.rules {
				if g, holds := t.inherit(from, r.Grant); holds {
					rules = append(rules, rule{g, r.from})
				}
			}
		}
	}
	return rules
}

func grantsOf(rules []rule) []Grant {
	grants := make([]Grant, len(rules))
	for i, r := range rules {
		grants[i] = r.Grant
	}
	return grants
}
