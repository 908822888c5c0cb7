package policy

import (
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/papd/papd/pkg/strictyaml"
	"github.com/papd/papd/policy/presets"
)

// presetNames lists the shipped presets, sorted.
var presetNames = sync.OnceValue(func() []string {
	files, _ := fs.Glob(presets.Files, "*.yaml") // only a bad pattern fails
	for i, file := range files {
		files[i] = strings.TrimSuffix(file, ".yaml")
	}
	return files
})

// Presets returns the names of the shipped presets.
func Presets() []string { return slices.Clone(presetNames()) }

func isPreset(name string) bool { return slices.Contains(presetNames(), strings.ToLower(name)) }

// A preset is a file in policy/presets.
type preset struct {
	to, quiet []string
	registry  string // the package manager whose settings give its destinations
	ech       bool   // every capability of the template accepts ECH
	methods   []string
	env       map[string]string
}

func readPreset(name string) (preset, error) {
	text, err := presets.Files.ReadFile(name + ".yaml")
	if err != nil {
		return preset{}, err
	}
	doc := strictyaml.Read(name+".yaml", text)
	f := doc.Root().Fields("to", "quiet", "registry", "allow_ech", "methods", "env")
	s := preset{to: texts(f["to"]), quiet: texts(f["quiet"]), ech: f["allow_ech"].Bool(), methods: texts(f["methods"]), env: map[string]string{}}
	s.registry, _ = f["registry"].Text()
	for _, variable := range f["env"].Entries() {
		s.env[variable.Name], _ = variable.Value.Text()
	}
	return s, doc.Err()
}

func texts(v strictyaml.Value) (list []string) {
	for text := range shortList(v) {
		list = append(list, text)
	}
	return list
}

// RegistryPresets returns the package managers whose presets src names. It
// leaves mistakes for Parse to report.
func RegistryPresets(src Source) []string {
	named := append(texts(strictyaml.Read("", src.Text).Root().Fields("presets")["presets"]), src.Allow...)
	var found []string
	for _, name := range named {
		name = strings.ToLower(strings.TrimSpace(name))
		if !isPreset(name) {
			continue
		}
		if s, _ := readPreset(name); s.registry != "" && !slices.Contains(found, s.registry) {
			found = append(found, s.registry)
		}
	}
	return found
}

// preset adds the capability of a preset in the template's own list.
func (p *parser) preset(name string, at strictyaml.Value) {
	switch {
	case !isPreset(name):
		at.Errorf("no preset %s%s", strictyaml.Quote(name), strictyaml.Hint(name, presetNames()))
	case p.capability(name) < 0:
		p.add(p.expand(strings.ToLower(name), at), at)
	}
}

// expand returns a preset's capability, and applies the rest of it.
func (p *parser) expand(name string, at strictyaml.Value) Capability {
	c := Capability{Name: name, Preset: true}
	s, err := readPreset(name)
	if err != nil {
		at.Errorf("%v", err)
	}
	if c.Methods = s.methods; s.registry != "" {
		s.to = p.registry(s.registry, at).To
		maps.Copy(p.t.SetEnv, s.env)
	}
	for _, text := range s.to {
		if d, ok := p.destination(text, at, false); ok {
			d.AllowPrivate = s.registry != "" // a company's mirror is often private
			c.To = append(c.To, d)
		}
	}
	checkMediated(&c, at)
	for _, text := range s.quiet {
		if d, ok := p.destination(text, at, true); ok {
			p.t.background = append(p.t.background, d)
		}
	}
	p.echForAll = p.echForAll || s.ech
	return c
}

func (p *parser) registry(name string, at strictyaml.Value) Registry {
	r, ok := p.given[name]
	if !ok && p.find == nil {
		at.Errorf("the preset %q needs the host's settings for %[1]s, and none were given", name)
	} else if !ok {
		var err error
		if r, err = p.find(name); err != nil {
			at.Errorf("the preset %q: %v", name, err)
		}
	}
	for variable, value := range r.Env {
		if variable == "" || strings.ContainsAny(variable, "=\x00") || strings.Contains(value, "\x00") {
			at.Errorf("the preset %q: %s can't be set in an environment", name, strictyaml.Quote(variable))
		}
	}
	if p.t.Source.Registries == nil {
		p.t.Source.Registries, p.t.SetEnv = map[string]Registry{}, map[string]string{}
	}
	p.t.Source.Registries[name] = r
	maps.Copy(p.t.SetEnv, r.Env)
	return r
}
