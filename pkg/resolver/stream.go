package resolver

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/papd/papd/pkg/event"
)

const (
	// maxStreams is how many of a task's connections are served at once. As
	// many again are kept for refusalTimeout, to tell them so; the rest are
	// closed unread.
	maxStreams     = 32
	idleTimeout    = 10 * time.Second
	refusalTimeout = time.Second
	lengthBytes    = 2
)

// A stream is one TCP connection. Its replies go out as they become ready.
type stream struct {
	conn    net.Conn
	from    netip.AddrPort
	refused bool
	pending sync.WaitGroup // queries that wait for an upstream
}

// ServeStream answers the queries on c until it ends or falls idle, and closes it.
func (s *Service) ServeStream(c net.Conn) {
	defer func() { _ = c.Close() }()
	st := &stream{conn: c}
	if peer, ok := c.RemoteAddr().(*net.TCPAddr); ok {
		st.from = netip.AddrPortFrom(peer.AddrPort().Addr().Unmap(), peer.AddrPort().Port())
	}
	open, ok := s.addStream(st)
	if !ok {
		return
	}
	defer s.removeStream(st)
	switch {
	case open > 2*maxStreams:
		s.record(&request{from: st.from, stream: st}, event.Limit)
	case st.refused:
		if req, ok := st.receive(refusalTimeout); ok && req.fault == 0 {
			s.deny(&req, event.Limit, dns.RcodeRefused)
		}
	default:
		defer st.pending.Wait()
		for req, ok := st.receive(idleTimeout); ok; req, ok = st.receive(idleTimeout) {
			s.handle(&req)
		}
	}
}

// addStream returns the number of open streams, or false after Close.
func (s *Service) addStream(st *stream) (open int, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed() {
		return 0, false
	}
	served := 0
	for _, other := range s.streams {
		if !other.refused {
			served++
		}
	}
	st.refused = served >= maxStreams
	s.streams = append(s.streams, st)
	s.running.Add(1)
	return len(s.streams), true
}

func (s *Service) removeStream(st *stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams = slices.DeleteFunc(s.streams, func(other *stream) bool { return other == st })
	s.running.Done()
}

// receive returns the next query, or false if the stream is of no more use.
func (st *stream) receive(timeout time.Duration) (request, bool) {
	_ = st.conn.SetReadDeadline(time.Now().Add(timeout))
	var length [lengthBytes]byte
	if _, err := io.ReadFull(st.conn, length[:]); err != nil {
		return request{}, false
	}
	size := binary.BigEndian.Uint16(length[:])
	if size > maxDatagram {
		return request{}, false
	}
	msg := make([]byte, size)
	if _, err := io.ReadFull(st.conn, msg); err != nil {
		return request{}, false
	}
	q, ok := parseQuery(msg)
	q.size = dns.MaxMsgSize
	return request{query: q, from: st.from, stream: st}, ok
}

// send writes a message that starts with room for its length. A net.Conn keeps
// concurrent writes whole.
func (st *stream) send(framed []byte) {
	binary.BigEndian.PutUint16(framed, uint16(len(framed)-lengthBytes))
	_ = st.conn.SetWriteDeadline(time.Now().Add(idleTimeout))
	if _, err := st.conn.Write(framed); err != nil {
		_ = st.conn.Close()
	}
}
