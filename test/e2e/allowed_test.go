package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

// publicAddresses returns distinct addresses of the world: 500 of IPv4 first,
// then IPv6.
func publicAddresses(count int) (addresses []string) {
	for i := range count {
		if i < 500 {
			addresses = append(addresses, fmt.Sprint([]string{"203.0.113.", "198.51.100."}[i/250], 1+i%250))
		} else {
			addresses = append(addresses, fmt.Sprintf("2001:db8:1::%x", i))
		}
	}
	return addresses
}

func records(t *testing.T, lines ...string) (parsed []dns.RR) {
	t.Helper()
	for _, line := range lines {
		record, err := dns.NewRR(line)
		lab.Check(t, err)
		parsed = append(parsed, record)
	}
	return parsed
}

func noDenials(t *testing.T, p *lab.Papd) {
	t.Helper()
	if denials := p.Metric("papd_egress_denied_total"); denials != 0 {
		t.Errorf("%v denials:\n%s", denials, p.Must("log", "--denied"))
	}
}

func TestEverySpellingOfADestinationWorks(t *testing.T) {
	p := start(t, lab.Options{})
	p.DNS.Set("a.test", "203.0.113.1")
	p.DNS.Set("eu-api.deep.a.test", "203.0.113.1")
	p.DNS.Set("xn--bcher-kva.test", "203.0.113.1")
	p.DNS.Set("six.test", "2001:db8:1::6")
	p.TLS(":443")
	p.TLS(":8443")
	p.TCP(":5432")
	p.UDP("203.0.113.1:123")
	p.UDP("[2001:db8:1::6]:123")
	for allow, destination := range map[string]string{
		"a.test":                      "tls://a.test:443",
		"A.Test.:443":                 "tls://a.test:443",
		"https://a.test/":             "tls://a.test:443",
		"bücher.test":                 "tls://xn--bcher-kva.test:443",
		"*.deep.a.test":               "tls://eu-api.deep.a.test:443",
		"**.a.test":                   "tls://eu-api.deep.a.test:443",
		"*-api.deep.a.test":           "tls://eu-api.deep.a.test:443",
		"tls://six.test:8443":         "tls://six.test:8443",
		"tcp://a.test:5432":           "tcp://a.test:5432",
		"tcp://10.9.0.0/16:5000-5999": "tcp://10.9.4.4:5432",
		"tcp://[2001:db8:1::6]:5432":  "tcp://[2001:db8:1::6]:5432",
		"udp://203.0.113.1:123":       "udp://203.0.113.1:123",
		"udp://six.test:123":          "udp://six.test:123",
	} {
		probe := p.Probe("--allow", allow)
		reaches(t, probe, destination)
		exits(t, probe.Exit(), 0)
	}
	noDenials(t, p)
}

func TestNameRotatesDuringADownload(t *testing.T) {
	p := start(t, lab.Options{})
	addresses := publicAddresses(500)
	chunk, chunks := strings.Repeat("x", 4096), make(chan string, len(addresses))
	web := p.HTTPS(":443", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for chunk := range chunks {
			_, _ = io.WriteString(w, chunk)
		}
	}))
	p.DNS.SetTTL("cdn.test", 1, addresses[0])
	probe := p.Probe("--allow", "cdn.test")
	download := make(chan string, 1)
	go func() {
		page, _ := probe.Get("https://cdn.test/")
		download <- page
	}()
	lab.Eventually(t, "the download to start", func() bool { return len(web.Requests()) == 1 })

	connect := func(address string) {
		conn, err := probe.DialTLS(address+":443", "cdn.test")
		lab.Check(t, err)
		lab.Check(t, conn.Close())
	}
	for generation := range slices.Chunk(addresses, 100) {
		p.DNS.SetTTL("cdn.test", 1, generation...)
		lab.Eventually(t, "new addresses", func() bool { return slices.Contains(lookup(t, probe, "cdn.test"), generation[1]) })
		for _, address := range generation {
			connect(address)
			chunks <- chunk
		}
	}
	connect(addresses[0]) // as a client does that caches for ever
	close(chunks)
	lab.Equal(t, "bytes downloaded", len(<-download), len(addresses)*len(chunk))
	noDenials(t, p)
}

func TestConnectRightAfterResolving(t *testing.T) {
	p := start(t, lab.Options{})
	server := p.TCP(":7")
	probe := p.Probe("--allow", "tcp://*.fresh.test:7")
	for i, address := range publicAddresses(1000) {
		name := fmt.Sprintf("n%d.fresh.test", i)
		p.DNS.Set(name, address)
		conn, err := probe.Dial("tcp", name+":7")
		lab.Check(t, err)
		lab.Check(t, conn.Close())
	}
	arrivals(t, server, 1000)
	noDenials(t, p)

	var netstat []byte
	lab.Check(t, p.Host.Do(func() (err error) {
		netstat, err = os.ReadFile("/proc/thread-self/net/netstat")
		return err
	}))
	lines := strings.Split(string(netstat), "\n") // names, then values
	lab.Equal(t, "SYNs sent again", strings.Fields(lines[1])[slices.Index(strings.Fields(lines[0]), "TCPSynRetrans")], "0")
}

func TestAnswerTooLargeForUDP(t *testing.T) {
	p := start(t, lab.Options{})
	addresses := publicAddresses(300)
	p.DNS.Set("large.test", addresses...)
	p.TCP(":7")
	probe := p.Probe("--allow", "tcp://large.test:7")
	sameSet(t, "addresses", lookup(t, probe, "large.test"), addresses...)
	reaches(t, probe, "tcp://"+addresses[0]+":7", "tcp://"+addresses[299]+":7")
}

func TestAliasChainOpensOnlyItsEnd(t *testing.T) {
	p := start(t, lab.Options{})
	p.DNS.SetRecords("www.test", records(t, "www.test. CNAME one.cdn.test.", "stray.test. A 203.0.113.66")...)
	p.DNS.SetRecords("one.cdn.test", records(t, "one.cdn.test. CNAME two.cdn.test.")...)
	p.DNS.SetRecords("two.cdn.test", records(t, "two.cdn.test. CNAME three.cdn.test.")...)
	p.DNS.Set("three.cdn.test", "203.0.113.1")
	site, stray := p.TLS("203.0.113.1:443"), p.TLS("203.0.113.66:443")

	probe := p.Probe("--allow", "www.test")
	sameSet(t, "addresses", lookup(t, probe, "www.test"), "203.0.113.1")
	_, err := probe.DialTLS(stray.Address, "www.test")
	refused(t, "the address in an unrelated record", err)
	_, err = probe.DialTLS(site.Address, "three.cdn.test")
	refused(t, "the alias's target as a server name", err)
	reaches(t, probe, "tls://www.test:443")
	arrivals(t, stray, 0)
	sameSet(t, "server names", site.Names(), "www.test")
}

// searchDomains is the resolver of a Kubernetes pod.
var searchDomains = map[string]string{
	"resolv.conf": "nameserver 198.51.100.53\nsearch ns.svc.cluster.test svc.cluster.test cluster.test\noptions ndots:5 timeout:30\n",
}

func TestSearchDomains(t *testing.T) {
	p := start(t, lab.Options{Etc: searchDomains})
	echoAt(p, "api.vendor.test", "203.0.113.1")
	echoAt(p, "ledger.svc.cluster.test", "203.0.113.2")
	probe := p.Probe("--allow", "tcp://api.vendor.test:7", "--allow", "tcp://ledger.svc.cluster.test:7")
	reaches(t, probe, "tcp://api.vendor.test:7")
	neverAsked(t, p, "cluster.test")
	reaches(t, probe, "tcp://ledger:7")
	lab.Lacks(t, probe.Exit().Stderr, "api.vendor.test.")
}

// localStub is the resolver of a host with systemd-resolved.
var localStub = map[string]string{"resolv.conf": "nameserver 127.0.0.53\noptions edns0 trust-ad timeout:30\nsearch .\n"}

func TestHostResolvesThroughALocalStub(t *testing.T) {
	p := start(t, lab.Options{Etc: localStub, HostResolver: true})
	stub := p.NameServer(p.Host, "127.0.0.53:53")
	stub.Set("a.test", "203.0.113.1")
	stub.Set("unlisted.test", "203.0.113.1")
	server := p.TCP(":7")
	probe := p.Probe("--allow", "tcp://a.test:7")
	cannotReach(t, probe, "tcp://unlisted.test:7")
	reaches(t, probe, "tcp://a.test:7")
	arrivals(t, server, 1)
	lab.Equal(t, "the stub was asked for the unlisted name", stub.Asked("unlisted.test"), false)
}

var namesInHosts = map[string]string{"hosts": "127.0.0.1 localhost\n203.0.113.1 pinned.test\n203.0.113.2 other.test\n"}

func TestNameInEtcHosts(t *testing.T) {
	p := start(t, lab.Options{Etc: namesInHosts})
	server := p.TLS(":443")
	probe := p.Probe("--allow", "pinned.test")
	cannotReach(t, probe, "tls://other.test:443")
	reaches(t, probe, "tls://pinned.test:443")
	arrivals(t, server, 1)
}

func TestServerThatSpeaksFirst(t *testing.T) {
	p := start(t, lab.Options{})
	p.DNS.Set("mail.test", "203.0.113.1")
	p.Serve(p.World, ":25", func(conn net.Conn) { _, _ = io.WriteString(conn, "220 ready\r\n") })
	conn, err := p.Probe("--allow", "tcp://mail.test:25").Open("tcp://mail.test:25")
	lab.Check(t, err)
	banner, err := io.ReadAll(conn)
	lab.Check(t, err)
	lab.Equal(t, "banner", string(banner), "220 ready\r\n")
}

func TestOwnServersOnLoopback(t *testing.T) {
	p := start(t, lab.Options{})
	probe := p.Probe()
	client, err := probe.Spawn(lab.ProbePath)
	lab.Check(t, err)
	for _, network := range []string{"tcp", "udp"} {
		for _, c := range []struct{ listen, dial string }{
			{"127.0.0.1:3000", "127.0.0.1:3000"},
			{"[::1]:3001", "[::1]:3001"},
			{":3002", "localhost:3002"},
			{":3003", "127.0.0.1:3003"},
		} {
			lab.Check(t, probe.Listen(network, c.listen))
			reaches(t, client, network+"://"+c.dial)
		}
	}
	noDenials(t, p)
}

func TestRedirectToAnUnlistedHost(t *testing.T) {
	p := start(t, lab.Options{})
	p.DNS.Set("a.test", "203.0.113.1")
	p.DNS.Set("cdn.test", "203.0.113.2")
	first := p.HTTPS("203.0.113.1:443", http.RedirectHandler("https://cdn.test/file", http.StatusFound))
	second := p.HTTPS("203.0.113.2:443", nil)

	probe := p.Probe("--allow", "a.test")
	_, err := probe.Get("https://a.test/file")
	refused(t, "the redirect", err)
	sameSet(t, "requests", first.Requests(), "a.test/file")
	arrivals(t, second, 0)
	exits(t, probe.Exit(), 0, "--allow cdn.test")
	p.WaitEvent(probe.ID, "cdn.test", event.Unlisted)

	page, err := p.Probe("--allow", "a.test", "--allow", "cdn.test").Get("https://a.test/file")
	lab.Check(t, err)
	lab.Equal(t, "the page, with the line added", page, "hello from cdn.test\n")
}
