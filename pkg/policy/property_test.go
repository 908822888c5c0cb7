package policy_test

import (
	"flag"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/ratchet"
	"github.com/papd/papd/test/reference"
)

// TestMain fixes rapid's defaults. Flags on the command line still win.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func compiled(t *rapid.T, p reference.Policy) *policy.Template {
	template, err := policy.Parse(p.Source(), nil)
	if err != nil {
		t.Fatalf("%v\n%s", err, p)
	}
	return template
}

func TestExplainAgreesWithReference(t *testing.T) {
	seen := map[event.Reason]int{}
	rapid.Check(t, func(t *rapid.T) {
		p := reference.Policies().Draw(t, "policy")
		template := compiled(t, p)
		labels := p.LabelSets().Draw(t, "labels")
		live := template.Ratchet.State(labels).Live
		if want := p.Live(labels); live != want {
			t.Fatalf("after %v, live is %b, want %b\n%s", labels, live, want, p)
		}
		for _, c := range rapid.SliceOfN(p.Connections(), 20, 20).Draw(t, "connections") {
			got, want := template.Explain(c, live), p.Judge(c, live)
			if got.Reason != want {
				t.Fatalf("%+v with %b live: got %s, want %s\n%s", c, live, got.Reason, want, p)
			}
			if want == event.Granted && (got.Bits == 0 || got.Bits&^live != 0 || got.Rule == nil) {
				t.Fatalf("%+v with %b live: the verdict %+v has no live rule\n%s", c, live, got, p)
			}
			seen[want]++
		}
	})
	t.Log(seen)
	for _, reason := range []event.Reason{
		event.Granted, event.Unlisted, event.DenyRule, event.Quiet, event.Ratcheted, event.ServerName,
		event.NoServerName, event.ECH, event.BadHello, event.PrivateAddress,
	} {
		if seen[reason] == 0 {
			t.Errorf("no case came out as %s", reason)
		}
	}
}

func TestNarrowingNeverWidens(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := reference.Policies().Draw(t, "policy")
		template := compiled(t, p)
		labels := p.LabelSets().Draw(t, "labels")
		before := template.Ratchet.State(labels).Live
		after := template.Ratchet.State(append(labels, p.LabelSets().Draw(t, "more")...)).Live
		for _, c := range rapid.SliceOfN(p.Connections(), 20, 20).Draw(t, "connections") {
			if template.Explain(c, after).Reason == event.Granted && template.Explain(c, before).Reason != event.Granted {
				t.Fatalf("%+v is allowed with %b live but not with %b\n%s", c, after, before, p)
			}
		}
	})
}

// children generates policies that mostly reuse the rules of parent, so that
// many of their capabilities are within it.
func children(parent reference.Policy) *rapid.Generator[reference.Policy] {
	return rapid.Custom(func(t *rapid.T) reference.Policy {
		var child reference.Policy
		for _, c := range slices.Concat(parent.Capabilities, reference.Policies().Draw(t, "others").Capabilities) {
			for _, r := range c.To {
				if rapid.Bool().Draw(t, "take") {
					child.Capabilities = append(child.Capabilities, reference.Capability{
						To:           []reference.Rule{r},
						AllowPrivate: rapid.Bool().Draw(t, "private"),
						AllowECH:     rapid.Bool().Draw(t, "ech"),
					})
				}
			}
		}
		return child
	})
}

// reachable reports whether the parent can make c, having made the lookup of
// c.Name and whichever of the earlier ones it likes.
func reachable(parent reference.Policy, c policy.Connection, live ratchet.Bits) bool {
	for subset := range 1 << len(c.Resolved) {
		own := c
		own.Resolved = nil
		for i, r := range c.Resolved {
			if subset&(1<<i) != 0 {
				own.Resolved = append(own.Resolved, r)
			}
		}
		if parent.Judge(own, live) == event.Granted {
			return true
		}
	}
	return false
}

func TestWithinIsSound(t *testing.T) {
	allowed := 0
	rapid.Check(t, func(t *rapid.T) {
		p := reference.Policies().Draw(t, "parent")
		c := children(p).Draw(t, "child")
		parent, parentLive := compiled(t, p), p.Live(p.LabelSets().Draw(t, "labels"))
		child, err := compiled(t, c).Under(parent)
		if err != nil {
			t.Fatal(err)
		}
		live, err := child.Within(parent, parentLive)
		if (err == nil) != (live == child.Ratchet.All) {
			t.Fatalf("Within gave %b of %b, and the error %v", live, child.Ratchet.All, err)
		}
		for _, conn := range rapid.SliceOfN(c.Connections(), 20, 20).Draw(t, "connections") {
			if conn.Name != "" {
				if _, reason := child.Lookup(conn.Name, live); reason == event.Granted {
					if _, reason = parent.Lookup(conn.Name, parentLive); reason != event.Granted {
						t.Fatalf("the child may look up %s, which is %s for the parent\n%s\n%s", conn.Name, reason, p, c)
					}
				}
				// What the lookup opens is judged like any earlier one's.
				conn.Resolved, conn.Name = append(conn.Resolved, policy.Resolution{Name: conn.Name, Address: conn.Address}), ""
			}
			if child.Explain(conn, live).Reason != event.Granted {
				continue
			}
			allowed++
			if !reachable(p, conn, parentLive) {
				t.Fatalf("the child (%b live) can make %+v and the parent (%b) can't\n%s\n%s", live, conn, parentLive, p, c)
			}
		}
	})
	t.Logf("the children made %d connections", allowed)
	if allowed == 0 {
		t.Error("no child could make any connection")
	}
}

func TestTemplateIsWithinItself(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := reference.Policies().Draw(t, "policy")
		template := compiled(t, p)
		live := p.Live(p.LabelSets().Draw(t, "labels"))
		if covered, err := template.Within(template, live); live&^covered != 0 {
			t.Fatalf("%b is live but only %b is covered: %v\n%s", live, covered, err, p)
		}
	})
}
