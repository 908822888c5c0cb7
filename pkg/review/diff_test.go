package review

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/papd/papd/pkg/policy"
)

func reportOf(template *policy.Template, change policy.Revision) *Report {
	return &Report{review: New("job", template, Scope{}), revision: change}
}

// applied returns what a command makes of the report's template, given its patch.
func applied(t tester, dir string, r *Report, command ...string) string {
	t.Helper()
	source := r.review.template.Source
	path := filepath.Join(dir, filepath.Base(source.File))
	patch, err := r.Diff()
	if err == nil {
		err = os.WriteFile(path, source.Text, 0o644)
	}
	if err != nil {
		t.Fatalf("%v", err)
	}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Stdin, cmd.Env = dir, bytes.NewReader(patch), []string{"GIT_CONFIG_NOSYSTEM=1"}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s\n%q", command, err, output, patch)
	}
	text, _ := os.ReadFile(path)
	return string(text)
}

func TestPatchMeansExactlyTheProposals(t *testing.T) {
	dir, comment := t.TempDir(), regexp.MustCompile(`# c\d+`)
	rapid.Check(t, func(t *rapid.T) {
		before, after, change := drawChange(t)
		text := drawText(t, before)
		want, _ := json.Marshal(after)
		r := reportOf(parse(t, text), change)
		got := revised(t, r)
		switch {
		case parse(t, got).Digest != parse(t, string(want)).Digest:
			t.Fatalf("%s\nbecame\n%s\nand not %s", text, got, want)
		case !slices.Equal(comment.FindAllString(got, -1), comment.FindAllString(text, -1)):
			t.Fatalf("the comments of\n%s\nare not those of\n%s", text, got)
		case strings.Contains(text, "\r\n") && strings.Count(got, "\r\n") != strings.Count(got, "\n"),
			strings.HasPrefix(text, "\ufeff") != strings.HasPrefix(got, "\ufeff"):
			t.Fatalf("%q became %q", text, got)
		case got == text:
			return
		}
		command := rapid.SampledFrom([][]string{{"patch", "-p1"}, {"git", "apply"}}).Draw(t, "command")
		if patched := applied(t, dir, r, command...); patched != got {
			t.Fatalf("%s gave %q, want %q", command, patched, got)
		}
	})
}

func TestPatchKeepsTheLayout(t *testing.T) {
	change := policy.Revision{
		Remove:  map[string]bool{"old": true, "github": true},
		Replace: map[policy.Member][]string{{Of: "e", Item: "*.x.test"}: {"a.x.test", "b.x.test"}, {Of: "e", Item: "c.test"}: nil},
		Add:     []string{"new.test"},
	}
	for before, want := range map[string]string{
		"":                        "egress:\n  reviewed:\n    to:\n      - \"new.test\"\n",
		"ttl: 1m # brief":         "ttl: 1m # brief\negress:\n  reviewed:\n    to:\n      - \"new.test\"",
		"\ufeffpresets: GitHub\n": "\ufeffpresets: []\negress:\n  reviewed:\n    to:\n      - \"new.test\"\n",
		`{"ttl": "1m"}`:           `{"ttl": "1m", "egress": {"reviewed": {"to": ["new.test"]}}}`,
		`# Nightly.
presets:
- github  # for the source
EGRESS:
    e:
        to:
          - HTTPS://C.test/
          - '*.x.test'   # mirrors

    # No longer needed?
    old:
        # ask
        to: [old.test]
ratchet:
    sealed: { after: x, keep: [ e, OLD ] }  # end
`: `# Nightly.
presets: []
# for the source
EGRESS:
    e:
        to:
          - "a.x.test"   # mirrors
          - "b.x.test"

    # No longer needed?
    # ask
    reviewed:
        to:
            - "new.test"
ratchet:
    sealed: { after: x, keep: [ e ] }  # end
`,
		"egress: {\r\n  old: {to: old.test},\r\n  e: {to: \"*.x.test\"} # e\r\n}\r\n": "egress: {\r\n  e: {to: [\"a.x.test\", \"b.x.test\"]}, # e\r\n  reviewed: {to: [\"new.test\"]}\r\n}\r\n",
		"egress:\n  reviewed: {to: &r [r.test]}\ndeny: *r\n":                          "egress:\n  reviewed: {to: &r [r.test]}\n  reviewed-2:\n    to:\n      - \"new.test\"\ndeny: *r\n",
	} {
		template := parse(t, before)
		template.Source.File = "/policy/my job.yaml"
		for _, command := range [][]string{{"patch"}, {"git", "apply"}} {
			if got := applied(t, t.TempDir(), reportOf(template, change), command...); got != want {
				t.Errorf("%s made of\n%s\n%s\nwant\n%s", command, before, got, want)
			}
		}
	}
}

func TestPatchIsRefusedWithItsCause(t *testing.T) {
	change := policy.Revision{Replace: map[policy.Member][]string{{Of: "e", Item: "a.test"}: nil}}
	utf16 := "\xff\xfe" + strings.Join(strings.Split("egress: {e: {to: [a.test, b.test]}}", ""), "\x00") + "\x00"
	for text, want := range map[string]string{
		"egress:\n  e: {to: &both [a.test, b.test]}\n  f: {to: *both}": "job.yaml:2: a change here would reach the aliases of a YAML anchor",
		utf16: "save it as UTF-8",
	} {
		if _, err := reportOf(parse(t, text), change).Diff(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

// FuzzPatch takes everything out of a template. Refusing is allowed; a wrong result is not.
func FuzzPatch(f *testing.F) {
	f.Add("presets: [github]\negress:\n  ? a\n  : {to: !!str a.test} # c\ntools:\n  t:\n    server: s\n    when: >-\n      true\nratchet: {s: {after: x, keep: [a, t]}}")
	f.Add("%YAML 1.1\n---\n{egress, tools: {t: {server: s, label_if: [], args: {n: {min: -1}}}}}\n...\n")
	f.Fuzz(func(t *testing.T, text string) {
		before, err := policy.Parse(policy.Source{Text: []byte(text)}, nil)
		if err != nil {
			return
		}
		change := policy.Revision{Remove: map[string]bool{}, Add: []string{"new.test"}}
		tools, _ := before.ToolNames(nil)
		for _, name := range append(tools, before.Names(before.Ratchet.All)...) {
			change.Remove[name] = true
		}
		if got, err := before.Revise(change); err == nil {
			if after := parse(t, string(got)); len(after.Capabilities) != 1 || after.TTL != before.TTL || len(after.Deny) != len(before.Deny) {
				t.Fatalf("%q became %q", text, got)
			}
		}
	})
}
