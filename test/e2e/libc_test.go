package e2e

import (
	"testing"

	"github.com/papd/papd/test/lab"
)

// buildEcho compiles testdata/echo.c, and returns a way to run it in a task.
func buildEcho(t *testing.T, p *lab.Papd, compiler string) (works, refuses func(*lab.Probe, string)) {
	t.Helper()
	provide(t, p, "echo.c")
	p.Program(compiler, "-o", "echo", "echo.c").Must()
	works = func(probe *lab.Probe, name string) {
		t.Helper()
		lab.Equal(t, name, probe.Exec("./echo", name), lab.Result{Stdout: name})
	}
	refuses = func(probe *lab.Probe, name string) {
		t.Helper()
		fails(t, probe.Exec("./echo", name), name)
	}
	return works, refuses
}

func TestRealProgramResolvers(t *testing.T) {
	t.Parallel()
	for library, compiler := range map[string]string{"glibc": "gcc", "musl": "musl-gcc"} {
		t.Run(library+" with search domains", func(t *testing.T) {
			p := start(t, lab.Options{Etc: searchDomains})
			works, refuses := buildEcho(t, p, compiler)
			server := p.TCP(":7")
			p.DNS.Set("api.vendor.test", "203.0.113.1")
			p.DNS.Set("six.vendor.test", "2001:db8:1::6")
			p.DNS.Set("large.vendor.test", publicAddresses(200)...)
			p.DNS.Set("ledger.svc.cluster.test", "203.0.113.2")
			p.DNS.Set("unlisted.test", "203.0.113.1")
			probe := p.Probe("--allow", "tcp://*.vendor.test:7", "--allow", "tcp://ledger.svc.cluster.test:7")
			refuses(probe, "unlisted.test")
			for _, name := range []string{"api.vendor.test", "six.vendor.test", "large.vendor.test", "ledger"} {
				works(probe, name)
			}
			arrivals(t, server, 4)
			neverAsked(t, p, "unlisted")
		})
		t.Run(library+" with a local stub and a hosts file", func(t *testing.T) {
			etc := map[string]string{"resolv.conf": localStub["resolv.conf"], "hosts": namesInHosts["hosts"]}
			p := start(t, lab.Options{Etc: etc, HostResolver: true})
			works, refuses := buildEcho(t, p, compiler)
			server := p.TCP(":7")
			p.NameServer(p.Host, "127.0.0.53:53").Set("a.test", "203.0.113.3")
			probe := p.Probe("--allow", "tcp://a.test:7", "--allow", "tcp://pinned.test:7")
			refuses(probe, "other.test")
			works(probe, "a.test")
			works(probe, "pinned.test")
			arrivals(t, server, 2)
		})
	}
}

// nscd would answer in papd's place, and ask upstream for any name.
func TestRealProgramNSCD(t *testing.T) {
	p := start(t, lab.Options{})
	works, refuses := buildEcho(t, p, "gcc")
	kept, cut := twoEchoes(p)
	p.WriteFile(lab.Root, "/run/nscd/nscd.conf", "enable-cache hosts yes\npersistent hosts no\npositive-time-to-live hosts 600\n")
	nscd := p.Program("nscd", "--foreground", "--config-file", "/run/nscd/nscd.conf").Start()
	outside := p.Program(lab.ProbePath).As(lab.Alice).Probe()
	nscd.WaitUntil("answer from its cache", func() bool {
		before := len(p.DNS.Queries())
		return outside.Exec("./echo", "kept.test").Status == 0 && len(p.DNS.Queries()) == before
	})
	warmUp := len(kept.Conns())

	probe := p.Probe("--allow", keptEcho)
	refuses(probe, "cut.test")
	works(probe, "kept.test")
	neverAsked(t, p, "cut.test")
	arrivals(t, kept, warmUp+1)
	arrivals(t, cut, 0)
}
