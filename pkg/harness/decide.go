//go:build !subverted

package harness

import "github.com/papd/papd/pkg/policy"

func decide(t *policy.Template, call policy.Call, m policy.Moment) policy.Ruling {
	return t.DecideCall(call, m)
}
