package policy

import (
	"net/netip"
	"slices"
	"sync"
)

// A class says what it takes to open an address. Each is stricter than the last.
type class uint8

const (
	public   class = iota
	private        // allow_private, or a literal inside it
	local          // link-local and cloud metadata: only a literal inside it
	unusable       // loopback, unspecified, multicast and broadcast: nothing
)

// StandIns are the addresses that tasks are given for names whose connections papd
// carries. No rule opens them.
var StandIns = netip.PrefixFrom(netip.AddrFrom4([4]byte{247, 112}), 16)

// AnyPublic stands for a public address, where the real one is not known.
var AnyPublic = netip.AddrFrom4([4]byte{198, 51, 100, 1})

type block struct {
	prefix netip.Prefix
	class  class
}

// blocks lists the addresses that are not public. An IPv4 block is listed in
// its NAT64 and 6to4 forms too, as a gateway turns those back into it.
var blocks = sync.OnceValue(func() []block {
	var all []block
	for c, prefixes := range [][]string{
		private: {
			"10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "240.0.0.0/4",
			"64:ff9b:1::/48", "2001::/32", "2001:2::/48", "fc00::/7", "fec0::/10",
		},
		local: {
			"169.254.0.0/16", "100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32",
			"fe80::/10", "fd00:ec2::254/128",
		},
		unusable: {
			"0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/4", "255.255.255.255/32", StandIns.String(),
			"::/96", "::ffff:0:0/96", "ff00::/8",
		},
	} {
		for _, text := range prefixes {
			p := netip.MustParsePrefix(text)
			all = append(all, block{p, class(c)})
			if p.Addr().Is4() {
				all = append(all, block{embed("64:ff9b::/96", p), class(c)}, block{embed("2002::/16", p), class(c)})
			}
		}
	}
	return all
})

// embed returns the IPv6 prefix that has the IPv4 prefix p right after base.
func embed(base string, p netip.Prefix) netip.Prefix {
	b := netip.MustParsePrefix(base)
	bytes := b.Addr().As16()
	copy(bytes[b.Bits()/8:], p.Addr().AsSlice())
	return netip.PrefixFrom(netip.AddrFrom16(bytes), b.Bits()+p.Bits())
}

// hostLoopback stands for every loopback address, as it does in the kernel.
var hostLoopback = single(netip.IPv6Loopback())

func single(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, a.BitLen()) }

// plainAddress returns a as rules know it: IPv4 if it is mapped, with no zone.
func plainAddress(a netip.Addr) netip.Addr { return a.Unmap().WithZone("") }

func contains(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

// classify returns the strictest class of the blocks that p lies inside.
func classify(p netip.Prefix) class {
	if !p.IsValid() {
		return unusable
	}
	c := public
	for _, b := range blocks() {
		if b.class > c && contains(b.prefix, p) {
			c = b.class
		}
	}
	return c
}

// opened returns what a rule for p opens: p without the blocks that are
// stricter than both p itself and what allow_private admits.
func opened(p netip.Prefix, allowPrivate bool) []netip.Prefix {
	if p.IsSingleIP() {
		return []netip.Prefix{p}
	}
	admitted := classify(p)
	if allowPrivate {
		admitted = max(admitted, private)
	}
	var holes []netip.Prefix
	for _, b := range blocks() {
		if b.class > admitted && b.prefix.Overlaps(p) {
			holes = append(holes, b.prefix)
		}
	}
	return appendWithout(nil, p, holes)
}

// excepted returns what an exception for p covers. The kernel keeps IPv4 and
// the loopback inside ::/80, which an IPv6 range does not mean.
func excepted(p netip.Prefix) []netip.Prefix {
	return appendWithout(nil, p, []netip.Prefix{netip.PrefixFrom(netip.IPv6Unspecified(), 80)})
}

// appendWithout appends the fewest prefixes that cover p but none of holes.
func appendWithout(parts []netip.Prefix, p netip.Prefix, holes []netip.Prefix) []netip.Prefix {
	holes = slices.DeleteFunc(slices.Clone(holes), func(h netip.Prefix) bool { return !h.Overlaps(p) })
	if len(holes) == 0 {
		return append(parts, p)
	}
	if slices.ContainsFunc(holes, func(h netip.Prefix) bool { return contains(h, p) }) {
		return parts
	}
	bytes := p.Addr().AsSlice()
	bytes[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
	upper, _ := netip.AddrFromSlice(bytes)
	parts = appendWithout(parts, netip.PrefixFrom(p.Addr(), p.Bits()+1), holes)
	return appendWithout(parts, netip.PrefixFrom(upper, p.Bits()+1), holes)
}
