package lab

import (
	"bytes"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
)

// MaxData is how much of each connection a server keeps.
const MaxData = 1 << 20

// A Server remembers what reached it, which is the only proof of a denial.
type Server struct {
	// Address is where it listens.
	Address string

	t        testing.TB
	mu       sync.Mutex
	conns    []*Conn
	sockets  []net.Conn
	requests []string
}

// A Conn is a TCP connection or a UDP datagram, as its server saw it.
type Conn struct {
	Local, Remote string
	ServerName    string // from a TLS hello
	Bytes         int    // payload read, before any decryption
	Data          []byte // the first MaxData of those
	Closed        bool
}

func (c Conn) String() string {
	return fmt.Sprintf("{to %s, name %q, %d bytes, closed %t}", c.Local, c.ServerName, c.Bytes, c.Closed)
}

func (s *Server) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *Server) add(conn *Conn) { s.locked(func() { s.conns = append(s.conns, conn) }) }

// Conns returns what has arrived so far, oldest first.
func (s *Server) Conns() (conns []Conn) {
	s.locked(func() {
		for _, conn := range s.conns {
			conns = append(conns, *conn)
		}
	})
	return conns
}

// Bytes returns the payload read over all connections.
func (s *Server) Bytes() (total int) {
	for _, conn := range s.Conns() {
		total += conn.Bytes
	}
	return total
}

// Names returns the TLS server names asked for, sorted, once each.
func (s *Server) Names() (names []string) {
	for _, conn := range s.Conns() {
		if conn.ServerName != "" {
			names = append(names, conn.ServerName)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Requests returns each HTTP request's host and path, as "a.test/index".
func (s *Server) Requests() (requests []string) {
	s.locked(func() { requests = slices.Clone(s.requests) })
	return requests
}

// Saw reports whether text has arrived in the clear, as a hello's name does.
func (s *Server) Saw(text string) bool {
	return slices.ContainsFunc(s.Conns(), func(c Conn) bool { return bytes.Contains(c.Data, []byte(text)) })
}

// Wait returns the first connection that matches, once there is one.
func (s *Server) Wait(what string, match func(Conn) bool) (found Conn) {
	s.t.Helper()
	s.wait(what, func(conns []Conn) bool {
		i := slices.IndexFunc(conns, match)
		if i >= 0 {
			found = conns[i]
		}
		return i >= 0
	})
	return found
}

// WaitText waits until text has arrived in the clear.
func (s *Server) WaitText(text string) Conn {
	s.t.Helper()
	return s.Wait(fmt.Sprintf("%q", text), func(c Conn) bool { return bytes.Contains(c.Data, []byte(text)) })
}

// WaitConns waits until count connections or datagrams have arrived.
func (s *Server) WaitConns(count int) {
	s.t.Helper()
	s.wait(fmt.Sprint(count, " connections"), func(conns []Conn) bool { return len(conns) >= count })
}

// WaitClosed waits until every connection so far has been read to its end.
func (s *Server) WaitClosed() {
	s.t.Helper()
	s.wait("its connections to close", func(conns []Conn) bool {
		return !slices.ContainsFunc(conns, func(c Conn) bool { return !c.Closed })
	})
}

func (s *Server) wait(what string, done func([]Conn) bool) {
	s.t.Helper()
	if !poll(func() bool { return done(s.Conns()) }) {
		s.t.Fatalf("%s gave up waiting for %s; it saw %v", s.Address, what, s.Conns())
	}
}
