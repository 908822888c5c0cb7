package policy

import (
	"fmt"
	"slices"

	"github.com/papd/papd/pkg/rawjson"
	"github.com/papd/papd/pkg/strictyaml"
)

var outputArguments = []Argument{{Name: ResultID, Decimals: -1, Prefix: "r-"}}

// Takes returns the arguments that a task may give, or nil for any.
func (r *Tool) Takes() []Argument {
	if r.Output != "" {
		return outputArguments
	}
	return r.Args
}

// freeze returns the arguments as they will run, or what is wrong with them.
func (r *Tool) freeze(given rawjson.Object, own standIns) (frozen rawjson.Object, problem string) {
	takes := r.Takes()
	if takes == nil {
		return given, ""
	}
	for _, member := range given {
		if !slices.ContainsFunc(takes, func(a Argument) bool { return a.Name == member.Name }) {
			return nil, fmt.Sprintf("%s takes no argument %s", r.Name, strictyaml.Quote(member.Name))
		}
	}
	for i := range takes {
		a := &takes[i]
		value := given.Get(a.Name)
		if a.Set != nil {
			value = own.resolve(a.Set)
		} else if value == nil && a.Optional {
			continue
		} else if value == nil {
			return nil, fmt.Sprintf("%s needs the argument %s", r.Name, strictyaml.Quote(a.Name))
		} else if f, must := a.check(value, own); f != fits {
			return nil, fmt.Sprintf("the argument %s must be %s", strictyaml.Quote(a.Name), must)
		} else if r.Store {
			value = a.respell(value, own)
		}
		frozen = append(frozen, rawjson.Member{Name: a.Name, Value: value})
	}
	return frozen, ""
}

// respell gives a value that fits its one spelling, since a choice among many
// would carry data.
func (a *Argument) respell(value rawjson.Value, own standIns) rawjson.Value {
	for _, item := range a.In {
		if item = own.resolve(item); sameValue(item, value) {
			return item
		}
	}
	return rawjson.Value(number(value).FloatString(a.Decimals))
}

// mayCover is false only if an argument is plainly outside the rule. Otherwise a
// task could shed the rule's label by adding an argument, or respelling one, and
// leave the call to a wider rule.
func (r *Tool) mayCover(given rawjson.Object, own standIns) bool {
	for i := range r.Args {
		a := &r.Args[i]
		if value := given.Get(a.Name); value != nil && a.Each == nil {
			if f, _ := a.check(value, own); f == misfits {
				return false
			}
		}
	}
	return true
}

// WithOutput returns what an output tool sends for a stored result.
func (t *Template) WithOutput(r *Tool, principal string, result rawjson.Value) (args rawjson.Object, err error) {
	if r.Args == nil {
		return rawjson.Parse(result)
	}
	own := standIns{principal: principal, tenant: t.Tenant, recipient: r.Recipient, output: result}
	for _, a := range r.Args {
		args = append(args, rawjson.Member{Name: a.Name, Value: own.resolve(a.Set)})
	}
	return args, nil
}

// Scope returns those of a call's arguments that the rule constrains, for the log.
// Free arguments and long values are payload, and are left out.
func (r *Tool) Scope(args rawjson.Object) rawjson.Value {
	var scope rawjson.Object
	for _, a := range r.Takes() {
		if value := args.Get(a.Name); value != nil && len(value) <= 256 && !a.isFree() && !r.Store {
			scope = append(scope, rawjson.Member{Name: a.Name, Value: value})
		}
	}
	if scope == nil {
		return nil
	}
	return scope.Value()
}

// Uses returns the arguments that the rule names, which the tool must have.
func (r *Tool) Uses() (names []string) {
	for _, a := range r.Args {
		names = append(names, a.Name)
	}
	if r.When != nil && r.Output == "" {
		names = append(names, r.When.uses...)
	}
	return names
}
