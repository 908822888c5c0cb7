// Package reference makes random policies and connections, and judges them in
// the plainest way that it can, so that tests can compare papd's index and its
// kernel programs with something that is obviously right. It uses pkg/policy
// for types only.
//
// This package is not promised to importers.
package reference

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/ratchet"
)

// A Policy is a template, as data.
type Policy struct {
	Capabilities []Capability // called c0, c1, ...
	Deny, Quiet  []Rule
	States       []State // called s0, s1, ...
}

// A Capability is an entry of egress.
type Capability struct {
	To                     []Rule
	AllowPrivate, AllowECH bool
}

// A Rule is a destination.
type Rule struct {
	Scheme      string // tls, tcp or udp; empty in an exception for everything
	Name        string // a name or pattern, or else
	Prefix      netip.Prefix
	First, Last uint16
}

// A State is an entry of ratchet.
type State struct {
	After []string
	Keep  []int
}

func (r Rule) String() string {
	host := r.Name
	if host == "" {
		host = r.Prefix.String()
	}
	if r.Scheme == "" {
		return host
	}
	if r.Prefix.Addr().Is6() {
		host = "[" + host + "]"
	}
	return fmt.Sprintf("%s://%s:%d-%d", r.Scheme, host, r.First, r.Last)
}

// Source returns the policy as a template.
func (p Policy) Source() policy.Source {
	return policy.Source{File: "random.yaml", Text: []byte(p.String())}
}

// String returns the template's text.
func (p Policy) String() string {
	var b strings.Builder
	b.WriteString("egress:\n")
	for i, c := range p.Capabilities {
		fmt.Fprintf(&b, "  c%d: {to: %s, allow_private: %t, allow_ech: %t}\n", i, list(`"%s"`, c.To), c.AllowPrivate, c.AllowECH)
	}
	fmt.Fprintf(&b, "deny: %s\nquiet: %s\nratchet:\n", list(`"%s"`, p.Deny), list(`"%s"`, p.Quiet))
	for i, s := range p.States {
		fmt.Fprintf(&b, "  s%d: {after: %s, keep: %s}\n", i, list("%s", s.After), list("c%d", s.Keep))
	}
	return b.String()
}

func list[T any](format string, items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprintf(format, item)
	}
	return "[" + strings.Join(texts, ", ") + "]"
}

// Labels returns the labels that the policy's states name.
func (p Policy) Labels() []string {
	var labels []string
	for _, s := range p.States {
		labels = append(labels, s.After...)
	}
	slices.Sort(labels)
	return slices.Compact(labels)
}

// Live returns the capabilities that are left after labels.
func (p Policy) Live(labels []string) ratchet.Bits {
	var live ratchet.Bits
	for i := range p.Capabilities {
		removes := func(s State) bool {
			entered := slices.ContainsFunc(s.After, func(label string) bool { return slices.Contains(labels, label) })
			return entered && !slices.Contains(s.Keep, i)
		}
		if !slices.ContainsFunc(p.States, removes) {
			live |= 1 << i
		}
	}
	return live
}
