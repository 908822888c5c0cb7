package policy_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
)

func address(text string) netip.Addr { return netip.MustParseAddr(text) }

func TestLookup(t *testing.T) {
	template := parse(t, `
presets: browser
egress:
  kept: {to: [exact.test, "*.one.test", "**.any.test", "*-api.part.test", "ab*ba.part.test", update.googleapis.com]}
  lost: {to: [lost.test, "tcp://ssh.test:22"]}
deny: [bad.any.test, "tcp://ssh.test", "tcp://web.any.test:22"]
quiet: [bad.any.test, "**.noise.any.test"]
`)
	for want, names := range map[event.Reason][]string{
		event.Granted: {"exact.test", "a.one.test", "a.any.test", "a.b.c.any.test", "eu-api.part.test", "abba.part.test",
			"sub.bad.any.test", "web.any.test", "update.googleapis.com"},
		event.Unlisted: {"", ".", "test", "a.exact.test", "one.test", "evilone.test", "a.b.one.test", "any.test", "evilany.test",
			"api.part.test", "a.eu-api.part.test", "aba.part.test", "exact.test.evil", "exact.test.", ".any.test", "a..any.test",
			"*.one.test", "**.any.test", `a\.one.test`, `a\046b.one.test`, "a\x00.one.test", "é.one.test", "a b.one.test",
			strings.Repeat("a.", 130) + "any.test"},
		event.Ratcheted: {"lost.test"},
		event.DenyRule:  {"bad.any.test", "ssh.test"},
		event.Quiet:     {"a.noise.any.test", "clients2.google.com"},
	} {
		for _, name := range names {
			_, got := template.Lookup(name, 0b011)
			equal(t, fmt.Sprintf("%q", name), got, want)
		}
	}
}

func TestGrants(t *testing.T) {
	template := parse(t, `
egress:
  a: {to: [x.test, "tcp://*.test:400-500"]}
  b: {to: ["udp://x.test:65535"], allow_private: true}
  c: {to: other.example}
deny: "tcp://x.test:450-459"
`)
	tcp := func(first, last uint16) policy.Grant {
		return policy.Grant{Protocol: policy.TCP, Ports: policy.PortRange{First: first, Last: last}, Address: 1}
	}
	both, udp := tcp(443, 443), policy.Grant{Protocol: policy.UDP, Ports: policy.PortRange{First: 65535, Last: 65535}, Address: 2}
	both.Name = 1
	grants, _ := template.Grants("x.test", address("198.51.100.7"), false)
	equal(t, "at a public address", grants, []policy.Grant{tcp(400, 442), both, tcp(444, 449), tcp(460, 500), udp})
	grants, _ = template.Grants("x.test", address("10.9.0.1"), false)
	equal(t, "at a private address", grants, []policy.Grant{udp})
	_, reason := template.Grants("x.test", address("198.51.100.7"), true)
	equal(t, "at the host's address", reason, event.ForbiddenAddress)

	for want, addresses := range addressClasses {
		for _, text := range addresses {
			grants, got := template.Grants("other.example", address(text), false)
			equal(t, text, got, want)
			equal(t, text+" has grants", len(grants) > 0, want == event.Granted)
		}
	}
}

// addressClasses has addresses by what a name without allow_private gets.
var addressClasses = map[event.Reason][]string{
	event.Granted: {"192.0.2.1", "198.51.100.7", "203.0.113.9", "2001:db8::1", "172.32.0.0", "100.128.0.0", "9.255.255.255",
		"::ffff:198.51.100.7", "64:ff9b::198.51.100.7", "2002:c633:6407::1"},
	event.PrivateAddress: {"10.0.0.1", "172.31.255.255", "192.168.1.1", "100.64.0.1", "198.19.0.1", "fd12::1",
		"::ffff:10.0.0.1", "64:ff9b::10.0.0.1", "2002:a00:1::1"},
	event.ForbiddenAddress: {"127.0.0.1", "::1", "0.0.0.0", "::", "169.254.169.254", "fe80::1%eth0", "224.0.0.1", "ff02::1",
		"255.255.255.255", "fd00:ec2::254", "100.100.100.200", "168.63.129.16",
		"::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::169.254.169.254", "2002:7f00:1::"},
}

// opens reports whether a rule covers the address, when IPv4 is kept as the
// kernel keeps it.
func opens(template *policy.Template, text string, refusal event.Reason) bool {
	return slices.ContainsFunc(template.AddressRules(), func(r policy.AddressRule) bool {
		a := address(text).WithZone("")
		return r.Refusal == refusal && (r.Prefix.Contains(a.Unmap()) || r.Prefix.Contains(netip.AddrFrom16(a.As16())))
	})
}

func TestWideRanges(t *testing.T) {
	for _, allowPrivate := range []bool{false, true} {
		template := parse(t, fmt.Sprintf(`egress: {all: {to: ["tcp://0.0.0.0/0:80", "tcp://[::/0]:80"], allow_private: %t}}`, allowPrivate))
		for class, addresses := range addressClasses {
			for _, text := range addresses {
				want := class == event.Granted || class == event.PrivateAddress && allowPrivate
				equal(t, fmt.Sprint(text, " with allow_private ", allowPrivate), opens(template, text, ""), want)
			}
		}
	}
	for _, test := range []struct {
		rule, address string
		want          bool
	}{
		{"tcp://[::/0]:80", "198.51.100.7", false},
		{"tcp://10.0.0.0/8:80", "10.1.1.1", true},
		{"tcp://10.0.0.0/7:80", "10.1.1.1", false},
		{"tcp://10.0.0.0/7:80", "11.1.1.1", true},
		{"tcp://169.254.169.254:80", "169.254.169.254", true},
		{"tcp://100.64.0.0/10:80", "100.100.100.199", true},
		{"tcp://100.64.0.0/10:80", "100.100.100.200", false},
		{"tcp://[fd00::/8]:80", "fd00:ec2::254", false},
		{"host://80", "::1", true},
	} {
		equal(t, test.rule+" opens "+test.address, opens(parse(t, "", test.rule), test.address, ""), test.want)
	}
	noIPv6 := parse(t, `deny: "::/0"`)
	for text, want := range map[string]bool{"2001:db8::1": true, "fe80::1": true, "198.51.100.7": false, "::1": false} {
		equal(t, "::/0 denies "+text, opens(noIPv6, text, event.DenyRule), want)
	}
}

func TestExplainLoopback(t *testing.T) {
	template := parse(t, `deny: "host://5433"`, "host://5432-5433", "tcp://0.0.0.0/0:1-9999")
	for port, want := range map[uint16]event.Reason{5432: event.Granted, 5433: event.DenyRule, 5434: event.Loopback} {
		for _, text := range []string{"127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1"} {
			for _, protocol := range []policy.Protocol{policy.TCP, policy.UDP} {
				c := policy.Connection{Protocol: protocol, Address: address(text), Port: port}
				equal(t, fmt.Sprint(c), template.Explain(c, template.Ratchet.All).Reason, want)
			}
		}
	}
}

func TestSharedAddress(t *testing.T) {
	template, shared := parse(t, "", "kept.test", "lost.test", "unresolved.test"), address("198.51.100.7")
	c := policy.Connection{Protocol: policy.TCP, Address: shared, Port: 443, Resolved: []policy.Resolution{{"kept.test", shared}, {"lost.test", shared}}}
	for name, want := range map[string]event.Reason{
		"kept.test": event.Granted, "KEPT.test": event.Granted, "lost.test": event.Ratcheted,
		"unresolved.test": event.ServerName, "kept.test.evil": event.ServerName, "\u212aept.test": event.ServerName,
	} {
		c.Hello = policy.Hello{TLS: true, ServerName: name}
		equal(t, name, template.Explain(c, 0b101).Reason, want)
	}
}
