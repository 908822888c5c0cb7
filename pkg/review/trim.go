package review

import (
	"fmt"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/policy"
)

// isNeeded is true of what a run used that did not plainly fail.
func (t *tally) isNeeded() bool { return t.total() > t.Failed }

// trim proposes to take away what successful runs did without.
func (r *Report) trim() {
	v := r.review
	guards, spare := v.template.Guards(), r.spareTools()
	for _, g := range v.grants {
		switch {
		case g.kind == kindPreset && len(g.destinations) == 0: // it only sets options
			continue
		case spare[g.tool]:
			r.removeGrant(g)
			continue
		case g.tool == nil && r.trimDestinations(g, guards):
			continue
		case len(g.calls) > 0 && len(g.calls) <= maxListed:
			r.narrowTool(g)
		case g.kind == kindCapability:
			r.narrowRequests(g)
		}
		r.trimKeeps(g)
	}
}

func (g *grant) subject() Subject { return Subject{Type: g.kind, Capability: g.name, Line: g.line} }

// spareTools returns the unused rules that no remaining rule rests on.
func (r *Report) spareTools() map[*policy.Tool]bool {
	spare := map[*policy.Tool]bool{}
	var staying []*policy.Tool
	for _, g := range r.review.grants {
		switch {
		case g.tool == nil:
		case g.used.isNeeded():
			staying = append(staying, g.tool)
		case g.tried.total() > 0:
			staying = append(staying, g.tool)
			r.observe(g.subject(), &g.tried, "it is unused, but runs call it and are refused")
		default:
			spare[g.tool] = true
		}
	}
	for i := 0; i < len(staying); i++ {
		for _, g := range r.review.grants {
			if spare[g.tool] && g.tool.Supports(staying[i]) {
				spare[g.tool], staying = false, append(staying, g.tool)
				r.observe(g.subject(), &g.used, "it is unused, but without it "+staying[i].Name+" would break, shed a label or allow more")
			}
		}
	}
	return spare
}

func (r *Report) removeGrant(g *grant) {
	p := r.removal(g.subject(), &g.used, &g.tried)
	if g.tool != nil && len(g.tool.Labels)+len(g.tool.LabelIf) > 0 {
		p.Cautions = append(p.Cautions, "The states that its labels enter stay, as other tools, inputs and operators can give them too.")
	}
	r.revision.Remove[g.name] = true
	r.propose(p)
}

func (r *Report) removal(s Subject, used, looked *tally) Proposal {
	p := r.cut(Remove, s, used, r.review.all.Succeeded)
	p.Evidence = "Unused in " + count(r.review.all.Succeeded, "successful run") + "."
	if looked.Succeeded > 0 {
		p.Cautions = append(p.Cautions, count(looked.Succeeded, "successful run")+" looked it up without connecting.")
	}
	return p
}

// cut begins a proposal to take away, which rests on so many successful runs.
func (r *Report) cut(action Action, s Subject, used *tally, runs int) Proposal {
	p := Proposal{Action: action, Subject: s, Confidence: r.review.confidence(runs), Runs: used.Runs}
	p.Cautions = []string{r.general("What is removed or narrowed away may cover a rare recovery path that these runs did not take.")}
	if action == Remove && used.Failed > 0 {
		p.Confidence, p.Tasks = Low, used.examples
		p.Cautions = append(p.Cautions, count(used.Failed, "failed run")+" used it: it may be how a run reports a failure or recovers from one.")
	}
	if n := r.review.delegating.total(); n > 0 && s.Type != typeKeep {
		p.Cautions = append(p.Cautions, r.general(count(n, "run")+" started sub-tasks. One that asks for what is taken away, even unused, will be refused."))
	}
	return p
}

// trimDestinations reports whether the whole capability goes.
func (r *Report) trimDestinations(g *grant, guards map[*policy.Destination]bool) bool {
	idle := func(d *destination) bool { return !d.used.isNeeded() && !r.review.sharesAddress(d) }
	if !slices.ContainsFunc(g.destinations, func(d *destination) bool { return !idle(d) || guards[d.Destination] }) {
		r.removeGrant(g)
		return true
	}
	if g.kind == kindPreset {
		if unused := slices.DeleteFunc(slices.Clone(g.destinations), func(d *destination) bool { return !idle(d) }); len(unused) > 0 {
			r.observe(g.subject(), &g.used, fmt.Sprintf("runs left %d of its %d destinations unused, but a preset goes whole or not at all", len(unused), len(g.destinations)))
		}
		return false
	}
	listed, judged := map[string]bool{}, map[string]bool{}
	for _, d := range g.destinations {
		listed[d.String()] = d.IsSingle() && !idle(d)
	}
	for _, d := range g.destinations {
		s := Subject{Type: typeDestination, Capability: g.name, Resource: d.String(), Line: d.Line}
		var to []string
		if d.spread != nil && !idle(d) {
			r.review.coverNamedPorts(d)
			to = d.narrowed()
		}
		switch {
		case judged[s.Resource], !idle(d) && to == nil:
		case guards[d.Destination]:
			r.observe(s, &d.used, "it is wider than its use, but its check, label or credential also holds for a rule that overlaps it")
		case idle(d):
			r.revision.Replace[policy.Member{Of: g.name, Item: s.Resource}] = nil
			r.propose(r.removal(s, &d.used, &d.looked))
		default:
			r.narrow(s, d, to, listed)
		}
		judged[s.Resource] = true
	}
	return false
}

// sharesAddress reports whether d may have been used under another name of its address.
func (v *Review) sharesAddress(d *destination) bool {
	return d.looked.isNeeded() && len(v.portsUnderAnyName(d)) > 0
}

func (v *Review) coverNamedPorts(d *destination) {
	for _, number := range v.portsUnderAnyName(d) {
		d.spread.coverPort(number)
	}
}

func (v *Review) portsUnderAnyName(d *destination) (numbers []uint16) {
	for p := range v.namedPorts {
		if d.isByAddress() && p.scheme == d.Scheme && d.Ports.Contains(p.number) {
			numbers = append(numbers, p.number)
		}
	}
	return numbers
}

func (r *Report) narrowing(s Subject, used *tally, to []string) Proposal {
	p := r.cut(Narrow, s, used, used.Succeeded)
	p.To, p.Evidence = to, fmt.Sprintf("%s used nothing of it but %s.", count(used.total(), "run"), strings.Join(to, ", "))
	return p
}

func (r *Report) narrowTool(g *grant) {
	if !slices.ContainsFunc(g.calls, func(call string) bool { return !isPlain(call) }) {
		p := r.narrowing(g.subject(), &g.used, slices.Sorted(slices.Values(g.calls)))
		p.ByHand, p.Cautions = true, append(p.Cautions, "The patch leaves this out: a rule for each name changes how max_calls counts, and which calls get the pattern's labels.")
		r.propose(p)
	}
}

// narrow leaves out of the patch what the capability lists already.
func (r *Report) narrow(s Subject, d *destination, to []string, listed map[string]bool) {
	used := &d.used
	if !used.isNeeded() {
		used = &d.looked
	}
	p := r.narrowing(s, used, to)
	if rare := d.spread.rareHosts(); rare > 0 && used.total() > 1 {
		p.Confidence = Low
		p.Cautions = append(p.Cautions, count(rare, "host")+" appeared in one run only, so the next run may need another.")
	}
	fresh := slices.DeleteFunc(slices.Clone(to), func(text string) bool { return listed[text] })
	for _, text := range fresh {
		part, _ := policy.ParseDestination(text) // narrowed has parsed it
		listed[text] = part.IsSingle()
	}
	r.revision.Replace[policy.Member{Of: s.Capability, Item: s.Resource}] = fresh
	r.propose(p)
}

// trimKeeps judges each state by the successful runs that entered it.
func (r *Report) trimKeeps(g *grant) {
	for i, state := range r.review.template.Ratchet.Rules {
		runs := r.review.states[i].Succeeded
		if g.keptBy&(1<<i) == 0 || runs == 0 || g.inState[i].isNeeded() {
			continue
		}
		s := Subject{Type: typeKeep, Capability: g.name, State: state.Name}
		if g.tool == nil && (g.used.entered|g.tried.entered)&(1<<i) != 0 {
			r.observe(s, &g.used, "no connection began in that state, but the log doesn't show whether an earlier one was still in use")
			continue
		}
		p := r.cut(Remove, s, &g.inState[i], runs)
		p.Evidence = fmt.Sprintf("Unused in that state by the %s that entered it.", count(runs, "successful run"))
		r.revision.Unkeep[policy.Member{Of: state.Name, Item: g.name}] = true
		r.propose(p)
	}
}
