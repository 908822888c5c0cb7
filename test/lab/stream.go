package lab

import (
	"net"
	"time"
)

// A Stream is a socket inside a probe. Each Read and Write is one there. It is
// a [net.Conn] whose only deadline is [Patience].
type Stream struct {
	probe         *Probe
	id            int
	local, remote endpoint
}

type endpoint struct{ network, address string }

func (e endpoint) Network() string { return e.network }
func (e endpoint) String() string  { return e.address }

func (s *Stream) Read(p []byte) (int, error) {
	answer, err := s.probe.call(Call{Op: "read", Stream: s.id, Size: len(p)})
	return copy(p, answer.Data), err
}

func (s *Stream) Write(p []byte) (int, error) {
	if _, err := s.probe.call(Call{Op: "write", Stream: s.id, Data: p}); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Repeat has the probe write p every millisecond, and returns the error that
// stopped it.
func (s *Stream) Repeat(p []byte) error {
	_, err := s.probe.call(Call{Op: "repeat", Stream: s.id, Data: p})
	return err
}

// Close closes the socket.
func (s *Stream) Close() error {
	_, err := s.probe.call(Call{Op: "close", Stream: s.id})
	return err
}

// LocalAddr returns the socket's own address.
func (s *Stream) LocalAddr() net.Addr { return s.local }

// RemoteAddr returns the peer's address.
func (s *Stream) RemoteAddr() net.Addr { return s.remote }

// SetDeadline does nothing.
func (s *Stream) SetDeadline(time.Time) error { return nil }

// SetReadDeadline does nothing.
func (s *Stream) SetReadDeadline(time.Time) error { return nil }

// SetWriteDeadline does nothing.
func (s *Stream) SetWriteDeadline(time.Time) error { return nil }
