package bench

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/test/lab"
)

// writeOneTemplate writes a history in which every task is of "job", the most work for its review.
func writeOneTemplate(b *testing.B, dir string) {
	template, err := policy.Parse(policy.Source{Text: []byte(historyTemplate)}, nil)
	lab.Check(b, err)
	log, err := activity.Open(dir)
	lab.Check(b, err)
	random, tasks := rand.New(rand.NewPCG(7, 7)), make([]pastTask, historyAtOnce)
	for n := range *historyEvents {
		var e event.Event
		if task := &tasks[n%len(tasks)]; task.left > 0 {
			e = task.step(random)
		} else {
			e = task.start(n, random)
		}
		e.Template, e.Policy, e.Time = "job", template.Digest, time.Now()
		lab.Check(b, log.Commit(e))
	}
	lab.Check(b, log.Close())
}

func BenchmarkReview(b *testing.B) {
	p := lab.NewNetwork(b).NewMachine(nil).NewPapd(lab.Options{
		Templates: map[string]string{"job": historyTemplate}, Config: "servers: {ledger: {command: [papd, demo, ledger]}}",
	})
	writeOneTemplate(b, p.StateDir+"/log")
	p.Must("log", "reindex", "--config", p.Config)
	var peak int64
	review := func(name string, flags ...string) rival {
		return rival{name, func() time.Duration {
			cmd, report := p.Command(append([]string{"review", "job", "--config", p.Config}, flags...)...), ""
			took := timed(func() { report = cmd.Must() })
			lab.Contains(b, report, "narrow *.packages.example", "remove capability spare", "remove tool purge")
			lab.Equal(b, "widenings", strings.Count(report, "\nwiden "), 0)
			peak = max(peak, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
			return took
		}}
	}
	job := fmt.Sprintf("review a template of %d events", *historyEvents)
	compare(b, job+", from the files", 3, review("papd review"))
	p.Start()
	compare(b, job+", through the daemon", 3, review("papd review"), review("papd review --html", "--html", "page.html"))
	fmt.Printf("    in at most %d MB\n", peak/1000)
}
