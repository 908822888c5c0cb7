package policy

import (
	"fmt"
	"strings"

	"github.com/papd/papd/pkg/strictyaml"
)

// allow adds a capability for each --allow value. The last one that fits takes
// the values past it too: no state keeps any of them, so only a name is lost.
func (p *parser) allow(doc *strictyaml.Document, values []string) {
	t := p.t
	own, joined := len(t.Capabilities), 0
	seen := map[string]bool{}
	for _, c := range t.Capabilities {
		seen[c.Name] = c.Preset
	}
	for _, value := range values {
		at := doc.Flag("--allow", value)
		c, ok := p.allowed(at, seen)
		if !ok {
			continue
		}
		if i := p.capability(c.Name); i >= 0 {
			c.Name = "allow:" + c.Name
		}
		if len(t.Capabilities) < MaxCapabilities || own == MaxCapabilities {
			p.add(c, at)
			continue
		}
		last := &t.Capabilities[MaxCapabilities-1]
		last.To, last.Preset = append(last.To, c.To...), false
		joined++
	}
	if joined > 0 {
		t.Capabilities[MaxCapabilities-1].Name += fmt.Sprintf(" and %d more", joined)
	}
}

// allowed returns the capability for one value, unless it was seen before.
func (p *parser) allowed(at strictyaml.Value, seen map[string]bool) (Capability, bool) {
	text, ok := at.Text()
	if !ok {
		return Capability{}, false
	}
	if name := strings.ToLower(text); isPreset(name) {
		if seen[name] {
			return Capability{}, false
		}
		seen[name] = true
		return p.expand(name, at), true
	}
	if !strings.ContainsAny(text, ".:") {
		if near := strictyaml.Suggest(text, presetNames()); near != "" {
			at.Errorf("no preset %s; did you mean %q? For a host of that name write %s",
				strictyaml.Quote(text), near, strictyaml.Quote("https://"+text))
			return Capability{}, false
		}
	}
	d, ok := p.destination(text, at, false)
	if !ok || seen[d.String()] {
		return Capability{}, false
	}
	seen[d.String()] = true
	return Capability{Name: d.String(), To: []Destination{d}}, true
}
