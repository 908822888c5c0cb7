package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/ratchet"
)

// An index finds the rules for a name or an address with a number of map
// lookups that depends on the name's length, not on the number of rules.
type index struct {
	names map[pattern]*entry
	// shapes lists, by domain, the lengths that oneLabel patterns have around
	// their wildcard: only those splits of a label need to be tried.
	shapes map[string][]shape

	addresses map[netip.Prefix]*entry
	prefixes  []netip.Prefix // the keys of addresses, in the template's order
	lengths   []int          // their distinct lengths
	size      int            // the number of address rules

	mediated []*Destination
	gated    []*Destination
}

type shape struct{ head, tail int }

// An entry holds the rules for one pattern or prefix.
type entry struct {
	rules      []rule
	bits       ratchet.Bits // of all its rules
	refusal    event.Reason // from an exception for every port
	partial    bool         // there is an exception for some ports
	background bool         // a preset's quiet list has it
}

// A rule is a destination as it applies to one protocol.
type rule struct {
	Grant
	from *Destination
}

func newIndex() *index {
	return &index{names: map[pattern]*entry{}, shapes: map[string][]shape{}, addresses: map[netip.Prefix]*entry{}}
}

func compile(t *Template) (*index, error) {
	x := newIndex()
	for i := range t.Capabilities {
		c := &t.Capabilities[i]
		for j := range c.To {
			x.add(&c.To[j], t.grantOf(c, &c.To[j], bit(i)))
		}
	}
	for i := range t.Deny {
		x.add(&t.Deny[i], Grant{Refusal: event.DenyRule})
	}
	for i := range t.Quiet {
		x.add(&t.Quiet[i], Grant{Refusal: event.Quiet})
	}
	if t.Observed != 0 {
		for _, d := range everywhere() {
			x.add(&d, Grant{Address: t.Observed})
		}
	}
	for _, d := range t.background {
		x.nameEntry(d.Name).background = true
	}
	if x.size > MaxAddressRules {
		return nil, fmt.Errorf("the addresses and ranges make more than the limit of %d rules; a range that spans reserved addresses makes many, so join its ports into ranges", MaxAddressRules)
	}
	return x, nil
}

// grantOf returns what a capability, whose bit is b, says of one of its destinations.
func (t *Template) grantOf(c *Capability, d *Destination, b ratchet.Bits) (g Grant) {
	var gates ratchet.Bits
	if c.mediates(d) {
		g.Marks = Mediated
	} else {
		for _, label := range c.Labels {
			gates |= bit(slices.Index(t.Gates, label))
		}
	}
	if d.Scheme == SchemeTLS {
		g.Name, g.NameGates = b, gates
	} else {
		g.Address, g.Gates = b, gates
	}
	return g
}

// add gives g to all of d's ports.
func (x *index) add(d *Destination, g Grant) {
	if g.Marks&Mediated != 0 {
		x.mediated = append(x.mediated, d)
	} else if g.Gates|g.NameGates != 0 {
		x.gated = append(x.gated, d)
	}
	if d.Name != "" {
		x.nameEntry(d.Name).add(d, g)
	} else if x.size <= MaxAddressRules {
		for _, p := range d.prefixes(g.Refusal != "") {
			x.addressEntry(p).add(d, g)
			x.size += len(d.protocols())
		}
	}
}

// prefixes returns the addresses that d, which has no name, really covers.
func (d Destination) prefixes(exception bool) []netip.Prefix {
	if exception && d.Scheme != SchemeHost {
		return excepted(d.Prefix)
	}
	return opened(d.Prefix, d.AllowPrivate)
}

func (e *entry) add(d *Destination, g Grant) {
	for _, g.Protocol = range d.protocols() {
		g.Ports = d.Ports
		e.rules = append(e.rules, rule{g, d})
	}
	e.bits |= g.bits()
	if d.Scheme == SchemeAny {
		e.refusal = stronger(e.refusal, g.Refusal)
	} else if g.Refusal != "" {
		e.partial = true
	}
}

func (x *index) nameEntry(name string) *entry {
	p := patternOf(name)
	e := x.names[p]
	if e == nil {
		e = &entry{}
		x.names[p] = e
		if s := (shape{len(p.head), len(p.tail)}); p.kind == oneLabel && !slices.Contains(x.shapes[p.domain], s) {
			x.shapes[p.domain] = append(x.shapes[p.domain], s)
		}
	}
	return e
}

func (x *index) addressEntry(p netip.Prefix) *entry {
	e := x.addresses[p]
	if e == nil {
		e = &entry{}
		x.addresses[p] = e
		x.prefixes = append(x.prefixes, p)
		if !slices.Contains(x.lengths, p.Bits()) {
			x.lengths = append(x.lengths, p.Bits())
		}
	}
	return e
}

// appendNamed appends the entries whose patterns match every name that p does.
func (x *index) appendNamed(found []*entry, p pattern) []*entry {
	try := func(q pattern) {
		if e := x.names[q]; e != nil {
			found = append(found, e)
		}
	}
	head, tail, domain, room := p.head, p.tail, p.domain, len(p.head)+len(p.tail)
	if p.kind == exact {
		try(p)
		head, domain, _ = strings.Cut(p.domain, ".")
		tail, room = head, len(head)
	}
	if p.kind != anyDepth {
		for _, s := range x.shapes[domain] {
			if s.head <= len(head) && s.tail <= len(tail) && s.head+s.tail <= room {
				try(pattern{oneLabel, head[:s.head], tail[len(tail)-s.tail:], domain})
			}
		}
	}
	for ; domain != ""; _, domain, _ = strings.Cut(domain, ".") {
		try(pattern{kind: anyDepth, domain: domain})
	}
	return found
}

// appendContaining appends the entries whose prefixes contain all of p.
func (x *index) appendContaining(found []*entry, p netip.Prefix) []*entry {
	for _, length := range x.lengths {
		if length > p.Bits() {
			continue
		}
		if e := x.addresses[netip.PrefixFrom(p.Addr(), length).Masked()]; e != nil {
			found = append(found, e)
		}
	}
	return found
}
