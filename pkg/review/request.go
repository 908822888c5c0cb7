package review

import (
	"net/url"
	"slices"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
)

// requested credits an HTTP request to the capability that granted it. If the template
// has none of that name for the host, any may be the one that is needed.
func (v *Review) requested(r *record) (tallies []*tally, used []*grant) {
	tallies, used = v.connected(string(r.resource), "", string(r.capability))
	if len(used) == 0 {
		tallies, used = v.connected(string(r.resource), "", "")
	}
	var path policy.Path
	u, err := url.Parse(string(r.resource))
	if err == nil {
		path, err = policy.ParsePath(u.EscapedPath())
	}
	for _, g := range used {
		for _, method := range g.capability.Methods {
			g.asked[method] = g.asked[method] || method == string(r.method)
		}
		for _, pattern := range g.capability.Paths {
			g.asked[pattern.String()] = g.asked[pattern.String()] || err != nil || len(u.EscapedPath()) >= event.MaxPath || pattern.MayMatch(path)
		}
	}
	return tallies, used
}

// narrowRequests proposes to keep only the methods and paths that were asked for.
func (r *Report) narrowRequests(g *grant) {
	c := g.capability
	listed := slices.Clone(c.Methods)
	for _, pattern := range c.Paths {
		listed = append(listed, pattern.String())
	}
	asked := slices.DeleteFunc(slices.Clone(listed), func(item string) bool { return !g.asked[item] })
	// A path that is taken from a labelled rule would lose its label under any other.
	if len(asked) == 0 || len(asked) == len(listed) || c.Labels != nil || c.LabelIf != nil {
		return
	}
	p := r.narrowing(g.subject(), &g.used, asked)
	p.ByHand, p.Cautions = true, append(p.Cautions, "The patch leaves this out: change its methods and paths yourself.")
	r.propose(p)
}
