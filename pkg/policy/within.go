package policy

import (
	"errors"
	"fmt"
	"slices"

	"github.com/papd/papd/pkg/ratchet"
	"github.com/papd/papd/pkg/strictyaml"
)

// maxComparisons bounds the pairs of rules that are compared for one sub-task,
// to about a second's work. Only thousands of ports on one host come near it.
const maxComparisons = 100_000_000

// A need says that some of a capability's destinations are covered only while
// one of the parent's capabilities in anyOf is live.
type need struct {
	capability int
	anyOf      ratchet.Bits
	first      *Destination
}

// Under returns t as the template of a sub-task of parent. The parent's
// exceptions hold in it too, the TLS hello is checked wherever the parent's
// would be, and its TTL is no longer. Under refuses settings that are wider
// than the parent's or can't be applied inside its sandbox; for destinations
// see [Template.Within]. The result's Source is t's, so after parsing that
// again, call Under again.
func (t *Template) Under(parent *Template) (*Template, error) {
	var errs []error
	for _, ports := range t.Listen {
		if !slices.ContainsFunc(parent.Listen, func(r PortRange) bool { return r.Contains(ports.First) && r.Contains(ports.Last) }) {
			errs = append(errs, fmt.Errorf("listen: the parent task can't listen on %s, so neither can a sub-task", ports))
		}
	}
	if path, ok := firstMissing(t.Sockets, parent.Sockets); ok {
		errs = append(errs, fmt.Errorf("sockets: the parent task can't reach %s, so neither can a sub-task", strictyaml.Quote(path)))
	}
	if path, ok := firstMissing(t.Hide, parent.Hide); ok {
		errs = append(errs, fmt.Errorf("hide: a sub-task sees its parent's files; hide %s in the parent's template", strictyaml.Quote(path)))
	}
	differs := func(own, inherited int64) bool { return own != 0 && own != inherited }
	if differs(t.Limits.Memory, parent.Limits.Memory) || differs(t.Limits.PIDs, parent.Limits.PIDs) {
		errs = append(errs, errors.New("limits: a sub-task shares its parent's limits; set them in the parent's template"))
	}
	for _, r := range t.Tools {
		if !r.Deny && !slices.ContainsFunc(parent.Tools, func(wider *Tool) bool { return wider.covers(r) }) {
			errs = append(errs, fmt.Errorf("tools: the parent task has no %s %s on that server, so neither can a sub-task", r.Kind, strictyaml.Quote(r.Pattern)))
		}
	}
	if t.Tenant != "" && t.Tenant != parent.Tenant {
		errs = append(errs, errors.New("tenant: a sub-task works for its parent's tenant"))
	}
	for _, c := range t.Capabilities {
		if c.Credential != "" && !slices.Contains(parent.root().Credentials(), c.Credential) {
			errs = append(errs, fmt.Errorf("credential: the parent task has no %s, so neither can a sub-task", strictyaml.Quote(c.Credential)))
		}
	}
	if len(parent.Gates)+len(t.Gates) > maxGates {
		errs = append(errs, fmt.Errorf("label: the destinations of a task and its ancestors may have %d labels", maxGates))
	}
	needs, err := t.needsOf(parent)
	if err := errors.Join(append(errs, err)...); err != nil {
		return nil, err
	}
	sub := *t
	sub.parent, sub.needs, sub.Gates = parent, needs, slices.Concat(parent.Gates, t.Gates)
	sub.TTL = min(t.TTL, parent.TTL)
	sub.Limits = parent.Limits
	sub.Hide, sub.Tenant = parent.Hide, parent.Tenant
	sub.Digest = t.DigestUnder(parent.Digest)
	return &sub, nil
}

func (t *Template) root() *Template {
	for t.parent != nil {
		t = t.parent
	}
	return t
}

func firstMissing(items, among []string) (string, bool) {
	for _, item := range items {
		if !slices.Contains(among, item) {
			return item, true
		}
	}
	return "", false
}

// Within returns the capabilities of t whose every destination is covered by
// the parent's live ones. If that is not all of them, the error names the
// first destination that isn't, and the bits are still valid.
//
// Call it on the result of t.Under(parent): that template, with these bits
// live, reaches nothing that the parent can't, and has the comparison cached.
func (t *Template) Within(parent *Template, parentLive ratchet.Bits) (ratchet.Bits, error) {
	needs, err := t.needs, error(nil)
	if t.parent != parent {
		if needs, err = t.needsOf(parent); err != nil {
			return 0, err
		}
	}
	covered := t.Ratchet.All
	for _, n := range needs {
		if n.anyOf&parentLive != 0 {
			continue
		}
		covered &^= bit(n.capability)
		if err == nil {
			err = t.uncovered(n, parent)
		}
	}
	return covered, err
}

func (t *Template) uncovered(n need, parent *Template) error {
	if bit(n.capability) == t.Observed {
		return errors.New("mode: the parent task is not being observed, and a sub-task can only be narrower")
	}
	what, why := n.first.String(), "the parent task can't reach it"
	if n.first.AllowPrivate {
		what += " with allow_private"
	}
	if t.ECH&bit(n.capability) != 0 {
		what += " with allow_ech"
	}
	if n.anyOf != 0 {
		why = "the parent task has lost " + parent.Names(n.anyOf)[0]
	}
	return fmt.Errorf("%s: %s, and a sub-task can only be narrower", what, why)
}

// needsOf compares every destination of t with the parent's rules, once, so
// that a transition only has to test bits.
func (t *Template) needsOf(parent *Template) ([]need, error) {
	var needs []need
	seen := map[need]bool{}
	budget := maxComparisons
	if t.Observed != 0 {
		needs = append(needs, need{capability: len(t.Capabilities), anyOf: parent.Observed})
	}
	for i, c := range t.Capabilities {
		eligible := parent.Ratchet.All
		if t.ECH&bit(i) != 0 {
			eligible = parent.ECH
		}
		for j := range c.To {
			d := &c.To[j]
			for _, anyOf := range parent.rules.cover(d, &budget) {
				if n := (need{capability: i, anyOf: anyOf & eligible &^ parent.Observed}); !seen[n] {
					seen[n], n.first = true, d
					needs = append(needs, n)
				}
			}
			if budget < 0 || len(needs) > MaxDestinations {
				return nil, fmt.Errorf("%s: too many rules to compare with the parent task's; join ports into ranges", d)
			}
		}
	}
	return needs, nil
}

// cover cuts d into parts, and returns for each the capabilities that grant it.
func (x *index) cover(d *Destination, budget *int) []ratchet.Bits {
	if d.Name != "" {
		return coverPorts(d, x.appendNamed(nil, patternOf(d.Name)), budget)
	}
	var parts []ratchet.Bits
	for _, p := range d.prefixes(false) {
		parts = append(parts, coverPorts(d, x.appendContaining(nil, p), budget)...)
	}
	return parts
}

func coverPorts(d *Destination, entries []*entry, budget *int) []ratchet.Bits {
	const sortCost = 50 // of a rule that overlaps, in comparisons
	var grants []Grant
	for _, p := range d.protocols() {
		// This grant marks d's extent, so that a gap is a part too.
		grants = append(grants, Grant{Protocol: p, Ports: d.Ports, Refusal: mark})
		for _, e := range entries {
			*budget -= len(e.rules)
			for i := range e.rules {
				r := &e.rules[i]
				if r.Protocol != p || !r.Ports.overlaps(d.Ports) {
					continue
				}
				tooDeep := (r.Name != 0 || r.Marks&Mediated != 0) && d.Scheme != r.from.Scheme
				tooPublic := d.Name != "" && d.AllowPrivate && !r.from.AllowPrivate // a range has had its private part cut out
				if r.Refusal == "" && !tooDeep && !tooPublic {
					grants = append(grants, r.Grant)
					*budget -= sortCost
				}
			}
		}
	}
	var parts []ratchet.Bits
	for _, g := range flatten(grants) {
		if g.Refusal == mark {
			parts = append(parts, g.bits())
		}
	}
	return parts
}
