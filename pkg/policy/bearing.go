package policy

import (
	"crypto/sha256"
	"fmt"
	"slices"
)

// rulesFor returns the rules and exceptions for c's name and for its address.
func (t *Template) rulesFor(c Connection) []rule {
	rules := t.nameRules(c.Name)
	if address := plainAddress(c.Address); address.IsLoopback() {
		rules = t.addressRules(hostLoopback)
	} else if address.IsValid() {
		rules = append(rules, t.addressRules(single(address))...)
	}
	return c.applicable(rules)
}

// Opening returns the destinations, in t.Capabilities, that match a connection.
func (t *Template) Opening(c Connection) []*Destination { return t.granting(t.rulesFor(c)) }

// Naming returns the destinations, in t.Capabilities, that match a name on any port.
func (t *Template) Naming(name string) []*Destination { return t.granting(t.nameRules(name)) }

// granting leaves out exceptions, and what is opened by no capability.
func (t *Template) granting(rules []rule) (list []*Destination) {
	for _, r := range rules {
		if r.bits()&(bit(len(t.Capabilities))-1) != 0 {
			list = append(list, r.from)
		}
	}
	return list
}

// Guards returns the destinations whose check, label or credential also holds for another
// rule that overlaps them. To take one out is to allow more.
func (t *Template) Guards() map[*Destination]bool {
	var all []*Destination
	owners, guards := map[*Destination]*Capability{}, map[*Destination]bool{}
	for i := range t.Capabilities {
		c := &t.Capabilities[i]
		for j := range c.To {
			all, owners[&c.To[j]] = append(all, &c.To[j]), c
		}
	}
	compare := func(d, other *Destination) {
		c, others := owners[d], owners[other]
		checks := (d.Scheme == SchemeTLS || d.Scheme == SchemeHTTP) && other.Scheme == SchemeTCP
		adds := len(c.Labels)+len(c.LabelIf) > 0 || c.Credential != "" || c.mediates(d) && !others.mediates(other)
		if (checks || adds && c != others) && d.sharesPort(other) {
			guards[d] = true
		}
	}
	for _, d := range all {
		for _, other := range t.containing(d) {
			compare(d, other)
			compare(other, d)
		}
	}
	// Any name may resolve to any address.
	byAddress := slices.DeleteFunc(slices.Clone(all), func(d *Destination) bool { return d.Name != "" || d.Scheme == SchemeHost })
	labelled := slices.DeleteFunc(slices.Clone(byAddress), func(d *Destination) bool { return len(owners[d].Labels) == 0 })
	for _, d := range all {
		if d.Name == "" {
			continue
		}
		for _, other := range labelled {
			compare(other, d)
		}
		if len(owners[d].Labels) > 0 && slices.ContainsFunc(byAddress, d.sharesPort) {
			guards[d] = true
		}
	}
	return guards
}

// containing returns the destinations that have all of d's names, or of one of its ranges.
func (t *Template) containing(d *Destination) (list []*Destination) {
	var entries []*entry
	if d.Name != "" {
		entries = t.rules.appendNamed(nil, patternOf(d.Name))
	} else {
		for _, p := range d.prefixes(false) {
			entries = t.rules.appendContaining(entries, p)
		}
	}
	for _, e := range entries {
		list = append(list, t.granting(e.rules)...)
	}
	return list
}

func (d Destination) sharesPort(other *Destination) bool {
	return d.protocols()[0] == other.protocols()[0] && d.Ports.overlaps(other.Ports)
}

// Supports reports whether another grant would break, or allow more, without r: it takes
// r's results, or may match a name that r labels, renames or claims for its server.
func (r *Tool) Supports(other *Tool) bool {
	if other == r {
		return false
	}
	overlap := r.mayMean(other.Kind, other.Pattern) || other.mayMean(r.Kind, r.Pattern) ||
		r.Kind == other.Kind && r.IsPattern() && other.IsPattern() && r.Server == other.Server
	claims := r.Server != other.Server || other.IsPattern() && (r.Remote != "" || r.Output != "" || r.Pin != "")
	renames := r.Remote != "" && other.IsPattern() && other.Matches(KindTool, r.Remote)
	return other.Output == r.Name || renames || overlap && (len(r.Labels) > 0 || len(r.LabelIf) > 0 || claims)
}

// Excepts reports whether a deny rule may be about a name, on any server.
func (t *Template) Excepts(kind Kind, name string) bool {
	return slices.ContainsFunc(t.Tools, func(r *Tool) bool { return r.Deny && r.mayMean(kind, name) })
}

// DigestUnder returns t's digest as a sub-task of a task with the digest parent.
func (t *Template) DigestUnder(parent string) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(t.Digest+" under "+parent)))
}
