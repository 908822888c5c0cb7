package review

import (
	"testing"

	"github.com/papd/papd/pkg/event"
)

// request logs one as the harness does, with its own lookup and connection.
func (k *task) request(method, path string, reason event.Reason, capability string) *task {
	k.do("a.test")
	e := k.always
	e.Component, e.Operation, e.Resource, e.Reason = event.Harness, event.Read, "https://a.test"+path, reason
	e.Capability, e.HTTP = capability, event.HTTP{Method: method, Path: path}
	if k.h.write(e); reason == event.Granted {
		own := &task{k.h, k.always}
		own.always.Actor = event.RequestHarness
		own.do("a.test", "tls://a.test:443")
	}
	return k
}

func TestRequestsAreCreditedToTheRuleThatGrantedThem(t *testing.T) {
	h := newHistory(t, `
egress:
  fetch: {to: a.test, methods: [GET, HEAD, POST], paths: ["/refs?s=fetch", /pack, /old/**]}
  push:  {to: a.test, methods: [GET, POST], paths: ["/refs?s=push", /receive]}`)
	for range 3 {
		h.start().request("GET", "/refs", event.Granted, "fetch").request("POST", "/pack", event.Granted, "fetch").exit(0)
		h.start().request("PUT", "/pack", event.WrongMethod, "fetch").request("GET", "/*", event.WrongPath, "fetch").
			request("GET", "/fronted", event.WrongHost, "").exit(1)
	}
	r := h.proposes("narrow capability fetch to GET POST /refs?s=fetch /pack", "remove capability push", "widen PUT https://a.test/pack")
	if got := revised(t, r); got != "\negress:\n  fetch: {to: a.test, methods: [GET, HEAD, POST], paths: [\"/refs?s=fetch\", /pack, /old/**]}" {
		t.Errorf("the patch makes:\n%s", got)
	}
}
