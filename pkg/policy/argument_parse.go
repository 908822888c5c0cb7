package policy

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/papd/papd/pkg/rawjson"
	"github.com/papd/papd/pkg/strictyaml"
)

// maxStoredFields and maxStoredValue bound a stored result.
const (
	maxStoredFields = 64
	maxStoredValue  = 256
)

func (p *parser) arguments(r *Tool, v strictyaml.Value) []Argument {
	args := []Argument{}
	for _, e := range v.Entries() {
		a := p.argument(r, e.Value)
		a.Name = e.Name
		switch {
		case r.Deny && (a.Set != nil || a.Each != nil):
			e.Key.Errorf("a deny rule can't use \"set\" or \"each\"; any list meets its constraints")
		case r.Output != "" && a.Set == nil:
			e.Key.Errorf("the task gives an output tool only a result's id, so each argument needs \"set\", as in {set: $output}")
		case r.Store && (!a.isClosed() || a.Each != nil):
			e.Key.Errorf("a stored field can't be free text; give it \"in\", or \"min\" and \"max\"")
		case r.Store && slices.ContainsFunc(append(a.In, a.Set), func(item rawjson.Value) bool { return len(item) > maxStoredValue }):
			e.Key.Errorf("a stored value has at most %d bytes", maxStoredValue)
		case r.Store && a.In == nil && a.Set == nil:
			a.Decimals = max(a.Decimals, 0) // endless digits would be free text
		}
		args = append(args, a)
	}
	if r.Store && (len(args) == 0 || len(args) > maxStoredFields) {
		v.Errorf("a stored result has 1 to %d fields", maxStoredFields)
	}
	return args
}

func (p *parser) argument(r *Tool, v strictyaml.Value) Argument {
	a := Argument{Decimals: -1, Optional: true}
	if v.IsScalar() {
		if text, _ := v.Text(); !strings.EqualFold(text, "any") {
			v.Errorf("write \"any\" or constraints, as in {equals: %s}", strictyaml.Quote(text))
		}
		return a
	}
	f := v.NotBlank().Fields("in", "equals", "min", "max", "decimals", "prefix", "under", "pattern", "each", "set", "optional")
	a.Set = p.literal(r, f["set"], r.Output != "")
	if a.Set != nil && len(f) > 1 {
		f["set"].Errorf("\"set\" replaces the task's value, so it takes no other constraint")
	}
	if f["in"].Present() {
		a.In = []rawjson.Value{}
	}
	if items := f["in"].List(); len(items) > MaxListItems {
		f["in"].Errorf("past the limit of %d items", MaxListItems)
	} else {
		for _, item := range items {
			a.In = append(a.In, p.literal(r, item, false))
		}
	}
	if f["equals"].Present() && a.In != nil {
		f["equals"].Errorf("give \"equals\" or \"in\", not both")
	} else if f["equals"].Present() {
		a.In = []rawjson.Value{p.literal(r, f["equals"], false)}
	}
	a.Min, a.Max = readNumber(f["min"]), readNumber(f["max"])
	if text, ok := f["decimals"].Text(); ok {
		digits, err := strconv.ParseUint(text, 10, 8)
		if a.Decimals = int(digits); err != nil || digits > 9 {
			f["decimals"].Errorf("%s is not a whole number from 0 to 9", strictyaml.Quote(text))
		}
	}
	a.Prefix = f["prefix"].Verbatim()
	if text, ok := f["under"].Text(); ok {
		if a.Under = path.Clean(text); !isPlainPath(text) {
			f["under"].Errorf("%s must be a path with no \"..\" or \"~\"", strictyaml.Quote(text))
		}
	}
	a.Pattern = readPattern(f["pattern"], `^(?:`, `)$`)
	if f["each"].Present() {
		if a.Each = new(p.argument(r, f["each"])); a.Each.Set != nil {
			f["each"].Errorf("\"set\" is for a whole argument")
		}
	}
	// Left out, a constrained argument would get the server's default, which may be anything.
	a.Optional = a.isFree() || f["optional"].Bool()
	return a
}

func (p *parser) literal(r *Tool, v strictyaml.Value, mayBeOutput bool) rawjson.Value {
	value := v.JSON()
	switch text, _ := rawjson.Text(value); string(value) {
	case ownPrincipal:
	case ownTenant:
		if p.t.Tenant == "" {
			v.Errorf("$tenant needs the template's key \"tenant\"")
		}
	case ownRecipient:
		if r.Recipient == "" {
			v.Errorf("$recipient needs the rule's key \"recipient\"")
		}
	case ownOutput, ownText:
		if !mayBeOutput {
			v.Errorf("%s is for \"set\", in a rule with the key \"output\"", text)
		}
	default:
		if near := strictyaml.Suggest(text, []string{"$principal", "$tenant", "$recipient", "$output", "$output_text"}); near != "" && text[0] == '$' {
			v.Errorf("no value %s; did you mean %q?", strictyaml.Quote(text), near)
		}
	}
	return value
}

func readNumber(v strictyaml.Value) rawjson.Value {
	value := v.JSON()
	if value != nil && number(value) == nil {
		v.Errorf("%.64s is not a number", value)
		return nil
	}
	return value
}

func readPattern(v strictyaml.Value, before, after string) *regexp.Regexp {
	text, ok := v.Text()
	if !ok {
		return nil
	}
	// Alone first, or "a)|(b" would slip out of the anchors.
	pattern, err := regexp.Compile(text)
	if err == nil {
		pattern, err = regexp.Compile(before + text + after)
	}
	if err != nil {
		v.Errorf("%v", err)
	}
	return pattern
}
