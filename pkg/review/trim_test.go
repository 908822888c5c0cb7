package review

import (
	"fmt"
	"net/netip"
	"testing"

	"pgregory.net/rapid"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
)

const twoSites = "egress: {a: {to: a.test}, b: {to: b.test}}"

func TestUnusedGrantsOfEveryKind(t *testing.T) {
	h := newHistory(t, `
presets: [openai, github, browser]
egress:
  model: {to: [a.test, old.test]}
  spare: {to: [b.test]}
  files: {to: [c.test]}
tools:
  read:   {server: s, label: secret}
  search: {server: s}
  purge:  {server: s}
  never:  {deny: true, tool: drop}
ratchet:
  sealed: {after: secret, keep: [model, spare, read, search]}
  unseen: {after: other, keep: [files]}
`)
	h.runs(60, 0, "tls://github.com:443", "tls://c.test:443", "b.test", "tool:search", "tool:read", "enter sealed", "tls://a.test:443", "tool:read")
	r := h.proposes("remove preset openai", "remove old.test in model", "remove capability spare", "remove keep entry search in sealed", "remove tool purge")
	says(t, r, "Unused in 60 successful runs", "high confidence", "rare recovery path", "a preset goes whole", "60 successful runs looked it up without connecting")
	if got, want := revised(t, r), `
presets: [github, browser]
egress:
  model: {to: [a.test]}
  files: {to: [c.test]}
tools:
  read:   {server: s, label: secret}
  search: {server: s}
  never:  {deny: true, tool: drop}
ratchet:
  sealed: {after: secret, keep: [model, read]}
  unseen: {after: other, keep: [files]}
`; got != want {
		t.Errorf("got %s", got)
	}
}

func TestConfidenceGrowsWithRuns(t *testing.T) {
	for runs, want := range map[int]Confidence{1: Low, 9: Low, 10: Medium, 49: Medium, 50: High} {
		h := newHistory(t, twoSites)
		h.runs(runs, 0, "tls://a.test:443")
		if r := h.proposes("remove capability b"); r.Proposals[0].Confidence != want || r.Summary.Confidence != want {
			t.Errorf("%d runs: %s", runs, r.Text())
		} else if want == Low {
			says(t, r, "Too few runs")
		}
	}
	h := newHistory(t, twoSites)
	h.scope.OwnRuns = true
	h.runs(100, 0, "tls://a.test:443")
	says(t, h.proposes("remove capability b"), "Only your own runs", "low confidence")
}

func TestUseByFailedRunsIsSaid(t *testing.T) {
	h := newHistory(t, twoSites)
	h.runs(60, 0, "tls://a.test:443")
	h.runs(2, 1, "tls://b.test:443")
	says(t, h.proposes("remove capability b"), "2 failed runs used it", "low confidence", "tasks: t61 t62")
}

// Each of these runs is no evidence that a grant is unused, but keeps what it uses.
func TestRunsThatAreNoEvidence(t *testing.T) {
	for name, c := range map[string]struct {
		run  func(h *history, steps ...string)
		want Runs
	}{
		"older policy": {func(h *history, steps ...string) {
			h.start(func(e *event.Event) { e.Policy = "sha256:00" }).do(steps...).exit(0)
		}, Runs{OtherPolicy: 1}},
		"--allow": {func(h *history, steps ...string) {
			h.start(func(e *event.Event) { e.Template, e.Policy = "job+allow", "sha256:00" }).do(steps...).exit(0)
		}, Runs{WithAllow: 1}},
		"live": {func(h *history, steps ...string) { h.start().do(steps...) }, Runs{Unfinished: 1}},
		"start not read": {func(h *history, steps ...string) {
			(&task{h, event.Event{Task: "early", Template: "job", Policy: h.template.Digest}}).do(steps...).exit(0)
		}, Runs{Unfinished: 1}},
		"container": {func(h *history, steps ...string) { h.start().do(steps...).end(event.Exited, "") }, Runs{NoStatus: 1}},
		"ended":     {func(h *history, steps ...string) { h.start().do(steps...).end(event.Ended, "") }, Runs{NoStatus: 1}},
		"loss after its end": {func(h *history, steps ...string) {
			k := h.start().do(steps...)
			k.exit(0)
			k.lose()
		}, Runs{Incomplete: 1}},
		"gap": {func(h *history, steps ...string) {
			k := h.start().do(steps...)
			h.write(event.Event{Operation: event.Gap})
			k.exit(0)
		}, Runs{Incomplete: 1}},
		"sub-task's loss": {func(h *history, steps ...string) {
			k := h.start().do(steps...)
			h.start(under(k, "adhoc", "sha256:00")).lose()
			k.exit(0)
		}, Runs{Incomplete: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHistory(t, twoSites)
			c.run(h, "tls://a.test:443")
			if got := h.proposes().Summary.Runs; got != c.want {
				t.Errorf("counted as %+v", got)
			}
			h = newHistory(t, twoSites)
			h.runs(20, 0)
			c.run(h, "tls://a.test:443")
			says(t, h.proposes("remove capability b"), "Unused in 20 successful runs")
		})
	}
}

func under(parent *task, template, digest string) func(*event.Event) {
	return func(e *event.Event) { e.Graph, e.Template, e.Policy = parent.always.Task, template, digest }
}

func TestSubTasksUseTheirParentsGrants(t *testing.T) {
	h := newHistory(t, twoSites)
	k := h.start()
	h.start(under(k, "adhoc", "sha256:00")).do("tls://a.test:443").exit(1)
	h.start(func(e *event.Event) { e.Template = "other" }).do("tls://b.test:443").exit(0)
	k.exit(0)
	r := h.proposes("remove capability b")
	if says(t, r, "1 run started sub-tasks"); r.Summary.Runs != (Runs{Succeeded: 1}) {
		t.Errorf("counted %+v", r.Summary.Runs)
	}
}

func TestTemplateOfSubTasks(t *testing.T) {
	h, parent := newHistory(t, twoSites), parse(t, `egress: {all: {to: "**.test"}}`)
	sub, err := h.template.Under(parent)
	if err != nil {
		t.Fatal(err)
	}
	k := h.start(func(e *event.Event) { e.Template, e.Policy = "boss", parent.Digest }).do("tls://b.test:443")
	for range 3 {
		h.start(under(k, "job", sub.Digest)).do("tls://a.test:443").exit(0)
		h.start(under(k, "job", sub.Digest)).do("c.test unlisted").exit(1)
	}
	says(t, h.proposes("remove capability b"), "Unused in 3 successful runs", "can't be wider than its parent")
}

func TestTrafficOfToolServersIsNotTheTasks(t *testing.T) {
	h := newHistory(t, twoSites)
	for status := range 4 {
		k := h.start().do("tls://a.test:443")
		k.always.Actor = "server:s"
		k.do("tls://b.test:443")
		if status > 0 {
			k.do("c.test unlisted")
		}
		k.exit(status)
	}
	h.proposes("remove capability b")
}

func TestRequestsAreUses(t *testing.T) {
	h := newHistory(t, `egress: {a: {to: [a.test, "tls://b.test:8443", "tcp://c.test:80", d.test]}}`)
	h.runs(1, 0, "https://a.test/x/y", "https://b.test:8443/", "http://c.test/")
	h.proposes("remove d.test in a")
}

func TestConnectionMayOutlastATransition(t *testing.T) {
	h := newHistory(t, twoSites+"\nratchet: {sealed: {after: x, keep: [a, b]}}")
	h.runs(5, 0, "tls://a.test:443", "enter sealed")
	h.runs(5, 0, "tls://b.test:443")
	says(t, h.proposes("remove keep entry b in sealed"), "keep entry a in sealed: no connection began in that state")
}

func TestRemovalNeverAllowsMore(t *testing.T) {
	h := newHistory(t, `
egress:
  wide:    {to: "tcp://**.test:443"}
  checked: {to: vault.test}
tools:
  query:   {server: s}
  people:  {server: s, tool: query, args: {table: {equals: people}}, label: secret}
  rates:   {server: s, tool: query, args: {table: {equals: rates}}}
  any:     {server: s, tool: "get_*"}
  renamed: {server: s, remote: get_key}
  save:    {store: {ok: {in: [yes]}}}
  post:    {server: s, output: save}
  refund:  {server: s, args: {amount: {max: 5}}}
  payroll: {server: s, label: secret}
ratchet: {sealed: {after: secret}}
`)
	h.runs(3, 0, "tcp://a.test:443", "tool:query granted query", "tool:get_a", "tool:post", "tool:refund arguments refund")
	says(t, h.proposes("narrow tcp://**.test:443 in wide to tcp://a.test:443", "remove tool rates", "narrow tool any to tool:get_a", "remove tool payroll"),
		"vault.test in checked: it is wider than its use, but", "tool people: it is unused, but without it query", "runs call it and are refused", "The states that its labels enter stay")
}

func TestUnusedRuleStaysIfItGuardsAnother(t *testing.T) {
	for rule, stays := range map[string]bool{
		`{to: db.x.test, label: secret}`:               true,
		`{to: "**.test", label: secret, methods: GET}`: true,
		`{to: db.x.test, methods: GET}`:                true,
		`{to: db.x.test, credential: key}`:             true,
		`{to: "tcp://10.2.0.5:5432", label: secret}`:   true,
		`{to: "tcp://db.test:5432", label: secret}`:    true,
		`{to: "tcp://203.0.113.7:443", label: secret}`: true,
		`{to: db.x.test}`:                              false,
		`{to: db.test, label: secret}`:                 false,
		`{to: "tcp://10.2.0.5:22", label: secret}`:     false,
	} {
		h := newHistory(t, `{egress: {wide: {to: ["*.x.test", "tcp://10.0.0.0/8:5432"]}, rule: `+rule+`}, ratchet: {sealed: {after: secret, keep: rule}}}`)
		h.runs(1, 0, "tcp://10.9.9.9:5432")
		if r := h.Report(); r.revision.Remove["rule"] == stays {
			t.Errorf("%s: %s", rule, r.Text())
		}
	}
}

func TestNarrowing(t *testing.T) {
	many := func(format string) (steps []string) {
		for i := range 40 {
			steps = append(steps, fmt.Sprintf(format, 64+i))
		}
		return steps
	}
	for _, c := range []struct {
		rule  string
		steps []string
		want  string
	}{
		{"*.x.test", []string{"tls://b.x.test:443", "tls://a.x.test:443", "prefetched.x.test"}, "a.x.test b.x.test"},
		{"**.x.test", many("tls://n%d.eu.x.test:443"), "*.eu.x.test"},
		{"**.x.test", append(many("tls://n%d.eu.x.test:443"), "tls://a.b.eu.x.test:443"), "**.eu.x.test"},
		{"*.x.test", many("tls://n%d.x.test:443"), ""},
		{"tcp://10.0.0.0/8:5000-5999", []string{"tcp://10.2.0.5:5432"}, "tcp://10.2.0.5:5432"},
		{"tcp://10.0.0.0/8:22", []string{"tcp://db.test:22 granted 10.2.0.5"}, "tcp://10.2.0.5:22"},
		{"tcp://10.0.0.0/8:22", many("tcp://10.2.0.%d:22"), "tcp://10.2.0.64/26:22"},
		{"tcp://10.2.0.0/31:22", []string{"tcp://10.2.0.0:22", "tcp://10.2.0.1:22"}, ""},
		{"udp://[2001:db8::/32]:123", []string{"udp://[2001:db8::7]:123"}, "udp://[2001:db8::7]:123"},
		{"host://1-9000", many("host://%d"), "host://64-103"},
		{"tcp://db.test:1-9000", []string{"tcp://db.test:22", "tcp://db.test:80"}, "tcp://db.test:22 tcp://db.test:80"},
		{"tcp://db.test:22-23", []string{"tcp://db.test:22", "tcp://db.test:23"}, ""},
		// The kernel names a connection for the last name that had its address.
		{"tcp://*.x.test:22", []string{"a.x.test", "b.x.test", "tcp://b.x.test:22"}, "tcp://a.x.test:22 tcp://b.x.test:22"},
	} {
		h := newHistory(t, fmt.Sprintf("egress: {e: {to: %q}}", c.rule))
		if h.runs(2, 0, c.steps...); c.want == "" {
			h.proposes()
		} else {
			h.proposes("narrow " + c.rule + " in e to " + c.want)
		}
	}
}

func TestNarrowingKeepsWhatAnyRunUsedAndListsNothingTwice(t *testing.T) {
	h := newHistory(t, `egress: {e: {to: [a.x.test, "*.x.test", "**.test"]}}`)
	h.runs(20, 0, "tls://a.x.test:443")
	h.runs(1, 1, "tls://b.x.test:443")
	r := h.proposes("narrow *.x.test in e to a.x.test b.x.test", "narrow **.test in e to a.x.test b.x.test")
	if says(t, r, "1 host appeared in one run only", "low confidence"); revised(t, r) != `egress: {e: {to: [a.x.test, "b.x.test"]}}` {
		t.Error(revised(t, r))
	}
}

func TestNamesOfOneAddress(t *testing.T) {
	h := newHistory(t, `egress: {e: {to: ["tcp://a.test:22", "tcp://b.test:22", "tcp://a.test:23"]}}`)
	h.runs(2, 0, "a.test", "b.test", "tcp://b.test:22")
	h.proposes("remove tcp://a.test:23 in e")
}

func TestTrimmedTemplateAllowsAllThatWasUsedAndNothingNew(t *testing.T) {
	rules := []string{
		"a.x.test", "*.x.test", "**.x.test", "*-1.x.test", "tls://a.x.test:22", "tcp://**.test:22-443", "tcp://a.x.test:443", "udp://*.x.test:22",
		"tcp://203.0.113.0/24:20-30", "tcp://0.0.0.0/0:22", "tcp://203.0.113.7:22", "udp://203.0.113.0/28:1-443",
	}
	var all []policy.Connection
	for _, protocol := range []policy.Protocol{policy.TCP, policy.UDP} {
		for _, port := range []uint16{22, 23, 443} {
			for i := range 20 {
				name := []string{"a.x.test", fmt.Sprint("n-", i, ".x.test"), fmt.Sprint("n", i, ".a.x.test")}[min(i, 1+i%2)]
				all = append(all,
					policy.Connection{Protocol: protocol, Port: port, Name: name, Address: netip.MustParseAddr("2001:db8::1")},
					policy.Connection{Protocol: protocol, Port: port, Name: name, Address: netip.MustParseAddr("2001:db8::1"), Hello: policy.Hello{TLS: true, ServerName: name}},
					policy.Connection{Protocol: protocol, Port: port, Address: netip.AddrFrom4([4]byte{203, 0, 113, byte(i)})})
			}
		}
	}
	changed := 0
	rapid.Check(t, func(t *rapid.T) {
		text := "egress:\n"
		for i, to := range rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(rules), 1, 3), 1, 3).Draw(t, "rules") {
			text += fmt.Sprintf("  c%d:\n    to:\n", i)
			for _, rule := range to {
				text += fmt.Sprintf("    - %q\n", rule)
			}
		}
		h := newHistory(t, text)
		allows := func(p *policy.Template, c policy.Connection) bool {
			return p.Explain(c, p.Ratchet.All).Reason == event.Granted
		}
		k, used, share := h.start(), map[int]bool{}, rapid.SampledFrom([]int{1, 5, 30, 90}).Draw(t, "share")
		for i, c := range all {
			if used[i] = allows(h.template, c) && rapid.IntRange(0, 99).Draw(t, "use") >= 100-share; !used[i] {
				continue
			}
			plain, scheme := c, c.Protocol.String()
			if plain.Hello = (policy.Hello{}); !allows(h.template, plain) {
				scheme = "tls"
			}
			if c.Name != "" {
				k.do(c.Name, fmt.Sprintf("%s://%s:%d granted %s", scheme, c.Name, c.Port, c.Address))
			} else {
				k.do(fmt.Sprintf("%s://%s:%d", scheme, c.Address, c.Port))
			}
		}
		k.exit(0)
		r := h.Report()
		after := parse(t, revised(t, r))
		for i, c := range all {
			if allowed := allows(after, c); used[i] && !allowed || allowed && !allows(h.template, c) {
				t.Fatalf("%+v, used: %t, is allowed: %t\n%s\n%s", c, used[i], allowed, text, r.Text())
			}
		}
		changed += len(r.Proposals)
	})
	if changed < 100 {
		t.Errorf("only %d proposals were tried", changed)
	}
}
