package island_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"

	"github.com/papd/papd/pkg/island"
	"github.com/papd/papd/test/lab"
)

func TestWorldAnswersForItsPrefixes(t *testing.T) {
	n := lab.NewNetwork(t)
	for _, host := range []string{"198.51.100.1", "203.0.113.254", "10.9.200.3", "2001:db8:1:ffff::9"} {
		server := n.TCP(net.JoinHostPort(host, "7"))
		conn, err := n.Host.DialContext(t.Context(), "tcp", server.Address)
		lab.Check(t, err)
		server.WaitConns(1)
		lab.Check(t, conn.Close())
	}
}

func TestWorldHasNoWayOut(t *testing.T) {
	n := lab.NewNetwork(t)
	// Connecting a UDP socket finds a route and sends nothing.
	for _, address := range []string{"198.19.0.1:9", "[2001:db8:3::1]:9"} {
		if _, err := n.World.DialContext(t.Context(), "udp", address); !errors.Is(err, syscall.ENETUNREACH) {
			t.Errorf("a route to %s: got %v, want none", address, err)
		}
	}
}

func TestStartRunsInsideAndLeavesTheCallerOutside(t *testing.T) {
	n := lab.NewNetwork(t)
	before, err := os.Readlink("/proc/thread-self/ns/net")
	lab.Check(t, err)
	var out strings.Builder
	cmd := exec.Command("cat", "/proc/self/net/dev")
	cmd.Stdout = &out
	lab.Check(t, n.Host.Start(cmd))
	lab.Check(t, cmd.Wait())
	if !strings.Contains(out.String(), island.Link) {
		t.Errorf("the command saw these links:\n%s", &out)
	}
	if after, _ := os.Readlink("/proc/thread-self/ns/net"); after != before {
		t.Errorf("the caller moved from %s to %s", before, after)
	}
}

func TestClosedIslandRunsNothing(t *testing.T) {
	i, err := island.New()
	lab.Check(t, err)
	i.Close()
	if i.Host.Do(func() error { t.Error("the function ran"); return nil }) == nil {
		t.Error("Do succeeded")
	}
}

func TestDNS(t *testing.T) {
	n := lab.NewNetwork(t)
	alias, err := dns.NewRR("www.test. CNAME a.test.")
	lab.Check(t, err)
	n.DNS.SetRecords("www.test", alias)
	n.DNS.Set("a.test", "203.0.113.1", "2001:db8:1::1")
	var many []string
	for i := range 100 {
		many = append(many, fmt.Sprint("203.0.113.", i+1))
	}
	n.DNS.Set("many.test", many...)
	ask := func(network, name string) (reply *dns.Msg) {
		lab.Check(t, n.Host.Do(func() (err error) {
			client := dns.Client{Net: network, Timeout: lab.Patience}
			reply, _, err = client.Exchange(new(dns.Msg).SetQuestion(name, dns.TypeA), island.DNSAddress)
			return err
		}))
		return reply
	}
	if reply := ask("udp", "WWW.test."); len(reply.Answer) != 2 || !n.DNS.Asked("www.test") {
		t.Errorf("an alias: %v", reply)
	}
	if reply := ask("udp", "none.test."); reply.Rcode != dns.RcodeNameError {
		t.Errorf("an unknown name: %v", reply)
	}
	if !ask("udp", "many.test.").Truncated || len(ask("tcp", "many.test.").Answer) != len(many) {
		t.Error("a large answer must be cut over UDP and whole over TCP")
	}
}
