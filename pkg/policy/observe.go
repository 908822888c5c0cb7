package policy

import (
	"net/netip"
	"slices"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/strictyaml"
)

// observe gives observe mode its bit.
func (p *parser) observe(at strictyaml.Value) {
	if t := p.t; t.Mode == event.Observe && len(t.Capabilities) == MaxCapabilities {
		at.Errorf("observe counts as one of the %d capabilities; join two of the others", MaxCapabilities)
	} else if t.Mode == event.Observe {
		t.Observed = bit(len(t.Capabilities))
	}
}

// everywhere returns every public address.
func everywhere() (all []Destination) {
	for _, address := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		for _, scheme := range []Scheme{SchemeTCP, SchemeUDP} {
			all = append(all, Destination{Scheme: scheme, Prefix: netip.PrefixFrom(address, 0), Ports: AllPorts})
		}
	}
	return all
}

var anyName = &Destination{Name: "**", Ports: AllPorts}

// withObserved adds to a name's rules what observe mode opens. The hello is read on
// port 443, so that the log has the name even where many share an address.
func (t *Template) withObserved(rules []rule) []rule {
	if t.Observed == 0 {
		return rules
	}
	if !slices.ContainsFunc(rules, func(r rule) bool { return r.bits() != 0 && r.covers(TCP, httpsPort.First) }) {
		rules = append(rules, rule{Grant{Protocol: TCP, Ports: httpsPort, Name: t.Observed}, anyName})
	}
	for _, protocol := range anyName.protocols() {
		rules = append(rules, rule{Grant{Protocol: protocol, Ports: AllPorts, Address: t.Observed}, anyName})
	}
	return rules
}
