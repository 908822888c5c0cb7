package review

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"pgregory.net/rapid"

	"github.com/papd/papd/pkg/policy"
)

// A mapping is YAML's, with its order. A value is one, a []string or a string.
type (
	mapping []pair
	pair    struct {
		key   string
		value any
	}
)

func (m mapping) MarshalJSON() ([]byte, error) {
	var members []string
	for _, p := range m {
		value, _ := json.Marshal(p.value)
		members = append(members, fmt.Sprintf("%q: %s", p.key, value))
	}
	return []byte("{" + strings.Join(members, ", ") + "}"), nil
}

// drawChange returns a template, a revision, and the template that this should give.
func drawChange(t *rapid.T) (before, after mapping, change policy.Revision) {
	change = policy.Revision{Remove: map[string]bool{}, Unkeep: map[policy.Member]bool{}, Replace: map[policy.Member][]string{}}
	coin := func() bool { return rapid.Bool().Draw(t, "coin") }
	some := func(items ...string) []string {
		return slices.DeleteFunc(slices.Clone(items), func(string) bool { return coin() })
	}
	presets, capabilities, tools := some("github", "openai"), some("a", "b", "c"), some("t", "u")
	names := slices.Concat(presets, capabilities, tools)
	for _, name := range some(names...) {
		change.Remove[name] = true
	}
	remaining := func(list []string, state string) []string {
		return slices.DeleteFunc(slices.Clone(list), func(name string) bool {
			return change.Remove[name] || change.Unkeep[policy.Member{Of: state, Item: name}]
		})
	}

	var egress, rules, states [2]mapping
	for _, name := range capabilities {
		to, left := some("a.test", "*.x.test", "tcp://[2001:db8::/32]:22", "host://1-9"), []string{}
		for _, d := range to {
			with := []string{d}
			if coin() {
				with = some("n.x.test", "tcp://[2001:db8::1]:22")
				change.Replace[policy.Member{Of: name, Item: d}] = with
			}
			left = append(left, with...)
		}
		if egress[0] = append(egress[0], pair{name, mapping{{"to", to}, {"allow_private", "true"}}}); !change.Remove[name] {
			egress[1] = append(egress[1], pair{name, mapping{{"to", left}, {"allow_private", "true"}}})
		}
	}
	if change.Add = some("new.test", "udp://[2001:db8::2]:123"); len(change.Add) > 0 {
		egress[1] = append(egress[1], pair{"reviewed", mapping{{"to", change.Add}}})
	}
	for _, name := range tools {
		rule := pair{name, mapping{{"server", "s"}, {"args", mapping{{"n", mapping{{"prefix", "-x"}}}}}, {"when", `name != 'é #, ]' && name != "}"`}}}
		if rules[0] = append(rules[0], rule); !change.Remove[name] {
			rules[1] = append(rules[1], rule)
		}
	}
	for _, state := range some("one", "two") {
		keep := some(names...)
		for _, name := range some(keep...) {
			change.Unkeep[policy.Member{Of: state, Item: name}] = true
		}
		states[0] = append(states[0], pair{state, mapping{{"after", "x"}, {"keep", keep}}})
		states[1] = append(states[1], pair{state, mapping{{"after", "x"}, {"keep", remaining(keep, state)}}})
	}
	before = mapping{{"ttl", "5m"}, {"presets", presets}, {"tools", rules[0]}, {"ratchet", states[0]}}
	if len(egress[0]) > 0 || coin() {
		before = append(before, pair{"egress", egress[0]})
	}
	after = mapping{{"ttl", "5m"}, {"presets", remaining(presets, "")}, {"tools", rules[1]}, {"ratchet", states[1]}, {"egress", egress[1]}}
	return rapid.Permutation(before).Draw(t, "order"), after, change
}

// A scribe writes YAML in any of the ways that people do.
type scribe struct {
	t        *rapid.T
	comments int
}

func drawText(t *rapid.T, template mapping) string {
	s := &scribe{t: t}
	text := s.pick("", "---\n", "# c0\n\n")
	if s.pick("block", "block", "flow") == "flow" {
		text += s.flow(template, "") + s.lineEnd()
	} else {
		text += s.block(template, "")
	}
	text = strings.TrimSuffix(text, s.pick("", "\n"))
	return s.pick("", "\ufeff") + strings.ReplaceAll(text, "\n", s.pick("\n", "\r\n"))
}

func (s *scribe) pick(choices ...string) string { return rapid.SampledFrom(choices).Draw(s.t, "style") }

func (s *scribe) lineEnd() string {
	s.comments++
	comment := fmt.Sprintf("# c%d: [\"a, 'é\n", s.comments)
	return s.pick("\n", "\n", " \n\n", " "+comment, "\n"+comment)
}

func (s *scribe) scalar(text string) string {
	choices := []string{strconv.Quote(text), "'" + strings.ReplaceAll(text, "'", "''") + "'"}
	if !strings.ContainsAny(text, "*[#") {
		choices = append(choices, text, text, "!!str "+text)
	}
	return s.pick(choices...)
}

func (s *scribe) block(m mapping, indent string) (text string) {
	for _, p := range m {
		text += indent + s.scalar(p.key) + ":"
		inner, style := indent+s.pick("  ", "    "), s.pick("block", "block", "flow")
		switch value := p.value.(type) {
		case mapping:
			if style == "block" {
				text += s.lineEnd() + s.block(value, inner)
				continue
			}
		case []string:
			if style == "block" {
				text, inner = text+s.lineEnd(), s.pick(indent, inner)
				for _, item := range value {
					text += inner + "- " + s.scalar(item) + s.lineEnd()
				}
				continue
			}
		case string:
			if style == "block" && p.key == "when" {
				text += s.pick(" |-\n"+inner+value, " >\n"+inner+strings.Replace(value, " && ", "\n"+inner+"&& ", 1)) + "\n"
				continue
			}
		}
		text += " " + s.flow(p.value, inner) + s.lineEnd()
	}
	return text
}

func (s *scribe) flow(value any, indent string) string {
	var members []string
	opening, closing := "[", "]"
	switch value := value.(type) {
	case string:
		return s.scalar(value)
	case []string:
		if len(value) == 1 && s.pick("list", "bare") == "bare" {
			return s.scalar(value[0])
		}
		members = value
	case mapping:
		opening, closing = "{", "}"
		for _, p := range value {
			members = append(members, p.key)
		}
	}
	gap := func() string {
		if space := s.pick("", " ", "\n"); space != "\n" {
			return space
		}
		return s.lineEnd() + indent + " "
	}
	text := opening + gap()
	for i, member := range members {
		if text += s.scalar(member); opening == "{" {
			text += ": " + s.flow(value.(mapping)[i].value, indent)
		}
		if i < len(members)-1 || s.pick("", ",") == "," {
			text += s.pick(",", gap()+",") + s.pick(" ", gap()+" ")
		}
	}
	return text + gap() + closing
}
