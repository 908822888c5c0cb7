package doctor

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/papd/papd/pkg/egress"
	"github.com/papd/papd/pkg/policy"
)

// verifierLimit is how many instructions the kernel verifies for one program.
const verifierLimit = 1_000_000

func (t *trial) verify(f *Finding) (err error) {
	if f.Instructions, err = egress.Verify(t.scratch); err != nil {
		return err
	}
	f.Detail = fmt.Sprintf("%d programs; the largest takes %d of the verifier's %d instructions",
		len(f.Instructions), slices.Max(slices.Collect(maps.Values(f.Instructions))), verifierLimit)
	return nil
}

// attach enforces on the scratch cgroup, with one task that may reach allowed.
func (t *trial) attach(*Finding) (err error) {
	if t.enforcer, err = egress.Open(t.scratch); err != nil {
		return err
	}
	t.later(t.enforcer.Close)
	template, err := policy.Parse(policy.Source{Allow: []string{"tcp://" + allowed, "udp://" + allowed}}, nil)
	if err != nil {
		return err
	}
	rules, err := t.enforcer.LoadRules(template)
	if err != nil {
		return err
	}
	id, err := t.taskCgroup.ID()
	if err != nil {
		return err
	}
	t.task, err = t.enforcer.Add(egress.TaskSpec{Cgroup: id, Rules: rules, Live: template.Ratchet.All, Version: 1, Lifetime: time.Hour})
	return err
}
