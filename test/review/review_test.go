package review

import (
	"fmt"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/review"
	"github.com/papd/papd/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const job = `
principals: ["group:finance"]
presets: [github]
egress:
  model:   {to: [model.test]}
  mirrors: {to: ["*.mirror.test", "tcp://203.0.113.0/24:5000-5999"]}
  api:     {to: ["*.api.test"], methods: GET}
  pager:   {to: [pager.test]}
  helper:  {to: [helper.test]}
tools:
  read_ledger: {server: ledger, operation: read, label: protected}
  purge:       {server: ledger, operation: delete}
ratchet:
  restricted: {after: [protected], keep: [model, helper, read_ledger]}
`

// work is an agent that needs the name $1, and pages someone if it can't have it.
const work = `
get() { curl -s --cacert /home/ca.pem "https://$1/" >/dev/null; }
get ads.test
get "$1" || { get pager.test; papd tool call read_ledger '{"ledger": "receivables"}'; get eu.mirror.test; exit 1; }
get eu.mirror.test
curl -s https://eu.api.test/v1/rates
curl -s http://203.0.113.9:5432/
papd run --allow helper.test -- curl -s --cacert /home/ca.pem https://helper.test/
papd tool call read_ledger '{"ledger": "receivables"}' && get model.test
`

// worked returns a daemon whose template "job" has had three good runs and two bad ones.
func worked(t *testing.T) *lab.Papd {
	t.Parallel()
	const config = "trust_roots: /home/ca.pem\nservers: {ledger: {command: [papd, demo, ledger]}}"
	p := lab.Start(t, lab.Options{Templates: map[string]string{"job": job}, Config: config})
	for _, name := range []string{"model.test", "eu.mirror.test", "pager.test", "helper.test", "cdn.test", "eu.api.test"} {
		p.DNS.Set(name, "203.0.113.1")
	}
	p.HTTPS(":443", nil)
	p.HTTPS(":5432", nil)
	for _, name := range []string{"eu.mirror.test", "cdn.test", "eu.mirror.test", "cdn.test", "eu.mirror.test"} {
		lab.Equal(t, "a run fails", run(p, name).Status != 0, name == "cdn.test")
	}
	return p
}

func run(p *lab.Papd, needed string) lab.Result {
	return p.Command("run", "--template", "job", "--", "sh", "-c", work, "sh", needed).As(lab.Alice).Run()
}

func TestRealProgramRunsAreReviewed(t *testing.T) {
	p := worked(t)
	command := func(flags ...string) *lab.Cmd {
		return p.Command(append([]string{"review", "job", "--config", p.Config}, flags...)...)
	}
	lines := command("--json").Must()
	summary, rest, _ := strings.Cut(lines, "\n")
	lab.Equal(t, "the runs", lab.Decode[review.Summary](t, summary)[0].Runs, review.Runs{Succeeded: 3, Failed: 2})
	var proposals []string
	for _, found := range lab.Decode[review.Proposal](t, rest) {
		if found.Kind == "proposal" {
			proposals = append(proposals, fmt.Sprint(found.Action, " ", found.Subject, " ", found.To))
		}
	}
	lab.Equal(t, "the proposals", strings.Join(proposals, "\n"), `remove preset github []
narrow *.mirror.test in mirrors [eu.mirror.test]
narrow tcp://203.0.113.0/24:5000-5999 in mirrors [tcp://203.0.113.9:5432]
narrow *.api.test in api [eu.api.test]
remove capability pager []
remove keep entry read_ledger in restricted []
remove tool purge []
widen cdn.test [cdn.test]`)

	text := command().Must()
	lab.Contains(t, text, "2 failed runs used it", "eu.mirror.test: the ratchet had removed it", "ads.test: runs succeed in spite of it")
	lab.Lacks(t, text, "your own")
	lab.Contains(t, command().As(lab.Alice).Must(), "Only your own runs", "3 succeeded")
	lab.Contains(t, command().As(lab.Bob).Must(), "Only your own runs", "no run of this template")
	lab.Contains(t, command("--since", "1ns").Must(), "no run of this template")

	p.Stop()
	lab.Equal(t, "the review with no daemon", command("--json").Must(), lines)
	p.WriteFile(lab.Root, "job.patch", command("--diff").Must())
	p.Program("git", "-C", p.PolicyDir, "apply", p.Work+"/job.patch").Must()
	p.Start()
	lab.Contains(t, command().Must(), "5 under another policy", "Nothing to propose")
	lab.Equal(t, "the patch with nothing to propose", command("--diff").Must(), "")
	lab.Equal(t, "the status of the run that used to fail", run(p, "cdn.test").Status, 0)
}

func TestTemplateFileAndMistakes(t *testing.T) {
	t.Parallel()
	p := lab.Start(t, lab.Options{Templates: map[string]string{"job": ""}})
	p.WriteFile(lab.Alice, "mine.yaml", "egress: {a: {to: a.test}}\n")
	p.Command("run", "--template", "mine.yaml", "--", "true").As(lab.Alice).Must()
	lab.Contains(t, p.Command("review", "mine.yaml").As(lab.Alice).Must(), "remove capability a")

	for flags, want := range map[string]string{
		"jbo": `did you mean "job"`, "job --since -1h": "back from now", "job --diff --json": "diff json", "job --task 1": "--html",
		"job --html page.html --task 1": `no task "1"`, "job --html missing/page.html": "no such file",
	} {
		result := p.Run(append([]string{"review"}, strings.Fields(flags)...)...)
		if result.Status != 1 || result.Stdout != "" || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: want %q in %v", flags, want, result)
		}
	}
}
