package policy

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/ratchet"
	"github.com/papd/papd/pkg/strictyaml"
)

// A Protocol is an IP protocol number.
type Protocol uint8

// The protocols that a task can use.
const (
	TCP Protocol = 6
	UDP Protocol = 17
)

func (p Protocol) String() string {
	switch p {
	case TCP:
		return "tcp"
	case UDP:
		return "udp"
	}
	return strconv.Itoa(int(p))
}

// A PortRange is the ports from First to Last, both included.
type PortRange struct{ First, Last uint16 }

// AllPorts is every port.
var AllPorts = PortRange{0, math.MaxUint16}

var (
	dnsPort   = PortRange{53, 53}
	httpPort  = PortRange{80, 80}
	httpsPort = PortRange{443, 443}
)

// Contains reports whether port is in r.
func (r PortRange) Contains(port uint16) bool { return r.First <= port && port <= r.Last }

func (r PortRange) overlaps(other PortRange) bool {
	return r.First <= other.Last && other.First <= r.Last
}

func (r PortRange) String() string {
	if r.First == r.Last {
		return strconv.Itoa(int(r.First))
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

func parsePorts(text string) (PortRange, error) {
	firstText, lastText, isRange := strings.Cut(text, "-")
	if !isRange {
		lastText = firstText
	}
	first, errFirst := strconv.ParseUint(strings.TrimSpace(firstText), 10, 16)
	last, errLast := strconv.ParseUint(strings.TrimSpace(lastText), 10, 16)
	if errFirst != nil || errLast != nil || first == 0 || last == 0 {
		return PortRange{}, fmt.Errorf("%s is not a port from 1 to 65535, or a range such as 5000-5999", strictyaml.Quote(text))
	}
	if first > last {
		return PortRange{}, fmt.Errorf("the ports %d-%d run backwards; write %[2]d-%[1]d", first, last)
	}
	return PortRange{uint16(first), uint16(last)}, nil
}

// A Grant is what rules say about some ports of one address.
type Grant struct {
	Protocol Protocol
	Ports    PortRange
	// Address holds the capabilities that grant the ports at the address
	// depth, and Name those that also need the TLS server name checked.
	Address, Name ratchet.Bits
	// Refusal is DenyRule or Quiet for an exception.
	Refusal event.Reason
	// Gates holds the labels that must be met first, by their index in
	// [Template.Gates]; NameGates those of them that go by the TLS server name.
	Gates, NameGates ratchet.Bits
	Marks            Marks
}

// Marks say how a connection travels, whichever capability grants it.
type Marks uint8

// The marks. The kernel programs have the same numbers.
const (
	Mediated   Marks = 1 << iota // the harness decides each request
	Tunnelled                    // the daemon carries it, unless it is Direct
	Direct                       // it bypasses the corporate proxy
	Unobserved                   // observe mode doesn't open it
)

// conditions returns what g imposes, without what it grants.
func (g Grant) conditions() (_ Grant, some bool) {
	g.Address, g.Name = 0, 0
	return g, g != Grant{Protocol: g.Protocol, Ports: g.Ports}
}

func (g Grant) bits() ratchet.Bits { return g.Address | g.Name }

func (g Grant) covers(p Protocol, port uint16) bool { return g.Protocol == p && g.Ports.Contains(port) }

// stronger returns the refusal that wins where both apply.
func stronger(a, b event.Reason) event.Reason {
	if b == event.DenyRule {
		return b
	}
	return cmp.Or(a, b)
}

// mark is a refusal borrowed to follow some ports through flatten, among
// grants that have no real one.
const mark = event.Quiet

// flatten returns sorted, disjoint grants that say of each port what all the
// given ones say of it together.
func flatten(grants []Grant) []Grant {
	if len(grants) < 2 {
		return grants
	}
	type edge struct {
		at, step int // at orders by protocol, then port
		grant    *Grant
	}
	const portBits = 17 // a range ends one past its last port
	edges := make([]edge, 0, 2*len(grants))
	for i := range grants {
		g := &grants[i]
		base := int(g.Protocol) << portBits
		edges = append(edges, edge{base + int(g.Ports.First), 1, g}, edge{base + int(g.Ports.Last) + 1, -1, g})
	}
	slices.SortFunc(edges, func(a, b edge) int { return cmp.Compare(a.at, b.at) })

	var flat []Grant
	var address, name, gates, nameGates, marks tally
	refusals := map[event.Reason]int{}
	for i, e := range edges[:len(edges)-1] {
		address.add(e.grant.Address, e.step)
		name.add(e.grant.Name, e.step)
		gates.add(e.grant.Gates, e.step)
		nameGates.add(e.grant.NameGates, e.step)
		marks.add(ratchet.Bits(e.grant.Marks), e.step)
		refusals[e.grant.Refusal] += e.step
		g := Grant{Address: address.set, Name: name.set, Gates: gates.set, NameGates: nameGates.set, Marks: Marks(marks.set)}
		for _, reason := range []event.Reason{event.Quiet, event.DenyRule} {
			if refusals[reason] > 0 {
				g.Refusal = reason
			}
		}
		if end := edges[i+1].at; end > e.at && g != (Grant{}) {
			g.Protocol, g.Ports = e.grant.Protocol, PortRange{uint16(e.at), uint16(end - 1)}
			flat = appendJoined(flat, g)
		}
	}
	return flat
}

// appendJoined appends g to flat, or lengthens the last grant if g continues it.
func appendJoined(flat []Grant, g Grant) []Grant {
	if n := len(flat); n > 0 {
		last := flat[n-1]
		adjacent := last.Ports.Last+1 == g.Ports.First
		if last.Ports = g.Ports; adjacent && last == g {
			flat[n-1].Ports.Last = g.Ports.Last
			return flat
		}
	}
	return append(flat, g)
}

// A tally counts, for each capability, the grants that hold it.
type tally struct {
	count [MaxCapabilities]int32
	set   ratchet.Bits // those with a count above zero
}

func (t *tally) add(b ratchet.Bits, step int) {
	for ; b != 0; b &= b - 1 {
		i := bits.TrailingZeros64(uint64(b))
		t.count[i] += int32(step)
		if t.set &^= bit(i); t.count[i] > 0 {
			t.set |= bit(i)
		}
	}
}
