package config

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const whole = `version: 1
socket: /run/second/papd.sock
state_dir: /srv/papd/
policy_dir: /srv/policy
cgroup: second
metrics: "[::1]:9738"
adhoc: false
dns: {upstreams: [192.0.2.53, "[2001:db8::53]:5353"]}
`

func check(t *testing.T, text string, want Config) {
	t.Helper()
	want.File = "papd.yaml"
	if got, err := parse(want.File, []byte(text)); err != nil || !reflect.DeepEqual(*got, want) {
		t.Errorf("%q\ngave %+v, %v\nwant %+v", text, got, err, want)
	}
}

func TestDefaults(t *testing.T) {
	t.Setenv("PAPD_CGROUP", "")
	want := Config{
		Socket: "/run/papd/papd.sock", StateDir: "/var/lib/papd", PolicyDir: "/etc/papd/policy",
		Cgroup: "papd", Metrics: "127.0.0.1:9737", AdHoc: true,
	}
	check(t, "", want)
	check(t, "# nothing\n", want)

	want.Metrics = ""
	check(t, "metrics: Off", want)
	// A second instance must not fight the first for its port.
	want.Socket = "/run/second.sock"
	check(t, "socket: /run/second.sock", want)
}

func TestFileAsPeopleSaveIt(t *testing.T) {
	want := Config{
		Socket: "/run/second/papd.sock", StateDir: "/srv/papd", PolicyDir: "/srv/policy", Cgroup: "second",
		Metrics: "[::1]:9738", Upstreams: []string{"192.0.2.53", "[2001:db8::53]:5353"},
	}
	for _, text := range []string{
		whole,
		"\ufeff" + strings.ReplaceAll(whole, "\n", "\r\n"),
		"---\n\n" + strings.ReplaceAll(whole, "\n", "  \n\n"),
		strings.NewReplacer("state_dir", "State_Dir", "false", "FALSE").Replace(whole),
	} {
		check(t, text, want)
	}
}

func TestShippedFileWithEveryKeyEnabled(t *testing.T) {
	text, err := os.ReadFile("../../packaging/papd.yaml")
	if err != nil {
		t.Fatal(err)
	}
	check(t, regexp.MustCompile(`(?m)^#([a-z])`).ReplaceAllString(string(text), "$1"), Config{
		Socket: "/run/papd/papd.sock", StateDir: "/var/lib/papd", PolicyDir: "/etc/papd/policy",
		Cgroup: "system.slice/papd-tasks.service/tasks", Metrics: "127.0.0.1:9737", Upstreams: []string{"192.0.2.53:53"}, AdHoc: true,
	})
}

func TestMistakesNameTheirLine(t *testing.T) {
	for text, cause := range map[string]string{
		"sockett: /a":                          `did you mean "socket"`,
		"socket: papd.sock":                    "not an absolute path",
		"socket: /" + strings.Repeat("a", 107): "at most 107 bytes",
		"cgroup: /":                            "root cgroup",
		"cgroup: a/..":                         "root cgroup",
		"metrics: 9737":                        "ADDRESS:PORT",
		"metrics: localhost:99999":             "ADDRESS:PORT",
		"dns: {upstreams: dns.test}":           "not an address",
		"adhoc: perhaps":                       "true or false",
		"version: 2":                           "reads version 1",
		"proxy: {url: x}":                      "such as",
	} {
		_, err := parse("papd.yaml", []byte("# first\n"+text))
		if err == nil || !strings.HasPrefix(err.Error(), "papd.yaml:2: ") || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want line 2 and %q", text, err, cause)
		}
	}
}

func TestServers(t *testing.T) {
	c, err := parse("papd.yaml", []byte(`
credentials:
  key:   {file: /k, to: [API.example., "127.0.0.1"], header: X-Api-Key}
  oauth: {file: /o, to: [api.example, login.example], token_url: "https://login.example/token", client_id: papd}
servers:
  Ledger: {command: [/bin/ledger, "--dsn=a b"], egress: ["tcp://10.2.0.5:5432"], timeout: 5m, max_response: 128M}
  local:  {url: "http://127.0.0.1:8000/mcp", credential: key}
  remote: {url: "https://api.example/mcp", credential: OAuth}`))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, name := range []string{"ledger", "local", "remote"} {
		s := c.Servers[name]
		got = append(got, fmt.Sprint(s.Egress, s.Timeout, s.MaxResponse>>20))
		if s.Credential != nil {
			got = append(got, s.Credential.Header+": "+s.Credential.Prefix)
		}
	}
	want := []string{"[tcp://10.2.0.5:5432] 5m0s 128", "[host://8000] 1m0s 64", "X-Api-Key: ", "[api.example login.example] 1m0s 64", "Authorization: Bearer "}
	if !slices.Equal(got, want) || !slices.Contains(c.Secrets(), "/o") {
		t.Errorf("got %q, hiding %q", got, c.Secrets())
	}
}

func TestMistakesInServers(t *testing.T) {
	const credential = "\ncredentials: {c: {file: /c, to: a.example, env: C}}"
	for server, cause := range map[string]string{
		`{}`:                                                                  "needs one of",
		`{command: a, url: "https://a.example"}`:                              "needs one of",
		`{command: /bin/server --flag}`:                                       "as a list",
		`{url: "https://u:hunter2@a.example"}`:                                "no password",
		`{url: "https://a.example", egress: b.example}`:                       "can't have this key",
		`{url: "https://b.example", credential: c}`:                           "could send",
		`{command: a, egress: b.example, credential: c}`:                      "could send",
		`{url: "https://a.example", credential: d}`:                           `no credential "d"`,
		`{api: "https://a.example"}`:                                          `needs "tools"`,
		`{api: "https://a.example", tools: {t: {path: "/{id}"}}}`:             `"id" must be under "args"`,
		`{api: "https://a.example", tools: {t: {path: /, args: {n: strin}}}}`: `did you mean "string"`,
	} {
		_, err := parse("papd.yaml", []byte("servers: {s: "+server+"}"+credential))
		if err == nil || !strings.HasPrefix(err.Error(), "papd.yaml:1: ") || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", server, err, cause)
		}
	}
}
