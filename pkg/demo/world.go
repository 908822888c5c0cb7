package demo

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync"

	"github.com/papd/papd/pkg/island"
)

// A world is one web server for all the sites. It remembers what reached it.
type world struct {
	server http.Server

	mu     sync.Mutex
	visits map[string]*visit // by the client's address and port
}

// A visit is one connection.
type visit struct {
	site     string // from the TLS hello
	requests []string
	closed   bool
}

func serveWorld(in *island.Namespace, ca *island.CA) (*world, error) {
	listener, err := in.Listen(":443")
	if err != nil {
		return nil, err
	}
	w := &world{visits: map[string]*visit{}}
	w.server = http.Server{
		ReadHeaderTimeout: patience,
		ErrorLog:          log.New(io.Discard, "", 0), // connections are meant to be cut
		TLSConfig: &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			w.update(hello.Conn.RemoteAddr().String(), func(v *visit) { v.site = hello.ServerName })
			return ca.Certify(hello)
		}},
		ConnState: func(conn net.Conn, state http.ConnState) {
			w.update(conn.RemoteAddr().String(), func(v *visit) { v.closed = state == http.StateClosed })
		},
		Handler: http.HandlerFunc(func(answer http.ResponseWriter, r *http.Request) {
			text, _ := io.ReadAll(r.Body) // a part of it counts as well
			w.update(r.RemoteAddr, func(v *visit) { v.requests = append(v.requests, r.Method+" "+r.URL.Path+" "+string(text)) })
			if r.URL.Path == "/report" && r.Header.Get("Authorization") != "Bearer "+token {
				answer.WriteHeader(http.StatusUnauthorized)
			} else if r.URL.Path == "/report" {
				_, _ = io.WriteString(answer, `{"settled":41750.00}`)
			}
		}),
	}
	go func() { _ = w.server.ServeTLS(listener, "", "") }()
	return w, nil
}

func (w *world) update(client string, change func(*visit)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.visits[client] == nil {
		w.visits[client] = new(visit)
	}
	change(w.visits[client])
}

// visitsTo returns the connections that asked for a site, or for none.
func (w *world) visitsTo(site string) (visits []visit) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, v := range w.visits {
		if v.site == site {
			visits = append(visits, *v)
		}
	}
	return visits
}
