package strictyaml_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/strictyaml"
)

// read returns the list and the flag of a small format, or its mistakes.
func read(text string) string {
	doc := strictyaml.Read("f.yaml", []byte(text))
	fields := doc.Root().Fields("hosts", "spare", "verbose")
	var hosts []string
	for host := range fields["hosts"].Texts {
		hosts = append(hosts, host)
	}
	verbose := fields["verbose"].Bool()
	if err := doc.Err(); err != nil {
		return err.Error()
	}
	return fmt.Sprint(hosts, verbose)
}

func TestRead(t *testing.T) {
	bomb := "a0: &a0 [x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for _, test := range []struct{ text, want string }{
		{"", "[] false"},
		{"# nothing\n", "[] false"},
		{"---\nhosts: a\nverbose: Yes\n---\n", "[a] true"},
		{"Hosts: [1.10, no, ' b ']", "[1.10 no b] false"},
		{"spare: &s [a, b]\nhosts: *s", "[a b] false"},
		{"hosts:\n", "[] false"},
		{"hots: a\nverbose: 2", "f.yaml:1: unknown key \"hots\"; did you mean \"hosts\"?\nf.yaml:2: verbose: expected true or false"},
		{"colour: red", "the choices are hosts, spare, verbose"},
		{"hosts: a\n\nHOSTS: b", `f.yaml:3: duplicate key "HOSTS"; it is already on line 1`},
		{"hosts: a\n---\nhosts: b", "f.yaml:2: a second YAML document"},
		{"hosts: {a: b}", "f.yaml:1: hosts: expected a list"},
		{"hosts: [[a]]", "expected a single value, found a list"},
		{"hosts:\n- a\n-\n", "f.yaml:3: hosts: the value is missing"},
		{"hosts: ~", `write "~"`},
		{"- a", "f.yaml:1: expected keys with values"},
		{"<<: {hosts: a}", "merging with <<"},
		{"hosts: !!binary YQ==", "tag"},
		{"hosts:\n  - *.example.com", "f.yaml:2: not valid YAML"},
		{"hosts: [*.example.com]", "in quotes"},
		{"hosts: [**.example.com]", "starts with * in quotes"},
		{"hosts: [*-api]", "starts with * in quotes"},
		{"hosts: [tcp://[::2]:22]", "in quotes"},
		{"hosts:\n\t- a", "not tabs"},
		{"hosts: caf\xe9 au lait", "save the file as UTF-8"},
		{"\"\\e[2J\": 1", `unknown key "\x1b[2J"`},
		{"hosts:\u00a0a\nspare: b", "f.yaml:1: not valid YAML: a no-break space"},
		{"```yaml\nhosts: a\n```", "remove the Markdown"},
		{"hosts: &h [*h]", "nested more than"},
		{bomb, "with its aliases written out"},
		{"spare: &s " + strings.Repeat("x", 1<<20) + "\nhosts: [" + strings.Repeat("*s,", 20) + "]", "with its aliases written out"},
		{strings.Repeat("[", 100_000), "f.yaml:1: "},
		{"hosts: [" + strings.Repeat("a,", 2*strictyaml.MaxValues) + "]", "more values than the limit"},
		{strings.Repeat(" ", strictyaml.MaxSize+1), "larger than the limit"},
		{"hosts: [" + strings.Repeat("[],", strictyaml.MaxErrors+5) + "]", "f.yaml: and 5 more errors"},
	} {
		if got := read(test.text); !strings.Contains(got, test.want) {
			t.Errorf("%s gave %q, want %q", strictyaml.Quote(test.text), got, test.want)
		}
	}
}

func TestSuggest(t *testing.T) {
	among := []string{"go", "npm", "github", "allow_private"}
	for word, want := range map[string]string{
		"nmp": "npm", "GitHub": "github", "githb": "github", "allow-private": "allow_private", "allowprivat": "allow_private",
		"db": "", "postgres": "", "": "",
	} {
		if got := strictyaml.Suggest(word, among); got != want {
			t.Errorf("%q gave %q, want %q", word, got, want)
		}
	}
}
