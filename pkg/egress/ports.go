package egress

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"net/netip"
	"slices"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
)

// A portRule is a grant for an aligned block of ports, as a trie can hold it.
type portRule struct {
	protocol uint8
	first    uint16
	freeBits uint8 // the block has 1<<freeBits ports
	grant    bpfGrant
}

func (r portRule) holds(other portRule) bool {
	return r.protocol == other.protocol && r.first>>r.freeBits == other.first>>r.freeBits
}

func (r portRule) mediates() bool { return r.grant.Marks&uint8(bpfMarkMEDIATED) != 0 }

func portRulesOf(grants []policy.Grant) (rules []portRule) {
	for _, grant := range grants {
		rules = appendPortRules(rules, grant)
	}
	return rules
}

// appendPortRules cuts a grant's range into aligned blocks.
func appendPortRules(rules []portRule, g policy.Grant) []portRule {
	grant := bpfGrant{
		Address:   uint64(g.Address),
		Name:      uint64(g.Name),
		Gates:     uint64(g.Gates),
		NameGates: uint64(g.NameGates),
		Marks:     uint8(g.Marks),
		Deny:      g.Refusal == event.DenyRule,
		Quiet:     g.Refusal == event.Quiet,
	}
	for first, end := uint32(g.Ports.First), uint32(g.Ports.Last)+1; first < end; {
		free := min(bits.TrailingZeros32(first), bits.Len32(end-first)-1)
		rules = append(rules, portRule{uint8(g.Protocol), uint16(first), uint8(free), grant})
		first += 1 << free
	}
	return rules
}

// flatten gives each block the grants of the blocks around it, because a trie
// returns only the smallest block that matches.
func flatten(rules []portRule) []portRule {
	slices.SortFunc(rules, func(a, b portRule) int {
		return cmp.Or(cmp.Compare(a.protocol, b.protocol), cmp.Compare(a.first, b.first), cmp.Compare(b.freeBits, a.freeBits))
	})
	flat := rules[:0]
	var around []int // indexes into flat, outermost first
	for _, rule := range rules {
		for len(around) > 0 && !flat[around[len(around)-1]].holds(rule) {
			around = around[:len(around)-1]
		}
		if len(around) > 0 {
			outer := &flat[around[len(around)-1]]
			rule.grant = join(rule.grant, outer.grant)
			if outer.freeBits == rule.freeBits {
				outer.grant = rule.grant
				continue
			}
		}
		around = append(around, len(flat))
		flat = append(flat, rule)
	}
	return flat
}

func join(a, b bpfGrant) bpfGrant {
	return bpfGrant{
		Address: a.Address | b.Address, Name: a.Name | b.Name, Gates: a.Gates | b.Gates, NameGates: a.NameGates | b.NameGates,
		Deny: a.Deny || b.Deny, Quiet: a.Quiet || b.Quiet, Marks: a.Marks | b.Marks,
	}
}

// key places the rule at a prefix, for an owner and one of its names.
func (r portRule) key(owner, name uint32, prefix netip.Prefix) bpfRuleKey {
	return bpfRuleKey{
		PrefixBits:  keyBits[bpfRuleKey]() - uint32(r.freeBits),
		Owner:       owner,
		Name:        name,
		Address:     addressWords(prefix.Masked().Addr()),
		AddressBits: uint8(prefix.Bits() + 128 - prefix.Addr().BitLen()),
		Protocol:    r.protocol,
		Port:        bits.ReverseBytes16(r.first),
	}
}

// portRuleAt is the inverse of key.
func portRuleAt(key bpfRuleKey, grant bpfGrant) portRule {
	return portRule{key.Protocol, bits.ReverseBytes16(key.Port), uint8(keyBits[bpfRuleKey]() - key.PrefixBits), grant}
}

func addressWords(address netip.Addr) (words [4]uint32) {
	raw := address.As16()
	for i := range words {
		words[i] = binary.NativeEndian.Uint32(raw[4*i:])
	}
	return words
}

func addressOf(words [4]uint32) netip.Addr {
	var raw [16]byte
	for i, word := range words {
		binary.NativeEndian.PutUint32(raw[4*i:], word)
	}
	return netip.AddrFrom16(raw).Unmap()
}

func (e bpfEndpoint) addrPort() netip.AddrPort {
	return netip.AddrPortFrom(addressOf(e.Address), bits.ReverseBytes16(e.Port))
}
