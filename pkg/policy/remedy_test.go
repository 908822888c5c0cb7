package policy_test

import (
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
)

func TestRemedyIsOneDestinationThatWouldWork(t *testing.T) {
	template, err := policy.Parse(policy.Source{Text: []byte(`{egress: {a: {to: a.test}}, deny: "tcp://a.test:22"}`)}, nil)
	if err != nil {
		t.Fatal(err)
	}
	for resource, want := range map[string]string{
		"b.test": "b.test", "tcp://b.test:443": "b.test", "udp://a.test:443": "udp://a.test:443", "host://5432": "host://5432",
		"tcp://10.0.0.1:22": "tcp://10.0.0.1:22", "tls://a.test:443": "", "tcp://a.test:22": "", "*.test": "",
		"tcp://0.0.0.0/0:22": "", "tcp://b.test:1-9": "", "tcp://169.254.169.254:80": "", "tcp://[fd00:ec2::254]:80": "", "a b": "",
	} {
		if got, ok := template.Remedy(resource, event.Unlisted); ok != (want != "") || ok && got.String() != want {
			t.Errorf("%s: got %s, %t; want %q", resource, got, ok, want)
		}
	}
	if got, ok := template.Remedy("b.test", event.Ratcheted); ok {
		t.Errorf("%s would undo the ratchet", got)
	}
}
