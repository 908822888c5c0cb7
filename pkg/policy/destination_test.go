package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/policy"
)

func TestSpellings(t *testing.T) {
	for want, spellings := range map[string][]string{
		"example.com":                 {"Example.COM.", "example.com:443", "https://example.com/", "HTTPS://example.com.:443", "tls://example.com:443", " example.com "},
		"xn--bcher-kva.example":       {"bücher.example", "BÜCHER。example", "bu\u0308cher.example"},
		"**.xn--bcher-kva.example":    {"**.bücher.example"},
		"*.xn--4dbrk0ce":              {"*.ישראל"},
		"*-api.example.com":           {"https://*-API.example.com"},
		"_srv.example.com":            nil,
		"tls://db:443":                {"db", "https://db"},
		"tls://example.com:8443":      {"https://example.com:8443/"},
		"tcp://*.example.com:22":      {"TCP://*.example.com:22/"},
		"udp://198.51.100.7:123":      {"udp://198.51.100.7/32:123", "udp://[::ffff:198.51.100.7]:123-123"},
		"tcp://10.2.0.0/16:5000-5999": {"tcp://[::ffff:10.2.0.0/112]:5000-5999"},
		"tcp://[2001:db8::1]:22":      {"tcp://[2001:DB8:0::1]:22"},
		"tcp://[2001:db8::/32]:1-100": {"tcp://[2001:db8::]/32:1-100"},
		"host://5432":                 {"HOST://5432/"},
	} {
		for _, text := range append(spellings, want) {
			if d, err := policy.ParseDestination(text); err != nil || d.String() != want {
				t.Errorf("%q gave %v, %v; want %s", text, d, err, want)
			}
		}
	}
}

func TestRefusedSpellings(t *testing.T) {
	for text, want := range map[string]string{
		"db.example:5432":              "tcp://db.example:5432 for any protocol on that port, or tls://db.example:5432",
		"https://github.com/acme/":     "`paths:`",
		"https://github.com:443/acme":  "`paths:`",
		"https://example.com/a:b":      "`paths:`",
		"https://example.com/a:b:c":    "`paths:`",
		"example.com?q":                "`paths:`",
		"http://mirror.example:80-90":  "takes one port",
		"ssh://github.com":             `unknown scheme "ssh"`,
		"https://me:hunter2@a.example": `"...@a.example": a destination has no user name`,
		"198.51.100.7":                 "write tcp://198.51.100.7:443",
		"198.51.100.0/24:22":           "write tcp://198.51.100.0/24:22",
		"https://[2001:db8::1]":        "write tcp://[2001:db8::1]:443",
		"2001:db8::1":                  "write tcp://[2001:db8::1]:443",
		"tcp://2001:db8::1:22":         "brackets",
		"tcp://[fe80::1%eth0]:22":      "%zone",
		"localhost:5432":               "host://5432",
		"tcp://app.localhost:80":       "host://80",
		"tcp://127.0.0.2:5432":         "host://5432",
		"tcp://[::1]:5432":             "host://5432",
		"tcp://[::ffff:127.0.0.1]:1":   "host://1",
		"host://localhost:80":          "not a port",
		"tcp://0.0.0.0:80":             "can't be allowed",
		"udp://224.0.0.251:5353":       "can't be allowed",
		"udp://198.51.100.7:53":        "DNS always goes to papd",
		"tls://example.com:1-2":        "one port",
		"tls://example.com":            "port is missing",
		"tcp://example.com":            "port is missing",
		"host://":                      "port is missing",
		"tcp://example.com:0":          "not a port",
		"tcp://example.com:65536":      "not a port",
		"tcp://example.com:9-1":        "write 1-9",
		"tcp://10.2.0.5/16:22":         "write 10.2.0.0/16",
		"tcp://10.2.0.0/33:22":         "from 0 to 32",
		"tcp://010.2.0.5:22":           "neither a name nor an address",
		"tcp://2130706433:22":          "neither a name nor an address",
		"tcp://10.2.*.*:22":            "198.51.100.0/24",
		"*":                            "needs a domain",
		"api.*.example.com":            "first label",
		"a**.example.com":              "first label",
		"*example.com":                 `did you mean "*.example.com"`,
		"*ü.example.com":               "international",
		".example.com":                 `write "**.example.com"`,
		"a..example":                   "not a host name",
		"a\x00.example":                "not a host name",
		"a.example,b.example":          "each one on its own",
		"https://":                     "host is missing",
		strings.Repeat("a", 64) + ".x": "not a host name",
	} {
		if d, err := policy.ParseDestination(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, %v; want an error with %q", text, d, err, want)
		}
	}
}

func TestExceptionSpellings(t *testing.T) {
	for text, want := range map[string]string{
		"https://Example.com:443/": "example.com",
		"tls://example.com":        "example.com",
		"tls://example.com:8443":   "tls://example.com:8443",
		"tcp://example.com":        "tcp://example.com",
		"10.0.0.0/8":               "10.0.0.0/8",
		"[2001:db8::1]":            "2001:db8::1",
		"2001:db8::/32":            "2001:db8::/32",
		"udp://224.0.0.0/4":        "udp://224.0.0.0/4",
		"host://":                  "host://",
	} {
		if got := parse(t, fmt.Sprintf("deny: %q", text)).Deny[0].String(); got != want {
			t.Errorf("%q gave %s, want %s", text, got, want)
		}
	}
}
