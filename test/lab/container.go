package lab

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// plugs numbers the links that Plug makes, and so their addresses.
var plugs atomic.Int32

// Plug joins the new network namespace of a process to the world, over IPv4. It
// returns a function that runs another there.
func (n *Network) Plug(pid int) (inside func(func() error) error) {
	n.t.Helper()
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	Check(n.t, err)
	n.t.Cleanup(func() { _ = namespace.Close() })
	inside = func(f func() error) error {
		return n.World.Do(func() error { // which brings the thread home
			if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
				return err
			}
			return f()
		})
	}

	number := int(plugs.Add(1))
	gateway, address := net.IPv4(198, 19, byte(number), 1), net.IPv4(198, 19, byte(number), 2)
	veth := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "plug", PeerTxQLen: -1, PeerNamespace: netlink.NsFd(namespace.Fd())}
	// With its peer's index it would wait a second for its carrier.
	veth.Name, veth.Index = fmt.Sprint("plug", number), 1000+number
	Check(n.t, n.World.Do(func() error { return errors.Join(netlink.LinkAdd(veth), raise(veth.Name, gateway)) }))
	Check(n.t, inside(func() error {
		return errors.Join(raise(veth.PeerName, address), netlink.RouteAdd(&netlink.Route{Gw: gateway}))
	}))
	return inside
}

func raise(name string, address net.IP) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	return errors.Join(netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: address, Mask: net.CIDRMask(30, 32)}}), netlink.LinkSetUp(link))
}

// Create runs a command that leaves a process behind on its standard streams, as
// a container runtime's create does. If that process is a probe, greeting waits
// until it answers.
func (c *Cmd) Create() (result Result, greeting func() *Probe) {
	t := c.machine.t
	t.Helper()
	stdin, calls, err := os.Pipe()
	Check(t, err)
	answers, stdout, err := os.Pipe()
	Check(t, err)
	t.Cleanup(func() { _, _ = calls.Close(), answers.Close() })
	stderr, err := os.CreateTemp(c.machine.Dir, "stderr-")
	Check(t, err)
	c.Stdin, c.Stdout, c.Stderr = stdin, stdout, stderr
	result = c.Run()
	Check(t, errors.Join(stdin.Close(), stdout.Close(), stderr.Close()))
	result.Stderr = c.machine.ReadFile(stderr.Name())
	return result, func() *Probe {
		t.Helper()
		probe, err := greet(c, pipes{answers, calls})
		if err != nil {
			t.Fatalf("%s: %v: %s", c, err, c.machine.ReadFile(stderr.Name()))
		}
		return probe
	}
}
