package harness

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/papd/papd/pkg/authority"
	"github.com/papd/papd/pkg/event"
	"github.com/papd/papd/pkg/link"
	"github.com/papd/papd/pkg/policy"
)

// A siteConn is a connection that a task meant for a site at the request depth.
type siteConn struct {
	*taskConn
	h       *harness
	socket  *net.TCPConn
	process event.Process
	// sites are those that its requests may name: by the name that led there, and by address.
	sites []policy.Site
	// answering counts, under harness.mu, its responses that outlast their rule.
	answering int
	// unexplained is set while the task has said something that is in no event.
	unexplained atomic.Bool
	greeted     bool // it has got as far as HTTP
}

// admitSite takes such a connection.
func (h *harness) admitSite(conn *taskConn, meant *link.Site) net.Conn {
	c := &siteConn{taskConn: conn, h: h, process: meant.Process}
	c.socket, _ = conn.Conn.(*net.TCPConn)
	port, template := meant.Address.Port(), conn.task.template
	secure := meant.Name != "" && conn.task.tls != nil && template.SpeaksTLS(meant.Name, port)
	if meant.Name != "" {
		c.sites = append(c.sites, policy.Site{TLS: secure, Host: meant.Name, Port: port})
	}
	if !secure {
		c.sites = append(c.sites, policy.Site{Host: meant.Address.Addr().String(), Port: port})
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sites[c] = struct{}{}; secure {
		return tls.Server(c, conn.task.tls)
	}
	return c
}

func (c *siteConn) Close() error {
	c.h.mu.Lock()
	delete(c.h.sites, c)
	c.h.mu.Unlock()
	return c.taskConn.Close()
}

// CloseWrite lets a client that is still sending read its refusal.
func (c *siteConn) CloseWrite() error { return c.socket.CloseWrite() }

// cutSites resets the connections that no live rule is for, as the kernel does its own.
// It needs mu.
func (h *harness) cutSites() {
	for c := range h.sites {
		if c.answering == 0 && !slices.ContainsFunc(c.sites, func(s policy.Site) bool { return c.task.template.Reaches(s, h.heeded()) }) {
			delete(h.sites, c)
			c.unexplained.Store(false)
			_, _ = c.socket.SetLinger(0), c.socket.Close()
			c.deny(event.Close, c.sites[0].Host, event.Ratcheted, h.labels)
		}
	}
}

// deny logs a decision on the connection itself.
func (c *siteConn) deny(operation event.Operation, host string, reason event.Reason, labels []string) {
	site := c.sites[0]
	resource := site.URL()
	if site.TLS {
		resource = "tls://" + net.JoinHostPort(host, strconv.Itoa(int(site.Port)))
	}
	c.h.log(c.task, &event.Event{
		Operation: operation, Resource: resource, Reason: reason, Host: host, Process: c.process, Version: uint32(len(labels) + 1),
	}, false)
}

func plainHost(name string) string { return strings.TrimSuffix(strings.ToLower(name), ".") }

// tlsConfig answers for the one name that each connection was meant for.
func tlsConfig(ca *authority.CA) (*tls.Config, error) {
	issuer, err := ca.Issuer()
	return &tls.Config{
		NextProtos: []string{"h2", "http/1.1"},
		// This leg never leaves the host, so it is spared the cost of a post-quantum exchange.
		CurvePreferences: []tls.CurveID{tls.X25519, tls.CurveP256}, DynamicRecordSizingDisabled: true,
		// Unlike GetCertificate, this sees resumed sessions too.
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			c, name, reason := hello.Conn.(*siteConn), plainHost(hello.ServerName), event.ServerName
			switch name {
			case c.sites[0].Host:
				c.unexplained.Store(true)
				return nil, nil
			case "":
				name, reason = c.sites[0].Host, event.NoServerName
			}
			c.deny(event.Connect, name[:min(len(name), 253)], reason, c.h.currentLabels())
			return nil, errors.New(string(reason))
		},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return issuer.Certify(plainHost(hello.ServerName))
		},
	}, err
}

// noteState logs the connections that net/http gave up on before any request.
func noteState(conn net.Conn, state http.ConnState) {
	c, reason := siteConnOf(conn), event.BadRequest
	switch state {
	case http.StateActive, http.StateIdle:
		secure, _ := conn.(*tls.Conn)
		c.unexplained.Store(state == http.StateActive && (secure == nil || secure.ConnectionState().NegotiatedProtocol != "h2"))
		c.greeted = true
	case http.StateClosed:
		if secure, ok := conn.(*tls.Conn); ok && !c.greeted {
			var notTLS tls.RecordHeaderError
			err := secure.Handshake() // its outcome is kept
			c.unexplained.Store(errors.As(err, &notTLS) || err != nil && c.unexplained.Load())
			reason = event.BadHello
		}
		if c.unexplained.Load() {
			c.deny(event.Connect, c.sites[0].Host, reason, c.h.currentLabels())
		}
	}
}

func siteConnOf(conn net.Conn) *siteConn {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return conn.(*siteConn)
}

// quiet is for the libraries' complaints, each of which is an event already.
var quiet = log.New(io.Discard, "", 0)

// web is the front of a harness that takes requests.
func (h *harness) web() *http.Server {
	server := &http.Server{
		Handler: http.HandlerFunc(h.serveRequest), ConnState: noteState, ErrorLog: quiet, Protocols: new(http.Protocols),
		ReadHeaderTimeout: time.Minute, MaxHeaderBytes: 64 << 10, DisableGeneralOptionsHandler: true,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, siteConnOf(conn))
		},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	return server
}
