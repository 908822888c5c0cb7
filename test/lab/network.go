// Package lab is the bench on which papd is tested. A [Network] is a sealed
// island with servers that record what reaches them, and needs no papd binary.
// A [Papd] adds a machine with its own users, files and daemon. A [Probe] is a
// program inside a task that does what the test tells it to.
//
// Everything here needs root, fails the test on error and is removed when the
// test ends.
//
// This package is not promised to importers.
package lab

import (
	"os"
	"testing"
	"time"

	"github.com/papd/papd/pkg/island"
)

// Patience bounds every wait. It is long enough for an emulated machine.
const Patience = 2 * time.Minute

// A Network is an island with a name server at [island.DNSAddress].
type Network struct {
	*island.Island
	CA  *island.CA
	DNS *island.DNS

	t testing.TB
}

// NewNetwork builds a network for one test.
func NewNetwork(t testing.TB) *Network {
	t.Helper()
	n := &Network{t: t}
	var err error
	n.Island, err = island.New()
	Check(t, err)
	t.Cleanup(n.Close)
	n.CA, err = island.NewCA()
	Check(t, err)
	n.DNS = n.NameServer(n.World, island.DNSAddress)
	return n
}

// NameServer starts a further DNS server.
func (n *Network) NameServer(in *island.Namespace, address string) *island.DNS {
	n.t.Helper()
	server, err := in.ServeDNS(address)
	Check(n.t, err)
	n.t.Cleanup(server.Close)
	return server
}

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until done reports true. What names the thing awaited.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	if !poll(done) {
		t.Fatalf("gave up waiting for %s", what)
	}
}

func poll(done func() bool) bool {
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Setting writes a sysctl below net/ that belongs to one of the lab's namespaces.
func Setting(t testing.TB, in *island.Namespace, name, value string) {
	t.Helper()
	Check(t, in.Do(func() error { return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0) }))
}
