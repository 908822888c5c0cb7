package control

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/papd/papd/pkg/cgroup"
	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/egress"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/state"
)

const (
	// adHoc is the template of a task that has none, and the metrics' label for
	// all that are not installed.
	adHoc    = "adhoc"
	baseline = "baseline"
	// cgroupPrefix begins the name of a task's cgroup.
	cgroupPrefix = "task-"
)

// A graph is a task and its sub-tasks. They share one ratchet.
type graph struct {
	// mu serialises transitions, and the adding and ending of members.
	mu      sync.Mutex
	members []*task // parents first, until their last connection is gone
	labels  []string
	// unacknowledged holds the labels that are enforced but not yet on disk.
	unacknowledged []string

	harnesses [roles]*harness // the latest, which may have ended
	helpers   []*helper
	results   int
	// admitting is held while a connection is handed to the harness. It comes before mu.
	admitting sync.Mutex
}

// A task is a cgroup under a template.
type task struct {
	state.Task
	daemon   *Daemon
	graph    *graph
	parent   *task
	template *template
	kernel   *egress.Task
	// helps is the root task, if this is only the network side of a helper.
	helps *task
	// opening holds the gates whose transitions are under way.
	opening atomic.Uint64

	// states holds the state's name at each version, for events that the kernel
	// decided a while ago.
	states  atomic.Pointer[[]string]
	served  atomic.Pointer[service]
	denials denials
	// following is set while an adopted cgroup is being watched for its container.
	following atomic.Bool

	// Under graph.mu.
	ticket    string // empty once a process has used it
	timer     *time.Timer
	stopWatch func()
	ended     event.Reason

	report   *client.Report // set before reported is closed
	reported chan struct{}
	gone     chan struct{} // closed when nothing is left of the task
}

// stateAt returns the name of the state at a version. After a crash in a
// transition the kernel may be one ahead of what was acknowledged.
func (t *task) stateAt(version uint32) string {
	states := *t.states.Load()
	return states[min(int(max(version, 1)), len(states))-1]
}

func (t *task) version() uint32 { return uint32(len(*t.states.Load())) }

// describe must be called with graph.mu held, on a task that is not gone.
func (t *task) describe() client.Task {
	live, counters := t.kernel.Live(), t.kernel.Counters()
	liveTools, removedTools := t.template.ToolNames(t.graph.labels)
	return client.Task{
		ID: t.ID, Parent: t.Parent, Template: t.Template, Policy: t.Policy, Principal: t.Principal,
		Actor: t.Actor, Cgroup: string(t.Cgroup), Started: t.Started, Deadline: t.Deadline,
		State: t.stateAt(t.version()), Version: t.version(), Labels: append([]string{}, t.graph.labels...),
		Live:    append(t.template.Names(live), liveTools...),
		Removed: append(t.template.Names(t.template.Ratchet.All&^live), removedTools...),
		Flows:   counters.Of(event.Granted), Denied: counters.Denied(), Bytes: counters.Bytes,
		Mode: t.Mode, WouldDeny: counters.Of(event.WouldDeny), CA: t.CA.PEM(), Ended: t.ended,
	}
}

// show describes a task, which may end at any moment.
func (t *task) show() client.Task {
	t.graph.mu.Lock()
	if t.ended == "" {
		defer t.graph.mu.Unlock()
		return t.describe()
	}
	t.graph.mu.Unlock()
	<-t.reported
	return t.report.Task
}

// within reports whether t is ancestor or one of its sub-tasks.
func (t *task) within(ancestor *task) bool { return ancestor.Cgroup.Holds(t.Cgroup) }

func (t *task) metricsLabel() string {
	if t.Installed {
		return t.Template
	}
	return adHoc
}

// liveTasks returns the tasks that have not ended, oldest first.
func (d *Daemon) liveTasks() []*task {
	d.mu.RLock()
	tasks := slices.Collect(maps.Values(d.tasks))
	d.mu.RUnlock()
	slices.SortFunc(tasks, func(a, b *task) int { return cmp.Or(a.Started.Compare(b.Started), strings.Compare(a.ID, b.ID)) })
	return tasks
}

// taskOf returns the task or helper that has a place in the kernel.
func (d *Daemon) taskOf(kernel *egress.Task) *task {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.byKernel[kernel]
}

// all returns the members, parents first, and then the helpers. It needs mu.
func (g *graph) all() []*task {
	all := slices.Clip(g.members)
	for _, p := range g.helpers {
		all = append(all, p.task)
	}
	return all
}

// taskIn returns the deepest task that holds a cgroup.
func (d *Daemon) taskIn(dir cgroup.Dir) *task {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for ; len(dir) > len(d.mount); dir = dir.Parent() {
		if t := d.byCgroup[dir]; t != nil {
			return t
		}
	}
	return nil
}

func inTaskCgroup(subtree, dir cgroup.Dir) bool {
	return strings.HasPrefix(string(dir), string(subtree.Join(cgroupPrefix)))
}

// publish makes a task known. It needs graph.mu.
func (d *Daemon) publish(t *task) {
	t.graph.members = append(t.graph.members, t)
	d.metrics.add(t)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tasks[t.ID], d.byCgroup[t.Cgroup], d.byKernel[t.kernel] = t, t, t
}
