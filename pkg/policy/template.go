// Package policy parses templates, compiles them, and decides what they allow.
// It does no I/O. A Template is never changed once it is returned, so any
// number of goroutines may use it.
//
// This package is not promised to importers.
package policy

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/ratchet"
	"github.com/papd/papd/pkg/strictyaml"
)

// The limits of one template.
const (
	MaxSize         = strictyaml.MaxSize // bytes of text
	MaxCapabilities = 64
	MaxDestinations = 200_000 // those in deny and quiet included
	// MaxAddressRules bounds [Template.AddressRules], in which a wide range is
	// many prefixes.
	MaxAddressRules = 400_000
	MaxStates       = 64
	MaxListItems    = 1024 // in any list but one of destinations
	MaxTTL          = 30 * 24 * time.Hour
)

// DefaultTTL is the lifetime of a task whose template gives none.
const DefaultTTL = time.Hour

// A Source is all that a Template is made from.
type Source struct {
	File  string   `json:"file,omitempty"` // for messages only
	Text  []byte   `json:"text,omitempty"`
	Allow []string `json:"allow,omitempty"` // destinations and presets, from --allow
	// Registries holds the settings of package-manager presets, by name.
	Registries map[string]Registry `json:"registries,omitempty"`
}

// A Registry is where a package manager fetches from, and the environment that
// makes it do so.
type Registry struct {
	To  []string          `json:"to"`
	Env map[string]string `json:"env,omitempty"`
}

// A Template is what a task may do.
type Template struct {
	Source Source
	// Digest identifies the meaning, and which bit each capability is.
	Digest     string
	TTL        time.Duration
	Principals []string // "user:NAME" and "group:NAME"
	Mode       event.Mode
	// Observed is the bit through which observe mode opens what is unlisted, or
	// zero. It follows the capabilities', and no state keeps it.
	Observed ratchet.Bits
	// Gates are the labels of the destinations that the kernel enforces, its
	// ancestors' first.
	Gates []string

	Capabilities []Capability // the index is the bit
	// Deny and Quiet are the template's own exceptions.
	Deny, Quiet []Destination
	Ratchet     ratchet.Machine
	ECH         ratchet.Bits // the capabilities that accept a hello with ECH

	Tools  []*Tool
	Tenant string
	Inputs *Inputs // nil if the template says nothing of them

	Listen  []PortRange // sorted and disjoint
	Limits  Limits
	Write   []string
	Hide    []string
	Sockets []string
	PassEnv []string
	SetEnv  map[string]string

	background []Destination // the presets' quiet lists
	rules      *index
	// parent and needs are set by Under.
	parent *Template
	needs  []need
}

// Limits bounds a task's resources. Zero is no limit.
type Limits struct {
	Memory int64 `json:"memory,omitempty"` // bytes
	PIDs   int64 `json:"pids,omitempty"`
}

// A Capability is a named set of destinations, which the ratchet keeps or
// removes as one.
type Capability struct {
	Name   string
	To     []Destination
	Preset bool
	// Labels are met before the task gets anything from these destinations.
	Labels []string

	// Any of the rest puts its TLS destinations at the request depth. Nil Methods or
	// Paths allow all.
	Methods    []string
	Paths      []PathPattern
	Credential string
	LabelIf    []Classifier
}

// mediates reports whether the harness decides the requests to one of c's destinations.
func (c *Capability) mediates(d *Destination) bool {
	return d.Scheme == SchemeHTTP || c.Methods != nil || c.Paths != nil || c.Credential != "" || c.LabelIf != nil
}

// Describe says what the capability asks of its traffic, a clause at a time.
func (c *Capability) Describe() (clauses []string) {
	if c.Methods != nil {
		clauses = append(clauses, fmt.Sprint("methods: ", c.Methods))
	}
	if c.Paths != nil {
		clauses = append(clauses, fmt.Sprint("paths: ", c.Paths))
	}
	if c.Credential != "" {
		clauses = append(clauses, "credential: "+c.Credential)
	}
	if c.Labels != nil {
		clauses = append(clauses, "label: "+strings.Join(c.Labels, ", "))
	}
	for _, classifier := range c.LabelIf {
		clauses = append(clauses, "label "+classifier.Label+" if: "+classifier.String())
	}
	return clauses
}

// NeedsInstalling reports whether the template uses what the configuration holds:
// servers or credentials.
func (t *Template) NeedsInstalling() bool {
	return len(t.Tools) > 0 || slices.ContainsFunc(t.Capabilities, func(c Capability) bool { return c.Credential != "" })
}

// Names returns the names of the capabilities in b.
func (t *Template) Names(b ratchet.Bits) []string {
	names := []string{}
	for i, c := range t.Capabilities {
		if b&bit(i) != 0 {
			names = append(names, c.Name)
		}
	}
	return names
}

func bit(i int) ratchet.Bits { return 1 << i }

// digest hashes a canonical form of t, in which only the order of capabilities
// and of states is kept.
func (t *Template) digest() string {
	h := sha256.New()
	put := func(values ...any) { _, _ = fmt.Fprintln(h, values...) } // a hash doesn't fail
	putSet := func(key string, items []string) {
		put(key)
		for _, item := range slices.Compact(slices.Sorted(slices.Values(items))) {
			put(len(item), item)
		}
	}
	putDestinations := func(key string, ds []Destination) {
		items := make([]string, len(ds))
		for i, d := range ds {
			if items[i] = d.String(); d.AllowPrivate {
				items[i] += " private"
			}
		}
		putSet(key, items)
	}
	put(int64(t.TTL), t.ECH, t.Listen, t.Limits)
	for _, c := range t.Capabilities {
		putDestinations("capability "+strings.ToLower(c.Name), c.To)
		for _, clause := range c.Describe() {
			put(len(clause), clause)
		}
	}
	if t.Mode != "" {
		put("mode", t.Mode)
	}
	putDestinations("deny", t.Deny)
	putDestinations("quiet", t.Quiet)
	putDestinations("background", t.background)
	for _, r := range t.Ratchet.Rules {
		putSet(fmt.Sprint("state ", strings.ToLower(r.Name), " ", r.Keep), r.After)
	}
	putSet("principals", t.Principals)
	putSet("write", t.Write)
	putSet("hide", t.Hide)
	putSet("sockets", t.Sockets)
	putSet("pass", t.PassEnv)
	var env []string
	for name, value := range t.SetEnv {
		env = append(env, name+"="+value)
	}
	putSet("set", env)
	for _, r := range t.Tools {
		put(fmt.Sprintf("tool %q %d %q", strings.ToLower(r.Name), r.keptBy, r.Describe()))
	}
	if t.Tenant != "" || t.Inputs != nil {
		put(fmt.Sprintf("%q %q", t.Tenant, t.Inputs))
	}
	return fmt.Sprintf("sha256:%x", h.Sum(nil))
}
