// Package ratchet is the Trust Ratchet's state machine. A state is a function
// of the set of labels that a task has met, so the order of transitions does
// not matter and no label gives a capability back.
//
// This package is not promised to importers.
package ratchet

import (
	"slices"
	"strings"
)

// Baseline names the state of a task that has met no label.
const Baseline = "baseline"

// Bits is a set of capabilities: a template's capability i is bit i.
type Bits uint64

// A Rule is a state that any label in After enters, and in which only Keep
// stays live.
type Rule struct {
	Name  string
	After []string
	Keep  Bits
}

// A Machine is a template's ratchet. Labels are compared without regard to
// letter case.
type Machine struct {
	All   Bits // live in the baseline
	Rules []Rule
}

// A State is where a set of labels leaves a task.
type State struct {
	// Name is Baseline, or the entered states joined by "+" in template order.
	Name string
	// Version is 1 plus the number of Labels.
	Version uint32
	Live    Bits
	// Entered has bit i set if Rules[i] has been entered.
	Entered Bits
	// Labels are the known labels met, in lower case and sorted.
	Labels []string
}

// Knows reports whether label enters a state.
func (m Machine) Knows(label string) bool {
	return slices.ContainsFunc(m.Rules, func(r Rule) bool { return r.enteredBy(label) })
}

// Labels returns every label that enters a state, in lower case and sorted.
func (m Machine) Labels() []string {
	var labels []string
	for _, r := range m.Rules {
		labels = append(labels, r.After...)
	}
	return labelSet(labels)
}

// State returns the state of a task that has met labels. It ignores those that
// m doesn't know, because the tasks of a graph share labels but not templates.
func (m Machine) State(labels []string) State {
	given := labelSet(labels)
	known := make([]bool, len(given))
	state := State{Name: Baseline, Live: m.All, Labels: given[:0]}
	var entered []string
	for i, r := range m.Rules {
		for _, after := range r.After {
			if at, found := slices.BinarySearch(given, strings.ToLower(after)); found {
				known[at], state.Entered = true, state.Entered|1<<i
			}
		}
		if state.Entered&(1<<i) != 0 {
			entered, state.Live = append(entered, r.Name), state.Live&r.Keep
		}
	}
	for i, label := range given {
		if known[i] {
			state.Labels = append(state.Labels, label)
		}
	}
	state.Version = 1 + uint32(len(state.Labels))
	if len(entered) > 0 {
		state.Name = strings.Join(entered, "+")
	}
	return state
}

func (r Rule) enteredBy(label string) bool {
	label = strings.ToLower(label)
	return slices.ContainsFunc(r.After, func(after string) bool { return strings.ToLower(after) == label })
}

func labelSet(labels []string) []string {
	set := make([]string, len(labels))
	for i, label := range labels {
		set[i] = strings.ToLower(label)
	}
	slices.Sort(set)
	return slices.Compact(set)
}
