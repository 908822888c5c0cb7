package policy

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/ratchet"
)

// A Connection is a TCP connection or a UDP datagram that a task attempts. It
// is not to port 53, which always goes to papd's DNS.
type Connection struct {
	Protocol Protocol
	// Name, if set, is first resolved to Address. With a Name and no Address,
	// it resolves to a public address that no address rule covers.
	Name    string
	Address netip.Addr
	Own     bool // Address is one of the host's
	Port    uint16
	Hello   Hello
	// Resolved holds the answers that the task got earlier, in any state.
	Resolved []Resolution
}

// A Resolution is one address in the answer to a lookup.
type Resolution struct {
	Name    string
	Address netip.Addr
}

// A Hello is what a TCP connection sends first.
type Hello struct {
	TLS        bool // it is a TLS hello
	ServerName string
	ECH        bool
}

// A Verdict is the outcome of a Connection.
type Verdict struct {
	Reason event.Reason
	// AtLookup says that the name got no address, so nothing was attempted.
	AtLookup bool
	// Bits holds the live capabilities that grant the connection or, if it is
	// denied, those whose rules came nearest.
	Bits ratchet.Bits
	// Rule is the rule or exception that decided, if one did.
	Rule *Destination
	// Mediated says that the harness decides each request on the connection.
	Mediated bool
	// Labels are those that the task meets before the connection opens.
	Labels []string
}

// Explain is the model of what the resolver and the kernel do with c, for a
// task whose live capabilities are live.
func (t *Template) Explain(c Connection, live ratchet.Bits) Verdict {
	c.Address = plainAddress(c.Address)
	var rules []rule
	switch {
	case c.Address.IsLoopback():
		rules = t.addressRules(hostLoopback)
	case c.Address.IsValid():
		rules = t.addressRules(single(c.Address))
	case c.Name != "":
		c.Address = AnyPublic
	}
	rules = c.applicable(rules)
	var static Grant
	for _, r := range rules {
		static.Address, static.Gates, static.Marks = static.Address|r.Address, static.Gates|r.Gates, static.Marks|r.Marks
		static.Refusal = stronger(static.Refusal, r.Refusal)
	}

	if c.Name != "" {
		bits, reason := t.Lookup(c.Name, live)
		if reason.Allows() {
			_, reason = t.Grants(c.Name, c.Address, c.Own)
		}
		if reason != event.Granted {
			bits &^= t.Observed
			return Verdict{Reason: reason, AtLookup: true, Bits: bits, Rule: blame(t.nameRules(c.Name), bits, reason)}
		}
		c.Resolved = append(slices.Clip(c.Resolved), Resolution{c.Name, c.Address})
	}
	learned := map[string]Grant{}
	for _, r := range c.Resolved {
		if plainAddress(r.Address) != c.Address {
			continue
		}
		grants, _ := t.Grants(r.Name, c.Address, c.Own)
		if i := slices.IndexFunc(grants, func(g Grant) bool { return g.covers(c.Protocol, c.Port) }); i >= 0 {
			learned[r.Name] = grants[i]
		}
		rules = append(rules, c.applicable(t.nameRules(r.Name))...)
	}

	gates, marks, open := static.Gates|learned[c.serverName()].NameGates, static.Marks, static.Address
	for _, g := range learned {
		gates, marks, open = gates|g.Gates, marks|g.Marks, open|g.bits()
	}
	if marks&Unobserved != 0 || c.Own {
		live, open = live&^t.Observed, open&^t.Observed
	}
	bits, reason := t.judge(c, static, learned, live)
	switch {
	case reason == event.Ratcheted && open == 0:
		bits, reason = 0, event.Unlisted
	case open&live&t.Observed != 0 && static.Refusal == "" && marks&Mediated == 0 && (reason != event.Granted || bits == t.Observed):
		bits, reason = t.Observed, event.WouldDeny
	}
	v := Verdict{Reason: reason, Bits: bits &^ t.Observed, Rule: blame(rules, bits&^t.Observed, reason), Mediated: marks&Mediated != 0}
	if reason.Allows() {
		v.Labels = t.GateLabels(gates)
	}
	return v
}

func (c Connection) serverName() string { return strings.Map(lowerASCII, c.Hello.ServerName) }

// judge is the kernel's verdict, given the sum of the address rules for c and
// the grants of the names that the task resolved to its address.
func (t *Template) judge(c Connection, static Grant, learned map[string]Grant, live ratchet.Bits) (ratchet.Bits, event.Reason) {
	bits, checked := static.Address, false
	for _, g := range learned {
		bits |= g.bits()
		checked = checked || g.Name != 0
	}
	switch {
	case static.Refusal != "":
		return 0, static.Refusal
	case bits == 0 && c.Address.IsLoopback():
		return 0, event.Loopback
	case bits == 0:
		return 0, event.Unlisted
	case bits&live == 0:
		return bits, event.Ratcheted
	case !checked:
		return bits & live, event.Granted
	case !c.Hello.TLS:
		return bits, event.BadHello
	case c.Hello.ServerName == "":
		return bits, event.NoServerName
	}
	named, ok := learned[c.serverName()]
	if !ok {
		return bits, event.ServerName
	}
	bits = static.Address | named.bits()
	switch {
	case bits&live == 0:
		return bits, event.Ratcheted
	case !c.Hello.ECH:
		return bits & live, event.Granted
	case bits&live&t.ECH == 0:
		return bits, event.ECH
	}
	return bits & live & t.ECH, event.Granted
}

func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r + 'a' - 'A'
	}
	return r
}

func (t *Template) addressRules(p netip.Prefix) []rule {
	return t.collect(func(x *index) []*entry { return x.appendContaining(nil, p) })
}

func (c Connection) applicable(rules []rule) []rule {
	return slices.DeleteFunc(rules, func(r rule) bool { return !r.covers(c.Protocol, c.Port) })
}

// blame picks the rule to show for a verdict. A port that an exception took
// from a name is merely Unlisted to the kernel, but the exception is the cause.
func blame(rules []rule, bits ratchet.Bits, reason event.Reason) *Destination {
	for _, r := range rules {
		if r.bits()&bits != 0 || r.Refusal == reason || r.Refusal != "" && reason == event.Unlisted {
			return r.from
		}
	}
	return nil
}
