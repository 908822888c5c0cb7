package lab_test

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/papd/papd/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func TestMachineHasItsOwnFilesAndUsers(t *testing.T) {
	const hosts = "203.0.113.5 only-in-the-lab.test\n"
	m := lab.NewNetwork(t).NewMachine(map[string]string{"hosts": hosts})
	m.WriteFile(lab.Alice, "/home/alice/notes/today", "tea\n")
	got := m.Program("sh", "-c", "id -un; cat /etc/hosts; cat ~/notes/today; touch ~/notes/more").As(lab.Alice).Must()
	if want := "alice\n" + hosts + "tea\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if outside, _ := os.ReadFile("/etc/hosts"); strings.Contains(string(outside), hosts) {
		t.Error("the real /etc/hosts changed")
	}
}

// Outside a task nothing is denied, so a failure inside one is papd's doing.
func TestProbeReachesEverythingUnconfined(t *testing.T) {
	m := lab.NewNetwork(t).NewMachine(nil)
	m.DNS.Set("a.test", "203.0.113.1")
	m.TLS(":443")
	m.HTTPS(":8443", nil)
	m.TCP(":7")
	m.UDP("203.0.113.1:7")
	parent := m.Program(lab.ProbePath).As(lab.Bob).Probe()
	probe, err := parent.Spawn(lab.ProbePath)
	lab.Check(t, err)
	lab.Check(t, parent.Listen("tcp", "127.0.0.1:3000"))
	for _, destination := range []string{"tls://a.test:443", "tcp://[2001:db8:1::1]:7", "udp://a.test:7", "tcp://localhost:3000"} {
		lab.Check(t, probe.Reach(destination))
	}
	if page, err := probe.Get("https://a.test:8443/"); page != "hello from a.test:8443\n" {
		t.Errorf("got %q, %v", page, err)
	}
	if err := probe.Reach("tcp://a.test:9"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a closed port gave %v", err)
	}
	if result := parent.Exit(); result.Status != 0 {
		t.Error(result)
	}
}
