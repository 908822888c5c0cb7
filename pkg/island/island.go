// Package island builds a sealed network for the demo and the tests: two
// anonymous network namespaces joined by a veth pair, with a DNS server and a
// certificate authority to furnish them. Nothing sent there reaches the
// machine's own network, and the kernel removes it all with its last user.
//
// This package is not promised to importers.
package island

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The addresses at the two ends of the veth pair.
const (
	HostIPv4  = "198.18.0.2"
	HostIPv6  = "2001:db8:2::2"
	WorldIPv4 = "198.18.0.1"
	WorldIPv6 = "2001:db8:2::1"
)

// Link is the name of the veth in both namespaces.
const Link = "island0"

// An Island is a host and the whole of the world that it can reach.
type Island struct {
	// Host is where papd and its tasks run. Its default routes lead to World.
	Host *Namespace
	// World answers for every address in 198.51.100.0/24, 203.0.113.0/24,
	// 10.9.0.0/16 and 2001:db8:1::/48, and has no way out.
	World *Namespace
}

// An end is one side of the veth pair.
type end struct {
	mac       net.HardwareAddr
	addresses [2]string // IPv4, IPv6
}

// New builds an island. It needs root.
func New() (*Island, error) {
	island := new(Island)
	if err := island.build(); err != nil {
		island.Close()
		return nil, fmt.Errorf("build a private network: %w", err)
	}
	return island, nil
}

// Close lets go of the namespaces. They last while a socket or a process is
// still inside.
func (i *Island) Close() {
	for _, ns := range []*Namespace{i.Host, i.World} {
		if ns != nil {
			_ = ns.file.Close()
		}
	}
}

func (i *Island) build() (err error) {
	if i.Host, err = newNamespace(); err != nil {
		return err
	}
	if i.World, err = newNamespace(); err != nil {
		return err
	}
	host := end{net.HardwareAddr{2, 0, 0, 0, 0, 2}, [2]string{HostIPv4, HostIPv6}}
	world := end{net.HardwareAddr{2, 0, 0, 0, 0, 1}, [2]string{WorldIPv4, WorldIPv6}}

	veth := &netlink.Veth{
		LinkAttrs: netlink.NewLinkAttrs(), PeerName: Link, PeerTxQLen: -1,
		PeerHardwareAddr: world.mac, PeerNamespace: netlink.NsFd(i.World.file.Fd()),
	}
	// The kernel takes up to a second to notice the carrier of a veth whose
	// index equals its peer's.
	veth.Name, veth.HardwareAddr, veth.Index = Link, host.mac, 10
	for _, step := range []struct {
		in *Namespace
		do func() error
	}{
		{i.Host, func() error { return netlink.LinkAdd(veth) }},
		{i.Host, func() error { return host.raise(world) }},
		{i.World, func() error { return world.raise(host) }},
		{i.Host, host.await},
		{i.World, world.await},
		{i.Host, world.beGateway},
		{i.World, answerForEverything},
	} {
		if err := step.in.Do(step.do); err != nil {
			return err
		}
	}
	return nil
}

// raise brings up the current namespace's links. The peer is a permanent
// neighbour, so that no first packet waits for ARP or neighbour discovery.
func (e end) raise(peer end) error {
	if err := netlink.LinkSetUp(loopback()); err != nil {
		return fmt.Errorf("raise lo: %w", err)
	}
	link, err := netlink.LinkByName(Link)
	if err != nil {
		return fmt.Errorf("find %s: %w", Link, err)
	}
	if err := netlink.LinkSetUp(link); err != nil {
		return fmt.Errorf("raise %s: %w", Link, err)
	}
	for family, bits := range []string{"/30", "/64"} {
		address := &netlink.Addr{IPNet: ipNet(e.addresses[family] + bits), Flags: unix.IFA_F_NODAD}
		if err := netlink.AddrAdd(link, address); err != nil {
			return fmt.Errorf("add address %s: %w", address, err)
		}
		neighbour := &netlink.Neigh{
			LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT,
			IP: net.ParseIP(peer.addresses[family]), HardwareAddr: peer.mac,
		}
		if err := netlink.NeighSet(neighbour); err != nil {
			return fmt.Errorf("add neighbour %s: %w", neighbour.IP, err)
		}
	}
	return nil
}

// await waits for the two things that the kernel finishes in the background:
// the link's carrier and the local route of its IPv6 address.
func (e end) await() error {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		link, err := netlink.LinkByName(Link)
		if err != nil {
			return fmt.Errorf("find %s: %w", Link, err)
		}
		routes, _ := netlink.RouteGet(net.ParseIP(e.addresses[1]))
		if link.Attrs().OperState == netlink.OperUp && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL {
			return nil
		}
	}
	return errors.New(Link + " did not come up")
}

// beGateway points the current namespace's default routes at e.
func (e end) beGateway() error {
	for _, address := range e.addresses {
		if err := netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(address)}); err != nil {
			return fmt.Errorf("add a default route through %s: %w", address, err)
		}
	}
	return nil
}

func answerForEverything() error {
	for _, prefix := range []string{"198.51.100.0/24", "203.0.113.0/24", "10.9.0.0/16", "2001:db8:1::/48"} {
		route := &netlink.Route{
			LinkIndex: loopback().Attrs().Index, Dst: ipNet(prefix),
			Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST,
		}
		if err := netlink.RouteAdd(route); err != nil {
			return fmt.Errorf("add a local route for %s: %w", prefix, err)
		}
	}
	// For IPv6 a local route is not enough to bind to an address. The setting
	// belongs to this thread's namespace.
	return os.WriteFile("/proc/sys/net/ipv6/ip_nonlocal_bind", []byte("1"), 0)
}

func loopback() netlink.Link { return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}} }

func ipNet(cidr string) *net.IPNet {
	prefix := netip.MustParsePrefix(cidr)
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
