package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/ratchet"
	"github.com/papd/papd/pkg/rawjson"
)

// callFacts describe a call beyond its name.
type callFacts struct {
	args, principal, at string
	calls               int
}

// callOf reads "tool:NAME", "resource:URI", "prompt:NAME", or the bare name of one
// of the template's tools.
func callOf(t *policy.Template, text string) (policy.Call, bool) {
	for _, kind := range []policy.Kind{policy.KindTool, policy.KindResource, policy.KindPrompt} {
		if name, ok := strings.CutPrefix(text, string(kind)+":"); ok {
			return policy.Call{Kind: kind, Name: name}, true
		}
	}
	return policy.Call{Kind: policy.KindTool, Name: text}, !strings.ContainsAny(text, ".:") && len(t.Candidates(policy.KindTool, text)) > 0
}

// explain decides a call as the harness would, short of asking its server.
func (f callFacts) explain(t *policy.Template, state ratchet.State, call policy.Call) (e policyExplanation, err error) {
	args := []byte(cmp.Or(f.args, "{}"))
	if err = rawjson.Check(args); err == nil {
		call.Args, err = rawjson.Parse(args)
	}
	if err != nil {
		return e, fmt.Errorf("args: %w", err)
	}
	moment := policy.Moment{
		Principal: f.principal, Labels: state.Labels, Now: time.Now(),
		UsedUp: func(_ int, rule *policy.Tool) bool { return f.calls >= rule.MaxCalls },
	}
	if f.at != "" {
		if moment.Now, err = time.Parse(time.RFC3339, f.at); err != nil {
			return e, fmt.Errorf("at: %q is not a time such as 2027-01-04T09:30:00+01:00", f.at)
		}
	}
	if f.principal == "" {
		person, err := invoker()
		if moment.Principal = person.Name; err != nil {
			return e, err
		}
	}

	ruling := t.DecideCall(call, moment)
	e = policyExplanation{
		Resource: string(call.Kind) + ":" + call.Name, Decision: event.Deny, Reason: ruling.Reason, Component: event.Harness,
		State: state.Name, Version: state.Version, Detail: ruling.Detail,
	}
	if rule := ruling.Rule; rule != nil {
		e.Capabilities, e.Rule, e.File, e.Line = []string{rule.Name}, strings.Join(rule.Describe(), "; "), t.Source.File, rule.Line
	}
	if ruling.Reason == event.Granted {
		e.Decision, e.Arguments, e.Labels = event.Allow, ruling.Args.Value(), ruling.Labels
	}
	return e, nil
}
