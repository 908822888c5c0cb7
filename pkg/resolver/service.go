package resolver

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/policy"
)

// maxWaiting is how many of a task's queries may wait for an upstream.
const maxWaiting = 64

// A Service answers one task's queries.
type Service struct {
	resolver *Resolver
	task     Task
	conn     *net.UDPConn

	closing chan struct{}
	running sync.WaitGroup // whatever may still call task
	waiting atomic.Int32

	mu      sync.Mutex // orders the start of a stream with Close
	streams []*stream
}

// Serve answers t's queries on conn, which it owns from now on.
func (r *Resolver) Serve(conn *net.UDPConn, t Task) *Service {
	s := &Service{resolver: r, task: t, conn: conn, closing: make(chan struct{})}
	s.running.Go(s.serveDatagrams)
	return s
}

// Close closes the socket and the streams. When it returns, the queries that
// were in the socket have been recorded and the [Task] is not called again, so
// the caller must not hold a lock that the Task's methods take. It does not
// wait for upstreams, and is safe to repeat.
func (s *Service) Close() {
	s.mu.Lock()
	if !s.closed() {
		close(s.closing)
		_ = s.conn.SetReadDeadline(time.Unix(1, 0))
		for _, st := range s.streams {
			_ = st.conn.Close()
		}
	}
	s.mu.Unlock()
	s.running.Wait()
	_ = s.conn.Close()
}

func (s *Service) closed() bool {
	select {
	case <-s.closing:
		return true
	default:
		return false
	}
}

// A request is a query and the way back to its sender, which is either a
// stream or a datagram's origin.
type request struct {
	query
	from   netip.AddrPort
	stream *stream
	origin origin
	reason event.Reason // for which it was admitted
}

// handle answers req at once, unless that takes an upstream.
func (s *Service) handle(req *request) {
	if req.fault != 0 {
		s.reply(req, answer{rcode: req.fault})
		return
	}
	if isLocalhost(req.name) {
		s.reply(req, loopback(req.qtype))
		return
	}
	now := time.Now()
	if req.reason = s.admit(req.name, now); !req.reason.Allows() {
		s.deny(req, req.reason, dns.RcodeNameError)
		return
	}
	if req.qtype != dns.TypeA && req.qtype != dns.TypeAAAA {
		s.grant(req, answer{})
		return
	}
	if standIn, reason := s.task.StandIn(req.name); reason != event.Granted {
		s.deny(req, reason, dns.RcodeServerFailure)
		return
	} else if standIn.IsValid() {
		s.allow(req, answer{addrs: []netip.Addr{standIn}, expires: now.Add(time.Minute)})
		return
	}
	if a, ok := s.resolver.known(req.question, now); ok {
		s.grant(req, a)
		return
	}
	s.await(*req)
}

func loopback(qtype uint16) (a answer) {
	switch qtype {
	case dns.TypeA:
		a.addrs = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	case dns.TypeAAAA:
		a.addrs = []netip.Addr{netip.IPv6Loopback()}
	}
	return a
}

// admit tells the names that a stub resolver makes up from its search list
// from those that the program really asked for.
func (s *Service) admit(name string, now time.Time) event.Reason {
	reason := s.task.Admit(name)
	if reason != event.Unlisted && reason != event.WouldDeny {
		return reason
	}
	for _, domain := range s.resolver.recentSettings(now).search {
		if short, ok := cutDomain(name, domain); ok && (isLocalhost(short) || s.task.Admit(short) == event.Granted) {
			return event.SearchDomain
		}
	}
	return reason
}

// await answers req from a goroutine of its own, once an upstream has.
func (s *Service) await(req request) {
	if s.closed() {
		s.grant(&req, answer{rcode: dns.RcodeServerFailure})
		return
	}
	if s.waiting.Add(1) > maxWaiting {
		s.waiting.Add(-1)
		s.deny(&req, event.Limit, dns.RcodeRefused)
		return
	}
	req.spelling = slices.Clone(req.spelling)
	pending := &s.running
	if req.stream != nil {
		pending = &req.stream.pending
	}
	pending.Go(func() {
		defer s.waiting.Add(-1)
		s.grant(&req, s.resolver.resolve(req.question, s.closing))
	})
}

// grant hands out the addresses of a that the task's enforcer has accepted.
func (s *Service) grant(req *request, a answer) {
	if len(a.addrs) > 0 {
		var reason event.Reason
		if a.addrs, reason = s.task.Learn(req.name, slices.Clone(a.addrs)); len(a.addrs) == 0 && reason != event.Granted {
			rcode := dns.RcodeSuccess
			if reason == event.Limit {
				rcode = dns.RcodeServerFailure
			}
			s.deny(req, reason, rcode)
			return
		}
	}
	s.allow(req, a)
}

func (s *Service) allow(req *request, a answer) {
	if len(a.addrs) == 1 && req.qtype == dns.TypeAAAA && policy.StandIns.Contains(a.addrs[0]) {
		a.addrs = nil
	}
	s.record(req, req.reason)
	s.reply(req, a)
}

func (s *Service) deny(req *request, reason event.Reason, rcode int) {
	s.record(req, reason)
	s.reply(req, answer{rcode: rcode})
}

func (s *Service) record(req *request, reason event.Reason) {
	s.task.Record(Lookup{Name: req.name, Reason: reason, From: req.from, TCP: req.stream != nil})
}

func (s *Service) reply(req *request, a answer) {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	ttl := uint32(max(time.Until(a.expires), 0) / time.Second)
	if req.stream != nil {
		req.stream.send(req.appendReply(buf[:lengthBytes], a.rcode, a.addrs, ttl))
	} else {
		req.origin.send(req.appendReply(buf[:0], a.rcode, a.addrs, ttl))
	}
}

// A buffer is borrowed for one message, so that an idle task holds none.
type buffer [maxDatagram]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}
