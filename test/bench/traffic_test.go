package bench

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/papd/papd/test/lab"
)

// The world's servers. They record nothing, so as to cost little.
const (
	answerOnce = 7001
	answerTLS  = 443
	answerEach = 7002
	takeBulk   = 7003
	giveBulk   = 7004
	unlisted   = 7099
)

var (
	site  = netip.MustParseAddr("198.51.100.7")
	site6 = netip.MustParseAddr("2001:db8:1::7")
)

func at(port uint16) netip.AddrPort { return netip.AddrPortFrom(site, port) }

func serve(b *testing.B, p *lab.Papd, port uint16, handle func(conn net.Conn, buffer []byte)) {
	listener, err := p.World.Listen(fmt.Sprint(":", port))
	lab.Check(b, err)
	b.Cleanup(func() { _ = listener.Close() })
	go func() {
		buffer := make([]byte, 128<<10) // the worker is served one connection at a time
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			handle(conn, buffer)
		}
	}()
}

func serveAll(b *testing.B, p *lab.Papd) {
	answer := func(conn net.Conn, buffer []byte) bool {
		if _, err := conn.Read(buffer); err != nil {
			return false
		}
		_, err := conn.Write([]byte("!"))
		return err == nil
	}
	for _, port := range []uint16{answerOnce, answerTLS, unlisted} {
		serve(b, p, port, func(conn net.Conn, buffer []byte) { answer(conn, buffer); _ = conn.Close() })
	}
	serve(b, p, answerEach, func(conn net.Conn, _ []byte) {
		go func() {
			for buffer := make([]byte, 64); answer(conn, buffer); {
			}
			_ = conn.Close()
		}()
	})
	serve(b, p, takeBulk, func(conn net.Conn, buffer []byte) {
		for more := answer(conn, buffer); more; {
			_, err := conn.Read(buffer)
			more = err == nil
		}
		_ = conn.Close()
	})
	serve(b, p, giveBulk, func(conn net.Conn, buffer []byte) {
		_, err := conn.Read(buffer)
		for sent := 0; sent < bulkBytes && err == nil; sent += len(buffer) {
			_, err = conn.Write(buffer)
		}
		_ = conn.Close()
	})
	datagrams, err := p.World.ListenPacket(at(answerEach).String())
	lab.Check(b, err)
	b.Cleanup(func() { _ = datagrams.Close() })
	go func() {
		for buffer := make([]byte, 64); ; {
			n, from, err := datagrams.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = datagrams.WriteTo(buffer[:n], from)
		}
	}()
}

// helloFor returns the first flight of Go's TLS client, post-quantum key and all.
func helloFor(b *testing.B, name string) []byte {
	near, far := net.Pipe()
	defer far.Close()
	go func() { _ = tls.Client(near, &tls.Config{ServerName: name}).Handshake() }()
	hello := make([]byte, 1<<14)
	n, err := far.Read(hello)
	lab.Check(b, err)
	return hello[:n]
}

// filler returns that many destinations, names and addresses by turns, to go at
// the end of a list.
func filler(count int) string {
	var list strings.Builder
	for i := range count {
		if i%2 == 0 {
			fmt.Fprintf(&list, `, "h%d.filler.test"`, i)
		} else {
			fmt.Fprintf(&list, `, "tcp://100.%d.%d.%d:%d"`, 128+i>>16, i>>8&255, i&255, 1000+i%5000)
		}
	}
	return list.String()
}

const manyRules = 100_000

func trafficTemplate(rules int) string {
	return fmt.Sprintf(`egress: {site: {to: [site.test, "tls://site.test:%d", "tls://site.test:%d",
		"tcp://%s:%d-%d", "tcp://[%s]:%[4]d", "udp://%[3]s:%[5]d"%[7]s]}}`,
		takeBulk, giveBulk, site, answerOnce, answerEach, site6, filler(rules))
}

func BenchmarkTraffic(b *testing.B) {
	p := lab.Start(b, lab.Options{Templates: map[string]string{"few": trafficTemplate(0), "many": trafficTemplate(manyRules)}})
	serveAll(b, p)
	// Closed connections would use up the ports, and the search for one swamp the rest.
	lab.Setting(b, p.Host, "ipv4/tcp_max_tw_buckets", "0")
	lab.Setting(b, p.World, "ipv4/tcp_max_tw_buckets", "0")
	p.DNS.Set("site.test", site.String())
	free, few, many := bare(b, p), confined(b, p, "few"), confined(b, p, "many")
	hello, ping := helloFor(b, "site.test"), []byte("?")
	denied := job{Kind: "call", Count: 200, To: at(unlisted), Data: ping, Failure: unix.EPERM}
	for _, w := range []*worker{few, many} {
		w.do(job{Kind: "resolve", Args: []string{"site.test"}})
		w.do(denied)
	}
	// A real server has its own processor. Left to the scheduler, a round in which
	// the two share a core differs from the next by more than papd costs.
	for _, w := range []*worker{free, few, many} {
		w.do(job{Kind: "pin"})
	}
	lab.Check(b, pin(1))
	defer func() { lab.Check(b, pin(everyCore()...)) }()
	all := func(title string, rounds int, j job) {
		compare(b, title, rounds, free.rival("no enforcement", j), few.rival("papd", j), many.rival("papd, 100,000 rules", j))
	}
	hold := func(kind string) {
		for _, w := range []*worker{free, few, many} {
			w.do(job{Kind: kind, To: at(answerEach)})
		}
	}

	all("connect and one round trip, by address", 150, job{Kind: "call", Count: 100, To: at(answerOnce), Data: ping})
	all("the same over IPv6", 150, job{Kind: "call", Count: 100, To: netip.AddrPortFrom(site6, answerOnce), Data: ping})
	all("the same with a TLS hello, by name", 150, job{Kind: "call", Count: 100, To: at(answerTLS), Data: hello})
	hold("hold")
	all("a round trip on an open connection", 150, job{Kind: "talk", Count: 300, Data: ping})
	hold("hold udp")
	all("a UDP round trip", 150, job{Kind: "talk", Count: 300, Data: ping})
	all("upload 64 MiB, by name", 100, job{Kind: "upload", To: at(takeBulk), Data: hello})
	all("download 64 MiB, by name", 100, job{Kind: "download", To: at(giveBulk), Data: hello})

	wrongName := job{Kind: "call", Count: 5, To: at(answerTLS), Data: helloFor(b, "other.test"), Failure: unix.ECONNABORTED}
	compare(b, "time to a denial", 40,
		few.rival("an allowed call", job{Kind: "call", Count: 200, To: at(answerOnce), Data: ping}),
		few.rival("a denied connect", denied), few.rival("a wrong server name", wrongName))
}

func BenchmarkLookup(b *testing.B) {
	p := lab.Start(b, lab.Options{Templates: map[string]string{"few": trafficTemplate(0), "many": trafficTemplate(manyRules)}})
	p.DNS.SetTTL("site.test", 3600, site.String())
	dnsmasq := p.Program("/usr/sbin/dnsmasq", "--keep-in-foreground", "--log-facility=-", "--conf-file=", "--pid-file=", "--user=nobody",
		"--no-hosts", "--no-resolv", "--server=198.51.100.53", "--listen-address=127.0.0.1", "--bind-interfaces").Start()
	dnsmasq.WaitOutput("using nameserver")
	query, err := new(dns.Msg).SetQuestion("site.test.", dns.TypeA).Pack()
	lab.Check(b, err)

	// A socket for each query, as a resolver library has it.
	ask := job{Kind: "ask", Count: 200, To: netip.MustParseAddrPort("127.0.0.1:53"), Data: query}
	compare(b, "a cached lookup", 150, bare(b, p).rival("dnsmasq, logging nothing", ask),
		confined(b, p, "few").rival("papd", ask), confined(b, p, "many").rival("papd, 100,000 rules", ask))
	if asked := len(p.DNS.Queries()); asked != 2 {
		b.Fatalf("the upstream was asked %d times, not once by each", asked)
	}
}
