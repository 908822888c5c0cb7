package bench

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/test/lab"
)

// Each peer ends TLS with an ECDSA CA, verifies the site, applies the same rule, and logs each request.
const (
	requestsTemplate = `egress: {site: {to: site.test, methods: GET, paths: /allowed/**}}`
	secretTemplate   = `egress: {site: {to: site.test, methods: GET, paths: /allowed/**, credential: key}}`
	squidBumping     = `
http_port 127.0.0.1:3128 ssl-bump generate-host-certificates=on tls-cert=/home/bob/ca.pem tls-key=/home/bob/ca.key
sslcrtd_program /usr/lib/squid/security_file_certgen
ssl_bump bump all
tls_outgoing_options cafile=/home/ca.pem
dns_nameservers 198.51.100.53
acl site dstdomain site.test
acl reading method GET
acl allowed urlpath_regex ^/allowed/
http_access allow CONNECT site
http_access allow site reading allowed
http_access deny all
access_log stdio:/home/bob/access.log
cache_log /dev/null
cache deny all
pid_filename none
pinger_enable off
netdb_filename none
visible_hostname squid.test
`
)

// serveSized answers /allowed/N with N bytes.
func serveSized(b *testing.B, p *lab.Papd) {
	listener, err := p.World.Listen(":443")
	lab.Check(b, err)
	b.Cleanup(func() { _ = listener.Close() })
	block := []byte(strings.Repeat("0123456789abcdef", 4<<10))
	server := &http.Server{
		TLSConfig: &tls.Config{GetCertificate: p.CA.Certify}, ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			size := strings.TrimPrefix(r.URL.Path, "/allowed/")
			w.Header()["Content-Length"], w.Header()["Content-Type"] = []string{size}, []string{"text/plain"}
			for left, _ := strconv.Atoi(size); left > 0; left -= len(block) {
				_, _ = w.Write(block[:min(left, len(block))])
			}
		}),
	}
	go func() { _ = server.ServeTLS(listener, "", "") }()
}

func BenchmarkRequests(b *testing.B) {
	m := lab.NewNetwork(b).NewMachine(nil)
	m.WriteFile(lab.Root, "/home/key", "sk-0123456789abcdefghijklmnopqrstuvwxyz")
	p := m.NewPapd(lab.Options{
		Templates: map[string]string{"rule": requestsTemplate, "secret": secretTemplate},
		Config:    "trust_roots: /home/ca.pem\ncredentials: {key: {file: /home/key, to: site.test}}",
	})
	p.Start()
	serveSized(b, p)
	p.DNS.SetTTL("site.test", 3600, site.String())
	lab.Setting(b, p.Host, "ipv4/tcp_max_tw_buckets", "0")
	lab.Setting(b, p.World, "ipv4/tcp_max_tw_buckets", "0")
	p.WriteFile(lab.Bob, "/home/bob/squid.conf", squidBumping)
	p.Program("sh", "-ec", `cd; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=peer -keyout ca.key -out ca.pem`).As(lab.Bob).Must()
	squid := p.Squid("/home/bob/squid.conf").Start()
	squid.WaitOutput("Accepting SSL bumped")
	p.Program("mitmdump", "--listen-host", "127.0.0.1", "-p", "8080", "--set", "ssl_verify_upstream_trusted_ca=/home/ca.pem",
		"--set", "block_list=/!(~d site.test & ~m GET & ~u allowed)/403").As(lab.Bob).With("PYTHONUNBUFFERED=1").Start().WaitOutput("listening")

	free, rule, secret := bare(b, p), confined(b, p, "rule"), confined(b, p, "secret")
	through := func(port uint16, j job) job {
		j.To = netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port)
		return j
	}
	all := func(title string, j job) {
		own, peer := rule.rival("papd", j), free.rival("Squid", through(3128, j))
		compare(b, title, 20, own, secret.rival("papd, adding a credential", j), peer, free.rival("no proxy", j))
		compare(b, "the proxy's own processor time for those", 20,
			busy(b, own, append(p.Harnesses(""), p.Daemon.Process.Pid)...), busy(b, peer, squid.Process.Pid))
		if j.Calls > 1 {
			compare(b, "against a slower peer", 3, own, free.rival("mitmproxy", through(8080, j)))
		}
	}
	small := []string{"1024"}
	all("1,024 requests for 1 KiB from 16 callers, on kept-alive connections", job{Kind: "get", Callers: 16, Calls: 64, Args: small})
	all("256 of them, each on a new connection", job{Kind: "get anew", Callers: 16, Calls: 16, Args: small})
	all("100 from one caller, kept alive", job{Kind: "get", Callers: 1, Calls: 100, Args: small})
	all("a download of 64 MiB", job{Kind: "get", Callers: 1, Calls: 1, Args: []string{fmt.Sprint(bulkBytes)}})
	if lost := p.Metric("papd_events_lost_total"); lost > 0 || p.Metric("papd_egress_requests_total") == 0 {
		b.Fatalf("the requests were not all logged: %v lost", lost)
	}
}

// busy makes a rival give the processor time of some processes, with the logging that follows.
func busy(b *testing.B, r rival, pids ...int) rival {
	used := func() (total time.Duration) {
		for _, pid := range pids {
			var clock unix.Timespec
			lab.Check(b, unix.ClockGettime(int32(^pid<<3|2), &clock)) // as clock_getcpuclockid has it
			total += time.Duration(clock.Nano())
		}
		return total
	}
	return rival{r.name, func() time.Duration {
		before := used()
		r.round()
		time.Sleep(50 * time.Millisecond)
		return used() - before
	}}
}

func BenchmarkLongDownload(b *testing.B) {
	p := lab.Start(b, lab.Options{Templates: map[string]string{"rule": requestsTemplate}, Config: "trust_roots: /home/ca.pem"})
	serveSized(b, p)
	p.DNS.Set("site.test", site.String())
	w := confined(b, p, "rule")
	fmt.Println("the harness's peak resident memory")
	for _, size := range []int{1e3, 50e6, 500e6, 5e9} {
		took := w.do(job{Kind: "get", Callers: 1, Calls: 1, Args: []string{fmt.Sprint(size)}})
		_, peak := harnessMemory(b, p)
		fmt.Printf("    after a download of %10d bytes in %8s: %.0f MB\n", size, short(took), peak)
	}
	b.ReportMetric(0, "ns/op")
}

// A webConn is a kept-alive connection to site.test.
type webConn struct {
	net.Conn
	in *bufio.Reader
}

var (
	// webConns holds each caller's connection, by the proxy that it goes through.
	webConns    sync.Map
	siteAddress = sync.OnceValues(func() ([]string, error) { return net.LookupHost("site.test") })
)

// dialSite trusts any certificate, since each rival has a CA of its own, and offers all the same key exchange.
func dialSite(proxy netip.AddrPort) (*webConn, error) {
	addresses, err := siteAddress()
	if err != nil {
		return nil, err
	}
	address := addresses[0] + ":443"
	if proxy.IsValid() {
		address = proxy.String()
	}
	conn, err := net.Dial("tcp", address)
	if err == nil && proxy.IsValid() {
		if _, err = io.WriteString(conn, "CONNECT site.test:443 HTTP/1.1\r\nHost: site.test:443\r\n\r\n"); err == nil {
			_, err = conn.Read(make([]byte, 512))
		}
	}
	if err != nil {
		return nil, err
	}
	secure := tls.Client(conn, &tls.Config{ServerName: "site.test", InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{tls.X25519}})
	return &webConn{secure, bufio.NewReader(secure)}, nil
}

func (c *webConn) get(size string) error {
	_ = c.SetDeadline(time.Now().Add(lab.Patience))
	if _, err := io.WriteString(c, "GET /allowed/"+size+" HTTP/1.1\r\nHost: site.test\r\nUser-Agent: bench\r\n\r\n"); err != nil {
		return err
	}
	response, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if n, err := io.Copy(io.Discard, response.Body); err != nil || fmt.Sprint(n) != size {
		return fmt.Errorf("%s, %d bytes: %w", response.Status, n, err)
	}
	return nil
}

func getPages(keep bool) func(*job) error {
	return func(j *job) error {
		failures := make([]error, j.Callers)
		var callers sync.WaitGroup
		for i := range j.Callers {
			callers.Go(func() {
				key := fmt.Sprint(j.To, i, keep)
				for n := 0; n < j.Calls && failures[i] == nil; n++ {
					kept, _ := webConns.Load(key)
					conn, _ := kept.(*webConn)
					if conn == nil {
						if conn, failures[i] = dialSite(j.To); conn == nil {
							return
						}
					}
					if failures[i] = conn.get(j.Args[0]); keep {
						webConns.Store(key, conn)
					} else {
						_ = conn.Close()
					}
				}
			})
		}
		callers.Wait()
		return errors.Join(failures...)
	}
}
