package demo

import (
	"strings"
	"testing"

	"github.com/papd/papd/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// The demo that goes well is tested through the binary, in test/e2e.
func TestDemoFailsWhenTheStoryDoesNotComeTrue(t *testing.T) {
	for _, c := range []struct{ old, new, step, untold string }{
		{processor, "another.example", "step 1", "received"},
		{processor, processor + ", " + paste, "step 2", "never asked"},
		{"status: {in: [matched, mismatched]}", "status: {in: [matched]}", "step 8", "POST /messages"},
	} {
		var timeline strings.Builder
		err := run(t.Context(), lab.Binary(t), strings.Replace(template, c.old, c.new, 1), &timeline, false)
		if err == nil || !strings.Contains(err.Error(), c.step) || strings.Contains(timeline.String(), c.untold) {
			t.Errorf("with %q, want a failure at %s, got %v after:\n%s", c.new, c.step, err, &timeline)
		}
	}
}
