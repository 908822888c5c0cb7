package reference

import (
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/ratchet"
)

// Judge returns the reason that a task with the live capabilities gets for c,
// which must have an Address. It reads every rule each time.
func (p Policy) Judge(c policy.Connection, live ratchet.Bits) event.Reason {
	resolved := slices.Clone(c.Resolved)
	if c.Name != "" {
		if reason := p.Resolve(c.Name, c.Address, live); reason != event.Granted {
			return reason
		}
		resolved = append(resolved, policy.Resolution{Name: c.Name, Address: c.Address})
	}
	byAddress := func(r Rule) bool { return r.Prefix.Contains(c.Address) && r.hasPort(c.Protocol, c.Port) }
	if reason := p.exception(byAddress); reason != "" {
		return reason
	}

	// The generator's ranges are all public or all private, and a private one is explicit.
	static := p.granting(func(_ Capability, r Rule) bool { return byAddress(r) })
	all, checked := static, false
	byName := map[string]ratchet.Bits{}
	for _, answer := range resolved {
		if answer.Address == c.Address {
			bits, tls := p.opens(answer.Name, c.Address, c.Protocol, c.Port)
			byName[answer.Name] = bits
			all, checked = all|bits, checked || tls
		}
	}
	named := byName[strings.ToLower(c.Hello.ServerName)]
	withECH := p.granting(func(owner Capability, _ Rule) bool { return owner.AllowECH })
	switch {
	case all == 0:
		return event.Unlisted
	case all&live == 0:
		return event.Ratcheted
	case !checked:
		return event.Granted
	case !c.Hello.TLS:
		return event.BadHello
	case c.Hello.ServerName == "":
		return event.NoServerName
	case named == 0:
		return event.ServerName
	case (static|named)&live == 0:
		return event.Ratcheted
	case c.Hello.ECH && (static|named)&live&withECH == 0:
		return event.ECH
	}
	return event.Granted
}

// Resolve returns the reason that a task gets for looking name up, when the
// answer is addr.
func (p Policy) Resolve(name string, addr netip.Addr, live ratchet.Bits) event.Reason {
	if reason := p.exception(func(r Rule) bool { return r.Scheme == "" && r.hasName(name) }); reason != "" {
		return reason
	}
	var anywhere, here ratchet.Bits
	for _, protocol := range []policy.Protocol{policy.TCP, policy.UDP} {
		for _, port := range Ports() {
			bits, _ := p.opens(name, Addresses()[0], protocol, port)
			anywhere |= bits
			bits, _ = p.opens(name, addr, protocol, port)
			here |= bits
		}
	}
	refusal := p.exception(func(r Rule) bool { return r.hasName(name) })
	switch {
	case anywhere == 0 && refusal != "":
		return refusal
	case anywhere == 0:
		return event.Unlisted
	case anywhere&live == 0:
		return event.Ratcheted
	case here == 0:
		return event.PrivateAddress
	}
	return event.Granted
}

// opens returns the capabilities that grant a port once name has resolved to
// addr, and whether any does so with a TLS rule.
func (p Policy) opens(name string, addr netip.Addr, protocol policy.Protocol, port uint16) (bits ratchet.Bits, tls bool) {
	matches := func(r Rule) bool { return r.hasName(name) && r.hasPort(protocol, port) }
	if p.exception(matches) != "" {
		return 0, false
	}
	applies := func(c Capability, r Rule) bool { return matches(r) && (c.AllowPrivate || !addr.IsPrivate()) }
	return p.granting(applies), p.granting(func(c Capability, r Rule) bool { return applies(c, r) && r.Scheme == "tls" }) != 0
}

func (p Policy) granting(applies func(Capability, Rule) bool) (bits ratchet.Bits) {
	for i, c := range p.Capabilities {
		for _, r := range c.To {
			if applies(c, r) {
				bits |= 1 << i
			}
		}
	}
	return bits
}

func (p Policy) exception(matches func(Rule) bool) event.Reason {
	switch {
	case slices.ContainsFunc(p.Deny, matches):
		return event.DenyRule
	case slices.ContainsFunc(p.Quiet, matches):
		return event.Quiet
	}
	return ""
}

func (r Rule) hasName(name string) bool {
	if domain, ok := strings.CutPrefix(r.Name, "**"); ok {
		return strings.HasSuffix(name, domain)
	}
	// With slashes for dots, a glob's star stays within one label.
	ok, _ := path.Match(strings.ReplaceAll(r.Name, ".", "/"), strings.ReplaceAll(name, ".", "/"))
	return ok
}

func (r Rule) hasPort(protocol policy.Protocol, port uint16) bool {
	return r.Scheme == "" || (r.Scheme == "udp") == (protocol == policy.UDP) && r.First <= port && port <= r.Last
}
