package kernel

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

const site = "198.51.100.7:443"

var siteAddress = netip.MustParseAddrPort(site)

func (b *bench) startForSite(t tester) *task {
	k := b.start(t, `egress: {a: {to: [ok.test, "**.long.test"]}}`)
	k.learn("ok.test", siteAddress.Addr())
	return k
}

func TestHelloCutAnywhere(t *testing.T) {
	b := newBench(t)
	k, server := b.startForSite(t), b.sink(t, site)
	for name, stream := range map[string][]byte{
		"ok.test":      hello(padding(2000), serverName("ok.test")),
		"ok.test.evil": hello(padding(2000), serverName("ok.test.evil")),
		"ok.tes":       hello(padding(2000), serverName("ok.tes")),
	} {
		var ways [][][]byte
		for cut := 1; cut < len(stream); cut++ {
			if cut < 100 || cut > len(stream)-30 {
				ways = append(ways, [][]byte{stream[:cut], stream[cut:]})
			}
		}
		for _, size := range []int{3, 88, 536} {
			ways = append(ways, slices.Collect(slices.Chunk(stream, size)))
		}
		for _, segments := range ways {
			arrived := server.deliver(t, k.maker, segments...)
			if whole := bytes.Equal(arrived, stream); whole != (name == "ok.test") {
				t.Fatalf("%s, cut after %d: %d of %d bytes arrived", name, len(segments[0]), len(arrived), len(stream))
			}
		}
	}
	k.wasDenied(event.ServerName, event.ServerName)
}

func TestHellos(t *testing.T) {
	b := newBench(t)
	server := b.sink(t, site)
	good, evil := hello(serverName("ok.test")), hello(serverName("evil.test"))
	change, data := record(20, []byte{1}), record(23, make([]byte, 1000))
	longest := strings.Repeat(strings.Repeat("a", 60)+".", 4) + "long.test"
	short := helloMessage(serverName("ok.test"))
	short[3]--

	for _, c := range []struct {
		name     string
		segments [][]byte // all but the last arrive
		reason   event.Reason
	}{
		{"plain", [][]byte{good}, ""},
		{"capitals and a final dot", [][]byte{hello(serverName("OK.Test."))}, ""},
		{"the longest name", [][]byte{hello(serverName(longest))}, ""},
		{"the longest name and a dot", [][]byte{hello(serverName(longest + "."))}, ""},
		{"in many records", [][]byte{records(helloMessage(padding(500), serverName("ok.test")), 7)}, ""},
		{"of 30 kB", [][]byte{hello(padding(30000), serverName("ok.test"))}, ""},
		{"then the same again", [][]byte{good, change, good}, ""},
		{"then much data", append([][]byte{good, change}, slices.Repeat([][]byte{data}, 300)...), ""},
		{"then many small records", [][]byte{good, bytes.Repeat(record(23, []byte{1}), 5000)}, ""},
		{"then an encrypted message that starts like a hello", [][]byte{good, change, record(22, bytes.Repeat([]byte{1}, 40)), data}, ""},

		{"another name", [][]byte{evil}, event.ServerName},
		{"a name that was never resolved", [][]byte{hello(serverName("x.long.test"))}, event.ServerName},
		{"a zero byte after the name", [][]byte{hello(serverName("ok.test\x00"))}, event.ServerName},
		{"two final dots", [][]byte{hello(serverName("ok.test.."))}, event.ServerName},
		{"more after the longest name", [][]byte{hello(serverName(longest + "x"))}, event.ServerName},
		{"far more after the longest name", [][]byte{hello(serverName(longest + ".evil.test"))}, event.ServerName},
		{"another name in many records", [][]byte{records(helloMessage(serverName("evil.test")), 3)}, event.ServerName},
		{"no name", [][]byte{hello(padding(10))}, event.NoServerName},
		{"no extensions", [][]byte{hello()}, event.NoServerName},
		{"ECH before the name", [][]byte{hello(ech(), serverName("ok.test"))}, event.ECH},
		{"ECH after the name", [][]byte{hello(serverName("ok.test"), ech())}, event.ECH},
		{"two names in the list", [][]byte{hello(serverName("ok.test", "evil.test"))}, event.BadHello},
		{"two lists", [][]byte{hello(serverName("ok.test"), serverName("evil.test"))}, event.BadHello},
		{"lengths that disagree", [][]byte{record(22, short)}, event.BadHello},
		{"too long", [][]byte{hello(padding(40000), serverName("ok.test"))}, event.BadHello},
		{"too intricate", [][]byte{hello(bytes.Repeat(padding(0), 300), serverName("ok.test"))}, event.BadHello},
		{"HTTP", [][]byte{[]byte("GET / HTTP/1.1\r\nHost: ok.test\r\n\r\n")}, event.BadHello},
		{"an alert first", [][]byte{slices.Concat(record(21, []byte{1, 90}), evil)}, event.BadHello},
		{"then another name", [][]byte{good, evil}, event.ServerName},
		{"then a shorter name", [][]byte{good, hello(serverName("ok.tes"))}, event.ServerName},
		{"then another name, after early data", [][]byte{good, change, data, evil}, event.ServerName},
		{"then another name, in the same record", [][]byte{record(22, slices.Concat(helloMessage(serverName("ok.test")), helloMessage(serverName("evil.test"))))}, event.ServerName},
		{"then no name", [][]byte{good, change, hello()}, event.NoServerName},
		{"then ECH", [][]byte{good, change, hello(serverName("ok.test"), ech())}, event.ECH},
	} {
		t.Run(c.name, func(t *testing.T) {
			k := b.startForSite(t)
			k.learn(longest, siteAddress.Addr())
			arrived := server.deliver(t, k.maker, c.segments...)
			if c.reason == "" {
				equal(t, "all arrived", bytes.Equal(arrived, slices.Concat(c.segments...)), true)
				k.wasDenied()
				return
			}
			if allowed := len(slices.Concat(c.segments[:len(c.segments)-1]...)); len(arrived) > allowed {
				t.Fatalf("%d bytes arrived, and only %d may", len(arrived), allowed)
			}
			k.wasDenied(c.reason)
		})
	}
}

func TestUnfinishedHelloIsLogged(t *testing.T) {
	b := newBench(t)
	k := b.startForSite(t)
	b.sink(t, site).deliver(t, k.maker, hello(padding(100), serverName("ok.test"))[:120])
	b.WaitEvent(k.id, "tls://ok.test:443", event.BadHello)
}

// The receiver drops an urgent byte, and so would read another name.
func TestUrgentByteInHello(t *testing.T) {
	b := newBench(t)
	k, server := b.startForSite(t), b.sink(t, site)
	stream := hello(serverName("ok.test"))
	equal(t, "the twin", len(server.deliver(t, k.maker, stream[:50], stream[50:])), len(stream))

	s := k.must(k.dial(unix.SOCK_STREAM, siteAddress))
	arrived := server.take()
	check(t, s.send(stream[:50], unix.MSG_OOB, nil))
	_ = s.send(stream[50:], 0, nil)
	equal(t, "bytes that arrived", len(<-arrived), 0)
	k.wasDenied(event.BadHello)
}

// sendfile leaves the bytes in the task's hands until they are acknowledged.
func TestRetransmittedHelloIsCheckedAgain(t *testing.T) {
	b := newBench(t)
	server := b.sink(t, site)
	for _, second := range []string{"ok.test", "no.test"} {
		k := b.startForSite(t)
		s := k.must(k.dial(unix.SOCK_STREAM, siteAddress))
		conn, err := server.listener.AcceptTCP()
		check(t, err)
		raw, err := conn.SyscallConn()
		check(t, err)
		dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
		check(t, raw.Control(func(fd uintptr) {
			check(t, unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll))
		}))

		file, err := unix.MemfdCreate("hello", unix.MFD_CLOEXEC)
		check(t, err)
		size, err := unix.Pwrite(file, hello(serverName("ok.test")), 0)
		check(t, err)
		_, sendErr := unix.Sendfile(int(s), file, nil, size)
		_, writeErr := unix.Pwrite(file, hello(serverName(second)), 0)
		check(t, errors.Join(sendErr, writeErr, unix.Close(file), unix.Shutdown(int(s), unix.SHUT_WR)))
		check(t, raw.Control(func(fd uintptr) { check(t, socket(fd).set(unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0)) }))

		arrived, _ := io.ReadAll(conn)
		check(t, conn.Close())
		if second == "ok.test" {
			equal(t, "the server's name", parsedHello(arrived).ServerName, second)
			k.wasDenied()
		} else {
			equal(t, "bytes that arrived", len(arrived), 0)
			k.wasDenied(event.BadHello)
		}
	}
}

func TestRealHandshakes(t *testing.T) {
	b := newBench(t)
	k := b.startForSite(t)
	// Clients send no key share for this curve until they are asked.
	config := &tls.Config{GetCertificate: b.CA.Certify, CurvePreferences: []tls.CurveID{tls.CurveP384, tls.CurveP256}}
	b.Serve(b.World, site, func(conn net.Conn) { lab.Echo(tls.Server(conn, config)) })

	for version, count := range map[uint16]int{tls.VersionTLS12: rounds(1000), tls.VersionTLS13: 3} {
		client := &tls.Config{
			ServerName: "ok.test", RootCAs: b.CA.Pool(), MaxVersion: version, ClientSessionCache: tls.NewLRUClientSessionCache(1),
			// Under this cipher a resumed session's first message looks random.
			CipherSuites: []uint16{tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256},
		}
		for i := range count {
			s, err := k.dial(unix.SOCK_STREAM, siteAddress)
			check(t, err)
			plain, err := s.conn()
			check(t, err)
			conn := tls.Client(plain, client)
			check(t, lab.RoundTrip(conn, "hello"))
			equal(t, "resumed", conn.ConnectionState().DidResume, i > 0)
			equal(t, "a second hello", conn.ConnectionState().HelloRetryRequest, version == tls.VersionTLS13)
			check(t, conn.Close())
		}
	}
	k.wasDenied()
}

// rounds shortens a long loop for an emulated machine.
func rounds(full int) int {
	if testing.Short() {
		return max(full/50, 8)
	}
	return full
}

// Go's own server is the judge of what a stream says.
func FuzzHello(f *testing.F) {
	b := newBench(f)
	k, server := b.startForSite(f), b.sink(f, site)
	good := hello(serverName("ok.test"))
	for _, seed := range [][]byte{
		good, hello(serverName("evil.test")), hello(padding(300), serverName("ok.test"), ech()), hello(),
		records(helloMessage(serverName("ok.test"), padding(9)), 11), slices.Concat(good, record(20, []byte{1}), good),
	} {
		f.Add(seed, uint16(0))
		f.Add(seed, uint16(60))
	}
	f.Fuzz(func(t *testing.T, stream []byte, cut uint16) {
		at := min(int(cut), len(stream))
		arrived := server.deliver(t, k.maker, stream[:at], stream[at:])
		equal(t, "what arrived was sent", bytes.HasPrefix(stream, arrived), true)

		allowed := func(info *tls.ClientHelloInfo) bool {
			return strings.ToLower(info.ServerName) == "ok.test" && !slices.Contains(info.Extensions, 0xfe0d) && !slices.Contains(info.Extensions, 0xffce)
		}
		if info := parsedHello(arrived); info != nil && !allowed(info) {
			t.Fatalf("the server got a hello for %q with extensions %v", info.ServerName, info.Extensions)
		}
		// An ordinary hello: one record, and nothing after its message.
		ordinary := len(stream) > 9 && len(stream) < 700 && bytes.Equal(stream, record(22, append([]byte{1}, vector(3, stream[9:])...)))
		if info := parsedHello(stream); ordinary && info != nil && allowed(info) && bytes.Contains(stream, serverName(info.ServerName)) {
			equal(t, "bytes of an allowed hello that arrived", len(arrived), len(stream))
		}
	})
}
