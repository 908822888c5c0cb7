package tunnel

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"

	"github.com/papd/papd/pkg/upstream"
)

const (
	answerWait = 30 * time.Second
	maxAnswer  = 64 << 10
	authHeader = "Proxy-Authorization"
)

// A Proxy is a corporate one, which speaks HTTP.
type Proxy struct {
	url       *url.URL // with a port, and no password
	secret    *upstream.Secret
	transport *http.Transport
}

// NewProxy returns the proxy at a URL. It takes the transport over.
func NewProxy(address *url.URL, secret *upstream.Secret, transport *http.Transport) *Proxy {
	transport.Proxy, transport.DisableCompression, transport.ForceAttemptHTTP2 = http.ProxyURL(address), true, false
	return &Proxy{address, secret, transport}
}

// Connect asks the proxy for a tunnel to HOST:PORT, and returns it with what the far
// end has said already.
func (p *Proxy) Connect(ctx context.Context, target string) (_ net.Conn, early []byte, err error) {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{"User-Agent": {"papd"}}}
	if err := p.secret.Authorize(ctx, request.Header, authHeader); err != nil {
		return nil, nil, err
	}
	conn, err := p.transport.DialContext(ctx, "tcp", p.url.Host)
	if err != nil {
		return nil, nil, err
	}
	if p.url.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: p.url.Hostname(), RootCAs: p.transport.TLSClientConfig.RootCAs})
	}
	_ = conn.SetDeadline(time.Now().Add(answerWait))
	in := bufio.NewReader(io.LimitReader(conn, maxAnswer))
	var response *http.Response
	if err = request.Write(conn); err == nil {
		response, err = http.ReadResponse(in, request) //nolint:bodyclose // its body is the tunnel
	}
	if err == nil && response.StatusCode/100 != 2 {
		err = fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	if err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	early, _ = in.Peek(in.Buffered())
	return conn, early, conn.SetDeadline(time.Time{})
}

// Forward passes a connection's plain HTTP requests to the proxy, all for HOST:PORT
// whatever they say. Proxies seldom grant a tunnel to such a port.
func (p *Proxy) Forward(conn net.Conn, target string) {
	quiet := log.New(io.Discard, "", 0) // the client hears of each failure
	forwarder := &httputil.ReverseProxy{
		Transport: p.transport, FlushInterval: -1, ErrorLog: quiet,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL = &url.URL{Scheme: "http", Host: target, Path: r.In.URL.Path, RawPath: r.In.URL.RawPath, RawQuery: r.In.URL.RawQuery}
			if host, _, _ := net.SplitHostPort(target); r.In.Host != host || target != net.JoinHostPort(host, "80") {
				r.Out.Host = target
			}
			_ = p.secret.Authorize(r.In.Context(), r.Out.Header, authHeader) // the proxy refuses it without
		},
		ModifyResponse: func(response *http.Response) error { // an error page may quote the request
			p.secret.ScrubResponse(response)
			return nil
		},
	}
	listener := &oneConn{conn: conn, ended: make(chan struct{})}
	end := sync.OnceFunc(func() { close(listener.ended) })
	server := &http.Server{
		ReadHeaderTimeout: answerWait, ErrorLog: quiet,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodConnect {
				w.WriteHeader(http.StatusMethodNotAllowed)
				return
			}
			_ = http.NewResponseController(w).EnableFullDuplex()
			forwarder.ServeHTTP(w, r)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed || state == http.StateHijacked {
				end()
			}
		},
	}
	_ = server.Serve(listener) // which ends with the connection
}

// oneConn is a listener with one connection.
type oneConn struct {
	conn  net.Conn
	ended chan struct{}
}

func (l *oneConn) Accept() (conn net.Conn, err error) {
	if conn, l.conn = l.conn, nil; conn == nil {
		<-l.ended
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return &net.TCPAddr{} }
