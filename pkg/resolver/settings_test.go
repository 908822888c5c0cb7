package resolver

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

func TestHostsFileWinsAndIsReadAgain(t *testing.T) {
	up := startUpstream(t, func(_ string, reply *dns.Msg) {
		reply.Rcode, reply.Ns = dns.RcodeNameError, records("ok.test. 300 SOA ns. mail. 1 1 1 1 300")
	})
	r := newResolver(t, up.addr)
	e := serve(t, r, &fakeTask{})
	e.expect("udp", "listed.ok.test", dns.TypeA, "NOERROR 198.51.100.9")
	e.expect("udp", "listed.ok.test", dns.TypeAAAA, "NOERROR")
	if len(up.queries()) != 0 {
		t.Error("a name in the hosts file went upstream")
	}
	e.expect("udp", "new.ok.test", dns.TypeA, "NXDOMAIN")
	writeFile(t, r.hostsPath, "\ufeff198.51.100.3\tother NEW.ok.test. evil.test # old.ok.test\r\n\r\nbad line\r\n2001:db8::3 new.ok.test\r\n198.51.100.3 new.ok.test")
	e.expect("udp", "new.ok.test", dns.TypeA, "NOERROR 198.51.100.3")
	e.expect("udp", "new.ok.test", dns.TypeAAAA, "NOERROR 2001:db8::3")
	e.expect("udp", "old.ok.test", dns.TypeA, "NXDOMAIN")
	e.expect("udp", "evil.test", dns.TypeA, "NXDOMAIN")

	check(t, os.Remove(r.hostsPath))
	c := e.dial("udp")
	eventually(t, "the name is gone with the file", func() bool {
		return summary(exchange(t, c, queryFor("new.ok.test", dns.TypeA))) == "NXDOMAIN"
	})
}

func TestResolvConfIsReadAgain(t *testing.T) {
	r := newResolver(t) // and never asked for a name
	if got := r.SearchDomains(); !slices.Equal(got, []string{"corp.test", "lab.test"}) {
		t.Errorf("search domains are %q", got)
	}
	old := r.current.Load()
	writeFile(t, r.resolvPath, "\ufeffNameserver 198.51.100.53 # ours\r\n;nameserver 203.0.113.1\r\nnameserver bad\r\n"+
		"nameserver 2001:db8::53\r\nsearch a.test\r\ndomain B.test\r\n")
	eventually(t, "the change is seen", func() bool { return slices.Equal(r.SearchDomains(), []string{"b.test"}) })
	s := r.current.Load()
	if got := fmt.Sprint(s.upstreams); got != "[198.51.100.53:53 [2001:db8::53]:53]" || s.cache == old.cache {
		t.Errorf("upstreams are %s; old answers kept: %t", got, s.cache == old.cache)
	}
}

func TestBadConfig(t *testing.T) {
	dir := t.TempDir()
	for want, c := range map[string]Config{
		"dns.test:53": {Upstreams: []string{"dns.test:53"}},
		"[::1]:0":     {Upstreams: []string{"[::1]:0"}},
		dir:           {ResolvConf: os.DevNull, Hosts: dir},
	} {
		if _, err := New(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want an error that names %s", c, err, want)
		}
	}
}

func FuzzFiles(f *testing.F) {
	f.Add("nameserver ::1\nsearch a.test .\n")
	f.Add("::ffff:198.51.100.1 a.test\nfe80::1%lo a.test")
	f.Fuzz(func(t *testing.T, text string) {
		if servers, _ := parseResolvConf(text); len(servers) == 0 {
			t.Error("no server")
		}
		for q, addrs := range parseHosts(text) {
			for _, addr := range addrs {
				if addr.Is4() != (q.qtype == dns.TypeA) || addr.Is4In6() || addr.Zone() != "" {
					t.Errorf("%v has %s", q, addr)
				}
			}
		}
	})
}
