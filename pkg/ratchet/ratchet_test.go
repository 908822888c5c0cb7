package ratchet_test

import (
	"reflect"
	"slices"
	"testing"

	"github.com/papd/papd/pkg/ratchet"
)

var machine = ratchet.Machine{All: 0b1111, Rules: []ratchet.Rule{
	{Name: "restricted", After: []string{"protected", "personal"}, Keep: 0b0011},
	{Name: "offline", After: []string{"secret", "personal"}, Keep: 0b0110},
}}

func TestState(t *testing.T) {
	for _, test := range []struct {
		labels []string
		want   ratchet.State
	}{
		{nil, ratchet.State{Name: "baseline", Version: 1, Live: 0b1111, Labels: []string{}}},
		{[]string{"another template's"}, ratchet.State{Name: "baseline", Version: 1, Live: 0b1111, Labels: []string{}}},
		{[]string{"secret", "Secret"}, ratchet.State{Name: "offline", Version: 2, Live: 0b0110, Entered: 0b10, Labels: []string{"secret"}}},
		{[]string{"personal"}, ratchet.State{Name: "restricted+offline", Version: 2, Live: 0b0010, Entered: 0b11, Labels: []string{"personal"}}},
		{[]string{"secret", "protected"}, ratchet.State{Name: "restricted+offline", Version: 3, Live: 0b0010, Entered: 0b11, Labels: []string{"protected", "secret"}}},
	} {
		for range 2 {
			if got := machine.State(test.labels); !reflect.DeepEqual(got, test.want) {
				t.Errorf("after %q: got %+v, want %+v", test.labels, got, test.want)
			}
			slices.Reverse(test.labels)
		}
	}
}

func TestLabels(t *testing.T) {
	if got, want := machine.Labels(), []string{"personal", "protected", "secret"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if !machine.Knows("SECRET") || machine.Knows("offline") || machine.Knows("") {
		t.Error("Knows disagrees with Labels")
	}
}
