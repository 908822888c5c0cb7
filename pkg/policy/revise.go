package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/ratchet"
	"github.com/papd/papd/pkg/strictyaml"
)

// A Revision is a set of changes to a template. Names are spelled as in the
// [Template], and destinations as by [Destination.String].
type Revision struct {
	// Remove holds the presets, egress capabilities and tools that go, from keep lists too.
	Remove map[string]bool
	// Unkeep holds capabilities that a state no longer keeps.
	Unkeep map[Member]bool
	// Replace gives what takes the place of a capability's destination, which may be nothing.
	Replace map[Member][]string
	// Add holds the destinations of a new capability, which no state keeps.
	Add []string
}

// A Member is an item of a state's or a capability's list.
type Member struct{ Of, Item string }

// NewCapability returns the name that the destinations of [Revision.Add] get.
func (t *Template) NewCapability() string {
	name := "reviewed"
	for n := 2; t.ToolRule(name) != nil || (&parser{t: t}).capability(name) >= 0; n++ {
		name = fmt.Sprint("reviewed-", n)
	}
	return name
}

// Revise returns the template's text with the changes, and with its comments and layout.
func (t *Template) Revise(r Revision) ([]byte, error) {
	edit, err := strictyaml.NewEdit(t.Source.File, t.Source.Text)
	if err != nil {
		return nil, err
	}
	t.edit(edit, r)
	source := t.Source
	if source.Text, err = edit.Text(); err != nil {
		return nil, err
	}
	// YAML has more spellings than the editor knows. None may give another meaning.
	revised, err := Parse(source, nil)
	if err != nil {
		return nil, fmt.Errorf("the changed template would be refused, so make the changes by hand: %w", err)
	}
	if !maps.Equal(revised.facts(Revision{}), t.facts(r)) {
		return nil, fmt.Errorf("%s: papd can't edit YAML that is written this way; make the changes by hand", source.File)
	}
	return source.Text, nil
}

func (t *Template) edit(edit *strictyaml.Edit, r Revision) {
	top := edit.Root()
	for name, at := range top.Under("presets").Texts {
		if r.Remove[strings.ToLower(name)] {
			edit.Remove(at)
		}
	}
	for _, e := range slices.Concat(top.Under("egress").Entries(), top.Under("tools").Entries()) {
		if r.Remove[e.Name] {
			edit.Remove(e.Key)
			continue
		}
		replaced := map[Member]bool{} // a list may have a destination twice
		for text, at := range e.Value.Under("to").Texts {
			d, _ := ParseDestination(text) // t has been parsed
			member := Member{e.Name, d.String()}
			if with, ok := r.Replace[member]; len(with) > 0 && !replaced[member] {
				edit.Replace(at, with...)
				replaced[member] = true
			} else if ok {
				edit.Remove(at)
			}
		}
	}
	tools, _ := t.ToolNames(nil)
	names := append(t.Names(t.Ratchet.All), tools...)
	for _, state := range top.Under("ratchet").Entries() {
		for text, at := range state.Value.Under("keep").Texts {
			name := names[slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, text) })]
			if r.Remove[name] || r.Unkeep[Member{state.Name, name}] {
				edit.Remove(at)
			}
		}
	}
	if len(r.Add) > 0 {
		edit.Add([]string{"egress", t.NewCapability(), "to"}, r.Add)
	}
}

// facts lists what t's capabilities would be after r.
func (t *Template) facts(r Revision) map[string]bool {
	facts := map[string]bool{}
	note := func(values ...any) { facts[fmt.Sprintln(values...)] = true }
	keep := func(name string, keptIn func(state int) bool) {
		for i, state := range t.Ratchet.Rules {
			if keptIn(i) && !r.Unkeep[Member{state.Name, name}] {
				note(state.Name, "keeps", name)
			}
		}
	}
	for i, c := range t.Capabilities {
		if r.Remove[c.Name] {
			continue
		}
		for _, d := range c.To {
			with, replaced := r.Replace[Member{c.Name, d.String()}]
			if !replaced {
				with = []string{d.String()}
			}
			for _, to := range with {
				note(c.Name, to, d.AllowPrivate)
			}
		}
		keep(c.Name, func(state int) bool { return t.Ratchet.Rules[state].Keep&bit(i) != 0 })
	}
	for _, tool := range t.Tools {
		if !r.Remove[tool.Name] {
			note(tool.Name, tool.Describe())
			keep(tool.Name, func(state int) bool { return tool.KeptIn(ratchet.State{Entered: bit(state)}) })
		}
	}
	for _, to := range r.Add {
		note(t.NewCapability(), to, false)
	}
	return facts
}
