package control

import (
	"slices"
	"strings"
	"sync"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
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
	for i := range report {
		if !report[i].Call {
			report[i].Allow = remedy(t, report[i])
		}
	}
	return report, d.omitted
}

// remedy returns the destination that would have allowed what was denied, if
// there is one.
func remedy(t *template, denial client.Denial) string {
	switch denial.Reason {
	case event.Unlisted, event.ServerName, event.Loopback:
	default:
		return ""
	}
	// The task chose this text. A pattern in it would open far more than it asked for.
	destination, err := policy.ParseDestination(denial.Resource)
	if err != nil || strings.Contains(denial.Resource, "*") || destination.Prefix.Addr().IsLinkLocalUnicast() {
		return ""
	}
	if destination.Name != "" {
		attempt := policy.Connection{
			Protocol: policy.TCP, Name: destination.Name, Port: destination.Ports.First,
			Hello: policy.Hello{TLS: true, ServerName: destination.Name},
		}
		if destination.Scheme == policy.SchemeUDP {
			attempt.Protocol = policy.UDP
		}
		// A rule may be there already, and the name sent to a wrong address.
		if t.Explain(attempt, t.Ratchet.All).Reason != event.Unlisted {
			return ""
		}
		if attempt.Protocol == policy.TCP && attempt.Port == 443 {
			destination.Scheme = policy.SchemeTLS
		}
	}
	return destination.String()
}
