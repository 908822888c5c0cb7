package egress

import (
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/papd/papd/pkg/policy"
)

// The kernel takes the smallest block that holds a port. That must be the union
// of all the ranges that hold it.
func TestSmallestBlockHasEveryGrant(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	port := func() uint16 { return uint16(random.IntN(2)*0xff00 + random.IntN(256)) }
	for range 300 {
		var grants []policy.Grant
		var rules []portRule
		for bit := range 1 + random.IntN(8) {
			a, b := port(), port()
			grant := policy.Grant{Protocol: policy.TCP, Ports: policy.PortRange{First: min(a, b), Last: max(a, b)}, Address: 1 << bit}
			if random.IntN(3) == 0 {
				grant.Protocol = policy.UDP
			}
			grants, rules = append(grants, grant), appendPortRules(rules, grant)
		}
		rules = flatten(rules)

		for range 200 {
			probe := portRule{protocol: uint8(policy.TCP), first: port()}
			var want uint64
			for _, grant := range grants {
				if grant.Protocol == policy.TCP && grant.Ports.First <= probe.first && probe.first <= grant.Ports.Last {
					want |= uint64(grant.Address)
				}
			}
			smallest := portRule{freeBits: 17}
			for _, rule := range rules {
				if rule.holds(probe) && rule.freeBits < smallest.freeBits {
					smallest = rule
				}
			}
			if smallest.grant.Address != want {
				t.Fatalf("port %d of %+v: got %b, want %b", probe.first, grants, smallest.grant.Address, want)
			}
		}
		for _, rule := range rules {
			if back := portRuleAt(rule.key(1, 2, netip.MustParsePrefix("192.0.2.0/24")), rule.grant); back != rule {
				t.Fatalf("%+v came back from its key as %+v", rule, back)
			}
		}
	}
}
