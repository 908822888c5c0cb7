package policy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/ratchet"
	"github.com/papd/papd/pkg/strictyaml"
)

const unsupported = "not supported by this version of papd"

type parser struct {
	t            *Template
	given        map[string]Registry
	find         func(preset string) (Registry, error)
	destinations int
	echForAll    bool
	usedLabels   []strictyaml.Value
}

// Parse reads a template. It asks find, which may be nil, about each
// package-manager preset that src.Registries lacks, and keeps the answer in
// the template's Source. An error is a [strictyaml.Errors].
func Parse(src Source, find func(preset string) (Registry, error)) (*Template, error) {
	t := &Template{Source: src, TTL: DefaultTTL, Write: []string{"."}}
	t.Source.Registries = nil // only those that it uses
	p := &parser{t: t, given: src.Registries, find: find}
	file := cmp.Or(src.File, "template")
	doc := strictyaml.Read(file, src.Text)

	top := doc.Root().Fields("version", "ttl", "principals", "presets", "egress", "deny", "quiet",
		"ratchet", "files", "env", "sockets", "listen", "limits", "mode", "tools", "tenant", "inputs")
	p.settings(top)
	for name, at := range shortList(top["presets"]) {
		p.preset(name, at)
	}
	for _, e := range top["egress"].Entries() {
		p.egress(e)
	}
	t.Deny, t.Quiet = p.list(top["deny"], true), p.list(top["quiet"], true)
	p.tools(top["tools"])
	t.Inputs = p.inputs(top["inputs"])
	for _, e := range top["ratchet"].Entries() { // before --allow, which no state may keep
		p.state(e)
	}
	p.checkLabels()
	p.allow(doc, src.Allow)
	p.observe(top["mode"])
	t.Ratchet.All = (bit(len(t.Capabilities)) - 1) | t.Observed
	p.gates(top["egress"])
	if err := doc.Err(); err != nil {
		return nil, err
	}

	if p.echForAll {
		t.ECH = t.Ratchet.All
	}
	var err error
	if t.rules, err = compile(t); err != nil {
		return nil, strictyaml.Errors{{File: file, Message: err.Error()}}
	}
	t.Digest = t.digest()
	return t, nil
}

// refuse reports keys that papd knows but can't enforce.
func refuse(fields map[string]strictyaml.Value, keys ...string) {
	for _, key := range keys {
		if v := fields[key]; v.Present() {
			v.Errorf(unsupported + "; remove it")
		}
	}
}

func (p *parser) egress(e strictyaml.Entry) {
	c := Capability{Name: e.Name}
	CheckName(e.Name, e.Key)
	if p.capability(e.Name) >= 0 {
		e.Key.Errorf("%s is already the name of a preset in this template; choose another", strictyaml.Quote(e.Name))
	}
	if !e.Value.IsMapping() {
		e.Value.Errorf("put the destinations under the key \"to\", as in {to: [example.com]}")
		p.add(c, e.Key)
		return
	}
	f := e.Value.Fields("to", "allow_private", "allow_ech", "methods", "paths", "credential", "label", "label_if")
	if !f["to"].Present() {
		e.Key.Errorf("%s needs the key \"to\", with its destinations", strictyaml.Quote(e.Name))
	}
	c.To = p.list(f["to"], false)
	allowPrivate := f["allow_private"].Bool()
	for i := range c.To {
		c.To[i].AllowPrivate = allowPrivate
	}
	p.requests(&c, f)
	if f["allow_ech"].Bool() {
		p.t.ECH |= bit(len(p.t.Capabilities))
	}
	p.add(c, e.Key)
}

func (p *parser) add(c Capability, at strictyaml.Value) {
	if len(p.t.Capabilities) == MaxCapabilities {
		at.Errorf("%s is past the limit of %d capabilities; put destinations that the ratchet treats alike in one", strictyaml.Quote(c.Name), MaxCapabilities)
		return
	}
	p.t.Capabilities = append(p.t.Capabilities, c)
}

// capability returns the index of the capability called name, or -1.
func (p *parser) capability(name string) int {
	return slices.IndexFunc(p.t.Capabilities, func(c Capability) bool { return strings.EqualFold(c.Name, name) })
}

func (p *parser) list(v strictyaml.Value, exception bool) []Destination {
	var list []Destination
	for text, at := range v.Texts {
		if isPreset(text) {
			at.Errorf("%s is a preset, which goes under \"presets\"; for a host of that name write https://%s", strictyaml.Quote(text), text)
		} else if d, ok := p.destination(text, at, exception); ok {
			list = append(list, d)
		}
	}
	return list
}

func (p *parser) destination(text string, at strictyaml.Value, exception bool) (Destination, bool) {
	if p.destinations++; p.destinations > MaxDestinations {
		if p.destinations == MaxDestinations+1 {
			at.Errorf("past the limit of %d destinations; use wildcards or ranges", MaxDestinations)
		}
		return Destination{}, false
	}
	d, err := parseDestination(text, exception)
	if err != nil {
		at.Errorf("%v", err)
	}
	d.Line = at.Line()
	return d, err == nil
}

func (p *parser) state(e strictyaml.Entry) {
	CheckName(e.Name, e.Key)
	if strings.EqualFold(e.Name, ratchet.Baseline) {
		e.Key.Errorf("%q is the state that a task starts in; choose another name", ratchet.Baseline)
	}
	if len(p.t.Ratchet.Rules) == MaxStates {
		e.Key.Errorf("%s is past the limit of %d states", strictyaml.Quote(e.Name), MaxStates)
		return
	}
	r := ratchet.Rule{Name: e.Name}
	f := e.Value.Fields("after", "keep")
	for label, at := range shortList(f["after"]) {
		CheckName(label, at)
		r.After = append(r.After, strings.ToLower(label))
	}
	if len(r.After) == 0 && e.Value.IsMapping() {
		e.Key.Errorf("no label enters %s; name one under \"after\"", strictyaml.Quote(e.Name))
	}
	for name, at := range shortList(f["keep"]) {
		if i := p.capability(name); i >= 0 {
			r.Keep |= bit(i)
		} else if tool := p.t.ToolRule(name); tool != nil && tool.Deny {
			at.Errorf("%s is a deny rule, which holds in every state", strictyaml.Quote(name))
		} else if tool != nil {
			tool.keptBy |= bit(len(p.t.Ratchet.Rules))
		} else {
			tools, _ := p.t.ToolNames(nil)
			at.Errorf("no capability %s%s", strictyaml.Quote(name), strictyaml.Hint(name, append(p.t.Names(^ratchet.Bits(0)), tools...)))
		}
	}
	p.t.Ratchet.Rules = append(p.t.Ratchet.Rules, r)
}

// CheckName keeps the names of capabilities, states and labels fit for logs,
// metrics and command lines.
func CheckName(name string, at strictyaml.Value) {
	const longest = 64
	odd := func(r rune) bool { return r != '.' && notInLabel(lowerASCII(r)) }
	if len(name) > longest || name[0] == '-' || strings.ContainsFunc(name, odd) {
		at.Errorf("%s can't be a name; use up to %d letters, digits, dots, - and _", strictyaml.Quote(name), longest)
	}
}

// shortList is [strictyaml.Value.Texts] for a list of at most MaxListItems.
func shortList(v strictyaml.Value) func(func(string, strictyaml.Value) bool) {
	return func(yield func(string, strictyaml.Value) bool) {
		n := 0
		for text, at := range v.Texts {
			if n++; n > MaxListItems {
				at.Errorf("past the limit of %d items", MaxListItems)
				return
			}
			if !yield(text, at) {
				return
			}
		}
	}
}
