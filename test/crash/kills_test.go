package crash

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

var seed = flag.Uint64("seed", 1, "chooses when TestRandomKills kills")

// A promise is a step that the daemon acknowledged.
type promise struct {
	task      string
	operation event.Operation
	label     string
}

// A gauntlet kills a bench's daemon again and again, and holds it to its word.
type gauntlet struct {
	*bench
	random *rand.Rand
	// startup is how long the daemon last took to answer.
	startup time.Duration
	// longestLife bounds how long a daemon works before it is killed.
	longestLife time.Duration
	witness     *witness
	checkpoints []activity.Checkpoint

	mu       sync.Mutex
	promises []promise
	checked  int // promises that a later daemon has been asked about
}

// A witness is a task and its sub-task, each with a connection to lose.
type witness struct {
	probes       []*lab.Probe
	conns        []net.Conn
	acknowledged bool
}

func TestRandomKills(t *testing.T) {
	kills := 500
	if testing.Short() {
		kills = 20
	}
	g := &gauntlet{bench: start(t), random: rand.New(rand.NewPCG(*seed, 0))}
	noLeak := g.leakCheck()
	resident := g.Probe("--template", "job")
	flowing := g.startTraffic(resident, 2*time.Millisecond)
	// On a slow machine a daemon needs longer to get through a task.
	began := time.Now()
	g.liveOneTask()
	g.longestLife, g.promises = max(20*time.Millisecond, 4*time.Since(began)), nil
	g.Kill()

	for kill := 0; kill < kills && !t.Failed(); kill++ {
		// One kill in four lands somewhere in the start: loading, attaching, readopting.
		if g.random.IntN(4) == 0 {
			g.killStarting()
			g.verify()
			continue
		}
		g.serve()
		g.checkSurvivors(resident)
		g.killWorking()
		g.verify()
	}

	g.serve()
	g.checkSurvivors(resident)
	flowing.stop()
	for _, id := range g.tasks() {
		_, err := g.api.End(t.Context(), id)
		lab.Check(t, err)
	}
	g.checkLog()
	lab.Lacks(t, g.Must("log", "verify"), "not yet signed")
	lab.Equal(t, "revoked data arrived", g.servers[cut].Saw("revoked"), false)
	noLeak()
}

func (g *gauntlet) launch() {
	g.api.Close()
	g.Daemon = g.Command("serve", "--config", g.Config).Start()
}

// serve starts a daemon, and sees it answer as soon as it can.
func (g *gauntlet) serve() {
	began := time.Now()
	for g.launch(); ; time.Sleep(2 * time.Millisecond) {
		if _, err := g.api.Tasks(g.t.Context()); err == nil {
			break
		} else if g.Daemon.Exited() || time.Since(began) > lab.Patience {
			g.t.Fatalf("the daemon does not start: %v: %v", err, g.Daemon.Output())
		}
	}
	g.startup = time.Since(began)
}

func (g *gauntlet) upTo(limit time.Duration) time.Duration {
	return time.Duration(g.random.Float64() * float64(limit))
}

// Kill also wants that the daemon had nothing to complain of.
func (g *gauntlet) Kill() {
	g.bench.Kill()
	if said := g.Daemon.Output().Stderr; strings.Contains(said, "WARN") || strings.Contains(said, "ERROR") {
		g.t.Errorf("the daemon said:\n%s", said)
	}
}

// verify wants the log, as a kill left it, to go on from the one that the last kill left.
func (g *gauntlet) verify() {
	dir := g.StateDir + "/log"
	key, err := activity.KeyOf(dir)
	lab.Check(g.t, err)
	_, err = activity.Verification{
		Dir: dir, Key: key, Exported: g.checkpoints, Progress: func(_, _ int64) {},
		Found: func(p activity.Problem) { g.t.Errorf("after a kill: %+v", p) },
	}.Run(g.t.Context())
	last, lastErr := activity.LastCheckpoint(dir, key)
	lab.Check(g.t, errors.Join(err, lastErr))
	g.checkpoints = []activity.Checkpoint{last}
}

func (g *gauntlet) killStarting() {
	g.launch()
	// Most of the start is the verifier's, which leaves nothing behind.
	time.Sleep(g.startup - g.upTo(g.startup/2))
	g.Kill()
}

func (g *gauntlet) killWorking() {
	if g.witness == nil {
		parent := g.Probe("--template", "job")
		child := g.subtask(parent, "--allow", cut)
		g.witness = &witness{probes: []*lab.Probe{parent, child}, conns: []net.Conn{g.open(parent, cut), g.open(child, cut)}}
	}
	w, life := g.witness, g.upTo(g.longestLife)
	// Its one transition begins about when the daemon dies.
	lead := g.upTo(2 * time.Millisecond)

	var running sync.WaitGroup
	for range 2 {
		running.Go(func() {
			for g.liveOneTask() {
			}
		})
	}
	time.Sleep(life)
	running.Go(func() {
		_, err := g.api.Ratchet(g.t.Context(), w.probes[1].ID, "protected")
		w.acknowledged = g.answered(err, promise{w.probes[0].ID, event.Transition, "protected"}, promise{w.probes[1].ID, event.Transition, "protected"})
	})
	time.Sleep(lead)
	g.Kill()
	running.Wait()
	if w.acknowledged {
		g.checkCutOff(w)
	}
}

// liveOneTask reports whether the daemon lasted.
func (g *gauntlet) liveOneTask() bool {
	ctx := g.t.Context()
	launch, err := g.api.Dispatch(ctx, client.Dispatch{Template: "job", Allow: []string{"tcp://203.0.113.9:7"}})
	if err != nil {
		return g.answered(err)
	}
	g.answered(nil, promise{launch.ID, event.Start, ""})
	for _, label := range []string{"protected", "secret"} {
		if _, err := g.api.Ratchet(ctx, launch.ID, label); !g.answered(err, promise{launch.ID, event.Transition, label}) {
			return false
		}
	}
	_, err = g.api.End(ctx, launch.ID)
	return g.answered(err, promise{launch.ID, event.End, ""})
}

// answered notes what a request's success promises. The daemon may die before
// it answers, but has no reason to refuse.
func (g *gauntlet) answered(err error, promises ...promise) bool {
	if errors.As(err, new(*client.Error)) {
		g.t.Errorf("the daemon refused: %v", err)
	}
	if err == nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.promises = append(g.promises, promises...)
	}
	return err == nil
}

func (g *gauntlet) checkCutOff(w *witness) {
	for i, probe := range w.probes {
		g.cannotReach(probe, cut)
		if lab.RoundTrip(w.conns[i], "revoked") == nil {
			g.t.Errorf("task %s still has its connection", probe.ID)
		}
	}
}

// checkSurvivors compares a new daemon's tasks with what the last one promised,
// and ends those that the kill left with no owner.
func (g *gauntlet) checkSurvivors(resident *lab.Probe) {
	tasks, err := g.api.Tasks(g.t.Context())
	lab.Check(g.t, err)
	byID := map[string]client.Task{}
	for _, task := range tasks {
		byID[task.ID] = task
		// A transition has happened wholly or not at all.
		got := fmt.Sprint(task.State, " ", task.Version, " ", task.Labels, " ", len(task.Removed) > 0)
		if !slices.Contains([]string{"baseline 1 [] false", "restricted 2 [protected] true", "restricted+sealed 3 [protected secret] true"}, got) {
			g.t.Errorf("a task is between states: %+v", task)
		}
	}
	for _, p := range g.promises[g.checked:] {
		if task, live := byID[p.task]; live && (p.operation == event.End || p.label != "" && !slices.Contains(task.Labels, p.label)) {
			g.t.Errorf("%+v was acknowledged, but the task is %+v", p, task)
		}
	}
	g.checked = len(g.promises)

	g.reaches(resident, named)
	delete(byID, resident.ID)
	if w := g.witness; w != nil {
		parent, child := byID[w.probes[0].ID], byID[w.probes[1].ID]
		if parent.Version == 0 || parent.Version != child.Version {
			g.t.Fatalf("a graph has come apart: %+v and %+v", parent, child)
		}
		delete(byID, child.ID)
		if parent.Version == 1 {
			delete(byID, parent.ID)
			lab.Check(g.t, errors.Join(lab.RoundTrip(w.conns[0], "still here"), lab.RoundTrip(w.conns[1], "still here")))
		} else {
			g.checkCutOff(w)
			g.reaches(w.probes[0], kept)
			g.ratchet(child.ID, "protected")
			g.answered(nil, promise{parent.ID, event.Transition, "protected"}, promise{child.ID, event.Transition, "protected"})
			g.witness = nil
		}
	}
	for id := range byID {
		_, err := g.api.End(g.t.Context(), id)
		lab.Check(g.t, err)
		g.answered(nil, promise{id, event.End, ""})
	}
}

func (g *gauntlet) checkLog() {
	logged := map[promise]bool{}
	for _, e := range g.log("") {
		p := promise{task: e.Task, operation: e.Operation}
		if e.Operation == event.Transition {
			p.label = e.Resource
		}
		logged[p] = true
	}
	counts := map[event.Operation]int{}
	for _, p := range g.promises {
		counts[p.operation]++
		if !logged[p] {
			g.t.Errorf("%+v was acknowledged, and is not in the log", p)
		}
	}
	for p := range logged {
		if p.operation == event.Start && !logged[promise{p.task, event.End, ""}] {
			g.t.Errorf("task %s has no end in the log", p.task)
		}
	}
	g.t.Logf("seed %d; acknowledged: %v", *seed, counts)
	if counts[event.Transition] == 0 || counts[event.End] == 0 {
		g.t.Error("no daemon lived long enough to do anything")
	}
}
