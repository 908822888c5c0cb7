// Package tunnel carries connections that papd has decided on: through a corporate
// proxy, or straight.
//
// This package is not promised to importers.
package tunnel

import (
	"io"
	"net"
)

// Splice copies both ways until both have ended, and closes the two. If either
// breaks, so does the other.
func Splice(a, b net.Conn) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		pump(a, b)
	}()
	pump(b, a)
	<-done
	_, _ = a.Close(), b.Close()
}

func pump(to, from net.Conn) {
	_, err := io.Copy(to, from)
	if half, ok := to.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
		Abort(to)
		Abort(from)
	}
}

// Abort closes a connection so that its peer gets an error, and not what looks like an end.
func Abort(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}
