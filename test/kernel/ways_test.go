package kernel

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/test/lab"
)

// setting changes a setting of one of the lab's own namespaces.
func mapped(at netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(at.Addr().As16()), at.Port())
}

// Every way to send gets the same verdict.
func TestWaysToSend(t *testing.T) {
	b := newBench(t)
	lab.Setting(t, b.World, "ipv4/tcp_fastopen", "1539") // accept data on any SYN
	connected := func(kind int) func(*task, netip.AddrPort, string) error {
		return func(k *task, to netip.AddrPort, text string) error {
			s := k.must(k.open(kind, to))
			if err := s.connect(to); err != nil {
				return err
			}
			return s.write(text)
		}
	}
	ways := []struct {
		name, protocol string
		send           func(k *task, to netip.AddrPort, text string) error
	}{
		{"connect", "tcp", connected(unix.SOCK_STREAM)},
		{"connected UDP", "udp", connected(unix.SOCK_DGRAM)},
		{"sendto", "udp", func(k *task, to netip.AddrPort, text string) error {
			return k.must(k.open(unix.SOCK_DGRAM, to)).send([]byte(text), 0, sockaddr(to))
		}},
		{"Fast Open", "tcp", func(k *task, to netip.AddrPort, text string) error {
			s := k.must(k.open(unix.SOCK_STREAM, to))
			check(t, s.set(unix.IPPROTO_TCP, unix.TCP_FASTOPEN_NO_COOKIE, 1))
			return s.send([]byte(text), unix.MSG_FASTOPEN, sockaddr(to))
		}},
		{"io_uring", "tcp", func(k *task, to netip.AddrPort, text string) error {
			s := k.must(k.open(unix.SOCK_STREAM, to))
			if err := connectByRing(t, s, to); err != nil {
				return err
			}
			return s.write(text)
		}},
	}
	for i, way := range ways {
		for j, family := range []struct {
			name, allowed, denied string
			as                    func(netip.AddrPort) netip.AddrPort
		}{
			{"IPv4", "198.51.100.7", "198.51.100.8", nil},
			{"mapped", "198.51.100.7", "198.51.100.8", mapped},
			{"IPv6", "[2001:db8:1::7]", "[2001:db8:1::8]", nil},
		} {
			t.Run(way.name+"/"+family.name, func(t *testing.T) {
				p, port := b.For(t), 5000+10*i+j
				serve := map[string]func(string) *lab.Server{"tcp": p.TCP, "udp": p.UDP}[way.protocol]
				allowed, denied := serve(fmt.Sprint(family.allowed, ":", port)), serve(fmt.Sprint(family.denied, ":", port))
				k := b.start(t, `egress: {a: {to: ["%s://%s"]}}`, way.protocol, allowed.Address)
				send := func(server *lab.Server) error {
					to := netip.MustParseAddrPort(server.Address)
					if family.as != nil {
						to = family.as(to)
					}
					return way.send(k, to, "marker")
				}
				failsWith(t, "the denied one", send(denied), unix.EPERM)
				check(t, send(allowed))
				allowed.WaitText("marker")
				equal(t, "arrivals at the denied one", len(denied.Conns()), 0)
				k.wasDenied(event.Unlisted)
			})
		}
	}
}

// connectByRing is connect(2) as one submission to a ring of its own.
func connectByRing(t tester, s socket, to netip.AddrPort) error {
	var params [30]uint32
	const sqTail, cqEntries, opConnect, entriesOffset = 11, 25, 16, 0x10000000
	ring, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&params)), 0)
	equal(t, "io_uring_setup", errno, 0)
	defer socket(ring).close()
	share := func(offset int64) []byte {
		page, err := unix.Mmap(int(ring), offset, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		check(t, err)
		t.Cleanup(func() { _ = unix.Munmap(page) })
		return page
	}
	queues, entry := share(0), share(entriesOffset)

	address := entry[1024:1052] // memory that Go won't move
	binary.BigEndian.PutUint16(address[2:], to.Port())
	if address[0] = unix.AF_INET6; to.Addr().Is4() {
		address[0] = unix.AF_INET
		copy(address[4:], to.Addr().AsSlice())
	} else {
		copy(address[8:], to.Addr().AsSlice())
	}
	entry[0] = opConnect
	binary.NativeEndian.PutUint32(entry[4:], uint32(s))
	binary.NativeEndian.PutUint64(entry[8:], uint64(len(address)))
	binary.NativeEndian.PutUint64(entry[16:], uint64(uintptr(unsafe.Pointer(&address[0]))))
	queues[params[sqTail]] = 1

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for errno = unix.EINTR; errno == unix.EINTR; {
		_, _, errno = unix.Syscall6(unix.SYS_IO_URING_ENTER, ring, 1, 1, 1, 0, 0)
	}
	equal(t, "io_uring_enter", errno, 0)
	if result := int32(binary.NativeEndian.Uint32(queues[params[cqEntries]+8:])); result < 0 {
		return unix.Errno(-result)
	}
	return nil
}

func TestHelloOnTheSYN(t *testing.T) {
	b := newBench(t)
	lab.Setting(t, b.World, "ipv4/tcp_fastopen", "1539")
	server := b.Serve(b.World, site, lab.Discard)
	k := b.startForSite(t)
	for _, extensions := range [][]byte{nil, padding(3000)} {
		for _, name := range []string{"no.test", "ok.test"} {
			s := k.must(k.open(unix.SOCK_STREAM, siteAddress))
			check(t, s.set(unix.IPPROTO_TCP, unix.TCP_FASTOPEN_NO_COOKIE, 1))
			err := s.send(hello(extensions, serverName(name)), unix.MSG_FASTOPEN, sockaddr(siteAddress))
			if err == nil {
				err = s.finish()
			}
			equal(t, name+" got through", err == nil, name == "ok.test")
		}
	}
	server.WaitClosed()
	whole := 0
	for _, conn := range server.Conns() {
		if info := parsedHello(conn.Data); info != nil {
			equal(t, "the name", info.ServerName, "ok.test")
			whole++
		}
	}
	equal(t, "whole hellos", whole, 2)
}

func TestOtherKindsOfSocket(t *testing.T) {
	b := newBench(t)
	lab.Setting(t, b.Host, "ipv4/ping_group_range", "0 65535")
	k := b.start(t, `egress: {a: {to: ["tcp://0.0.0.0/0:1-52", "udp://0.0.0.0/0:1-52"]}}`)
	for _, kind := range [][3]int{
		{unix.AF_INET, unix.SOCK_DGRAM, unix.IPPROTO_ICMP}, {unix.AF_INET6, unix.SOCK_DGRAM, unix.IPPROTO_ICMPV6},
		{unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_TCP}, {unix.AF_INET6, unix.SOCK_RAW, unix.IPPROTO_UDP},
		{unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_RAW},
	} {
		check(t, b.Host.Do(func() error { // outside the task it works
			fd, err := unix.Socket(kind[0], kind[1], kind[2])
			return errors.Join(err, unix.Close(fd))
		}))
		_, err := k.socket(kind[0], kind[1], kind[2])
		failsWith(t, fmt.Sprint(kind), err, unix.EPERM)
	}
	// A kernel that has MPTCP switched off refuses first. The guests' kernels have it on.
	refusal := unix.EPROTONOSUPPORT
	errors.As(b.Host.Do(func() error {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_MPTCP)
		if err != nil {
			return err
		}
		return unix.Close(fd)
	}), &refusal)
	_, err := k.socket(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_MPTCP)
	failsWith(t, "MPTCP", err, refusal)
	k.wasDenied(event.SocketKind, event.SocketKind, event.SocketKind, event.SocketKind, event.SocketKind)
}

func TestOptionsThatCouldRedirect(t *testing.T) {
	b := newBench(t)
	recordRoute := string([]byte{7, 7, 4, 0, 0, 0, 0, 0})
	// One segment, in a segment routing header.
	routing := string(append([]byte{0, 2, 4, 0, 0, 0, 0, 0}, netip.MustParseAddr("2001:db8:1::7").AsSlice()...))
	for _, c := range []struct {
		address       string
		level, option int
		value         string
	}{
		{"198.51.100.7:5000", unix.IPPROTO_IP, unix.IP_OPTIONS, recordRoute},
		{"[2001:db8:1::7]:5000", unix.IPPROTO_IPV6, unix.IPV6_RTHDR, routing},
	} {
		tcp, udp, to := b.TCP(c.address), b.UDP(c.address), netip.MustParseAddrPort(c.address)
		k := b.start(t, `egress: {a: {to: ["tcp://%s", "udp://%[1]s"]}}`, c.address)
		for kind, server := range map[int]*lab.Server{unix.SOCK_STREAM: tcp, unix.SOCK_DGRAM: udp} {
			s := k.must(k.dial(kind, to))
			check(t, s.write("plain"))
			server.WaitText("plain")
			check(t, unix.SetsockoptString(int(s), c.level, c.option, c.value))
			err := s.write("options")
			if kind == unix.SOCK_STREAM {
				// The reset has the options too, so only this end hears of it.
				for err == nil {
					_, err = unix.Read(int(s), make([]byte, 64))
				}
				failsWith(t, "read", err, unix.ECONNABORTED)
			} else {
				failsWith(t, "send", err, unix.EPERM)
			}
			equal(t, "arrived with options", server.Saw("options"), false)
		}
		k.wasDenied(event.IPOptions, event.IPOptions)
	}
}

func (s socket) disconnect() error {
	var nowhere unix.RawSockaddrInet6 // its family is AF_UNSPEC
	if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(s), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere)); errno != 0 {
		return errno
	}
	return nil
}

func TestGrantDoesNotOutlastItsConnection(t *testing.T) {
	b := newBench(t)
	k, server, other := b.startForSite(t), b.sink(t, site), b.TCP("198.51.100.8:443")
	good := hello(serverName("ok.test"))
	s := k.must(k.dial(unix.SOCK_STREAM, siteAddress))
	arrived := server.take()
	check(t, errors.Join(s.send(good, 0, nil), s.finish(), s.disconnect()))
	equal(t, "the first hello arrived", bytes.Equal(<-arrived, good), true)

	failsWith(t, "another address", s.connect(netip.MustParseAddrPort(other.Address)), unix.EPERM)
	check(t, s.connect(siteAddress))
	arrived = server.take()
	check(t, s.send(hello(serverName("no.test")), 0, nil))
	equal(t, "bytes of the second hello", len(<-arrived), 0)
	equal(t, "arrivals at the other address", len(other.Conns()), 0)
	k.wasDenied(event.Unlisted, event.ServerName)
}

func TestConnectedUDPSocketSendsElsewhere(t *testing.T) {
	b := newBench(t)
	allowed, denied := b.UDP("198.51.100.7:5000"), b.UDP("198.51.100.8:5000")
	k := b.start(t, `egress: {a: {to: ["udp://%s"]}}`, allowed.Address)
	s := k.must(k.dial(unix.SOCK_DGRAM, netip.MustParseAddrPort(allowed.Address)))
	check(t, s.write("first"))
	failsWith(t, "sendto", s.send([]byte("astray"), 0, sockaddr(netip.MustParseAddrPort(denied.Address))), unix.EPERM)
	check(t, s.write("last"))
	allowed.WaitText("last")
	equal(t, "arrivals at the denied one", len(denied.Conns()), 0)
}

// With the port shared, the host's socket would pass for the task's own.
func TestSharingAHostsPort(t *testing.T) {
	b := newBench(t)
	k := b.start(t, "")
	bind := func(s socket, port uint16) error {
		check(t, errors.Join(s.set(unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), s.set(unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)))
		return unix.Bind(int(s), sockaddr(netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port)))
	}
	check(t, b.Host.Do(func() error {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		return errors.Join(err, bind(k.must(socket(fd), nil), 5000))
	}))
	udp := func() socket { return k.must(k.socket(unix.AF_INET, unix.SOCK_DGRAM, 0)) }
	failsWith(t, "the host's port", bind(udp(), 5000), unix.EADDRINUSE)
	check(t, errors.Join(bind(udp(), 5001), bind(udp(), 5001)))
}
