package policy

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/strictyaml"
)

type fields = map[string]strictyaml.Value

// The keys that each sort of rule may have, besides those in anyRule.
var (
	anyRule    = []string{"tool", "when", "during"}
	denyRule   = []string{"deny", "server", "resource", "prompt", "args"}
	storeRule  = []string{"store", "max_calls", "lowered_by"}
	serverRule = []string{
		"deny", "server", "resource", "prompt", "remote", "operation", "args", "max_calls", "label", "label_if",
		"allow", "pin", "recipient", "output", "approval",
	}
)

func (p *parser) tools(v strictyaml.Value) {
	entries := v.Entries()
	if len(entries) > MaxTools {
		v.Errorf("past the limit of %d rules; use a pattern, as in {tool: \"read_*\"}", MaxTools)
		return
	}
	for _, e := range entries {
		p.t.Tools = append(p.t.Tools, p.tool(e))
	}
	for i, r := range p.t.Tools {
		p.checkAmongOthers(r, entries[i].Key)
	}
}

func (p *parser) tool(e strictyaml.Entry) *Tool {
	r := &Tool{Name: e.Name, Line: e.Key.Line(), Kind: KindTool, Pattern: e.Name, Operation: event.Call}
	CheckName(e.Name, e.Key)
	if p.capability(e.Name) >= 0 {
		e.Key.Errorf("%s is already the name of a preset or an egress capability; choose another", strictyaml.Quote(e.Name))
	}
	f := e.Value.Fields(slices.Concat(anyRule, serverRule, []string{"store", "lowered_by"})...)
	refuse(f, "approval")
	r.Deny, r.Store = f["deny"].Bool(), f["store"].Present()
	sort, keys := "a server's rule", serverRule
	if r.Deny {
		sort, keys = "a deny rule", denyRule
	} else if r.Store {
		sort, keys = "a rule that stores", storeRule
	} else if !f["server"].Present() && e.Value.IsMapping() {
		e.Key.Errorf("%s needs the key \"server\", with a server of the configuration", strictyaml.Quote(e.Name))
	}
	for key, value := range f {
		if !slices.Contains(anyRule, key) && !slices.Contains(keys, key) {
			value.Errorf("%s can't have this key", sort)
		}
	}

	readTarget(r, f)
	r.When, r.During = readCondition(f["when"]), readWindow(f["during"])
	if text, ok := f["max_calls"].Text(); ok {
		if r.MaxCalls, _ = strconv.Atoi(text); r.MaxCalls < 1 {
			f["max_calls"].Errorf("%s is not a whole number above zero", strictyaml.Quote(text))
		}
	}
	for name, at := range shortList(f["allow"]) {
		if i := slices.Index(extraNames, strings.ToLower(name)); i >= 0 {
			r.Extras |= 1 << i
		} else {
			at.Errorf("%s can't be allowed%s", strictyaml.Quote(name), strictyaml.Hint(name, extraNames))
		}
	}
	r.Labels, r.LabelIf, r.LoweredBy = p.labels(f["label"]), p.classifiers(f["label_if"]), principals(f["lowered_by"])
	r.Recipient, _ = f["recipient"].Text()
	r.Output, _ = f["output"].Text()
	if r.Output != "" && r.Extras&(Questions|Completion) != 0 {
		f["allow"].Errorf("a tool that takes only a stored result can't also take the agent's answers")
	}
	if r.Store {
		r.Operation, r.Args = event.Store, p.arguments(r, f["store"])
	} else if f["args"].Present() {
		r.Args = p.arguments(r, f["args"])
	}
	return r
}

var digestForm = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// readTarget reads what the rule is about.
func readTarget(r *Tool, f fields) {
	if text, ok := f["server"].Text(); ok {
		CheckName(text, f["server"])
		r.Server = strings.ToLower(text)
	}
	named := false
	for _, kind := range []Kind{KindTool, KindResource, KindPrompt} {
		if text, ok := f[string(kind)].Text(); ok && named {
			f[string(kind)].Errorf("a rule is for a tool, a resource or a prompt; write one for each")
		} else if ok {
			r.Kind, r.Pattern, named = kind, text, true
		}
	}
	if r.Kind != KindTool {
		r.Operation = event.Read
	}
	if text, ok := f["operation"].Text(); ok {
		known := []string{"read", "create", "update", "delete"}
		if r.Kind != KindTool {
			known = known[:1]
		}
		if r.Operation = event.Operation(strings.ToLower(text)); !slices.Contains(known, string(r.Operation)) {
			f["operation"].Errorf("a %s has no operation %s%s", r.Kind, strictyaml.Quote(text), strictyaml.Hint(text, known))
		}
	}
	for _, key := range []string{"remote", "pin", "output", "store"} {
		if f[key].Present() && (r.Kind != KindTool || r.IsPattern()) {
			f[key].Errorf("this key is for one tool, named in full")
		}
	}
	if f["args"].Present() && r.Kind == KindResource {
		f["args"].Errorf("a resource has no arguments; narrow its URI")
	}
	r.Remote, _ = f["remote"].Text()
	if text, ok := f["pin"].Text(); ok {
		if r.Pin = strings.ToLower(text); !digestForm.MatchString(r.Pin) {
			f["pin"].Errorf("%s is not a digest; papd tool list --json, in a task, prints it", strictyaml.Quote(text))
		}
	}
}

// labels reads labels, which some state must turn out to name.
func (p *parser) labels(v strictyaml.Value) (labels []string) {
	for label, at := range shortList(v.NotBlank()) {
		labels, p.usedLabels = append(labels, strings.ToLower(label)), append(p.usedLabels, at)
	}
	return labels
}

func (p *parser) checkLabels() {
	for _, at := range p.usedLabels {
		if label, _ := at.Text(); !p.t.Ratchet.Knows(label) {
			at.Errorf("no state names the label %s under \"after\"%s", strictyaml.Quote(label), strictyaml.Hint(label, p.t.Ratchet.Labels()))
		}
	}
}

func (p *parser) checkAmongOthers(r *Tool, at strictyaml.Value) {
	if r.Output != "" {
		if store := p.t.ToolRule(r.Output); store == nil || !store.Store {
			at.Errorf("output: %s is not a rule with the key \"store\"", strictyaml.Quote(r.Output))
		} else {
			r.Output = store.Name
		}
	}
	for _, other := range p.t.Tools[:slices.Index(p.t.Tools, r)] {
		twins := !r.Deny && !other.Deny && r.Kind == other.Kind && r.Pattern == other.Pattern && !r.IsPattern()
		if twins && (r.Server != other.Server || cmp.Or(r.Remote, r.Pattern) != cmp.Or(other.Remote, r.Pattern) || r.Output != other.Output) {
			at.Errorf("%s and %s give the name %s to different things; rename one, and keep the server's name under \"remote\"",
				other.Name, r.Name, strictyaml.Quote(r.Pattern))
		}
	}
}

// ToolRule returns the rule called name, or nil.
func (t *Template) ToolRule(name string) *Tool {
	for _, r := range t.Tools {
		if strings.EqualFold(r.Name, name) {
			return r
		}
	}
	return nil
}
