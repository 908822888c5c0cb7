package config

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestExport(t *testing.T) {
	c, err := parse("papd.yaml", []byte("\ufeff"+strings.ReplaceAll(`
credentials: {key: {file: /k, to: [siem.example, "127.0.0.1"]}}
export:
  SIEM:  {URL: "https://SIEM.example:4318/", credential: Key, body: OCSF}
  local: {url: "http://127.0.0.1:4318", credential: key, compression: none}
  loki:  {url: "http://10.2.0.9:3100/otlp/v1/logs?tenant=a", body: papd}`, "\n", "\r\n")))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, r := range c.Export {
		got = append(got, fmt.Sprint(r.Receiver, r.Credential != nil))
	}
	if want := []string{
		"{siem https://SIEM.example:4318/v1/logs true false} true",
		"{local http://127.0.0.1:4318/v1/logs false true} true",
		"{loki http://10.2.0.9:3100/otlp/v1/logs?tenant=a false false} false",
	}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestMistakesInExport(t *testing.T) {
	var many []string
	for i := range maxReceivers + 1 {
		many = append(many, fmt.Sprintf(`r%d: {url: "https://a.example"}`, i))
	}
	for receiver, cause := range map[string]string{
		`url: "https://a.example"`:                         "needs a name",
		`r: {}`:                                            `a "url"`,
		`r: {url: "a.example:4317"}`:                       "http:// or https://",
		`r: {url: "https://u:hunter2@a.example"}`:          "no password",
		`r: {url: "https://a.example", body: json}`:        "papd or ocsf",
		`r: {url: "https://a.example", compression: zstd}`: "gzip or none",
		`r: {url: "https://a.example", credential: d}`:     `no credential "d"`,
		`r: {url: "https://b.example", credential: c}`:     "could send",
		`r: {url: "http://a.example", credential: c}`:      "in the clear",
		`../r: {url: "https://a.example"}`:                 "can't be a name",
		strings.Join(many, ", "):                           "limit of 16",
	} {
		_, err := parse("papd.yaml", []byte("export: {"+receiver+"}\ncredentials: {c: {file: /c, to: a.example}}"))
		if err == nil || !strings.HasPrefix(err.Error(), "papd.yaml:1: ") || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", receiver, err, cause)
		}
	}
}
