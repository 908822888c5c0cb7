// Package export tests what leaves papd for other systems, against the
// OpenTelemetry Collector's receiver and a real Prometheus.
package export
