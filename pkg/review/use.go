package review

import (
	"encoding/binary"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/ratchet"
)

// maxMeaningBytes bounds the cache of what events mean, which is emptied when it is full.
const maxMeaningBytes = 16 << 20

// A grant is a capability, with the evidence on it.
type grant struct {
	name, kind   string
	line         int
	tool         *policy.Tool
	capability   *policy.Capability // unless it is a tool
	asked        map[string]bool    // of its methods and paths, those that a request had
	destinations []*destination
	keptBy       ratchet.Bits // the states
	calls        []string     // the names that a tool's pattern granted; one more than maxListed if too many

	used     tally
	tried    tally   // looked up, or called and refused
	baseline tally   // used before any transition
	inState  []tally // used in each state
}

// A destination is one of a capability's.
type destination struct {
	*policy.Destination
	of           *grant
	used, looked tally
	spread       *spread // nil for a single one, and for one that nothing matched
}

// A port is one that a connection went to with no server name checked.
type port struct {
	scheme policy.Scheme
	number uint16
}

// The kinds of grant.
const (
	kindCapability = "capability"
	kindPreset     = "preset"
	kindTool       = "tool"
)

func (v *Review) listGrants() {
	t := v.template
	add := func(g *grant, keptIn func(state int) bool) {
		for state := range v.states {
			if keptIn(state) {
				g.keptBy |= 1 << state
			}
		}
		g.inState, v.grants = make([]tally, len(v.states)), append(v.grants, g)
	}
	for i, c := range t.Capabilities {
		g := &grant{name: c.Name, kind: kindCapability, capability: &t.Capabilities[i], asked: map[string]bool{}}
		if c.Preset {
			g.kind = kindPreset
		}
		for j := range c.To {
			d := &destination{Destination: &c.To[j], of: g}
			v.destinations[d.Destination], g.destinations, g.line = d, append(g.destinations, d), c.To[0].Line
			v.hasAddresses = v.hasAddresses || d.Name == ""
		}
		add(g, func(state int) bool { return t.Ratchet.Rules[state].Keep&(1<<i) != 0 })
	}
	for _, tool := range t.Tools {
		if !tool.Deny {
			g := &grant{name: tool.Name, kind: kindTool, line: tool.Line, tool: tool}
			add(g, func(state int) bool { return tool.KeptIn(ratchet.State{Entered: 1 << state}) })
		}
	}
}

// count adds a decision to the tallies that it bears on. Which those are is worked
// out once for all the events that are alike.
func (v *Review) count(run *run, r *record, entered ratchet.Bits, role role) {
	// The harness connects under any rule for the host. Its requests say which was needed.
	if string(r.component) == string(event.Engine) || string(r.actor) == event.RequestHarness && string(r.reason) == string(event.Granted) {
		return
	}
	if !v.hasAddresses && string(r.reason) == string(event.Granted) {
		r.address = nil // a name may have thousands
	}
	if len(r.graph) > 0 {
		r.capability = nil // it may be another template's
	}
	key := append(binary.AppendUvarint(v.key[:0], uint64(entered)), byte(role), byte(min(r.version, 2)))
	for _, field := range [...][]byte{r.component, r.operation, r.reason, r.capability, r.address, r.method, r.resource} {
		key = append(append(key, field...), 0)
	}
	v.key = key
	tallies, known := v.meanings[string(key)]
	if !known {
		var fits bool
		if tallies, fits = v.interpret(run, r, entered, role); !fits {
			v.omitted += r.count
		} else {
			v.remember(key, tallies)
		}
	}
	for _, t := range tallies {
		t.times += r.count
		run.note(t)
	}
}

func (v *Review) remember(key []byte, tallies []*tally) {
	const overhead = 96
	if v.meaningBytes += len(key) + 8*cap(tallies) + overhead; v.meaningBytes > maxMeaningBytes {
		v.meanings, v.meaningBytes = map[string][]*tally{}, 0
	}
	v.meanings[string(key)] = tallies
}

// interpret judges an event by the template as it now is, whatever policy the task had.
// It is false for a denial that there is no room for.
func (v *Review) interpret(run *run, r *record, entered ratchet.Bits, role role) (tallies []*tally, fits bool) {
	reason, resource := event.Reason(r.reason), string(r.resource)
	allowed := reason == event.Granted || reason == event.WouldDeny
	var used []*grant
	switch kind, name, isCall := callOf(r); {
	case r.is(event.Transition), r.is(event.Release), r.is(event.Ask), r.is(event.Close), r.is(event.Accept) && allowed:
		return nil, true
	case isCall && allowed:
		used = v.toolsFor(kind, name, string(r.capability))
		for _, g := range used {
			if call := clip(r.resource); g.tool.IsPattern() && len(g.calls) <= maxListed && !slices.Contains(g.calls, call) {
				g.calls = append(g.calls, call)
			}
		}
	case isCall && reason != event.Ratcheted && reason != event.DenyRule:
		for _, g := range v.toolsFor(kind, name, string(r.capability)) {
			tallies = append(tallies, &g.tried)
		}
	case r.is(event.Resolve) && allowed:
		return distinct(v.lookedUp(resource)), true
	case allowed && r.method != nil:
		tallies, used = v.requested(r)
	case allowed:
		tallies, used = v.connected(resource, string(r.address), "")
	}
	for _, g := range used {
		if tallies = append(tallies, &g.used); entered == 0 {
			tallies = append(tallies, &g.baseline)
		}
		for state := range g.inState {
			if entered&g.keptBy&(1<<state) != 0 {
				tallies = append(tallies, &g.inState[state])
			}
		}
	}
	fits = true
	if len(used) == 0 && role != bystander && (reason == event.Granted) == (role == widened) {
		var denied []*tally
		denied, fits = v.denied(run, r, role)
		tallies = append(tallies, denied...)
	}
	return distinct(tallies), fits
}

func distinct(tallies []*tally) (list []*tally) {
	seen := map[*tally]bool{}
	for _, t := range tallies {
		if !seen[t] {
			seen[t], list = true, append(list, t)
		}
	}
	return list
}

// callOf returns what an event's task called, unless it is of traffic.
func callOf(r *record) (kind policy.Kind, name string, ok bool) {
	prefix, name, _ := strings.Cut(string(r.resource), ":")
	kind = policy.Kind(prefix)
	return kind, name, string(r.component) == string(event.Harness) && slices.Contains([]policy.Kind{policy.KindTool, policy.KindResource, policy.KindPrompt}, kind)
}

// toolsFor returns the rule that an event names, or else each that could grant the call.
func (v *Review) toolsFor(kind policy.Kind, name, capability string) (grants []*grant) {
	rules := v.template.Candidates(kind, name)
	if named := v.template.ToolRule(capability); slices.Contains(rules, named) {
		rules = []*policy.Tool{named}
	}
	for _, g := range v.grants {
		if slices.Contains(rules, g.tool) {
			grants = append(grants, g)
		}
	}
	return grants
}

func (v *Review) lookedUp(name string) (tallies []*tally) {
	for _, rule := range v.template.Naming(name) {
		d := v.destinations[rule]
		if tallies = append(tallies, &d.looked, &d.of.tried); d.isByAddress() {
			tallies = append(tallies, d.cover(policy.Connection{Name: name})...)
		}
	}
	return tallies
}

// isByAddress is true of a name whose connections the kernel knows only by their address.
// Where names share one, the log gives the last that was looked up.
func (d *destination) isByAddress() bool {
	return d.Name != "" && (d.Scheme == policy.SchemeTCP || d.Scheme == policy.SchemeUDP)
}

// connected credits every rule that matches, as any of them may be the one that is needed,
// or only those of one capability.
func (v *Review) connected(resource, address, capability string) (tallies []*tally, used []*grant) {
	to, err := endpointOf(resource)
	if err != nil {
		return nil, nil
	}
	c := to.Attempt()
	if c.Name != "" {
		c.Address, _ = netip.ParseAddr(address) // a request may have none
		v.namedPorts[port{to.Scheme, c.Port}] = true
	}
	for _, rule := range v.template.Opening(c) {
		if d := v.destinations[rule]; capability == "" || capability == d.of.name {
			tallies, used = append(append(tallies, &d.used), d.cover(c)...), append(used, d.of)
		}
	}
	return tallies, used
}

// endpointOf returns the host and port of a connection or of an HTTP request.
func endpointOf(resource string) (policy.Destination, error) {
	scheme, rest, _ := strings.Cut(resource, "://")
	number, isRequest := map[string]string{"https": "443", "http": "80"}[scheme]
	if !isRequest {
		return policy.ParseDestination(resource)
	}
	host, _, _ := strings.Cut(rest, "/")
	authority := url.URL{Host: host}
	if authority.Port() != "" {
		number = authority.Port()
	}
	return policy.DestinationOf(authority.Hostname(), number, scheme == "https")
}
