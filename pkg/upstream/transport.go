package upstream

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"
)

const dialWait = 10 * time.Second

// NewTransport returns one that verifies servers by the system's roots and those in
// added, which is PEM. It takes no proxy from the environment.
func NewTransport(added []byte) (*http.Transport, error) {
	transport := &http.Transport{
		DialContext: (&net.Dialer{Timeout: dialWait}).DialContext, TLSHandshakeTimeout: dialWait,
		ForceAttemptHTTP2: true, MaxIdleConns: 256, MaxIdleConnsPerHost: 64, IdleConnTimeout: 90 * time.Second,
		TLSClientConfig: &tls.Config{},
	}
	if len(added) == 0 {
		return transport, nil
	}
	roots, err := x509.SystemCertPool()
	if err == nil && !roots.AppendCertsFromPEM(added) {
		err = errors.New("there is no certificate in it")
	}
	if err != nil {
		return nil, fmt.Errorf("trust_roots: %w", err)
	}
	transport.TLSClientConfig.RootCAs = roots
	return transport, nil
}
