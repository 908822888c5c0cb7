package review

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/event"
)

const guarded = `
egress: {a: {to: a.test}}
deny: [vault.test, "tcp://a.test:22"]
tools: {no_drop: {deny: true, tool: drop}}
ratchet: {sealed: {after: secret}}
`

func TestDenialThatGoesWithFailure(t *testing.T) {
	h := newHistory(t, guarded)
	h.runs(20, 0, "tls://a.test:443", "ads.test unlisted")
	h.runs(12, 1, "ads.test unlisted", "cdn.test unlisted", "cdn.test.corp.example unlisted", "tcp://203.0.113.9:22 unlisted", "tool:refund unlisted")
	r := h.proposes("widen cdn.test", "widen tcp://203.0.113.9:22", "widen tool:refund")
	says(t, r, "Denied in 12 of 12 failed runs, and in 0 of 20 successful runs", "medium confidence", "tasks: t30 t31 t32",
		"port 443 is a guess", "The patch leaves this out", "ads.test: runs succeed in spite of it", "cdn.test with what may be a search domain")
	if want := strings.Replace(guarded, "}}", `}, reviewed: {to: ["cdn.test", "tcp://203.0.113.9:22"]}}`, 1); revised(t, r) != want || r.Task != "t32" {
		t.Errorf("task %s, and %s", r.Task, revised(t, r))
	}
}

func TestHowOftenRunsMustFail(t *testing.T) {
	for _, c := range []struct {
		failedWith, succeededWith, failed, succeeded int
		want                                         string
	}{
		{0, 50, 5, 0, "no run failed with it"},
		{1, 0, 0, 50, "only one run failed with it"},
		{5, 2, 0, 50, "runs succeed in spite of it"},
		{30, 2, 0, 0, "as common in successful runs"},
		{2, 0, 0, 50, "low confidence"},
		{60, 0, 0, 0, "by chance"},
		{12, 0, 500, 10, "by chance"},
		{60, 3, 5, 100, "high confidence"},
	} {
		h := newHistory(t, "")
		for i := range c.failedWith + c.succeededWith {
			k := h.start()
			k.log(event.Event{Component: event.DNS, Operation: event.Resolve, Resource: "b.test", Reason: event.Unlisted, Count: 1e6})
			if i < c.failedWith {
				k.end(event.Deadline, "")
			} else {
				k.exit(0)
			}
		}
		h.runs(c.failed, 1)
		h.runs(c.succeeded, 0)
		if strings.Contains(c.want, "run") {
			says(t, h.proposes(), c.want, "000,000 times")
		} else {
			says(t, h.proposes("widen b.test"), c.want)
		}
	}
}

func TestWhatIsNeverWidened(t *testing.T) {
	for why, cases := range map[string][][]string{
		"the ratchet had removed it": {{"enter sealed", "a.test ratcheted"}, {"enter sealed", "tool:x ratcheted"}},
		"after a transition":         {{"enter sealed", "b.test unlisted"}, {"enter sealed", "tool:x unlisted"}, {"enter parents", "b.test unlisted"}},
		"a deny rule names it":       {{"vault.test deny_rule"}, {"tool:DROP unlisted"}},
		"private, loopback or link-local": {
			{"host://5432 loopback"}, {"tcp://10.0.0.1:22 unlisted"}, {"tcp://169.254.169.254:80 unlisted 169.254.169.254"},
			{"tcp://[64:ff9b::a00:1]:22 unlisted"}, {"tcp://db.test:22 unlisted 10.0.0.1"}, {"a.test private_address"},
			{"metadata.internal unlisted"}, {"wpad unlisted"}, {"1.0.0.10.in-addr.arpa unlisted"},
		},
		"no one rule": {
			{"tcp://a.test:22 unlisted"}, {"tls://a.test:443 server_name"}, {"tls://a.test:443 ech"}, {"tool:x too_large"}, {"tool:* unlisted"}, {"tool:x\u202e unlisted"},
			{"*.test unlisted"}, {"tls://**.test:443 server_name"}, {"tcp://0.0.0.0/0:22 unlisted"}, {"tcp://b.test:1-9000 unlisted"},
			{"b.test],x:{to:[c.test unlisted"}, {"b.test\n#\x1b[2J\u202e unlisted"}, {"TCP://b.test:22 unlisted"}, {"<b>.test unlisted"},
		},
	} {
		for _, steps := range cases {
			h := newHistory(t, guarded)
			h.runs(20, 0, "tls://a.test:443")
			h.runs(20, 1, steps...)
			r := h.proposes()
			if says(t, r, why); strings.ContainsAny(r.Text()+r.Observations[0].Resource, "\x1b\u202e") || strings.Contains(r.Text(), "\n#") {
				t.Errorf("%q", r.Text())
			}
		}
	}
}

func TestObservedUse(t *testing.T) {
	h := newHistory(t, "")
	h.runs(12, 0, "b.test would_deny", "tls://b.test:443 would_deny", "udp://203.0.113.9:123 would_deny", "looked.test would_deny")
	h.runs(1, 0, "tls://once.test:443 would_deny")
	h.runs(5, 1, "tls://failing.test:443 would_deny")
	r := h.proposes("widen b.test", "widen udp://203.0.113.9:123")
	says(t, r, "In observe mode, 12 of 13 successful runs connected", "once.test: only one successful run", "failing.test: no successful run")

	h = newHistory(t, "")
	h.runs(1, 0, "tls://b.test:443 would_deny")
	says(t, h.proposes("widen b.test"), "low confidence")
}

func TestOtherPoliciesAreNoEvidenceForWidening(t *testing.T) {
	h := newHistory(t, "")
	for range 20 {
		h.start(func(e *event.Event) { e.Policy = "sha256:00" }).do("b.test unlisted").exit(1)
		h.start(func(e *event.Event) { e.Template = "job+allow" }).do("tls://c.test:443").exit(0)
	}
	says(t, h.proposes(), "run papd reload", "c.test:443: --allow granted it")
}

func TestFullTemplateIsNotWidened(t *testing.T) {
	text := "egress:\n"
	for i := range 64 {
		text += fmt.Sprintf("  c%d: {to: a.test}\n", i)
	}
	h := newHistory(t, text)
	h.runs(2, 0, "tls://a.test:443", "tls://b.test:443 would_deny")
	says(t, h.proposes(), "no room for another capability")
}

func TestFloodsAreBoundedAndHideNothing(t *testing.T) {
	h := newHistory(t, `egress: {a: {to: "*.a.test"}}`)
	flood := h.start()
	for i := range 5000 {
		flood.do(fmt.Sprintf("n%d.test unlisted", i), fmt.Sprintf("tls://n%d.a.test:443", i), "tool:"+strings.Repeat("x", i)+" ratcheted")
	}
	flood.exit(0)
	h.runs(1000, 1, "b.test unlisted")
	if len(h.denials) > maxNewDenials+1 || len(h.graphs) > maxEnded {
		t.Errorf("%d denials and %d runs are held", len(h.denials), len(h.graphs))
	}
	says(t, h.proposes("widen b.test"), "did not fit in the review", "are not shown")
}

func TestByChance(t *testing.T) {
	// Of the 70 ways to pick four runs from eight, 17 have three or more of the four failed ones.
	if got := byChance(3, 4, 1, 4); math.Abs(got-17.0/70) > 1e-9 {
		t.Error(got)
	}
}
