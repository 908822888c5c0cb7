package e2e

import (
	"path/filepath"
	"testing"

	"github.com/papd/papd/pkg/client"
	"github.com/papd/papd/test/lab"
)

func TestRunWithNoConfigurationBringsItsOwnDaemon(t *testing.T) {
	t.Parallel()
	m := lab.NewNetwork(t).NewMachine(nil)
	// The default paths must be the test's, and so must the cgroup.
	m.Program("sh", "-ec", "mount -t tmpfs -o mode=755 tmpfs /var; [ ! -d /etc/papd ] || mount -t tmpfs tmpfs /etc/papd").Must()
	cgroup := filepath.Join(lab.CgroupRoot(t), filepath.Base(m.Dir))
	papd := func(args ...string) *lab.Cmd {
		return m.Program(lab.PapdPath, args...).With("PAPD_CGROUP=" + filepath.Base(cgroup))
	}
	t.Cleanup(func() { papd("unload", "--force").Must() })
	gone := func() bool { return !exists(cgroup) && !exists(m.Path(client.DefaultSocket)) }
	m.DNS.Set("a.test", "203.0.113.1")
	m.DNS.Set("b.test", "203.0.113.1")
	site := m.TLS(":443")

	exits(t, papd("run", "--", "true").As(lab.Alice).Run(), 125, "sudo")
	exits(t, papd("run", "--allow", "a.test:5432", "--", "true").Run(), 125, "tcp://")
	lab.Equal(t, "all is gone after a refusal", gone(), true)
	lab.Equal(t, "a quiet command", papd("run", "--", "true").Run(), lab.Result{})
	lab.Equal(t, "all is gone after a task", gone(), true)

	m.HTTP(":80", nil)
	lab.Equal(t, "a request", papd("run", "--allow", "http://a.test", "--", "curl", "-sS", "http://a.test").Run(), lab.Result{Stdout: "hello from a.test\n"})
	lab.Equal(t, "all is gone after a harness", gone(), true)

	// The second task outlives the one whose papd run started the daemon.
	first := papd("run", "--allow", "a.test", "--", lab.ProbePath).Sudo(lab.Alice).Probe()
	second := papd("run", "--allow", "b.test", "--", lab.ProbePath).Probe()
	cannotReach(t, first, "tls://b.test:443")
	reaches(t, first, "tls://a.test:443")
	exits(t, first.Exit(), 0, "--allow b.test")
	cannotReach(t, second, "tls://a.test:443")
	reaches(t, second, "tls://b.test:443")
	exits(t, second.Exit(), 0, "--allow a.test")
	arrivals(t, site, 2)
	lab.Eventually(t, "the daemon to leave", gone)
}
