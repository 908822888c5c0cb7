package policy_test

import (
	"strings"
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
)

func under(t testing.TB, child, parent *policy.Template) *policy.Template {
	t.Helper()
	sub, err := child.Under(parent)
	if err != nil {
		t.Fatal(err)
	}
	return sub
}

func TestWithin(t *testing.T) {
	parent := parse(t, `
egress:
  web:  {to: ["**.any.test", "*.one.test", "a*z.part.test", exact.test]}
  low:  {to: ["tcp://db.test:400-499", "tcp://0.0.0.0/0:80", "host://80"], allow_ech: true}
  high: {to: ["tcp://db.test:500-599", "tcp://10.9.0.0/16:22"], allow_private: true}
`)
	for want, entries := range map[bool][]string{
		true: {
			`to: ["**.any.test", "**.a.any.test", "*.any.test", "x-*.any.test", a.b.any.test]`,
			`to: ["*.one.test", "*-x.one.test", "ab*yz.part.test", az.part.test]`,
			`to: [db.test, "tcp://db.test:450-550"]`,
			`to: db.test, allow_ech: true`,
			`to: "tcp://db.test:500", allow_private: true`,
			`to: ["tcp://198.51.100.0/24:80", "tcp://10.0.0.0/7:80", "tcp://10.9.1.0/24:22", "host://80"]`,
		},
		false: {
			`to: any.test`, `to: "**.one.test"`, `to: "*.a.one.test"`, `to: "a*.part.test"`, `to: "*.test"`,
			`to: "tcp://exact.test:443"`, `to: "tls://exact.test:444"`, `to: "udp://db.test:450"`, `to: "tcp://db.test:450-600"`,
			`to: exact.test, allow_ech: true`, `to: "tcp://db.test:499-500", allow_private: true`,
			`to: "tcp://10.9.0.1:80"`, `to: "tcp://169.254.169.254:80"`, `to: "tcp://0.0.0.0/0:80", allow_private: true`,
			`to: "tcp://name.test:80"`, `to: "host://81"`, `to: [exact.test, other.test]`,
		},
	} {
		for _, entry := range entries {
			bits, err := parse(t, "egress: {c: {"+entry+"}}").Within(parent, parent.Ratchet.All)
			if (bits == 1) != want || (err == nil) != want {
				t.Errorf("{%s} gave %b, %v; want it within: %t", entry, bits, err, want)
			}
		}
	}

	child := under(t, parse(t, "", "exact.test", "tcp://db.test:450-550", "host://80"), parent)
	bits, err := child.Within(parent, 0b011)
	if bits != 0b101 || err == nil || !strings.Contains(err.Error(), "tcp://db.test:450-550: the parent task has lost high") {
		t.Errorf("got %b, %v", bits, err)
	}
}

func TestUnderKeepsTheParentsChecks(t *testing.T) {
	allow := []string{"tcp://*.x.test:443", "tcp://198.51.100.0/24:22"}
	root := parse(t, "egress: {tls: {to: tls.x.test}}\ndeny: [bad.x.test, 198.51.100.9]\nquiet: noise.x.test", allow...)
	plain := parse(t, "", allow...)
	grandchild := under(t, plain, under(t, plain, root))
	for name, want := range map[string]event.Reason{
		"any.x.test": event.Granted, "tls.x.test": event.BadHello, "bad.x.test": event.DenyRule, "noise.x.test": event.Quiet,
	} {
		c := policy.Connection{Protocol: policy.TCP, Name: name, Port: 443}
		equal(t, name, grandchild.Explain(c, 0b11).Reason, want)
		equal(t, name+" with no parent", plain.Explain(c, 0b11).Reason, event.Granted)
	}
	equal(t, "the address exception", opens(grandchild, "198.51.100.9", event.DenyRule), true)
	equal(t, "the parent's address rules", opens(under(t, parse(t, ""), root), "198.51.100.1", ""), false)
	equal(t, "the same digest", grandchild.Digest == plain.Digest, false)
}

func TestUnderRefuses(t *testing.T) {
	const settings = "listen: 3000-3009\nsockets: /run/a.sock\nfiles: {hide: /srv}\nlimits: {pids: 10}\nttl: 5m"
	parent := parse(t, settings)
	under(t, parse(t, settings), parent)
	equal(t, "ttl", under(t, parse(t, "listen: 3001"), parent).TTL, parent.TTL)
	for text, want := range map[string]string{
		"listen: 3009-3010": "listen: ", "sockets: /run/b.sock": "sockets: ", "files: {hide: /opt}": "hide: ",
		"limits: {pids: 5}": "limits: ", "limits: {memory: 1G}": "limits: ",
	} {
		if _, err := parse(t, text).Under(parent); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q gave %v, want an error about %q", text, err, want)
		}
	}
}
