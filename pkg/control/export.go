package control

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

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
	transport, err := trusting(d.config.TrustRoots)
	if err != nil {
		return fmt.Errorf("trust_roots: %w", err)
	}
	var exporters []*export.Exporter
	for _, r := range d.config.Export {
		after, err := d.store.Cursor(r.Name)
		warn("the export to "+r.Name+" starts again from the oldest event", err)
		x := export.Start(export.Options{
			Receiver: r.Receiver, LogDir: d.config.LogDir(), After: after,
			Save: func(delivered activity.Position) error { return d.store.PutCursor(r.Name, delivered) },
			Transport: upstream.New(upstream.Server{Credential: r.Credential}, upstream.Needs{
				HTTP: transport, Secret: func(context.Context) (string, error) { return readSecret(r.Credential) },
			}),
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

// trusting returns a transport that trusts the system's roots, and those of a file if one is named.
func trusting(file string) (*http.Transport, error) {
	transport := &http.Transport{IdleConnTimeout: 90 * time.Second}
	if file == "" {
		return transport, nil
	}
	added, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	roots, err := x509.SystemCertPool()
	if err == nil && !roots.AppendCertsFromPEM(added) {
		err = fmt.Errorf("there is no certificate in %s", file)
	}
	transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	return transport, err
}
