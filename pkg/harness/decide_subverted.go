//go:build subverted

package harness

import "github.com/papd/papd/pkg/policy"

// decide, in this build for tests, takes no notice of the ratchet, to show that the
// network holds by itself.
func decide(t *policy.Template, call policy.Call, m policy.Moment) policy.Ruling {
	m.Labels = nil
	return t.DecideCall(call, m)
}
