package resolver

import (
	"errors"
	"net/netip"
	"runtime"
	"syscall"
)

const (
	// turnQueries is how many queries a task is served before others get the processor.
	turnQueries = 32
	// minPacketCharge is less than the kernel charges a socket for any packet.
	minPacketCharge = 256
	// controlBytes holds one IPV6_PKTINFO message.
	controlBytes = 40
)

// An origin is where a datagram came from. Its calls are those of syscall
// because x/sys spends a getsockopt on each address that it receives.
type origin struct {
	socket syscall.RawConn
	peer   syscall.Sockaddr
	// control names the address that the query was sent to. A client takes a
	// reply from that one only, and the socket may be bound to all of them.
	control    [controlBytes]byte
	controlLen int
}

// send never waits: a client that doesn't read loses its replies.
func (o *origin) send(msg []byte) {
	peer, control, n := o.peer, o.control, o.controlLen
	_ = o.socket.Control(func(fd uintptr) {
		_, _ = syscall.SendmsgN(int(fd), msg, control[:n], peer, syscall.MSG_DONTWAIT)
	})
}

// serveDatagrams is an idle task's only goroutine.
func (s *Service) serveDatagrams() {
	socket, err := s.conn.SyscallConn()
	if err != nil {
		return
	}
	_ = socket.Control(func(fd uintptr) {
		_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_IPV6, syscall.IPV6_RECVPKTINFO, 1)
	})
	_ = socket.Read(func(fd uintptr) (done bool) {
		for served := 1; !s.closed(); served++ {
			if !s.serveDatagram(socket, int(fd)) {
				return false
			}
			if served%turnQueries == 0 {
				runtime.Gosched()
			}
		}
		return true
	})
	// What was queued at Close still counts, but a sender that goes on can't
	// hold Close up for longer than one socketful.
	_ = socket.Control(func(fd uintptr) {
		room, _ := syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF)
		for room > 0 && s.serveDatagram(socket, int(fd)) {
			room -= minPacketCharge
		}
	})
}

// serveDatagram serves one query, and returns false if there was none.
func (s *Service) serveDatagram(socket syscall.RawConn, fd int) bool {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	msg, control := buf[controlBytes:], buf[:controlBytes]
	n, controlLen, _, peer, err := syscall.Recvmsg(fd, msg, control, syscall.MSG_DONTWAIT)
	if err != nil {
		return errors.Is(err, syscall.EINTR)
	}
	q, ok := parseQuery(msg[:n])
	if !ok {
		return true
	}
	req := request{query: q, origin: origin{socket, peer, [controlBytes]byte(control), controlLen}}
	switch peer := peer.(type) {
	case *syscall.SockaddrInet4:
		req.from = netip.AddrPortFrom(netip.AddrFrom4(peer.Addr), uint16(peer.Port))
	case *syscall.SockaddrInet6:
		req.from = netip.AddrPortFrom(netip.AddrFrom16(peer.Addr).Unmap(), uint16(peer.Port))
	}
	s.handle(&req)
	return true
}
