package doctor

import (
	"errors"
	"os"
	"os/exec"
	"slices"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/pkg/egress"
)

// A trial takes one task through its life, in a scratch cgroup and a network
// namespace that has no device but its loopback. It stays on one goroutine.
type trial struct {
	mount, scratch, taskCgroup cgroup.Dir

	enforcer *egress.Enforcer
	task     *egress.Task
	witness  *exec.Cmd
	channel  *os.File // to the witness, which exits when it closes
	sockets  sockets

	undo []func() error
}

// A step may use what the required steps before it made, and may add to its finding.
type step struct {
	name     string
	required bool
	without  string
	try      func(*trial, *Finding) error
}

const lingers = "a revoked connection carries nothing, but its program sees no error until it "

// Only the first step can do without root.
var steps = []step{
	{"cgroup v2", true, noTask, (*trial).findMount},
	{"making cgroups", true, noTask, (*trial).makeCgroups},
	{"memory controller", false, "templates with limits.memory are refused", tryController("memory", "4G")},
	{"pids controller", false, "templates with limits.pids are refused", tryController("pids", "4096")},
	{"loading the programs", true, noTask, (*trial).verify},
	{"attaching the programs", true, noTask, (*trial).attach},
	{"network namespaces", true, noTask, (*trial).seal},
	{"CLONE_INTO_CGROUP", true, noTask, (*trial).startWitness},
	{"allowing a connection", true, "tasks can reach nothing", (*trial).allow},
	{"denying a connection", true, "tasks are not confined", (*trial).deny},
	{"checking every packet", true, "the ratchet can't stop an open connection", (*trial).revoke},
	{"destroying TCP sockets", false, lingers + "times out", (*trial).destroyTCP},
	{"destroying UDP sockets", false, lingers + "sends", (*trial).destroyUDP},
	{"cgroup.kill and cgroup.events", true, "the daemon can't end a task", (*trial).kill},
}

func examineEnforcement() []Finding {
	var t trial
	findings := t.run(steps)
	if err := t.cleanUp(); err != nil {
		f := Finding{Name: "cleaning up", Without: string(t.scratch) + " may be left; remove it with rmdir"}
		findings = append(findings, f.concluded(err))
	}
	return findings
}

func (t *trial) run(steps []step) (findings []Finding) {
	obstacle := ""
	for _, s := range steps {
		f := Finding{Name: s.name, Status: Untried, Required: s.required, Detail: obstacle, Without: s.without}
		if obstacle == "" {
			err := s.try(t, &f)
			if f = f.concluded(err); f.Fatal() {
				obstacle = "needs " + s.name
			} else if os.Geteuid() != 0 {
				obstacle = needsRoot
			}
		}
		findings = append(findings, f)
	}
	return findings
}

func (t *trial) later(undo func() error) { t.undo = append(t.undo, undo) }

func (t *trial) cleanUp() (err error) {
	for _, undo := range slices.Backward(t.undo) {
		err = errors.Join(err, undo())
	}
	return err
}
