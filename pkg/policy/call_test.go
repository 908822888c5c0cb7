package policy_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
	"github.com/papd/papd/pkg/rawjson"
)

// monday is 09:30 in Berlin.
var monday = time.Date(2027, 1, 4, 8, 30, 0, 0, time.UTC)

func decide(t testing.TB, template *policy.Template, name, args string, now time.Time, labels ...string) policy.Ruling {
	t.Helper()
	object, err := rawjson.Parse([]byte(args))
	if err != nil {
		t.Fatal(args, err)
	}
	return template.DecideCall(policy.Call{Kind: policy.KindTool, Name: name, Args: object}, policy.Moment{Principal: "user:alice", Now: now, Labels: labels})
}

// A value that is unclear fails a grant and meets a deny rule.
func TestConstraints(t *testing.T) {
	for _, c := range []struct{ constraint, fits, misfits, unclear string }{
		{`{in: [a, "1", 2, true]}`, `"a" "\u0061" "1" 2 2.0 0.2e1 true`, `"A" "2" 1 false`, `null ["a"] {}`},
		{`{equals: 9007199254740993}`, `9007199254740993`, `9007199254740992`, `"9007199254740993"`},
		{`{equals: {b: [1], a: x}}`, `{"a":"x","b":[1.0]}`, `{"a":"x"}`, `"x"`},
		{`{equals: $principal}`, `"alice"`, `"$principal" "bob"`, `1`},
		{`{min: -1, max: 0.3}`, `-1 0.3 -0 3e-1`, `-1.0000000000000000001 0.30000000000000000001 1e400`, `"0" null 1e999999999 [0]`},
		{`{decimals: 2}`, `1 1.25 1.250`, `1.251 1e-3`, `true`},
		{`{prefix: "team/"}`, `"team/" "team/a"`, `"team" "Team/a"`, `7`},
		{`{pattern: "a|b+"}`, `"a" "bb"`, `"ab" "xa" "a\n"`, `["a"]`},
		{`{under: /data/}`, `"/data" "/data/a" "//data/./a"`, `"/database" "/"`, `"/data/../etc" "/etc/../data" "data/a" "~/a" "/data/a\u0000" "/data\\a" ""`},
		{`{under: reports}`, `"reports/a" "./reports"`, `"other"`, `"/reports" "reports/../../a"`},
	} {
		grant := parse(t, "tools: {t: {server: s, args: {v: "+c.constraint+"}}}")
		deny := parse(t, "tools: {t: {server: s}, d: {deny: true, tool: T, args: {v: "+c.constraint+"}}}")
		for values, want := range map[string][2]event.Reason{
			c.fits: {event.Granted, event.DenyRule}, c.misfits: {event.BadArguments, event.Granted}, c.unclear: {event.BadArguments, event.DenyRule},
		} {
			for value := range strings.FieldsSeq(values) {
				got := [2]event.Reason{decide(t, grant, "t", `{"v":`+value+`}`, monday).Reason, decide(t, deny, "t", `{"V":`+value+`}`, monday).Reason}
				equal(t, c.constraint+" on "+value, got, want)
			}
		}
		equal(t, c.constraint+" left out", decide(t, grant, "t", `{}`, monday).Reason, event.BadArguments)
	}
}

func TestRules(t *testing.T) {
	template := parse(t, `
tenant: acme
tools:
  wide:   {tool: query, server: s}
  narrow: {tool: query, server: s, args: {table: {in: [public]}, limit: {max: 9, optional: true}}}
  people: {tool: query, server: s, args: {table: {equals: people}}, label: personal}
  reads:  {tool: "read_*_v*", server: s, args: {paths: {each: {under: /a}}, by: {set: $principal}}}
  office: {server: s, during: {days: mon-fri, from: "09:00", to: "17:00", zone: Europe/Berlin}}
  night:  {server: s, during: {days: [Sunday], from: "22:00", to: "09:00", zone: UTC}}
  pay:    {server: s, when: "args.amount <= 9007199254740992 && tenant == 'acme' && state == 'baseline'"}
  costly: {server: s, when: "args.l.all(a, args.l.all(b, args.l.all(c, true)))"}
  no_big: {deny: true, tool: "*", when: "has(args.size) && args.size > 10"}
ratchet: {restricted: {after: personal, keep: [narrow, pay]}}`)
	for _, c := range []struct {
		name, args string
		after      time.Duration
		label      string
		want       string
	}{
		{"query", `{"table":"other"}`, 0, "", `granted wide []`},
		{"query", `{"table":"people"}`, 0, "", `granted wide [personal]`},
		{"query", `{"table":"people","shed":1}`, 0, "", `granted wide [personal]`},
		{"query", `{"Table":"people"}`, 0, "", `granted wide [personal]`},
		{"query", `{"table":"public"}`, 0, "personal", `granted narrow []`},
		{"query", `{"table":"public","limit":10}`, 0, "personal", `arguments narrow []`},
		{"query", `{"size":11}`, 0, "", `deny_rule no_big []`},
		{"query", `{"SIZE":11}`, 0, "", `deny_rule no_big []`},
		{"query", `{"size":"11"}`, 0, "", `deny_rule no_big []`},
		{"read_a_v2", `{"paths":["/a/1","/a/2"]}`, 0, "", `granted reads []`},
		{"read_a_v2", `{"paths":["/a/1","/b"]}`, 0, "", `arguments reads []`},
		{"read_a_v2", `{"paths":[]}`, 0, "personal", `ratcheted reads []`},
		{"office", `{}`, 0, "", `granted office []`},
		{"office", `{}`, -31 * time.Minute, "", `time_window office []`},
		{"office", `{}`, 450 * time.Minute, "", `time_window office []`},
		{"office", `{}`, -48 * time.Hour, "", `time_window office []`},
		{"night", `{}`, 0, "", `granted night []`},
		{"night", `{}`, 14 * time.Hour, "", `time_window night []`},
		{"pay", `{"amount":9007199254740992}`, 0, "", `granted pay []`},
		{"pay", `{"amount":9007199254740993}`, 0, "", `condition pay []`},
		{"pay", `{"amount":1.5}`, 0, "personal", `condition pay []`},
		{"pay", `{}`, 0, "", `condition pay []`},
		{"costly", `{"l":[1,2]}`, 0, "", `granted costly []`},
		{"costly", `{"l":[` + strings.Repeat("1,", 999) + `1]}`, 0, "", `condition costly []`},
	} {
		r := decide(t, template, c.name, c.args, monday.Add(c.after), c.label)
		equal(t, fmt.Sprintf("%s %.40s %s", c.name, c.args, c.after), fmt.Sprint(r.Reason, " ", r.Rule.Name, " ", r.Labels), c.want)
	}
	equal(t, "frozen", string(decide(t, template, "read_a_v2", `{"by":"bob","paths":[]}`, monday).Args.Value()), `{"paths":[],"by":"alice"}`)
	for _, name := range []string{"wide", "Query", "read_a", "no_big", ""} {
		equal(t, name, decide(t, template, name, `{}`, monday).Reason, event.Unlisted)
	}
}

// A wider rule must not be a way around a narrower one's label or a deny rule.
func TestOtherSpellingsShedNothing(t *testing.T) {
	template := parse(t, `
tools:
  all:     {server: s, tool: "*"}
  report:  {server: s, remote: fetch, label: protected}
  tidy:    {server: s, remote: drop_table}
  no_drop: {deny: true, tool: "drop_*"}
  files:   {server: s, resource: "*"}
  payroll: {server: s, resource: "file:///payroll/*", label: protected}
ratchet: {restricted: {after: protected}}`)
	equal(t, "the old name", decide(t, template, "fetch", `{}`, monday).Reason, event.Unlisted)
	equal(t, "the new name", decide(t, template, "tidy", `{}`, monday).Reason, event.DenyRule)
	for uri, want := range map[string]int{
		"file:///payroll/a": 1, "FILE:///Payroll/a": 1, "file:////./%70ayroll/a": 1, "file:///%2570ayroll/a%": 1, "file:///other": 0,
	} {
		equal(t, uri, len(template.DecideCall(policy.Call{Kind: policy.KindResource, Name: uri}, policy.Moment{}).Labels), want)
	}
}

func randomTools(random *rand.Rand) string {
	pick := func(items ...string) string { return items[random.IntN(len(items))] }
	text, keeps := "tools:\n", [2][]string{}
	for i := range 1 + random.IntN(6) {
		deny := random.IntN(5) == 0
		text += fmt.Sprintf("  r%d: {server: s, deny: %t, tool: %q%s}\n", i, deny, pick("a", "b", "*"),
			pick("", ", args: {v: {min: 2}}", ", args: {v: {max: 2}}", ", args: {v: {in: [1, 3]}}", ", args: {}", `, when: "args.v != 1"`))
		for state := range keeps {
			if !deny && random.IntN(3) > 0 {
				keeps[state] = append(keeps[state], fmt.Sprint("r", i))
			}
		}
	}
	return text + fmt.Sprintf("ratchet: {x: {after: x, keep: [%s]}, y: {after: y, keep: [%s]}}", strings.Join(keeps[0], ","), strings.Join(keeps[1], ","))
}

func TestNeitherALabelNorASubtaskEverWidens(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	granted := map[bool]int{}
	for range 1000 {
		text, subText := randomTools(random), randomTools(random)
		template := parse(t, text)
		sub, _ := parse(t, subText).Under(template)
		for range 12 {
			name, args := string("ab"[random.IntN(2)]), []string{`{}`, `{"v":1}`, `{"v":2}`, `{"v":3}`, `{"v":"2"}`}[random.IntN(5)]
			allows := func(template *policy.Template, labels ...string) bool {
				return template != nil && decide(t, template, name, args, monday, labels...).Reason == event.Granted
			}
			both := allows(template, "x", "y")
			if granted[both]++; both && (!allows(template, "x") || !allows(template, "y")) || allows(template, "x") && !allows(template) ||
				both != allows(template, "y", "x") || allows(sub, "x") && !allows(template, "x") {
				t.Fatalf("%s %s is widened in\n%s\nor\n%s", name, args, text, subText)
			}
		}
	}
	if granted[true] < 500 || granted[false] < 500 {
		t.Errorf("the cases are lopsided: %v", granted)
	}
}

func TestMistakesInTools(t *testing.T) {
	for rule, cause := range map[string]string{
		`{}`:                                                     `needs the key "server"`,
		`{server: s, label: }`:                                   "the value is missing",
		`{server: s, label_if: }`:                                "the value is missing",
		`{server: s, args: {a: }}`:                               "the value is missing",
		`{server: s, operation: reed}`:                           `did you mean "read"`,
		`{server: s, label: secret}`:                             `no state names the label "secret"`,
		`{server: s, label_if: {label: x}}`:                      "a field or a pattern",
		`{server: s, approval: {by: a}}`:                         "not supported",
		`{server: s, args: {a: 5}}`:                              `{equals: "5"}`,
		`{server: s, args: {a: {maximum: 5}}}`:                   `unknown key "maximum"`,
		`{server: s, args: {a: {max: "5"}}}`:                     "not a number",
		`{server: s, args: {a: {in: [010]}}}`:                    "ambiguous",
		`{server: s, args: {a: {pattern: "a)|(b"}}}`:             "unexpected )",
		`{server: s, args: {a: {set: $principle}}}`:              `did you mean "$principal"`,
		`{server: s, args: {a: {set: $tenant}}}`:                 `key "tenant"`,
		`{server: s, when: "arg.a > 1"}`:                         "undeclared reference",
		`{server: s, when: "1 + 1"}`:                             "true or false",
		`{server: s, during: {from: "09:00"}}`:                   "time zone",
		`{server: s, during: {zone: Berlin}}`:                    `no time zone "Berlin"`,
		`{server: s, max_calls: 0}`:                              "above zero",
		`{server: s, allow: samples}`:                            "can't be allowed",
		`{server: s, tool: "*", pin: "sha256:1"}`:                "named in full",
		`{server: s, output: t}`:                                 `key "store"`,
		`{deny: true, max_calls: 1}`:                             "a deny rule can't",
		`{store: {note: {prefix: a}}}`:                           "free text",
		`{store: {n: {min: 0}}}`:                                 "free text",
		`{server: s}, u: {server: other, tool: t}`:               "different things",
		`{server: s}, u: {server: s, output: t, args: {a: any}}`: `needs "set"`,
	} {
		_, err := policy.Parse(policy.Source{File: "t.yaml", Text: []byte("\ntools: {t: " + rule + "}")}, nil)
		if err == nil || !strings.HasPrefix(err.Error(), "t.yaml:2: ") || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", rule, err, cause)
		}
	}
}

func TestDeadRules(t *testing.T) {
	for rules, cause := range map[string]string{
		`t: {server: s, args: {a: {min: 2, max: 1}}}`:                "no value meets",
		`t: {server: s, args: {a: {in: [x, y], prefix: z}}}`:         "no value meets",
		`t: {server: s, args: {a: {in: []}}}`:                        "no value meets",
		`t: {server: s, when: "1 > 2 && args.a"}`:                    "always false",
		`t: {server: s, args: {a: any}, when: "args.b > 1"}`:         "args.b",
		`t: {server: s}, d: {deny: true, tool: "*"}`:                 "denies all of it",
		`t: {server: s}, d: {deny: true, tool: typo}`:                "no rule grants",
		`t: {server: s}, d: {deny: true, tool: t, args: {a: any}}`:   "",
		`t: {server: s, args: {a: {in: [$principal], prefix: a}}}`:   "",
		`t: {server: s, tool: "a*"}, d: {deny: true, tool: "admin"}`: "",
	} {
		if found := parse(t, "tools: {"+rules+"}").DeadRules(); (len(found) == 0) != (cause == "") || !strings.Contains(found.Error(), cause) {
			t.Errorf("%s: got %q, want %q", rules, found, cause)
		}
	}
}

func FuzzCall(f *testing.F) {
	template := parse(f, `tools: {t: {store: {s: {in: [a, 1.5, {k: v}]}, n: {min: -5, max: 5, decimals: 1}}}}`)
	f.Add(`{"n": 0.50e1, "s": {"k": "\u0076"}}`)
	f.Fuzz(func(t *testing.T, args string) {
		if _, err := rawjson.Parse([]byte(args)); err != nil || rawjson.Check([]byte(args)) != nil {
			return
		}
		// What is stored has one spelling, and is stored again as it is.
		if r := decide(t, template, "t", args, monday); r.Reason == event.Granted {
			stored := string(r.Args.Value())
			if again := decide(t, template, "t", stored, monday); len(stored) > 24 || string(again.Args.Value()) != stored {
				t.Fatalf("%s is stored as %s", args, stored)
			}
		}
	})
}
