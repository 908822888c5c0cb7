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

// Guards returns the TLS destinations that overlap a tcp:// one. Without them the
// server name would go unchecked there, so to take one out is to allow more.
func (t *Template) Guards() map[*Destination]bool {
	guards := map[*Destination]bool{}
	for _, c := range t.Capabilities {
		for i := range c.To {
			d := &c.To[i]
			if d.Name == "" {
				continue
			}
			for _, e := range t.rules.appendNamed(nil, patternOf(d.Name)) {
				for _, wider := range t.granting(e.rules) {
					if d.Scheme == SchemeTLS && wider.Scheme == SchemeTCP && wider.Ports.Contains(d.Ports.First) {
						guards[d] = true
					} else if wider.Scheme == SchemeTLS && d.Scheme == SchemeTCP && d.Ports.Contains(wider.Ports.First) {
						guards[wider] = true
					}
				}
			}
		}
	}
	return guards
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
