package doctor

import (
	"strings"
	"testing"
)

func TestFormat(t *testing.T) {
	present := Finding{Name: "a", Status: OK, Required: true, Detail: "here", Without: "unsaid"}
	optional := Finding{Name: "b", Status: Missing, Detail: "one\ntwo", Without: "less works"}
	fatal := Finding{Name: "c", Status: Missing, Required: true, Without: "nothing works"}
	untried := Finding{Name: "d", Status: Untried, Required: true, Detail: "needs c", Without: "unsaid"}

	const want = `ok       a: here
missing  b: one; two
         so less works
MISSING  c
         so nothing works
untried  d: needs c

papd can't enforce on this host.
`
	if got := Format([]Finding{present, optional, fatal, untried}); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	for ending, findings := range map[string][]Finding{
		"papd can enforce on this host.\n": {present},
		"within the limits above.\n":       {present, optional},
		"sudo papd doctor\n":               {present, optional, untried},
	} {
		if got := Format(findings); !strings.HasSuffix(got, ending) {
			t.Errorf("%q doesn't end with %q", got, ending)
		}
	}
}

func TestReleaseFloor(t *testing.T) {
	for release, want := range map[string]bool{
		"6.1.0-40-cloud-amd64": true, "6.12.48+deb12": true, "7.0": true, "10.0.1": true,
		"6.0.19": false, "5.15.0-91-generic": false, "odd": false,
	} {
		if err := checkRelease(release); (err == nil) != want {
			t.Errorf("%s: %v", release, err)
		}
	}
}
