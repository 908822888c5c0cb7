package lab_test

import (
	"crypto/tls"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/papd/papd/test/lab"
)

func TestServersRecordWhatArrives(t *testing.T) {
	n := lab.NewNetwork(t)
	plain, secure, datagrams := n.TCP(":7"), n.TLS(":443"), n.UDP("[2001:db8:1::7]:7")
	dial := func(network, address string) net.Conn {
		conn, err := n.Host.DialContext(t.Context(), network, address)
		lab.Check(t, err)
		return conn
	}
	for _, conn := range []net.Conn{
		dial("tcp", "10.9.3.4:7"),
		dial("udp", datagrams.Address),
		tls.Client(dial("tcp", "203.0.113.9:443"), &tls.Config{ServerName: "a.test", RootCAs: n.CA.Pool()}),
	} {
		_, err := io.WriteString(conn, "ping")
		lab.Check(t, err)
		_, err = io.ReadFull(conn, make([]byte, 4))
		lab.Check(t, err)
		lab.Check(t, conn.Close())
	}
	plain.WaitClosed()
	if got := plain.WaitText("ping"); got.Local != "10.9.3.4:7" || got.Bytes != 4 {
		t.Errorf("the TCP server saw %v", got)
	}
	if !datagrams.Saw("ping") {
		t.Errorf("the UDP server saw %v", datagrams.Conns())
	}
	if !slices.Equal(secure.Names(), []string{"a.test"}) || secure.Saw("ping") {
		t.Errorf("the TLS server saw %v", secure.Conns())
	}
}
