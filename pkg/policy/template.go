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
