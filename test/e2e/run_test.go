package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/island"
	"github.com/papd/papd/test/lab"
)

func TestRunPassesOnStdioAndStatus(t *testing.T) {
	p := start(t, lab.Options{})
	cmd := p.Command("run", "--", "sh", "-c", `cat; echo "$1" >&2; exit 7`, "sh", "--ttl two words")
	input := strings.Repeat("binary \x00\xff data\n", 20000)
	cmd.Stdin = strings.NewReader(input)
	result := cmd.Run()
	lab.Equal(t, "status", result.Status, 7)
	lab.Equal(t, "standard output is the input", result.Stdout == input, true)
	lab.Equal(t, "standard error", result.Stderr, "--ttl two words\n")

	lab.Equal(t, "a quiet command", p.Run("run", "--", "true"), lab.Result{})
	exits(t, p.Run("run", "--", "sh", "-c", "kill -9 $$"), 128+int(syscall.SIGKILL))
	fails(t, p.Run("run", "--", "no-such-program"), "no-such-program")
}

func TestRunPassesOnSignals(t *testing.T) {
	p := start(t, lab.Options{})
	for name, signal := range map[string]syscall.Signal{
		"INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "HUP": syscall.SIGHUP, "USR1": syscall.SIGUSR1,
	} {
		cmd := p.Command("run", "--", "sh", "-c", "trap 'echo caught; exit 3' "+name+"; echo ready; sleep 600 & wait").Start()
		cmd.WaitOutput("ready")
		cmd.Signal(signal)
		lab.Equal(t, name, cmd.Wait(), lab.Result{Stdout: "ready\ncaught\n", Status: 3})
	}
}

func TestOwnFailuresExit125AndStartNothing(t *testing.T) {
	p := start(t, withTemplate(ratchetTemplate))
	p.WriteFile(lab.Root, "typo.yaml", "egress: {ledger: {to: a.test}}\nratchet:\n  r: {after: x, keep: [ledgr]}\n")
	p.WriteFile(lab.Root, "unready.yaml", "egress: {a: {to: a.test, colour: red}}\n")
	for _, c := range []struct {
		flags string
		words []string
	}{
		{"--template jobb", []string{"jobb"}},
		{"--template missing.yaml", []string{"missing.yaml"}},
		{"--template typo.yaml", []string{"typo.yaml:3", `"ledger"`}},
		{"--template unready.yaml", []string{"unready.yaml:1", "colour"}},
		{"--allow db.test:5432", []string{"tcp://db.test:5432", "tls://db.test:5432"}},
		{"--allow https://a.test/acme/", []string{"paths"}},
		{"--template job --label protectd", []string{"protectd"}},
		{"--ttl soon", []string{"soon"}},
		{"--ttl -1s", []string{"ttl"}},
		{"--user no-such-user", []string{"no-such-user"}},
		{"--no-such-flag", []string{"no-such-flag"}},
	} {
		t.Run(c.flags, func(t *testing.T) {
			exits(t, p.For(t).Run(strings.Fields("run "+c.flags+" -- touch ran")...), 125, c.words...)
		})
	}
	exits(t, p.Run("run"), 125)
	sameSet(t, "live tasks", listTasks(t, p.Command("task", "list", "--json")))

	p.Stop()
	exits(t, p.Run("run", "--", "touch", "ran"), 125, p.Socket)
	lab.Equal(t, "the command ran", exists(p.Path("ran")), false)
}

func TestDeadlineEndsTheTask(t *testing.T) {
	p := start(t, lab.Options{})
	result := p.Run("run", "--ttl", "3s", "--", "sh", "-c", "trap '' TERM INT HUP; sleep 600")
	exits(t, result, 124, "deadline")
	lab.Equal(t, "tasks that ended at their deadline", count(p.Events(), event.Deadline), 1)
}

func TestTTLOnlyShortens(t *testing.T) {
	p := start(t, withTemplate("ttl: 20m"))
	for flags, want := range map[string]time.Duration{
		"":                        time.Hour,
		"--template job":          20 * time.Minute,
		"--template job --ttl 9m": 9 * time.Minute,
		"--template job --ttl 5h": 20 * time.Minute,
	} {
		task := p.Task(p.Probe(strings.Fields(flags)...).ID)
		lab.Equal(t, "lifetime with "+flags, task.Deadline.Sub(task.Started).Round(time.Minute), want)
	}
}

func TestLabelIsMetBeforeTheCommandStarts(t *testing.T) {
	p := start(t, withTemplate(ratchetTemplate))
	_, cut := twoEchoes(p)
	probe := p.Probe("--template", "job", "--label", "protected")
	cannotReach(t, probe, cutEcho)
	reaches(t, probe, keptEcho)
	arrivals(t, cut, 0)
	lab.Equal(t, "state", p.Task(probe.ID).State, "restricted")
}

func TestEnvironmentIsScrubbed(t *testing.T) {
	p := start(t, withTemplate("env: {pass: [BY_TEMPLATE]}"))
	probe := p.ProbeCommand("--template", "job", "--env", "BY_FLAG").
		With("BY_FLAG=one", "BY_TEMPLATE=two", "CLOUD_SECRET_KEY=three").Probe()
	lab.Equal(t, "--env", probe.Getenv("BY_FLAG"), "one")
	lab.Equal(t, "env.pass", probe.Getenv("BY_TEMPLATE"), "two")
	lab.Lacks(t, strings.Join(probe.Env, "\n"), "CLOUD_SECRET_KEY", "_PROXY", "_proxy")
	lab.Equal(t, "PAPD_TASK", p.Task(probe.ID).ID, probe.ID)
}

func TestTemplateFileAsPeopleSaveIt(t *testing.T) {
	p := start(t, lab.Options{})
	_, cut := twoEchoes(p)
	p.WriteFile(lab.Root, "mine.yaml", "\ufeffegress:\r\n\r\n  kept: {to: \"TCP://Kept.Test.:7\"}\r\n")
	probe := p.Probe("--template", "mine.yaml")
	cannotReach(t, probe, cutEcho)
	reaches(t, probe, keptEcho)
	arrivals(t, cut, 0)
	lab.Equal(t, "template", p.WaitEvent(probe.ID, "", event.Dispatched).Template, "file:mine.yaml")
}

func TestTaskEndsWithItsCommandAndWithPapdRun(t *testing.T) {
	p := start(t, lab.Options{})
	kept, _ := twoEchoes(p)
	for i, end := range []func(*lab.Probe){
		func(probe *lab.Probe) { exits(t, probe.Exit(), 0) },
		func(probe *lab.Probe) { probe.Cmd.Signal(syscall.SIGKILL) },
	} {
		probe := p.Probe("--allow", keptEcho)
		cgroup := p.Task(probe.ID).Cgroup
		open(t, probe, keptEcho)
		exits(t, probe.Exec("sh", "-c", "setsid sleep 600 >/dev/null 2>&1 &"), 0)
		end(probe)
		lab.Eventually(t, fmt.Sprint("the cgroup to go, in round ", i), func() bool { return !exists(cgroup) })
		kept.WaitClosed()
	}
	lab.Eventually(t, "an empty list", func() bool { return len(listTasks(t, p.Command("task", "list", "--json"))) == 0 })
}

func TestReportGivesLinesThatWork(t *testing.T) {
	p := start(t, lab.Options{})
	p.DNS.Set("site.test", "203.0.113.1")
	p.TLS(":443")
	p.TCP(":5432")
	p.UDP("203.0.113.3:123")
	p.Serve(p.Host, "127.0.0.1:6379", lab.Echo)
	wanted := []string{
		"tls://site.test:443", "tcp://203.0.113.2:5432", "tcp://[2001:db8:1::2]:5432", "udp://203.0.113.3:123", "tcp://127.0.0.1:6379",
	}
	probe := p.Probe()
	cannotReach(t, probe, wanted...)
	report := probe.Exit().Stderr

	var flags []string
	for _, line := range regexp.MustCompile(`--allow '?([^\s']+)`).FindAllStringSubmatch(report, -1) {
		flags = append(flags, "--allow", line[1])
	}
	probe = p.Probe(flags...)
	reaches(t, probe, wanted...)
	lab.Equal(t, "a run with nothing denied", probe.Exit(), lab.Result{})
}

func TestTextFromATaskStaysText(t *testing.T) {
	p := start(t, lab.Options{})
	const program = "./papd-probe\x1b[2J"
	p.DNS.Set("a.test", "203.0.113.1")
	p.TLS(":443")
	p.Program("ln", "-s", lab.ProbePath, program).Must()
	probe := p.Command("run", "--allow", "a.test", "--", program).Probe()
	ask(t, probe, "udp", island.DNSAddress, `\027[2J.test.`, dns.TypeA)
	_, err := probe.DialTLS("a.test:443", "\x1b[2J.test")
	refused(t, "a server name with an escape", err)
	p.WaitEvent(probe.ID, "", event.Unlisted)
	for _, text := range []string{p.Must("task", "list"), p.Must("task", "show", probe.ID), probe.Exit().Stderr, p.Must("log")} {
		lab.Contains(t, strings.ToLower(text), "[2j")
		lab.Lacks(t, text, "\x1b")
	}
}
