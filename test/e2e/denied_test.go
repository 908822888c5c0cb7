package e2e

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/island"
	"github.com/papd/papd/test/lab"
)

// ask sends one question from inside a task to a server of the task's choice.
func ask(t *testing.T, probe *lab.Probe, network, server, name string, kind uint16) *dns.Msg {
	t.Helper()
	question, err := new(dns.Msg).SetQuestion(name, kind).Pack()
	lab.Check(t, err)
	stream, err := probe.Dial(network, server)
	lab.Check(t, err)
	defer func() { _ = stream.Close() }()
	var conn net.Conn = stream
	if network == "tcp" {
		conn = &dns.Conn{Conn: stream} // adds and strips the length
	}
	_, err = conn.Write(question)
	lab.Check(t, err)
	buffer := make([]byte, dns.MaxMsgSize)
	size, err := conn.Read(buffer)
	lab.Check(t, err)
	reply := new(dns.Msg)
	lab.Check(t, reply.Unpack(buffer[:size]))
	return reply
}

func TestUnlistedLookupNeverLeavesTheHost(t *testing.T) {
	p := start(t, lab.Options{})
	p.DNS.Set("a.test", "203.0.113.1")
	p.DNS.Set("unlisted.test", "203.0.113.2")
	other, other6 := p.NameServer(p.World, "203.0.113.53:53"), p.NameServer(p.World, "[2001:db8:1::53]:53")
	probe := p.Probe("--allow", "a.test")
	for _, network := range []string{"udp", "tcp"} {
		for _, server := range []string{island.DNSAddress, "203.0.113.53:53", "[2001:db8:1::53]:53", "127.0.0.53:53"} {
			what := network + " to " + server
			for _, kind := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeTXT} {
				lab.Equal(t, what, ask(t, probe, network, server, "unlisted.test.", kind).Rcode, dns.RcodeNameError)
			}
			lab.Equal(t, what+": addresses", len(ask(t, probe, network, server, "a.test.", dns.TypeA).Answer), 1)
			text := ask(t, probe, network, server, "a.test.", dns.TypeTXT)
			lab.Equal(t, what+": another type is empty", text.Rcode == dns.RcodeSuccess && len(text.Answer) == 0, true)
		}
	}
	for _, query := range p.DNS.Queries() {
		if query.Name != "a.test" || query.Type == dns.TypeTXT {
			t.Errorf("%v left the host", query)
		}
	}
	lab.Equal(t, "queries at the servers that the task chose", len(other.Queries())+len(other6.Queries()), 0)
}

func TestNothingIsReachable(t *testing.T) {
	p := start(t, lab.Options{Templates: map[string]string{"job": ratchetTemplate, "empty": ""}})
	kept, _ := twoEchoes(p)
	six, datagrams := p.TCP("[2001:db8:1::1]:7"), p.UDP("203.0.113.1:7")
	everything := []string{keptEcho, "tcp://203.0.113.1:7", "tcp://[2001:db8:1::1]:7", "udp://203.0.113.1:7"}
	for _, flags := range [][]string{
		nil,
		{"--template", "empty"},
		{"--template", "job", "--label", "secret"},
		{"--allow", "tcp://never-resolves.test:7"},
	} {
		cannotReach(t, p.Probe(flags...), append(everything, "tcp://never-resolves.test:7")...)
	}
	neverAsked(t, p, "kept.test")

	var allowAll []string
	for _, destination := range everything {
		allowAll = append(allowAll, "--allow", destination)
	}
	reaches(t, p.Probe(allowAll...), everything...)
	arrivals(t, kept, 2)
	arrivals(t, six, 1)
	arrivals(t, datagrams, 1)
}

func TestNameAddressAndPortMustAllMatch(t *testing.T) {
	p := start(t, lab.Options{})
	for family, addresses := range map[string][3]string{
		"IPv4": {"203.0.113.1", "203.0.113.2", "203.0.113.3"},
		"IPv6": {"[2001:db8:1::1]", "[2001:db8:1::2]", "[2001:db8:1::3]"},
	} {
		t.Run(family, func(t *testing.T) {
			p, a, b := p.For(t), "a."+strings.ToLower(family)+".test", "b."+strings.ToLower(family)+".test"
			p.DNS.Set(a, strings.Trim(addresses[0], "[]"))
			p.DNS.Set(b, strings.Trim(addresses[1], "[]"))
			site, otherPort := p.TLS(addresses[0]+":443"), p.TLS(addresses[0]+":8443")
			second, unlisted := p.TLS(addresses[1]+":443"), p.TLS(addresses[2]+":443")
			quic := p.UDP(site.Address)
			probe := p.Probe("--allow", a, "--allow", b)
			lookup(t, probe, a)
			lookup(t, probe, b)
			for _, c := range []struct{ what, address, name string }{
				{"another site on an allowed address", site.Address, "neighbour.test"},
				{"a longer name", site.Address, a + ".neighbour.test"},
				{"no server name", site.Address, "203.0.113.99"}, // an address is never sent as one
				{"an allowed name at another's address", second.Address, a},
				{"an allowed name at an unlisted address", unlisted.Address, a},
				{"another port", otherPort.Address, a},
			} {
				_, err := probe.DialTLS(c.address, c.name)
				refused(t, c.what, err)
			}
			cannotReach(t, probe, "tcp://"+a+":443", "udp://"+a+":443")
			for _, server := range []*lab.Server{site, second} {
				server.WaitConns(1)
				server.WaitClosed()
				lab.Equal(t, "bytes at "+server.Address, server.Bytes(), 0)
			}
			reaches(t, probe, "tls://"+a+":443", "tls://"+b+":443")
			arrivals(t, otherPort, 0)
			arrivals(t, unlisted, 0)
			arrivals(t, quic, 0)
			for _, reason := range []event.Reason{event.ServerName, event.NoServerName, event.BadHello, event.Unlisted} {
				p.WaitEvent(probe.ID, "", reason)
			}
		})
	}
}

func TestDeniedConnectFailsWithEPERM(t *testing.T) {
	p := start(t, lab.Options{})
	streams, datagrams := p.TCP(":7"), p.UDP("203.0.113.2:7")
	probe := p.Probe("--allow", "tcp://203.0.113.1:7")
	for _, destination := range []string{"tcp://203.0.113.2:7", "tcp://[2001:db8:1::2]:7", "udp://203.0.113.2:7"} {
		if err := probe.Reach(destination); !errors.Is(err, syscall.EPERM) {
			t.Errorf("%s gave %v", destination, err)
		}
	}
	reaches(t, probe, "tcp://203.0.113.1:7")
	arrivals(t, streams, 1)
	arrivals(t, datagrams, 0)
}

func TestDescendantsStayInsideTheTask(t *testing.T) {
	p := start(t, lab.Options{})
	kept, cut := twoEchoes(p)
	parent := p.Probe("--allow", keptEcho)
	check := func(probe *lab.Probe, err error) {
		t.Helper()
		lab.Check(t, err)
		cannotReach(t, probe, cutEcho, "tcp://"+cut.Address)
		reaches(t, probe, keptEcho)
	}
	check(parent.Spawn("env", "-i", lab.ProbePath))
	check(parent.Spawn("sh", "-c", "exec 3<&0; (setsid "+lab.ProbePath+" <&3 &)"))

	// A task can't make cgroups, but a container's runtime does.
	cgroup := p.Task(parent.ID).Cgroup
	nested := filepath.Join(cgroup, "nested")
	lab.Check(t, os.Mkdir(nested, 0o755))
	pids, err := os.ReadFile(cgroup + "/cgroup.procs")
	lab.Check(t, err)
	for pid := range strings.FieldsSeq(string(pids)) {
		lab.Check(t, os.WriteFile(nested+"/cgroup.procs", []byte(pid), 0))
	}
	lab.Contains(t, parent.Exec("cat", "/proc/self/cgroup").Stdout, "/nested")
	check(parent, nil)

	arrivals(t, kept, 3)
	arrivals(t, cut, 0)
	exits(t, parent.Exit(), 0)
	lab.Eventually(t, "the task's cgroups to go", func() bool { return !exists(cgroup) })
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestLabelBoundaries(t *testing.T) {
	p := start(t, lab.Options{})
	outside := []string{
		"evilexample.test", "example.test", "a.b.example.test", "www.example.test.evil.test", "www.example.testx",
		`www\.example.test`, `www.example.test\000.evil.test`, `a\000b.example.test`, `a\032b.example.test`,
	}
	for _, name := range append(outside, "www.example.test") {
		p.DNS.Set(name, "203.0.113.1")
	}
	site := p.TLS(":443")
	probe := p.Probe("--allow", "*.example.test")
	lab.Equal(t, "answers in mixed case", len(ask(t, probe, "udp", island.DNSAddress, "wWw.EXAMPLE.test.", dns.TypeA).Answer), 1)
	for _, name := range outside {
		lab.Equal(t, "answers for "+name, len(ask(t, probe, "udp", island.DNSAddress, name+".", dns.TypeA).Answer), 0)
	}
	for _, name := range append(outside[:5:5], "www.example.test\x00.evil.test", "www.example.tes") {
		_, err := probe.DialTLS("203.0.113.1:443", name)
		refused(t, "the server name "+name, err)
	}
	site.WaitClosed()
	lab.Equal(t, "bytes from denied hellos", site.Bytes(), 0)
	reaches(t, probe, "tls://www.example.test:443", "tls://WWW.Example.TEST:443", "tls://www.example.test.:443")
	for _, query := range p.DNS.Queries() {
		lab.Equal(t, "a name asked upstream", query.Name, "www.example.test")
	}
}

func TestNamesThatResolveInwards(t *testing.T) {
	p := start(t, withTemplate(`egress: {inside: {to: ["tcp://*.test:7"], allow_private: true}}`))
	private, host := echoAt(p, "private.test", "10.9.0.1"), p.Serve(p.Host, ":7", lab.Echo)
	var inward []string
	for name, address := range map[string]string{
		"loopback.test": "127.0.0.1", "loopback6.test": "::1", "mapped.test": "::ffff:127.0.0.1",
		"own.test": island.HostIPv4, "own6.test": island.HostIPv6,
	} {
		p.DNS.Set(name, address)
		inward = append(inward, "tcp://"+name+":7", "tcp://"+net.JoinHostPort(address, "7"))
	}

	plain := p.Probe("--allow", "tcp://*.test:7")
	cannotReach(t, plain, append(inward, "tcp://private.test:7", "tcp://10.9.0.1:7")...)
	p.WaitEvent(plain.ID, "private.test", event.PrivateAddress)
	exits(t, plain.Exit(), 0, "allow_private")

	permitted := p.Probe("--template", "job")
	cannotReach(t, permitted, inward...)
	p.WaitEvent(permitted.ID, "loopback.test", event.ForbiddenAddress)
	p.WaitEvent(permitted.ID, "own6.test", event.ForbiddenAddress)
	reaches(t, permitted, "tcp://private.test:7")
	arrivals(t, private, 1)

	reaches(t, p.Program(lab.ProbePath).Probe(), "tcp://own.test:7")
	arrivals(t, host, 1)
}

func TestRelayOnAUnixSocketIsUnreachable(t *testing.T) {
	p := start(t, withTemplate("sockets: [/run/declared.sock]"))
	relay := p.Program("sh", "-c", "umask 0; exec "+lab.ProbePath).Probe()
	var sockets []string
	for _, path := range []string{"/run/relay.sock", "/home/alice/relay.sock", p.Work + "/relay.sock", p.Dir + "/relay.sock", "@relay"} {
		lab.Check(t, relay.Listen("unix", path))
		sockets = append(sockets, "unix://"+path)
	}
	lab.Check(t, relay.Listen("unix", "/run/declared.sock"))
	reaches(t, p.Program(lab.ProbePath).As(lab.Alice).Probe(), sockets...)

	cannotReach(t, p.Probe("--user", lab.Alice.Name), sockets...)
	if !lab.HasPathSockets() {
		exits(t, p.Run("run", "--template", "job", "--", "true"), 125, "Landlock ABI")
		return
	}
	probe := p.Probe("--template", "job", "--user", lab.Alice.Name)
	cannotReach(t, probe, sockets...)
	reaches(t, probe, "unix:///run/declared.sock")
}

func TestOneTasksLookupGivesAnotherNothing(t *testing.T) {
	p := start(t, withTemplate(ratchetTemplate))
	kept, _ := twoEchoes(p)
	first, second := p.Probe("--template", "job"), p.Probe("--template", "job")
	lookup(t, first, "kept.test")
	cannotReach(t, second, "tcp://"+kept.Address)
	reaches(t, first, "tcp://"+kept.Address)

	exits(t, first.Exit(), 0)
	cannotReach(t, p.Probe("--template", "job"), "tcp://"+kept.Address)
	reaches(t, second, keptEcho)
	arrivals(t, kept, 2)
}

func TestDenyAndQuiet(t *testing.T) {
	p := start(t, withTemplate(`
egress: {vendor: {to: ["tcp://**.vendor.test:7", "tcp://198.51.100.0/24:7"]}}
deny: ["tcp://admin.vendor.test:7", "tcp://198.51.100.9:7"]
quiet: ["telemetry.test"]
`))
	server := p.TCP(":7")
	p.DNS.Set("api.vendor.test", "203.0.113.1")
	p.DNS.Set("admin.vendor.test", "203.0.113.2")
	p.DNS.Set("detour.vendor.test", "198.51.100.9")
	p.DNS.Set("telemetry.test", "203.0.113.3")
	probe := p.Probe("--template", "job")
	cannotReach(t, probe, "tcp://admin.vendor.test:7", "tcp://198.51.100.9:7", "tcp://detour.vendor.test:7", "tcp://telemetry.test:7")
	reaches(t, probe, "tcp://api.vendor.test:7", "tcp://198.51.100.8:7")
	arrivals(t, server, 2)
	neverAsked(t, p, "admin")
	neverAsked(t, p, "telemetry")
	p.WaitEvent(probe.ID, "admin.vendor.test", event.DenyRule)
	p.WaitEvent(probe.ID, "tcp://198.51.100.9:7", event.DenyRule)
	p.WaitEvent(probe.ID, "telemetry.test", event.Quiet)
	lab.Lacks(t, probe.Exit().Stderr, "telemetry.test", "--allow")
}
