package kernel

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/papd/papd/test/lab"
)

// Hellos are built by hand here, so that they can be built wrong.

func vector(width int, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	size := []byte{byte(len(body) >> 16), byte(len(body) >> 8), byte(len(body))}
	return append(size[3-width:], body...)
}

func extension(kind uint16, parts ...[]byte) []byte {
	return append([]byte{byte(kind >> 8), byte(kind)}, vector(2, parts...)...)
}

func serverName(names ...string) []byte {
	var list []byte
	for _, name := range names {
		list = slices.Concat(list, []byte{0}, vector(2, []byte(name)))
	}
	return extension(0, vector(2, list))
}

func padding(size int) []byte { return extension(21, make([]byte, size)) }
func ech() []byte             { return extension(0xfe0d, make([]byte, 40)) }

func helloMessage(extensions ...[]byte) []byte {
	return append([]byte{1}, vector(3,
		[]byte{3, 3}, make([]byte, 32), vector(1, make([]byte, 32)),
		vector(2, []byte{0x13, 0x01, 0xc0, 0x2b}), vector(1, []byte{0}), vector(2, extensions...))...)
}

func record(kind byte, body []byte) []byte { return append([]byte{kind, 3, 3}, vector(2, body)...) }

// records spreads a handshake message over records of that size.
func records(message []byte, size int) (stream []byte) {
	for part := range slices.Chunk(message, size) {
		stream = append(stream, record(22, part)...)
	}
	return stream
}

func hello(extensions ...[]byte) []byte { return records(helloMessage(extensions...), 1<<14) }

// parsedHello returns what Go's TLS server makes of a stream's first hello.
func parsedHello(stream []byte) (info *tls.ClientHelloInfo) {
	_ = tls.Server(replay{reader: bytes.NewReader(stream)}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			info = hello
			return nil, io.EOF
		},
	}).Handshake()
	return info
}

type replay struct {
	net.Conn
	reader io.Reader
}

func (r replay) Read(p []byte) (int, error)  { return r.reader.Read(p) }
func (r replay) Write(p []byte) (int, error) { return len(p), nil }

// A sink is a server that takes one connection at a time and says what came.
type sink struct {
	address  netip.AddrPort
	listener *net.TCPListener
}

func (b *bench) sink(t tester, address string) *sink {
	listener, err := b.World.Listen(address)
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return &sink{netip.MustParseAddrPort(address), listener.(*net.TCPListener)}
}

// take reads the next connection to its end, in the background.
func (s *sink) take() <-chan []byte {
	arrived := make(chan []byte, 1)
	go func() {
		defer close(arrived)
		_ = s.listener.SetDeadline(time.Now().Add(lab.Patience))
		if conn, err := s.listener.Accept(); err == nil {
			_ = conn.SetDeadline(time.Now().Add(lab.Patience))
			data, _ := io.ReadAll(conn)
			_ = conn.Close()
			arrived <- data
		}
	}()
	return arrived
}

// deliver sends each segment in a packet of its own, and returns what arrived.
// A refusal must end the connection: nothing here waits for a time-out.
func (s *sink) deliver(t tester, from *maker, segments ...[]byte) []byte {
	t.Helper()
	conn, err := from.dial(unix.SOCK_STREAM, s.address)
	check(t, err)
	defer conn.close()
	check(t, conn.set(unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
	arrived := s.take()
	for _, segment := range segments {
		err = errors.Join(err, conn.send(segment, unix.MSG_EOR, nil))
	}
	if err == nil {
		_ = conn.finish()
	}
	return <-arrived
}
