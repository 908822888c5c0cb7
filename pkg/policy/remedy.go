package policy

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/event"
)

// Remedy returns the destination that would have allowed what the network refused,
// if there is one.
func (t *Template) Remedy(resource string, reason event.Reason) (Destination, bool) {
	switch reason {
	case event.Unlisted, event.WouldDeny, event.ServerName, event.Loopback:
	default:
		return Destination{}, false
	}
	// The task chose this text. A pattern or a range would open far more than it asked for.
	d, err := ParseDestination(resource)
	if err != nil || !d.IsSingle() || d.Name == "" && d.Scheme != SchemeHost && classify(d.Prefix) > private {
		return Destination{}, false
	}
	// An exception may be there, or a rule whose name was sent to a wrong address.
	rules := t.rulesFor(d.Attempt())
	if len(t.granting(rules)) > 0 || slices.ContainsFunc(rules, func(r rule) bool { return r.Refusal != "" }) {
		return Destination{}, false
	}
	if d.Name != "" && d.Scheme == SchemeTCP && d.Ports == httpsPort {
		d.Scheme = SchemeTLS
	}
	return d, true
}

// IsSingle reports whether d is one port of one name or address.
func (d Destination) IsSingle() bool {
	return d.Ports.First == d.Ports.Last && !strings.Contains(d.Name, "*") && (d.Name != "" || d.Prefix.IsSingleIP())
}

// Attempt returns a connection to d, which is single.
func (d Destination) Attempt() Connection {
	return Connection{Protocol: d.protocols()[0], Name: d.Name, Address: d.Prefix.Addr(), Port: d.Ports.First}
}

// IsPublic reports whether an address is outside every private and reserved range.
func IsPublic(address netip.Addr) bool { return classify(single(plainAddress(address))) == public }
