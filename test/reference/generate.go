package reference

import (
	"net/netip"
	"slices"

	"pgregory.net/rapid"

	"github.com/papd/papd/pkg/policy"
)

// Names returns every name that a generated connection uses. The world is
// small so that rules overlap often, and so that a lab can serve all of it.
func Names() []string {
	return []string{"lab.test", "a.lab.test", "b.lab.test", "a-api.lab.test", "x.a.lab.test", "evillab.test"}
}

// Addresses returns every address that a generated connection uses. The first
// is public.
func Addresses() []netip.Addr {
	var all []netip.Addr
	for _, text := range []string{"198.51.100.7", "198.51.100.130", "203.0.113.9", "10.9.1.1", "2001:db8::7", "2001:db8:1::7"} {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

// Ports returns every port that a generated connection uses. Any two ranges
// that differ, differ at one of them.
func Ports() []uint16 { return []uint16{443, 4999, 5000, 5001} }

func patterns() []string {
	return append(Names(), "*.lab.test", "**.lab.test", "*-api.lab.test", "a*.lab.test", "*.a.lab.test", "**.test")
}

func prefixes() []netip.Prefix {
	var all []netip.Prefix
	for _, text := range []string{"198.51.100.0/24", "198.51.100.128/25", "203.0.113.0/24", "10.9.0.0/16", "2001:db8::/32", "2001:db8::/64"} {
		all = append(all, netip.MustParsePrefix(text))
	}
	for _, a := range Addresses() {
		all = append(all, netip.PrefixFrom(a, a.BitLen()))
	}
	return all
}

// pick draws evenly, which rapid's own samplers don't.
func pick[T any](t *rapid.T, label string, from []T) T {
	n := 0
	for range 6 {
		if n *= 2; rapid.Bool().Draw(t, label) {
			n++
		}
	}
	return from[n*len(from)/64]
}

func oneIn(t *rapid.T, label string, n int) bool {
	return pick(t, label, append(make([]bool, n-1), true))
}

func rules(exception bool) *rapid.Generator[Rule] {
	return rapid.Custom(func(t *rapid.T) Rule {
		r := Rule{Scheme: pick(t, "scheme", []string{"tls", "tls", "tcp", "tcp", "udp"})}
		ports := pick(t, "ports", [][2]uint16{{443, 443}, {443, 443}, {443, 443}, {5000, 5000}, {443, 5000}, {4999, 5000}, {5000, 5001}, {443, 5001}})
		r.First, r.Last = ports[0], ports[1]
		switch {
		case r.Scheme == "tls":
			r.Name, r.Last = pick(t, "pattern", patterns()), r.First
		case oneIn(t, "literal", 2):
			r.Prefix = pick(t, "prefix", prefixes())
		default:
			r.Name = pick(t, "pattern", patterns())
		}
		if exception && (r.Scheme == "tls" && r.First == 443 || oneIn(t, "whole", 4)) {
			r = Rule{Name: r.Name, Prefix: r.Prefix}
		}
		return r
	})
}

// Policies generates policies.
func Policies() *rapid.Generator[Policy] {
	return rapid.Custom(func(t *rapid.T) Policy {
		var p Policy
		for range pick(t, "capabilities", []int{0, 1, 2, 3, 4, 4, 5, 6}) {
			p.Capabilities = append(p.Capabilities, Capability{
				To:           rapid.SliceOfN(rules(false), 1, 4).Draw(t, "to"),
				AllowPrivate: oneIn(t, "private", 3),
				AllowECH:     oneIn(t, "ech", 3),
			})
		}
		p.Deny = rapid.SliceOfN(rules(true), 0, 2).Draw(t, "deny")
		p.Quiet = rapid.SliceOfN(rules(true), 0, 1).Draw(t, "quiet")
		for range pick(t, "states", []int{0, 1, 2, 3}) {
			s := State{After: rapid.SliceOfN(rapid.SampledFrom([]string{"l0", "l1", "l2"}), 1, 2).Draw(t, "after")}
			for i := range p.Capabilities {
				if !oneIn(t, "removed", 3) {
					s.Keep = append(s.Keep, i)
				}
			}
			p.States = append(p.States, s)
		}
		return p
	})
}

// LabelSets generates subsets of the policy's labels.
func (p Policy) LabelSets() *rapid.Generator[[]string] {
	return rapid.Custom(func(t *rapid.T) []string {
		if oneIn(t, "baseline", 4) {
			return nil
		}
		return slices.DeleteFunc(p.Labels(), func(string) bool { return oneIn(t, "unmet", 2) })
	})
}

// Connections generates connections, most of them close to one of the policy's
// rules. To replay one, resolve all of Resolved in the baseline state, meet the
// labels, resolve Name if there is one, and connect.
func (p Policy) Connections() *rapid.Generator[policy.Connection] {
	var allowed []Rule
	for _, c := range p.Capabilities {
		allowed = append(allowed, c.To...)
	}
	return rapid.Custom(func(t *rapid.T) policy.Connection {
		name, address, port := pick(t, "name", Names()), pick(t, "address", Addresses()), pick(t, "port", Ports())
		c := policy.Connection{Protocol: policy.TCP, Address: address, Port: port}
		udp, byName := oneIn(t, "udp", 5), !oneIn(t, "no lookup", 4)
		if len(allowed) > 0 && !oneIn(t, "stray", 5) {
			r := pick(t, "rule", allowed)
			if udp, byName = r.Scheme == "udp", r.Name != ""; byName {
				name = pick(t, "its name", slices.DeleteFunc(Names(), func(n string) bool { return !r.hasName(n) }))
			} else {
				c.Address = pick(t, "its address", slices.DeleteFunc(Addresses(), func(a netip.Addr) bool { return !r.Prefix.Contains(a) }))
			}
			c.Port = pick(t, "its port", []uint16{r.First, r.First, r.Last, port})
		}
		for range pick(t, "earlier lookups", []int{0, 1, 2, 3}) {
			c.Resolved = append(c.Resolved, policy.Resolution{
				Name:    pick(t, "earlier name", Names()),
				Address: pick(t, "earlier address", []netip.Addr{c.Address, c.Address, c.Address, address}),
			})
		}
		switch {
		case byName && oneIn(t, "cached", 3):
			c.Resolved = append(c.Resolved, policy.Resolution{Name: name, Address: c.Address})
		case byName:
			c.Name = name
		}
		if udp {
			c.Protocol = policy.UDP
		} else if !oneIn(t, "plain", 6) {
			other := pick(t, "other name", Names())
			c.Hello = policy.Hello{TLS: true, ServerName: pick(t, "server name", []string{name, name, name, name, other, other, ""}), ECH: oneIn(t, "ech", 4)}
		}
		return c
	})
}
