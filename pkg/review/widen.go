package review

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/bits"
	"slices"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/policy"
)

const (
	// A denial goes with failed work if at least minRuns failed with it, and at least
	// failuresPerSuccess for each that succeeded in spite of it.
	minRuns            = 2
	failuresPerSuccess = 3

	maxWidenings    = 256
	maxObservations = 25 // of denials
)

// widen proposes what runs lacked, where there is evidence that they needed it.
func (r *Report) widen() {
	v := r.review
	v.barRetries()
	denials := slices.SortedFunc(maps.Values(v.denials), func(a, b *denial) int {
		return cmp.Or(cmp.Compare(b.total(), a.total()), cmp.Compare(b.times, a.times),
			cmp.Compare(a.resource, b.resource), cmp.Compare(a.bar, b.bar), cmp.Compare(a.reason, b.reason))
	})
	widenings, observations := 0, 0
	for _, d := range denials {
		s := Subject{Type: typeDestination, Resource: activity.Inert(d.resource), Reason: d.reason}
		if d.call != "" {
			s.Type = typeCall
		}
		why := cmp.Or(d.bar, v.doubt(d), r.obstacle(s, widenings))
		if why == "" {
			widenings++
			r.proposeWidening(s, d)
		} else if observations++; observations <= maxObservations {
			r.observe(s, &d.tally, why)
		}
	}
	if observations > maxObservations {
		r.note("Of the denials that are not proposed, %s with fewer runs are not shown; see papd log --denied.", number(observations-maxObservations))
	}
}

// doubt says why a denial is no evidence, if it is none. How often it came plays no part.
func (v *Review) doubt(d *denial) string {
	succeeded, allSucceeded := d.Succeeded+d.Incomplete, v.all.Succeeded+v.all.Incomplete
	switch {
	case d.observed && succeeded == 0:
		return "no successful run used it"
	case d.observed && succeeded < min(minRuns, allSucceeded):
		return "only one successful run used it"
	case d.observed:
		return ""
	case d.Failed == 0:
		return "no run failed with it"
	case d.Failed < minRuns:
		return "only one run failed with it"
	case d.Failed < failuresPerSuccess*succeeded:
		return "runs succeed in spite of it"
	case allSucceeded > 0 && d.Failed*allSucceeded <= succeeded*v.all.Failed:
		return "it is as common in successful runs as in failed ones"
	}
	return ""
}

func (r *Report) obstacle(s Subject, widenings int) string {
	t := r.review.template
	makesRoom := slices.ContainsFunc(t.Capabilities, func(c policy.Capability) bool { return r.revision.Remove[c.Name] })
	switch {
	case widenings == maxWidenings:
		return fmt.Sprintf("a review proposes at most %d", maxWidenings)
	case s.Type == typeCall:
		return ""
	case bits.OnesCount64(uint64(t.Ratchet.All)) == policy.MaxCapabilities && !makesRoom:
		return "the template has no room for another capability"
	case slices.Contains(r.revision.Add, s.Resource):
		return "it is proposed already"
	}
	return ""
}

func (r *Report) proposeWidening(s Subject, d *denial) {
	v := r.review
	p := Proposal{
		Action: Widen, Subject: s, Runs: d.Runs, Tasks: d.examples, ByHand: s.Type == typeCall,
		Cautions: []string{r.general("A task chooses what it asks for and how it exits. Widen only if the work needs it and the resource's owner agrees.")},
	}
	succeeded, allSucceeded := d.Succeeded+d.Incomplete, v.all.Succeeded+v.all.Incomplete
	if d.observed {
		p.Confidence = v.confidence(succeeded)
		p.Evidence = fmt.Sprintf("In observe mode, %s of %s connected to it.", number(succeeded), count(allSucceeded, "successful run"))
	} else {
		p.Evidence = fmt.Sprintf("Denied in %s of %s, and in %s of %s.",
			number(d.Failed), count(v.all.Failed, "failed run"), number(succeeded), count(allSucceeded, "successful run"))
		if p.Confidence = v.confidence(d.Failed); byChance(d.Failed, v.all.Failed, succeeded, allSucceeded) > 0.01 {
			p.Confidence = Low
			p.Cautions = append(p.Cautions, "With these numbers of runs, it may go with failure by chance.")
		}
	}
	if p.ByHand {
		p.Cautions = append(p.Cautions, "The patch leaves this out: a tool's server and arguments, a request's pattern, and their labels are yours to decide.")
	} else {
		p.To, r.revision.Add = []string{d.resource}, append(r.revision.Add, d.resource)
	}
	if d.byLookup {
		p.Cautions = append(p.Cautions, "Only its lookup was seen, so TLS on port 443 is a guess.")
	}
	if r.Task == "" && len(d.examples) > 0 {
		r.Task = d.examples[len(d.examples)-1]
	}
	r.propose(p)
}

// byChance is Fisher's exact test: how likely at least so many of a denial's runs
// would be failed ones, if it had nothing to do with failure.
func byChance(failed, allFailed, succeeded, allSucceeded int) (p float64) {
	runs := failed + succeeded
	for k := failed; k <= min(runs, allFailed); k++ {
		p += math.Exp(logChoose(allFailed, k) + logChoose(allSucceeded, runs-k) - logChoose(allFailed+allSucceeded, runs))
	}
	return p
}

func logChoose(n, k int) float64 { return logFactorial(n) - logFactorial(k) - logFactorial(n-k) }

func logFactorial(n int) float64 {
	value, _ := math.Lgamma(float64(n + 1))
	return value
}
