package policy

import (
	"slices"
	"strings"

	"github.com/papd/papd/pkg/ratchet"
	"github.com/papd/papd/pkg/strictyaml"
)

// maxGates is how many labels the kernel can hold connections for.
const maxGates = 64

// gates numbers the labels of the destinations that stay in the kernel.
func (p *parser) gates(egress strictyaml.Value) {
	t := p.t
	for _, e := range egress.Entries() {
		i := p.capability(e.Name)
		if i < 0 {
			continue
		}
		c := &t.Capabilities[i]
		if len(c.Labels) == 0 || !slices.ContainsFunc(c.To, func(d Destination) bool { return !c.mediates(&d) }) {
			continue
		}
		if state := t.Ratchet.State(c.Labels); state.Entered != 0 && state.Live&bit(i) == 0 {
			e.Key.Errorf("connecting to %s enters %s, which removes it before it can be used; add it to \"keep\"", strictyaml.Quote(c.Name), state.Name)
		}
		for _, label := range c.Labels {
			if !slices.Contains(t.Gates, label) {
				t.Gates = append(t.Gates, label)
			}
		}
	}
	if len(t.Gates) > maxGates {
		egress.Errorf("past the limit of %d labels on destinations", maxGates)
	}
}

// GateLabels returns the labels of some gates.
func (t *Template) GateLabels(gates ratchet.Bits) (labels []string) {
	for i, label := range t.Gates {
		if gates&bit(i) != 0 && !slices.Contains(labels, label) {
			labels = append(labels, label)
		}
	}
	return labels
}

// Unmet returns the gates that stay shut while only those labels are acknowledged.
func (t *Template) Unmet(acknowledged []string) (gates ratchet.Bits) {
	for i, label := range t.Gates {
		if !slices.Contains(acknowledged, label) {
			gates |= bit(i)
		}
	}
	return gates
}

// GuardedNames returns the labelled names, its ancestors' too, whose ports a task
// could also reach by address, with no lookup to give them away.
func (t *Template) GuardedNames() (names []string) {
	var byAddress []Grant
	for from := t; from != nil; from = from.parent {
		for _, d := range from.rules.gated {
			if d.Name == "" || strings.Contains(d.Name, "*") || slices.Contains(names, d.Name) {
				continue
			}
			if byAddress == nil {
				byAddress = t.rangePorts()
			}
			if slices.ContainsFunc(byAddress, func(g Grant) bool {
				return slices.Contains(d.protocols(), g.Protocol) && g.Ports.overlaps(d.Ports)
			}) {
				names = append(names, d.Name)
			}
		}
	}
	return names
}

// rangePorts returns the ports that t's address rules open anywhere but on loopback.
func (t *Template) rangePorts() []Grant {
	grants := []Grant{}
	for prefix, e := range t.rules.addresses {
		for _, r := range e.rules {
			if r.bits() != 0 && prefix != hostLoopback {
				grants = append(grants, Grant{Protocol: r.Protocol, Ports: r.Ports, Refusal: mark})
			}
		}
	}
	return flatten(grants)
}

// GatesOf returns the gates of one of GuardedNames. They grant nothing, and hold for
// its addresses whatever name a hello gives.
func (t *Template) GatesOf(name string) (guards []Grant) {
	for _, r := range t.nameRules(name) {
		if gates := r.Gates | r.NameGates; gates != 0 {
			guards = append(guards, Grant{Protocol: r.Protocol, Ports: r.Ports, Gates: gates})
		}
	}
	return flatten(guards)
}
