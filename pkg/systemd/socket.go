package systemd

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
)

// turnAwayTime is how long a daemon that can't start stays to say so.
const turnAwayTime = 250 * time.Millisecond

var errWrongSocket = errors.New("papd.socket must pass one unix stream socket")

// Socket returns the socket that systemd passed, or nil. Programs that are
// started afterwards don't inherit it.
func Socket() (*os.File, error) {
	switch files := activation.Files(true); len(files) {
	case 0:
		return nil, nil
	case 1:
		return files[0], nil
	default:
		return nil, errWrongSocket
	}
}

// Listen accepts on a copy of socket. Closing the copy leaves later callers
// waiting for the next daemon.
func Listen(socket *os.File) (*net.UnixListener, error) {
	listener, err := net.FileListener(socket)
	if err != nil {
		return nil, errors.Join(errWrongSocket, err)
	}
	if listener.Addr().Network() != "unix" {
		return nil, errors.Join(errWrongSocket, listener.Close())
	}
	return listener.(*net.UnixListener), nil
}

// TurnAway answers the callers that wait at socket, as the API does when it is
// unavailable. Left there, they would hang while systemd starts one failing
// daemon after another for them.
func TurnAway(socket *os.File, message string) {
	listener, err := Listen(socket)
	if err != nil {
		return
	}
	defer listener.Close()
	body, _ := json.Marshal(map[string]string{"error": message}) // a string always encodes
	var answers sync.WaitGroup
	defer answers.Wait()
	_ = listener.SetDeadline(time.Now().Add(turnAwayTime))
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		answers.Go(func() { refuse(conn, body) })
	}
}

func refuse(conn net.Conn, body []byte) {
	defer conn.Close()
	// A caller that is still writing would see only a reset.
	_ = conn.SetReadDeadline(time.Now().Add(turnAwayTime))
	if request, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
		_, _ = io.Copy(io.Discard, request.Body)
	}
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
}
