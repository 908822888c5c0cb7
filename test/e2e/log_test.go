package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/island"
	"github.com/papd/papd/test/lab"
)

func TestEventsKeepTheContract(t *testing.T) {
	p := start(t, withTemplate(ratchetTemplate))
	twoEchoes(p)
	probe := p.ProbeCommand("--template", "job").Sudo(lab.Alice).Probe()
	reaches(t, probe, keptEcho)
	cannotReach(t, probe, "tcp://unlisted.test:7", "tcp://kept.test:8")
	ratchet(t, p, probe.ID, "protected")
	cannotReach(t, probe, cutEcho)
	exits(t, probe.Exit(), 0)

	allowed := p.WaitEvent(probe.ID, keptEcho, event.Granted)
	lab.Equal(t, "host", allowed.Host, "kept.test")
	lab.Equal(t, "capability", allowed.Capability, "kept")
	lab.Contains(t, allowed.Address, "203.0.113.1")
	denied := p.WaitEvent(probe.ID, "tcp://kept.test:8", event.Unlisted)
	lab.Equal(t, "decision", denied.Decision, event.Deny)
	lab.Equal(t, "component", denied.Component, event.Network)
	lab.Equal(t, "process", denied.Process.Name, filepath.Base(lab.ProbePath))
	lab.Equal(t, "state before", fmt.Sprint(denied.State, denied.Version), "baseline1")
	lab.Equal(t, "component", p.WaitEvent(probe.ID, "unlisted.test", event.Unlisted).Component, event.DNS)
	after := p.WaitEvent(probe.ID, "cut.test", event.Ratcheted)
	lab.Equal(t, "state after", fmt.Sprint(after.State, after.Version), "restricted2")
	size := uint64(len(keptEcho))
	lab.Equal(t, "bytes", p.WaitEvent(probe.ID, "", event.Exited).Bytes, event.Bytes{Sent: size, Received: size})

	for _, record := range lab.Decode[map[string]any](t, p.Must("log", "--json", "--task", probe.ID)) {
		for key := range strings.FieldsSeq("schema time task template principal actor component operation resource decision reason state version") {
			if value := record[key]; value == nil || value == "" {
				t.Errorf("no %s in %v", key, record)
			}
		}
		lab.Equal(t, "principal", record["principal"], "user:alice")
		lab.Equal(t, "the time is in UTC", strings.HasSuffix(fmt.Sprint(record["time"]), "Z"), true)
	}
	lab.Contains(t, p.Program("find", p.StateDir, "-name", "*.jsonl", "-exec", "cat", "{}", ";").Must(), probe.ID)
}

func TestLogFilters(t *testing.T) {
	p := start(t, withTemplate(""))
	job, adhoc := p.Probe("--template", "job"), p.ProbeCommand().As(lab.Alice).Probe()
	cannotReach(t, job, "tcp://203.0.113.1:7")
	p.WaitEvent(job.ID, "", event.Unlisted)
	for filters, want := range map[string][]string{
		"":                          {job.ID, adhoc.ID},
		"--task " + adhoc.ID:        {adhoc.ID},
		"--template job":            {job.ID},
		"--principal user:alice":    {adhoc.ID},
		"--principal alice":         {adhoc.ID},
		"--denied":                  {job.ID},
		"--denied --template adhoc": nil,
		"--since 1h":                {job.ID, adhoc.ID},
	} {
		sameSet(t, "papd log "+filters, tasksOf(p.Events(strings.Fields(filters)...)), want...)
	}
	lab.Equal(t, "denials", len(p.Events("--denied")), 1)
	lab.Eventually(t, "the events to age", func() bool { return len(p.Events("--since", time.Millisecond.String())) == 0 })
	lab.Contains(t, p.Must("log", "--denied"), "tcp://203.0.113.1:7", "unlisted")
	fails(t, p.Run("log", "--since", "yesterday"), "yesterday")
}

func TestLogFollows(t *testing.T) {
	p := start(t, lab.Options{})
	probe, other := p.Probe(), p.Probe()
	cannotReach(t, probe, "tcp://203.0.113.1:7")
	follower := p.Command("log", "-f", "--json", "--denied", "--task", probe.ID).Start()
	follower.WaitOutput("203.0.113.1")
	cannotReach(t, other, "tcp://203.0.113.9:7")
	cannotReach(t, probe, "tcp://203.0.113.2:7")
	follower.WaitOutput("203.0.113.2")
	events := lab.Decode[event.Event](t, follower.Output().Stdout)
	lab.Equal(t, "events followed", len(events), 2)
	sameSet(t, "their tasks", tasksOf(events), probe.ID)
}

func TestMetricsStartAtZeroAndCountExactly(t *testing.T) {
	p := start(t, withTemplate(ratchetTemplate))
	_, cut := twoEchoes(p)
	denied := func(template string, reason event.Reason) float64 {
		return p.Metric("papd_egress_denied_total", fmt.Sprintf("template=%q", template), fmt.Sprintf("reason=%q", reason))
	}
	for _, reason := range event.Denials() {
		lab.Equal(t, string(reason)+" beforehand", denied("job", reason)+denied("adhoc", reason), 0)
	}
	p.Install("later", "")
	p.Must("reload")
	lab.Equal(t, "a reloaded template's", denied("later", event.Unlisted), 0)

	probe := p.Probe("--template", "job")
	lookup(t, probe, "cut.test")
	for range 200 {
		cannotReach(t, probe, "tcp://203.0.113.9:7")
	}
	for range 30 {
		ask(t, probe, "udp", island.DNSAddress, "chosen-by-the-task.test.", dns.TypeA)
	}
	ratchet(t, p, probe.ID, "protected")
	for range 5 {
		cannotReach(t, probe, "tcp://"+cut.Address)
	}
	p.WriteFile(lab.Root, "chosen-by-the-user.yaml", "")
	cannotReach(t, p.Probe("--template", "chosen-by-the-user.yaml"), "udp://203.0.113.9:7")

	check := func() {
		t.Helper()
		lab.Equal(t, "unlisted", denied("job", event.Unlisted), 230)
		lab.Equal(t, "ratcheted", denied("job", event.Ratcheted), 5)
		lab.Equal(t, "ad hoc", denied("adhoc", event.Unlisted), 1)
		lab.Equal(t, "all", p.Metric("papd_egress_denied_total"), 236)
	}
	check()
	exits(t, probe.Exit(), 0)
	check()
	events := p.Events("--task", probe.ID, "--denied")
	lab.Equal(t, "unlisted, in the log", count(events, event.Unlisted), 230)
	lab.Equal(t, "ratcheted, in the log", count(events, event.Ratcheted), 5)
	lab.Equal(t, "events lost", p.Metric("papd_events_lost_total"), 0)
	lab.Lacks(t, p.Metrics(), "chosen-by", "203.0.113", probe.ID)
}

func TestFloodOfAStoppedDaemonIsDeniedAndCounted(t *testing.T) {
	p := start(t, lab.Options{})
	const flood = 40000 // more than the kernel keeps for the daemon
	port := fmt.Sprint(":", lab.FirstSweptPort)
	allowed, denied := p.UDP("203.0.113.1"+port), p.UDP("203.0.113.2"+port)
	flooder, bystander := p.Probe("--allow", "udp://"+allowed.Address), p.Probe()

	p.Daemon.Signal(syscall.SIGSTOP)
	refusals, err := flooder.Sweep("203.0.113.2", flood)
	lab.Check(t, err)
	lab.Equal(t, "sends refused", refusals, flood)
	cannotReach(t, flooder, "udp://"+denied.Address)
	cannotReach(t, bystander, "udp://"+denied.Address)
	reaches(t, flooder, "udp://"+allowed.Address)
	arrivals(t, allowed, 1)
	arrivals(t, denied, 0)
	p.Daemon.Signal(syscall.SIGCONT)

	exits(t, flooder.Exit(), 0)
	lab.Equal(t, "denials counted", p.Metric("papd_egress_denied_total"), flood+2)
	events := p.Events("--task", flooder.ID)
	lost := count(events, event.Overflow)
	lab.Equal(t, "some events were lost", lost > 0, true)
	lab.Equal(t, "events logged or lost", count(events, event.Unlisted)+count(events, event.Granted)+lost, flood+2)
	lab.Equal(t, "papd_events_lost_total", p.Metric("papd_events_lost_total"), float64(lost))
	p.WaitEvent(bystander.ID, "udp://"+denied.Address, event.Unlisted)
}
