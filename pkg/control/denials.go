package control

import (
	"slices"
	"strings"
	"sync"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
)

// maxDenials is how many different denials a task's report lists.
const maxDenials = 64

// denials sums what a task was refused, for its report.
type denials struct {
	mu      sync.Mutex
	list    []client.Denial // in the order of their first time
	omitted uint64
}

func (d *denials) add(e *event.Event) {
	// Nobody wants to hear of these.
	if e.Reason == event.Quiet || e.Reason == event.SearchDomain {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	at := slices.IndexFunc(d.list, func(known client.Denial) bool { return known.Resource == e.Resource && known.Reason == e.Reason })
	switch {
	case at >= 0:
		d.list[at].Count++
	case len(d.list) < maxDenials:
		d.list = append(d.list, client.Denial{Resource: e.Resource, Reason: e.Reason, Count: 1, Call: e.Component == event.Harness})
	default:
		d.omitted++
	}
}

func (d *denials) report(t *template, searchDomains []string) ([]client.Denial, uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// A resolver tries a refused name again with each search domain.
	isRetry := func(denial client.Denial) bool {
		return slices.ContainsFunc(searchDomains, func(domain string) bool {
			stem, ok := strings.CutSuffix(denial.Resource, "."+domain)
			return ok && denial.Reason == event.Unlisted &&
				slices.ContainsFunc(d.list, func(other client.Denial) bool { return other.Resource == stem })
		})
	}
	report := slices.DeleteFunc(slices.Clone(d.list), isRetry)
	for i, denial := range report {
		if destination, ok := t.Remedy(denial.Resource, denial.Reason); ok && !denial.Call {
			report[i].Allow = destination.String()
		}
	}
	return report, d.omitted
}
