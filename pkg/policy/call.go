package policy

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/ratchet"
	"github.com/papd/papd/pkg/rawjson"
	"github.com/papd/papd/pkg/strictyaml"
)

// ResultID is the one argument of an output tool.
const ResultID = "result_id"

// A Call is what a task asks for. Its Args have passed [rawjson.Check].
type Call struct {
	Kind Kind
	Name string
	// Server is the one that has the name, if rules for several match it.
	Server string
	Args   rawjson.Object
	// Extra is set for a completion or a subscription, which has no Args.
	Extra Extras
}

// A Moment is all that a decision depends on besides the call.
type Moment struct {
	Principal string
	Labels    []string
	Now       time.Time
	// UsedUp, which may be nil, reports whether a rule has had its max_calls. up
	// is 0 for the task's own rule, 1 for its parent's, and so on.
	UsedUp func(up int, rule *Tool) bool

	state ratchet.State
	up    int
}

// A Ruling is the decision on a call. If that is granted, it is also the frozen
// request: what runs is made from it alone.
type Ruling struct {
	Reason event.Reason
	Detail string
	// Rule granted the call in the root task's template, or came nearest to it.
	Rule *Tool
	// Chain holds the granting rule of the task, then those of its ancestors.
	Chain []*Tool

	Args   rawjson.Object
	Extras Extras
	// Labels and LabelIf are those of every rule that covers the call, live or not.
	Labels  []string
	LabelIf []Classifier
}

// DecideCall judges a call by the task's template and each of its ancestors'.
func (t *Template) DecideCall(call Call, m Moment) Ruling {
	if call.Kind == KindResource && !isPlainURI(call.Name) {
		return Ruling{Reason: event.BadArguments, Detail: "a resource's URI can't have \"..\", a backslash or a control character"}
	}
	total := Ruling{Extras: ^Extras(0)}
	for ; t != nil; t, m.up = t.parent, m.up+1 {
		m.state = t.Ratchet.State(m.Labels)
		r := t.decideHere(call, &m)
		if r.Reason != event.Granted {
			return r
		}
		call.Args, call.Server = r.Args, r.Rule.Server
		r.Chain, r.Extras = append(total.Chain, r.Rule), total.Extras&r.Rule.Extras
		r.Labels, r.LabelIf = append(total.Labels, r.Labels...), append(total.LabelIf, r.LabelIf...)
		total = r
	}
	total.Labels = slices.Compact(slices.Sorted(slices.Values(total.Labels)))
	return total
}

// isPlainURI is false for a URI that could climb out of a pattern's prefix.
func isPlainURI(uri string) bool {
	uri = fullyDecoded(uri)
	climbs := slices.Contains(strings.FieldsFunc(uri, func(r rune) bool { return strings.ContainsRune("/?#;", r) }), "..")
	return !climbs && !strings.Contains(uri, `\`) && !strings.ContainsFunc(uri, func(r rune) bool { return r < ' ' })
}

// fullyDecoded undoes percent-encoding as often as any server would.
func fullyDecoded(uri string) string {
	for range 3 {
		parts := strings.Split(uri, "%")
		for i, part := range parts[1:] {
			// One escape at a time, so that a stray % hides no other.
			if decoded, err := url.PathUnescape("%" + part); err == nil {
				parts[i+1] = decoded
			} else {
				parts[i+1] = "%" + part
			}
		}
		uri = strings.Join(parts, "")
	}
	return uri
}

// Candidates returns the rules that could grant a name, live or not.
func (t *Template) Candidates(kind Kind, name string) (rules []*Tool) {
	for _, r := range t.Tools {
		// Under its old name, a tool that a rule has renamed would be rid of that rule.
		renames := func(other *Tool) bool { return other.Remote == name && other.Server == r.Server && kind == KindTool }
		if !r.Deny && r.Matches(kind, name) && (!r.IsPattern() || !slices.ContainsFunc(t.Tools, renames)) {
			rules = append(rules, r)
		}
	}
	// A name in full says what it stands for; a pattern can't give it to something else.
	if at := slices.IndexFunc(rules, func(r *Tool) bool { return !r.IsPattern() }); at >= 0 {
		named := rules[at]
		rules = slices.DeleteFunc(rules, func(r *Tool) bool {
			return r.IsPattern() && (r.Server != named.Server || named.Remote != "" || named.Output != "")
		})
	}
	return rules
}

// Exceptions returns the deny rules about a name that a rule grants.
func (t *Template) Exceptions(granting *Tool, name string) (rules []*Tool) {
	for _, r := range t.Tools {
		if r.Deny && (r.Server == "" || r.Server == granting.Server) &&
			(r.mayMean(granting.Kind, name) || granting.Remote != "" && r.mayMean(KindTool, granting.Remote)) {
			rules = append(rules, r)
		}
	}
	return rules
}

// mayMean reports whether a lenient server could take a name for one of the rule's.
func (r *Tool) mayMean(kind Kind, name string) bool {
	pattern := strings.ToLower(r.Pattern)
	return r.Kind == kind && (globMatches(pattern, strings.ToLower(name)) ||
		kind == KindResource && globMatches(pattern, strings.ToLower(plainSpelling(name))))
}

// ResourceLabels returns the labels of every rule that a URI may fall under.
func (t *Template) ResourceLabels(uri, server string) (labels []string, labelIf []Classifier) {
	for _, r := range t.Tools {
		if r.Server == server && r.mayMean(KindResource, uri) {
			labels, labelIf = append(labels, r.Labels...), append(labelIf, r.LabelIf...)
		}
	}
	return labels, labelIf
}

// plainSpelling is a URI as a server may come to read it.
func plainSpelling(uri string) string {
	uri = fullyDecoded(uri)
	if end := strings.IndexAny(uri, "?#"); end >= 0 {
		uri = uri[:end]
	}
	scheme, rest, _ := strings.Cut(uri, "://")
	parts := strings.Split(rest, "/")
	parts = append(parts[:1], slices.DeleteFunc(parts[1:], func(part string) bool { return part == "" || part == "." })...)
	return scheme + "://" + strings.Join(parts, "/")
}

// IsUnconditional reports whether the rule applies to every call of its names.
func (r *Tool) IsUnconditional() bool { return len(r.Args) == 0 && r.When == nil && r.During == nil }

func (t *Template) decideHere(call Call, m *Moment) Ruling {
	rules := t.Candidates(call.Kind, call.Name)
	if len(rules) > 0 {
		server := cmp.Or(call.Server, rules[0].Server)
		rules = slices.DeleteFunc(rules, func(r *Tool) bool { return r.Server != server })
	}
	if len(rules) == 0 {
		return Ruling{Reason: event.Unlisted, Detail: t.unlisted(call)}
	}

	var best Ruling
	var labels []string
	var labelIf []Classifier
	for _, rule := range rules {
		r, covered := t.judgeCall(rule, call, m)
		if covered {
			labels, labelIf = append(labels, rule.Labels...), append(labelIf, rule.LabelIf...)
		}
		if r.Rule = rule; best.Rule == nil || nearness(r, covered) > nearness(best, true) {
			best = r
		}
	}
	args := call.Args
	if best.Reason == event.Granted {
		args = best.Args
	}
	for _, rule := range t.Exceptions(best.Rule, call.Name) {
		if t.denies(rule, call.Name, args, best.Rule.Recipient, m) {
			return Ruling{Reason: event.DenyRule, Rule: rule, Detail: "the rule " + rule.Name + " denies it"}
		}
	}
	if best.Labels, best.LabelIf = labels, labelIf; call.Kind == KindResource {
		best.Labels, best.LabelIf = t.ResourceLabels(call.Name, best.Rule.Server)
	}
	return best
}

// nearness orders the refusals of several rules: a live one's says the most.
func nearness(r Ruling, covered bool) int {
	switch {
	case r.Reason == event.Granted:
		return 3
	case r.Reason != event.Ratcheted:
		return 2
	case covered:
		return 1
	}
	return 0
}

func (t *Template) unlisted(call Call) string {
	var names []string
	for _, r := range t.Tools {
		if !r.Deny && r.Kind == call.Kind {
			names = append(names, r.Pattern)
		}
	}
	detail := fmt.Sprintf("the template names no %s %s", call.Kind, strictyaml.Quote(call.Name))
	if near := strictyaml.Suggest(call.Name, names); near != "" {
		detail += fmt.Sprintf("; did you mean %q?", near)
	}
	return detail
}

// judgeCall applies one rule. It covers the call if the data that the call asks for
// may be the rule's, whatever else is amiss.
func (t *Template) judgeCall(rule *Tool, call Call, m *Moment) (_ Ruling, covered bool) {
	own := standIns{principal: m.Principal, tenant: t.Tenant, recipient: rule.Recipient}
	args, problem := call.Args, ""
	if covered = true; call.Extra == 0 {
		args, problem = rule.freeze(call.Args, own)
		covered = problem == "" || rule.mayCover(call.Args, own)
	}
	refuse := func(reason event.Reason, format string, args ...any) (Ruling, bool) {
		return Ruling{Reason: reason, Detail: fmt.Sprintf(format, args...)}, covered
	}
	switch {
	case !rule.KeptIn(m.state):
		return refuse(event.Ratcheted, "the state %s does not keep %s", m.state.Name, rule.Name)
	case call.Extra&^rule.Extras != 0:
		return refuse(event.NotGranted, "%s does not allow %s", rule.Name, call.Extra.Names()[0])
	case problem != "":
		return refuse(event.BadArguments, "%s", problem)
	case rule.During != nil && !rule.During.holds(m.Now):
		return refuse(event.OutsideWindow, "%s is for %s", rule.Name, rule.During)
	}
	if rule.When != nil {
		if f, err := rule.When.check(call.Name, args, own, m); f == unclear {
			return refuse(event.Condition, "the condition %s failed: %.200v", rule.When.text, err)
		} else if f == misfits {
			return refuse(event.Condition, "the condition %s is false", rule.When.text)
		}
	}
	if rule.MaxCalls > 0 && m.UsedUp != nil && m.UsedUp(m.up, rule) {
		return refuse(event.MaxCalls, "%s has had its %d call(s)", rule.Name, rule.MaxCalls)
	}
	return Ruling{Reason: event.Granted, Detail: "granted by " + rule.Name, Args: args}, covered
}

// denies applies a deny rule. What is unclear meets it.
func (t *Template) denies(rule *Tool, name string, args rawjson.Object, recipient string, m *Moment) bool {
	own := standIns{principal: m.Principal, tenant: t.Tenant, recipient: recipient}
	for _, a := range rule.Args {
		at := slices.IndexFunc(args, func(given rawjson.Member) bool { return rawjson.SameKey(given.Name, a.Name) })
		if at < 0 {
			return false
		} else if f, _ := a.check(args[at].Value, own); f == misfits {
			return false
		}
	}
	if rule.During != nil && !rule.During.holds(m.Now) {
		return false
	}
	if rule.When == nil {
		return true
	}
	// The server may read "Amount" for "amount", where has(args.amount) would not.
	for _, given := range args {
		if slices.ContainsFunc(rule.When.uses, func(used string) bool { return used != given.Name && rawjson.SameKey(used, given.Name) }) {
			return true
		}
	}
	f, _ := rule.When.check(name, args, own, m)
	return f != misfits
}

// Offers returns the live rules through which a task could call a name on a
// server, in its own template and then in each ancestor's. It returns nil if
// there is no way.
func (t *Template) Offers(kind Kind, name, server string, labels []string) (levels [][]*Tool) {
	for ; t != nil; t = t.parent {
		state := t.Ratchet.State(labels)
		rules := slices.DeleteFunc(t.Candidates(kind, name), func(r *Tool) bool { return r.Server != server || !r.KeptIn(state) })
		if len(rules) == 0 || slices.ContainsFunc(t.Exceptions(rules[0], name), (*Tool).IsUnconditional) {
			return nil
		}
		levels = append(levels, rules)
	}
	return levels
}
