package e2e

import (
	"crypto/tls"
	"testing"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/island"
	"github.com/papd/papd/test/lab"
)

const observed = `
mode: observe
egress: {kept: {to: "tcp://kept.test:7"}, site: {to: site.test}}
deny: [denied.test, "tcp://partly.test:7", 203.0.113.66]
ratchet: {restricted: {after: protected, keep: kept}}`

func TestObserveModeRecordsWhatItWouldDeny(t *testing.T) {
	p := start(t, withTemplate(observed))
	kept, cut := twoEchoes(p)
	secure, datagrams, six := p.TLS(":443"), p.UDP("203.0.113.2:7"), p.TCP("[2001:db8:1::1]:7")
	p.DNS.Set("site.test", "203.0.113.3")
	p.DNS.Set("neighbour.test", "203.0.113.3")
	probe := p.Probe("--template", "job")
	lab.Contains(t, p.Must("task", "list"), "observe")

	unlisted := []string{cutEcho, "tls://neighbour.test:443", "udp://cut.test:7", "tcp://[2001:db8:1::1]:7"}
	reaches(t, probe, append(unlisted, keptEcho, "tls://site.test:443")...)
	for _, resource := range unlisted {
		e := p.WaitEvent(probe.ID, resource, event.WouldDeny)
		lab.Equal(t, resource, [3]string{string(e.Decision), string(e.Mode), e.Capability}, [3]string{"allow", "observe", ""})
	}
	lab.Equal(t, "a listed destination", p.WaitEvent(probe.ID, "tls://site.test:443", event.Granted).Capability, "site")
	// A hello that enforcement would refuse passes too.
	conn, err := probe.Dial("tcp", "site.test:443")
	lab.Check(t, err)
	lab.Check(t, lab.RoundTrip(tls.Client(conn, &tls.Config{ServerName: "unresolved.test", RootCAs: p.CA.Pool()}), "hello"))
	p.WaitEvent(probe.ID, "tls://unresolved.test:443", event.WouldDeny)
	lab.Equal(t, "would be denied", p.Metric("papd_egress_would_deny_total", `template="job"`), float64(count(p.Events("--task", probe.ID), event.WouldDeny)))
	lab.Equal(t, "denied", p.Metric("papd_egress_denied_total", `template="job"`), 0)

	live := open(t, probe, cutEcho)
	ratchet(t, p, probe.ID, "protected")
	refused(t, "an observed connection after a transition", lab.RoundTrip(live, "after"))
	cannotReach(t, probe, append(unlisted, "tcp://203.0.113.2:7", "tls://late.test:443")...)
	reaches(t, probe, keptEcho)
	for server, want := range map[*lab.Server]int{kept: 2, cut: 2, secure: 3, datagrams: 1, six: 1} {
		arrivals(t, server, want)
	}
	neverSaw(t, cut, "after")
	neverAsked(t, p, "late.test")
	lab.Contains(t, probe.Exit().Stderr, "OBSERVE MODE", "papd review job")
}

func TestObserveModeOpensOnlyWhatIsPublicAndUnlisted(t *testing.T) {
	p := start(t, withTemplate(observed))
	const ownPublic = island.HostIPv6
	world, host := p.TCP(":7"), p.Serve(p.Host, ":7", lab.Echo)
	for name, address := range map[string]string{
		"twin.test": "203.0.113.1", "denied.test": "203.0.113.2", "partly.test": "203.0.113.3", "private.test": "10.9.0.1", "own.test": ownPublic,
	} {
		p.DNS.Set(name, address)
	}
	probe := p.Probe("--template", "job")
	cannotReach(t, probe, "tcp://denied.test:7", "tcp://partly.test:7", "tcp://203.0.113.66:7", "tcp://private.test:7", "tcp://10.9.0.1:7",
		"tcp://own.test:7", "tcp://["+ownPublic+"]:7", "tcp://"+island.HostIPv4+":7", "tcp://127.0.0.1:7")
	reaches(t, probe, "tcp://twin.test:7")
	arrivals(t, world, 1)
	arrivals(t, host, 0)
	neverAsked(t, p, "denied.test")
}

func TestObserveModeIsOnlyForInstalledTemplates(t *testing.T) {
	p := start(t, lab.Options{Templates: map[string]string{"job": observed, "strict": "{}"}})
	_, cut := twoEchoes(p)
	p.WriteFile(lab.Alice, "own.yaml", "mode: observe")
	exits(t, p.Command("run", "--template", "own.yaml", "--", "true").As(lab.Alice).Run(), 125, "only through installed templates")
	exits(t, p.Run("run", "--template", "strict", "--", "papd", "run", "--template", "job", "--", "true"), 125, "not being observed")
	// What is merely observed can't be handed down as a grant.
	exits(t, p.Run("run", "--template", "job", "--", "papd", "run", "--allow", "tcp://203.0.113.2:7", "--", "true"), 125, "can only be narrower")
	sub, err := p.Probe("--template", "job").Spawn(lab.PapdPath, "run", "--template", "job", "--", lab.ProbePath)
	lab.Check(t, err)
	reaches(t, sub, cutEcho)
	arrivals(t, cut, 1)
}
