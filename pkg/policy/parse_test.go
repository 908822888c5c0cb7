package policy_test

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
)

func mirror(preset string) (policy.Registry, error) {
	return policy.Registry{To: []string{preset + ".corp.test"}, Env: map[string]string{"MIRROR": preset}}, nil
}

func parse(t testing.TB, text string, allow ...string) *policy.Template {
	t.Helper()
	template, err := policy.Parse(policy.Source{File: "t.yaml", Text: []byte(text), Allow: allow}, mirror)
	if err != nil {
		t.Fatal(err)
	}
	return template
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// repeat formats one line for each number below n.
func repeat(n int, format string) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format+"\n", i)
	}
	return b.String()
}

const full = `version: 1
ttl: 1d12h
mode: enforce
principals: ["group:finance", "user:ana"]
presets: [pip]
egress:
  model: {to: [api.model.example, "*.cdn.example"], allow_ech: true}
  db: {to: "tcp://ledger.corp.example:5432", allow_private: true}
deny: bad.cdn.example
quiet: [telemetry.example]
ratchet:
  restricted: {after: protected, keep: [model, pip]}
files: {write: [out/], hide: ["~/.ssh"]}
env: {pass: tz}
sockets: /run/agent.sock
listen: [8080, 3000-3005, 3006]
limits: {memory: 1.5 gib, pids: 100}
`

func TestKeys(t *testing.T) {
	got := parse(t, full)
	equal(t, "ttl", got.TTL, 36*time.Hour)
	equal(t, "principals", got.Principals, []string{"group:finance", "user:ana"})
	equal(t, "capabilities", got.Names(got.Ratchet.All), []string{"pip", "model", "db"})
	equal(t, "kept", got.Names(got.Ratchet.State([]string{"protected"}).Live), []string{"pip", "model"})
	equal(t, "ECH", got.Names(got.ECH), []string{"model"})
	equal(t, "paths", [][]string{got.Write, got.Hide, got.Sockets, got.PassEnv}, [][]string{{"out"}, {"~/.ssh"}, {"/run/agent.sock"}, {"tz"}})
	equal(t, "listen", got.Listen, []policy.PortRange{{3000, 3006}, {8080, 8080}})
	equal(t, "limits", got.Limits, policy.Limits{Memory: 3 << 29, PIDs: 100})
	equal(t, "environment", got.SetEnv, map[string]string{"MIRROR": "pip"})

	empty := parse(t, "")
	equal(t, "default ttl", empty.TTL, time.Hour)
	equal(t, "default write", empty.Write, []string{"."})
	equal(t, "default capabilities", empty.Ratchet.All, 0)
	equal(t, "no write", parse(t, "files: {write: []}").Write, []string{})
}

func TestDigest(t *testing.T) {
	want := parse(t, full).Digest
	wide, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+full)))
	if err != nil {
		t.Fatal(err)
	}
	same := []string{"\ufeff" + full, string(wide), strings.ReplaceAll(full, "\n", "  # note\r\n\r\n")}
	for _, edit := range [][2]string{
		{"api.model.example", `"HTTPS://API.Model.Example./"`},
		{`api.model.example, "*.cdn.example"`, `"*.cdn.example", api.model.example, "api.model.example:443"`},
		{"ttl: 1d12h", "TTL: 36H"}, {"[model, pip]", "[PIP, Model]"}, {"  db:", "  DB:"}, {"protected", "Protected"},
		{"version: 1\n", ""}, {"out/", "./out"},
	} {
		same = append(same, strings.Replace(full, edit[0], edit[1], 1))
	}
	for _, text := range same {
		if parse(t, text).Digest != want {
			t.Errorf("the digest changed for:\n%s", text)
		}
	}
	for _, edit := range [][2]string{
		{"12h", "13h"}, {"ana", "bo"}, {"*.cdn", "**.cdn"}, {"ech: true", "ech: false"}, {"private: true", "private: false"},
		{"bad.cdn", "old.cdn"}, {"telemetry", "stats"}, {"[model, pip]", "[model]"}, {"protected", "secret"}, {"out/", "in/"},
		{".ssh", ".aws"}, {"tz", "TZ"}, {"agent.sock", "b.sock"}, {"8080", "8081"}, {"100", "101"}, {"5432", "5433"},
	} {
		if parse(t, strings.Replace(full, edit[0], edit[1], 1)).Digest == want {
			t.Errorf("the digest ignores the change of %s to %s", edit[0], edit[1])
		}
	}
	if parse(t, "", "a.test", "b.test").Digest == parse(t, "", "b.test", "a.test").Digest {
		t.Error("the digest ignores which bit a capability has")
	}
}

func TestMistakes(t *testing.T) {
	const later = "not supported by this version"
	for text, want := range map[string]string{
		"egres: {}":                            `t.yaml:1: unknown key "egres"; did you mean "egress"?`,
		"version: 2":                           later,
		"mode: enforcing":                      `did you mean "enforce"`,
		"egress: {a: [a.x]}":                   "{to: [example.com]}",
		"egress: {a: }":                        `needs the key "to"`,
		"egress: {a b: {to: a.x}}":             "can't be a name",
		"egress: {a: {to: pip}}":               `goes under "presets"`,
		"egress:\n  a:\n    to:\n    - a.x:22": "t.yaml:4: to: ",
		"presets: pip\negress: {pip: {to: }}":  "already the name of a preset",
		"presets: [gihtub]":                    `did you mean "github"?`,
		"ttl: 10":                              "not a duration",
		"ttl: 1d5":                             "not a duration",
		"ttl: 0s":                              "above zero",
		"ttl: -1m":                             "above zero",
		"ttl: 30d1s":                           "limit of 30 days",
		"ttl:":                                 "missing",
		"principals: finance":                  `"group:NAME"`,
		"ratchet: {baseline: {after: l}}":      "starts in",
		"ratchet: {s: {keep: []}}":             "no label enters",
		"ratchet: {s: {after: l, keep: a}}":    `keep: no capability "a"`,
		"limits: {memory: 512}":                "such as 512M",
		"limits: {memory: 2bg}":                "such as 512M",
		"limits: {memory: nanG}":               "such as 512M",
		"limits: {pids: 0}":                    "whole number",
		"listen: http":                         "not a port",
		"env: {pass: [A=b]}":                   "name of a variable",
		`files: {hide: ["a\0"]}`:               "control character",

		"egress:\n" + repeat(65, "  c%d: {to: a.x}"):                     `t.yaml:66: egress: "c64" is past the limit of 64 capabilities`,
		"ratchet:\n" + repeat(65, "  s%d: {after: l}"):                   "limit of 64 states",
		"listen:\n" + repeat(policy.MaxListItems+1, "- 1%d"):             "limit of 1024 items",
		"deny:\n" + repeat(policy.MaxDestinations+1, "- h%d.x"):          "limit of 200000 destinations",
		"egress:\n a:\n  to:\n" + repeat(1000, `  - "tcp://[::/0]:1%d"`): "limit of 400000 rules",
	} {
		if _, err := policy.Parse(policy.Source{File: "t.yaml", Text: []byte(text)}, mirror); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q gave %v, want an error with %q", text, err, want)
		}
	}
}

func TestAllow(t *testing.T) {
	got := parse(t, "presets: github\negress: {npm: {to: a.test}}\nratchet: {s: {after: l, keep: [npm, github]}}",
		"HTTPS://B.test/", "b.test", "NPM", "npm", "github", "host://80")
	equal(t, "capabilities", got.Names(got.Ratchet.All), []string{"github", "npm", "b.test", "allow:npm", "host://80"})
	equal(t, "kept", got.Names(got.Ratchet.State([]string{"l"}).Live), []string{"github", "npm"})

	many := parse(t, "", append(strings.Fields(repeat(100, "h%d.test")), "pip")...)
	equal(t, "the last capability", many.Names(1<<63), []string{"h63.test and 37 more"})
	for name, want := range map[string]event.Reason{"h99.test": event.PrivateAddress, "pip.corp.test": event.Granted} {
		_, reason := many.Grants(name, address("10.9.0.1"), false)
		equal(t, name, reason, want)
	}

	for _, test := range []struct{ text, allow, want string }{
		{"", "pipp", `--allow: no preset "pipp"; did you mean "pip"?`},
		{"", "", "--allow: the value is missing"},
		{"ratchet: {s: {after: l, keep: b.test}}", "b.test", `template:1: keep: no capability "b.test"`},
		{"egress:\n" + repeat(64, "  c%d: {to: a.x}"), "b.test", `--allow: "b.test" is past the limit of 64`},
	} {
		if _, err := policy.Parse(policy.Source{Text: []byte(test.text), Allow: []string{test.allow}}, nil); err == nil || !strings.HasPrefix(err.Error(), test.want) {
			t.Errorf("--allow %q gave %v, want %q", test.allow, err, test.want)
		}
	}
}

func TestRegistries(t *testing.T) {
	src := policy.Source{
		Text: []byte("presets: [PIP, github, nonsense]\nwrong: 1"), Allow: []string{"npm", "pip", "a.test"},
		Registries: map[string]policy.Registry{"npm": {To: []string{"host://4873"}}},
	}
	equal(t, "named", policy.RegistryPresets(src), []string{"pip", "npm"})

	src.Text = []byte("presets: pip")
	if _, err := policy.Parse(src, nil); err == nil {
		t.Error("pip worked with no settings")
	}
	missing := func(string) (policy.Registry, error) { return policy.Registry{}, errors.New("not installed") }
	if _, err := policy.Parse(src, missing); err == nil || !strings.Contains(err.Error(), `:1: presets: the preset "pip": not installed`) {
		t.Errorf("got %v, want the finder's error", err)
	}
	first, err := policy.Parse(src, mirror)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "the given registry", first.Capabilities[1].To[0].String(), "host://4873")
	equal(t, "the caller's map", len(src.Registries), 1)

	stored, err := json.Marshal(first.Source)
	var restored policy.Source
	if err := errors.Join(err, json.Unmarshal(stored, &restored)); err != nil {
		t.Fatal(err)
	}
	if second, err := policy.Parse(restored, nil); err != nil || second.Digest != first.Digest {
		t.Errorf("the stored source gave another template, or %v", err)
	}
}

// examples returns the shipped templates and those in the manual.
func examples(t testing.TB) []string {
	t.Helper()
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	files, _ := filepath.Glob("../../policy/templates/*.yaml")
	blocks := strings.Split(read("../../docs/templates.md"), "```yaml\n")[1:]
	if len(files) == 0 || len(blocks) == 0 {
		t.Fatalf("found %d templates and %d examples", len(files), len(blocks))
	}
	for i, block := range blocks {
		blocks[i], _, _ = strings.Cut(block, "```")
	}
	for _, file := range files {
		blocks = append(blocks, read(file))
	}
	return blocks
}

func TestShipped(t *testing.T) {
	for _, text := range examples(t) {
		parse(t, text)
	}
	for _, name := range policy.Presets() {
		if c := parse(t, "", name).Capabilities[0]; (len(c.To) == 0) != (name == "browser") {
			t.Errorf("the preset %s has %d destinations", name, len(c.To))
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range slices.Concat(examples(f), []string{full, "tools: {t: {server: s, args: {a: {each: {in: [1]}}}, when: has(args.a), during: {zone: UTC}}}", "deny: &a [\"::/0\"]\nquiet: *a"}) {
		f.Add([]byte(text), "tcp://[2001:db8::/32]:1-9")
	}
	f.Add([]byte{}, "https://*-Ü.bücher.example.:443/")
	f.Fuzz(func(t *testing.T, text []byte, allow string) {
		if d, err := policy.ParseDestination(allow); err == nil {
			if again, err := policy.ParseDestination(d.String()); err != nil || again != d {
				t.Fatalf("%q is spelled %s, which gives %v, %v", allow, d, again, err)
			}
		}
		src := policy.Source{Text: text, Allow: strings.Fields(allow)}
		policy.RegistryPresets(src)
		template, err := policy.Parse(src, mirror)
		if err != nil {
			if strings.ContainsFunc(err.Error(), func(r rune) bool { return r < ' ' && r != '\n' }) {
				t.Fatalf("a control character in %q", err)
			}
			return
		}
		if again, err := policy.Parse(template.Source, nil); err != nil || again.Digest != template.Digest {
			t.Fatalf("its own source gave another template, or %v", err)
		}
		if _, err := template.Within(template, template.Ratchet.All); err != nil {
			t.Fatalf("not within itself: %v", err)
		}
	})
}
