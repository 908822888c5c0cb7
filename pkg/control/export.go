package control

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/papd/papd/pkg/activity"
	"github.com/papd/papd/pkg/export"
	"github.com/papd/papd/pkg/upstream"
)

// startExport starts an exporter for each receiver.
func (d *Daemon) startExport() error {
	if len(d.config.Export) == 0 {
		return nil
	}
	transport, err := d.exportTransport()
	if err != nil {
		return err
	}
	var exporters []*export.Exporter
	for _, r := range d.config.Export {
		after, err := d.store.Cursor(r.Name)
		warn("the export to "+r.Name+" starts again from the oldest event", err)
		x := export.Start(export.Options{
			Receiver: r.Receiver, Transport: withCredential(transport, r.Credential), LogDir: d.config.LogDir(), After: after,
			Save: func(delivered activity.Position) error { return d.store.PutCursor(r.Name, delivered) },
		})
		d.log.Retain(x.Saved)
		d.metrics.others, exporters = append(d.metrics.others, prometheus.CollectorFunc(x.Collect)), append(exporters, x)
	}
	// The first closer runs last, when the log has its final events.
	d.closers = slices.Insert(d.closers, 0, func() error {
		export.Close(exporters...)
		return nil
	})
	return nil
}

// exportTransport goes through the corporate proxy, if there is one, to all but
// loopback and what is to bypass it.
func (d *Daemon) exportTransport() (*http.Transport, error) {
	transport, err := d.transport()
	if err != nil {
		return nil, err
	}
	transport.ForceAttemptHTTP2 = false // that would keep a dead connection after a request on it timed out
	direct := transport.DialContext
	transport.DialContext = func(ctx context.Context, network, target string) (net.Conn, error) {
		host, digits, _ := net.SplitHostPort(target)
		port, _ := strconv.ParseUint(digits, 10, 16)
		if ip, _ := netip.ParseAddr(host); d.proxy == nil || host == "localhost" || ip.IsLoopback() || d.config.Proxy.Bypass.Has(host, uint16(port)) {
			return direct(ctx, network, target)
		}
		conn, _, err := d.proxy.Connect(ctx, target)
		return conn, err
	}
	return transport, nil
}

// An authorizer adds a credential to each request.
type authorizer struct {
	next   http.RoundTripper
	secret *upstream.Secret
	header string
}

func withCredential(next http.RoundTripper, c *upstream.Credential) http.RoundTripper {
	if c == nil {
		return next
	}
	needs := &upstream.Needs{HTTP: next, Secret: func(context.Context) (string, error) { return readSecret(c) }}
	return authorizer{next, upstream.NewSecret(c, needs), c.Header}
}

func (a authorizer) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	if err := a.secret.Authorize(request.Context(), request.Header, a.header); err != nil {
		return nil, err
	}
	response, err := a.next.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		a.secret.Forget()
	}
	return response, err
}
