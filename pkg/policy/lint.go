package policy

import (
	"fmt"
	"slices"

	"github.com/papd/papd/pkg/rawjson"
	"github.com/papd/papd/pkg/strictyaml"
)

// DeadRules reports the rules under "tools" that no call can match.
func (t *Template) DeadRules() (found strictyaml.Errors) {
	for _, r := range t.Tools {
		if why := t.whyDead(r); why != "" {
			found = append(found, strictyaml.Error{File: t.Source.File, Line: r.Line, Message: r.Name + " can never match: " + why})
		}
	}
	return found
}

func (t *Template) whyDead(r *Tool) string {
	for i := range r.Args {
		if a := &r.Args[i]; (r.Deny || !a.Optional) && a.isImpossible() {
			return "no value meets the constraints on " + strictyaml.Quote(a.Name)
		}
	}
	if r.During != nil && r.During.days == [7]bool{} {
		return "its window has no day"
	}
	if r.When != nil && r.When.isNeverTrue() {
		return "its condition is always false"
	}
	if r.Deny {
		about := func(other *Tool) bool {
			return !other.Deny && other.Kind == r.Kind && (r.Server == "" || r.Server == other.Server) &&
				(slices.Contains(t.Exceptions(other, other.Pattern), r) || other.IsPattern() && (r.IsPattern() || other.Matches(r.Kind, r.Pattern)))
		}
		if !slices.ContainsFunc(t.Tools, about) {
			return fmt.Sprintf("no rule grants a %s %s", r.Kind, strictyaml.Quote(r.Pattern))
		}
		return ""
	}
	for _, exception := range t.Exceptions(r, r.Pattern) {
		if exception.IsUnconditional() {
			return "the rule " + exception.Name + " denies all of it"
		}
	}
	if r.When != nil && r.Takes() != nil {
		for _, used := range r.When.uses {
			if !slices.ContainsFunc(r.Takes(), func(a Argument) bool { return a.Name == used }) {
				return fmt.Sprintf("its condition reads args.%s, which \"args\" does not list", used)
			}
		}
	}
	return ""
}

func (a *Argument) isImpossible() bool {
	wantsNumber := a.Min != nil || a.Max != nil || a.Decimals >= 0
	wantsText := a.Prefix != "" || a.Under != "" || a.Pattern != nil
	switch {
	case wantsNumber && wantsText, a.Each != nil && (wantsNumber || wantsText):
		return true
	case a.Min != nil && a.Max != nil && number(a.Min).Cmp(number(a.Max)) > 0:
		return true
	}
	return a.In != nil && !slices.ContainsFunc(a.In, func(item rawjson.Value) bool {
		text, _ := rawjson.Text(item)
		f, _ := a.check(item, standIns{})
		return f == fits || text != "" && text[0] == '$'
	})
}

// An Outlet is a way for data to leave a task.
type Outlet struct {
	Capability string `json:"capability"`
	To         string `json:"to"`
	Carries    string `json:"carries"`
}

// Outlets returns what labels leave the task to send data through.
func (t *Template) Outlets(labels []string) []Outlet {
	outlets := []Outlet{}
	live := t.Ratchet.State(labels).Live
	for i, c := range t.Capabilities {
		if live&bit(i) == 0 || len(c.To) == 0 {
			continue
		}
		to := c.To[0].String()
		if len(c.To) > 1 {
			to += fmt.Sprintf(" and %d more", len(c.To)-1)
		}
		carries := "anything"
		if c.Methods != nil || c.Paths != nil {
			carries = "anything in the requests that it allows"
		}
		outlets = append(outlets, Outlet{c.Name, to, carries})
	}
	if live&t.Observed != 0 {
		outlets = append(outlets, Outlet{"mode: observe", "every public destination", "anything"})
	}
	for _, r := range t.LiveTools(labels) {
		if r.Store {
			continue
		}
		to := "the server " + r.Server
		if r.Recipient != "" {
			to = r.Recipient + " through " + to
		}
		outlets = append(outlets, Outlet{r.Name, to, r.carries()})
	}
	return outlets
}

func (r *Tool) carries() string {
	switch {
	case r.Output != "":
		return "a result stored by " + r.Output
	case r.Extras&(Questions|Completion) != 0, r.Kind == KindResource && r.IsPattern(), r.Kind != KindResource && r.Args == nil:
		return "anything"
	}
	for _, a := range r.Args {
		if !a.isClosed() {
			return "free text in " + a.Name
		}
	}
	return "listed choices and numbers"
}
