package egress

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/papd/papd/pkg/policy"
)

// standInOf is a function of the name's id, which a new daemon finds in the maps.
func standInOf(id uint32) netip.Addr {
	raw := policy.StandIns.Addr().As4()
	raw[2], raw[3] = byte(id>>8), byte(id)
	return netip.AddrFrom4(raw)
}

// StandIn returns the name's stand-in address, if it has one.
func (t *Task) StandIn(name string) (netip.Addr, bool) {
	l := &t.learned
	l.mu.Lock()
	defer l.mu.Unlock()
	id := l.ids[name]
	known := l.targets[target{id, standInOf(id)}]
	return standInOf(id), id != 0 && known != nil && known.complete
}

// LearnStandIn gives a name an address of its own, whose TCP connections go to the daemon.
func (t *Task) LearnStandIn(name string, grants []policy.Grant) (netip.Addr, error) {
	grants = slices.DeleteFunc(slices.Clone(grants), func(g policy.Grant) bool { return g.Protocol != policy.TCP })
	for i := range grants {
		grants[i].Marks = grants[i].Marks&^policy.Direct | policy.Tunnelled
	}
	l := &t.learned
	l.mu.Lock()
	defer l.mu.Unlock()
	address := standInOf(cmp.Or(l.ids[name], l.nextID()))
	return address, t.learn(name, address, portRulesOf(grants))
}

// clashes reports whether a new name's rules share a port at an address with another
// name's, where one of the two is mediated. The kernel must choose before it knows the name.
func (l *learned) clashes(address netip.Addr, rules []portRule) bool {
	union := l.targets[target{0, address}]
	return union != nil && slices.ContainsFunc(rules, func(own portRule) bool {
		return slices.ContainsFunc(union.rules, func(other portRule) bool {
			return (own.mediates() || other.mediates()) && other.grant.Address|other.grant.Name != 0 && (own.holds(other) || other.holds(own))
		})
	})
}

// NameAt returns the name whose lookup opened a TCP port of an address, the latest if
// several did, or else nothing.
func (t *Task) NameAt(peer netip.AddrPort) string {
	l := &t.learned
	l.mu.Lock()
	defer l.mu.Unlock()
	union := l.targets[target{0, peer.Addr()}]
	if union == nil {
		return ""
	}
	port := portRule{protocol: uint8(policy.TCP), first: peer.Port()}
	for _, id := range append([]uint32{union.latest}, union.names...) {
		if id != 0 && slices.ContainsFunc(l.targets[target{id, peer.Addr()}].rules, func(r portRule) bool { return r.holds(port) }) {
			return l.names[id]
		}
	}
	return ""
}
