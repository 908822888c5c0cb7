package lab

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"os"

	"github.com/papd/papd/pkg/island"
)

// TCP starts an echo server in the world. ":PORT" serves every address.
func (n *Network) TCP(address string) *Server {
	n.t.Helper()
	return n.Serve(n.World, address, Echo)
}

// Echo sends back what it reads.
func Echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

// Discard reads until the end and says nothing.
func Discard(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }

// Serve starts a TCP server that runs handle on each connection, then closes it.
func (n *Network) Serve(in *island.Namespace, address string, handle func(net.Conn)) *Server {
	n.t.Helper()
	server, listener := n.listen(in, address)
	go acceptAll(listener, handle)
	return server
}

func acceptAll(listener net.Listener, handle func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			handle(conn)
			_ = conn.Close()
		}()
	}
}

// TLS starts a server in the world that echoes inside TLS, under any name.
func (n *Network) TLS(address string) *Server {
	n.t.Helper()
	return n.Serve(n.World, address, func(conn net.Conn) { Echo(tls.Server(conn, n.tlsConfig())) })
}

// HTTPS starts a web server in the world, under any name. With a nil handler
// it answers "hello from HOST".
func (n *Network) HTTPS(address string, handler http.Handler) *Server {
	n.t.Helper()
	return n.serveWeb(address, handler, func(web *http.Server, listener net.Listener) error { return web.ServeTLS(listener, "", "") })
}

// HTTP is HTTPS without TLS. It takes HTTP/2 from a client that expects it.
func (n *Network) HTTP(address string, handler http.Handler) *Server {
	n.t.Helper()
	return n.serveWeb(address, handler, func(web *http.Server, listener net.Listener) error {
		web.Protocols = new(http.Protocols)
		web.Protocols.SetHTTP1(true)
		web.Protocols.SetUnencryptedHTTP2(true)
		return web.Serve(listener)
	})
}

func (n *Network) serveWeb(address string, handler http.Handler, serve func(*http.Server, net.Listener) error) *Server {
	n.t.Helper()
	server, listener := n.listen(n.World, address)
	if handler == nil {
		handler = http.HandlerFunc(Hello)
	}
	web := &http.Server{
		TLSConfig: n.tlsConfig(), ReadHeaderTimeout: Patience,
		ErrorLog: log.New(io.Discard, "", 0), // denied handshakes are expected
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			server.locked(func() { server.requests = append(server.requests, r.Host+r.URL.Path) })
			handler.ServeHTTP(w, r)
		}),
	}
	go func() { _ = serve(web, listener) }()
	return server
}

// Hello answers "hello from HOST".
func Hello(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Access-Control-Allow-Origin", "*")
	_, _ = io.WriteString(w, "hello from "+r.Host+"\n")
}

func (n *Network) tlsConfig() *tls.Config {
	return &tls.Config{
		GetCertificate: n.CA.Certify,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			conn := hello.Conn.(*recordedConn)
			conn.server.locked(func() { conn.record.ServerName = hello.ServerName })
			return nil, nil
		},
	}
}

// UDP starts an echo server in the world.
func (n *Network) UDP(address string) *Server {
	n.t.Helper()
	return n.ServeUDP(n.World, address)
}

// ServeUDP starts an echo server that records each datagram as a [Conn].
func (n *Network) ServeUDP(in *island.Namespace, address string) *Server {
	n.t.Helper()
	conn, err := in.ListenPacket(address)
	Check(n.t, err)
	n.t.Cleanup(func() { _ = conn.Close() })
	server := &Server{Address: conn.LocalAddr().String(), t: n.t}
	go echoDatagrams(conn, func(peer net.Addr, data []byte) {
		server.add(&Conn{Local: server.Address, Remote: peer.String(), Bytes: len(data), Data: bytes.Clone(data), Closed: true})
	})
	return server
}

func echoDatagrams(conn net.PacketConn, record func(peer net.Addr, data []byte)) {
	buffer := make([]byte, 1<<16)
	for {
		size, peer, err := conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		record(peer, buffer[:size])
		_, _ = conn.WriteTo(buffer[:size], peer)
	}
}

func (n *Network) listen(in *island.Namespace, address string) (*Server, net.Listener) {
	n.t.Helper()
	listener, err := in.Listen(address)
	Check(n.t, err)
	server := &Server{Address: listener.Addr().String(), t: n.t}
	n.t.Cleanup(func() {
		_ = listener.Close()
		server.locked(func() {
			for _, conn := range server.sockets {
				_ = conn.Close()
			}
		})
	})
	return server, recordingListener{listener, server}
}

type recordingListener struct {
	net.Listener
	server *Server
}

func (l recordingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	record := &Conn{Local: conn.LocalAddr().String(), Remote: conn.RemoteAddr().String()}
	l.server.add(record)
	l.server.locked(func() { l.server.sockets = append(l.server.sockets, conn) })
	return &recordedConn{conn, l.server, record}, nil
}

type recordedConn struct {
	net.Conn
	server *Server
	record *Conn
}

func (c *recordedConn) Read(p []byte) (int, error) {
	size, err := c.Conn.Read(p)
	// net/http interrupts its own reads with a deadline.
	ended := err != nil && !errors.Is(err, os.ErrDeadlineExceeded)
	c.server.locked(func() {
		c.record.Bytes += size
		c.record.Data = append(c.record.Data, p[:min(size, MaxData-len(c.record.Data))]...)
		c.record.Closed = c.record.Closed || ended
	})
	return size, err
}

func (c *recordedConn) Close() error {
	c.server.locked(func() { c.record.Closed = true })
	return c.Conn.Close()
}

func (n *Network) clientConfig(name string) *tls.Config {
	return &tls.Config{ServerName: name, RootCAs: n.CA.Pool()}
}
