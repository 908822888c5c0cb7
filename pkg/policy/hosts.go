package policy

import (
	"net/netip"
	"slices"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/strictyaml"
)

// Hosts is a list of names, patterns, addresses and ranges, spelled as under "deny".
type Hosts struct{ list Template }

// ReadHosts reads such a list.
func ReadHosts(v strictyaml.Value) *Hosts {
	h := &Hosts{}
	h.list.Deny = (&parser{}).list(v, true)
	var err error
	if h.list.rules, err = compile(&h.list); err != nil {
		v.Errorf("%v", err)
	}
	return h
}

// Has reports whether the list names a TCP port of a host, which is a name or an address.
func (h *Hosts) Has(host string, port uint16) bool {
	return len(h.list.siteRules(Site{Host: host, Port: port})) > 0
}

// HasWhole reports whether the list names every port of a name.
func (h *Hosts) HasWhole(name string) bool {
	return slices.ContainsFunc(h.list.nameRules(name), func(r rule) bool { return r.Ports == AllPorts })
}

// Marked returns the list's addresses and ranges as rules that give TCP some marks.
func (h *Hosts) Marked(marks Marks) (rules []AddressRule) {
	standIns := []netip.Prefix{StandIns}
	for _, r := range h.list.AddressRules() {
		for _, prefix := range appendWithout(nil, r.Prefix, standIns) {
			if r.Protocol == TCP {
				rules = append(rules, AddressRule{prefix, Grant{Protocol: TCP, Ports: r.Ports, Marks: marks}})
			}
		}
	}
	return rules
}

// RuleFor returns a rule of t's own that opens a TCP port of a host, or nil. The host is
// a name or an address.
func (t *Template) RuleFor(host string, port uint16) *Destination {
	if address, err := netip.ParseAddr(host); host == "localhost" || err == nil && (address.Unmap().IsLoopback() || address.IsUnspecified()) {
		host = hostLoopback.Addr().String()
	}
	var opening *Destination
	for _, r := range t.siteRules(Site{Host: host, Port: port}) {
		if r.Refusal == event.DenyRule || r.Refusal == event.Quiet {
			return nil
		} else if r.bits()&^t.Observed != 0 {
			opening = r.from
		}
	}
	return opening
}
