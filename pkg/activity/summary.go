package activity

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/papd/papd/pkg/event"
)

const (
	// maxDeeds bounds the resources of each section, which tasks choose.
	maxDeeds   = 10_000
	deedsShown = 10
)

// The sections of a summary, in order.
const (
	ranSection = iota
	changedSection
	readSection
	calledSection
	reachedSection
	deniedSection
	lostSection
)

var sectionTitles = [...]string{"ran", "changed", "read", "called", "reached", "denied", "lost"}

// A Summary adds up what was done, and to what. Its zero value is empty.
type Summary struct {
	sections [len(sectionTitles)]map[string]*deed // by resource
}

type deed struct {
	resource       string
	times, records uint64
}

// Add counts an event.
func (s *Summary) Add(e *event.Event) {
	switch operation := e.Operation; {
	case operation == event.Lose:
		s.count(lostSection, "events", e)
	case e.Decision == event.Deny:
		s.count(deniedSection, e.Resource, e)
	case e.Decision != event.Allow:
	case operation == event.Start:
		s.count(ranSection, "template:"+e.Template, e)
	case slices.Contains([]event.Operation{event.Create, event.Update, event.Delete, event.Store, event.Declassify, event.Install, event.Uninstall}, operation):
		s.count(changedSection, e.Resource, e)
	case operation == event.Read:
		s.count(readSection, e.Resource, e)
	case operation == event.Call:
		s.count(calledSection, e.Resource, e)
	case operation == event.Connect, operation == event.Send:
		s.count(reachedSection, e.Resource, e)
	case operation == event.Release: // it is here that a call's extent is known
		if d := cmp.Or(s.sections[changedSection][e.Resource], s.sections[readSection][e.Resource], s.sections[calledSection][e.Resource]); d != nil {
			d.records += e.Records * e.Occurrences()
		}
	}
}

func (s *Summary) count(section int, resource string, e *event.Event) {
	if s.sections[section] == nil {
		s.sections[section] = map[string]*deed{}
	}
	deeds := s.sections[section]
	if deeds[resource] == nil && len(deeds) >= maxDeeds {
		resource = "(others)"
	}
	if deeds[resource] == nil {
		deeds[resource] = &deed{resource: resource}
	}
	deeds[resource].times += e.Occurrences()
	deeds[resource].records += e.Records * e.Occurrences()
}

// String returns the commonest of each section, a line each.
func (s *Summary) String() string {
	var b strings.Builder
	for section, title := range sectionTitles {
		deeds := slices.SortedFunc(maps.Values(s.sections[section]), func(a, b *deed) int {
			return cmp.Or(cmp.Compare(b.times, a.times), strings.Compare(a.resource, b.resource))
		})
		for _, d := range deeds[:min(len(deeds), deedsShown)] {
			fmt.Fprintf(&b, "%-7s %6dx %s", title, d.times, word(d.resource))
			if d.records > 0 {
				fmt.Fprintf(&b, " records=%d", d.records)
			}
			b.WriteString("\n")
		}
		if len(deeds) > deedsShown {
			fmt.Fprintf(&b, "%-7s and %d more\n", title, len(deeds)-deedsShown)
		}
	}
	return b.String()
}
