package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/ratchet"
)

// MaxTools is how many rules a template may have under "tools".
const MaxTools = 1024

// A Kind is what a server offers.
type Kind string

// The kinds.
const (
	KindTool     Kind = "tool"
	KindResource Kind = "resource"
	KindPrompt   Kind = "prompt"
)

// Extras are the ways in which data can flow besides a call's arguments and result.
type Extras uint8

// The extras. The first three are a server's requests to the agent.
const (
	Sampling Extras = 1 << iota
	Elicitation
	Roots
	Logging
	Completion
	Subscription

	Questions = Sampling | Elicitation | Roots
)

var extraNames = []string{"sampling", "elicitation", "roots", "logging", "completion", "subscription"}

// Names returns the extras as a template spells them.
func (x Extras) Names() (names []string) {
	for i, name := range extraNames {
		if x&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// A Tool is one rule under "tools": a capability, or with Deny an exception to all.
type Tool struct {
	Name string // the capability's
	Line int
	Deny bool

	Kind Kind
	// Pattern is the name or URI that a task calls. In it, * matches anything.
	Pattern string
	Server  string
	// Remote is the server's name for the tool, if that differs.
	Remote    string
	Operation event.Operation
	Recipient string
	Pin       string // the digest that the definition must have

	// Args, unless it is nil, lists all the arguments that a call may have.
	Args     []Argument
	When     *Condition
	During   *Window
	MaxCalls int // zero for no limit
	Extras   Extras

	Labels  []string
	LabelIf []Classifier

	// Store marks papd's own adapter, which keeps its Args as a result.
	Store     bool
	LoweredBy []string
	// Output names the adapter whose results this tool takes, by id. Args are
	// then what the server gets.
	Output string

	keptBy ratchet.Bits // the states that keep it, by their index
}

// IsPattern reports whether the rule can match more than one name.
func (r *Tool) IsPattern() bool { return strings.Contains(r.Pattern, "*") }

// Matches reports whether the rule is about that name.
func (r *Tool) Matches(kind Kind, name string) bool {
	return r.Kind == kind && globMatches(r.Pattern, name)
}

func globMatches(pattern, name string) bool {
	first, pattern, wild := strings.Cut(pattern, "*")
	name, ok := strings.CutPrefix(name, first)
	if !wild {
		return ok && name == ""
	}
	for ok {
		var part string
		if part, pattern, wild = strings.Cut(pattern, "*"); !wild {
			return strings.HasSuffix(name, part)
		}
		_, name, ok = strings.Cut(name, part)
	}
	return false
}

// KeptIn reports whether every entered state keeps the rule.
func (r *Tool) KeptIn(state ratchet.State) bool { return state.Entered&^r.keptBy == 0 }

// LiveTools returns the rules of its template that labels leave a task.
func (t *Template) LiveTools(labels []string) (live []*Tool) {
	if len(t.Tools) == 0 {
		return nil
	}
	var wider []*Tool
	if t.parent != nil {
		wider = t.parent.LiveTools(labels)
	}
	state := t.Ratchet.State(labels)
	for _, r := range t.Tools {
		if !r.Deny && r.KeptIn(state) && (t.parent == nil || slices.ContainsFunc(wider, func(w *Tool) bool { return w.covers(r) })) {
			live = append(live, r)
		}
	}
	return live
}

// covers reports whether a sub-task's rule is about the same thing. Its calls are
// then decided by both.
func (r *Tool) covers(sub *Tool) bool {
	return !r.Deny && r.Server == sub.Server && r.Matches(sub.Kind, sub.Pattern)
}

// ToolNames returns the tool capabilities that labels leave, and those that they remove.
func (t *Template) ToolNames(labels []string) (live, removed []string) {
	left := t.LiveTools(labels)
	for _, r := range t.Tools {
		if len(left) > 0 && left[0] == r {
			live, left = append(live, r.Name), left[1:]
		} else if !r.Deny {
			removed = append(removed, r.Name)
		}
	}
	return live, removed
}

// Servers returns the servers of the rules that labels leave, in the template's order.
func (t *Template) Servers(labels []string) (servers []string) {
	for _, r := range t.LiveTools(labels) {
		if r.Server != "" && !slices.Contains(servers, r.Server) {
			servers = append(servers, r.Server)
		}
	}
	return servers
}

// Describe says all that the rule means, a clause at a time.
func (r *Tool) Describe() []string {
	what := fmt.Sprintf("%s %s %s", r.Operation, r.Kind, r.Pattern)
	if r.Deny {
		what = fmt.Sprintf("deny %s %s", r.Kind, r.Pattern)
	}
	if r.Server != "" {
		what += " on " + r.Server
	} else if r.Store {
		what += ", stored by papd"
	}
	clauses := []string{what}
	add := func(name string, values ...string) {
		if text := strings.Join(values, ", "); text != "" {
			clauses = append(clauses, name+": "+text)
		}
	}
	add("remote", r.Remote)
	add("recipient", r.Recipient)
	add("takes only a result of", r.Output)
	if r.Args != nil && len(r.Args) == 0 {
		add("args", "none")
	}
	for _, a := range r.Args {
		add("args."+a.Name, a.describe()...)
	}
	if r.When != nil {
		add("when", r.When.text)
	}
	if r.During != nil {
		add("during", r.During.String())
	}
	if r.MaxCalls > 0 {
		add("max_calls", fmt.Sprint(r.MaxCalls))
	}
	add("allow", r.Extras.Names()...)
	add("label", r.Labels...)
	for _, c := range r.LabelIf {
		add("label "+c.Label+" if", c.String())
	}
	add("lowered_by", r.LoweredBy...)
	add("pin", r.Pin)
	return clauses
}
