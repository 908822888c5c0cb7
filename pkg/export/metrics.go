package export

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// figures say how an Exporter fares.
type figures struct {
	sent, refused, missing, failures atomic.Uint64
	// oldest is the time of the next record to deliver, in Unix nanoseconds, or zero if there is none.
	oldest atomic.Int64
	warned sync.Map // the last time of each warning
}

// Collect is for a prometheus.CollectorFunc.
func (x *Exporter) Collect(out chan<- prometheus.Metric) {
	series := func(name, help string, kind prometheus.ValueType, value float64, labels prometheus.Labels) {
		labels["receiver"] = x.options.Name
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), kind, value)
	}
	var lag time.Duration
	if oldest := x.oldest.Load(); oldest != 0 {
		lag = max(time.Since(time.Unix(0, oldest)), 0)
	}
	series("papd_export_lag_seconds", "Age of the next record to deliver, or zero if there is none.", prometheus.GaugeValue, lag.Seconds(), prometheus.Labels{})
	series("papd_export_records_total", "Records that the receiver took.", prometheus.CounterValue, float64(x.sent.Load()), prometheus.Labels{})
	series("papd_export_failures_total", "Requests, and reads of the log, that failed.", prometheus.CounterValue, float64(x.failures.Load()), prometheus.Labels{})
	for reason, count := range map[string]uint64{"refused": x.refused.Load(), "missing": x.missing.Load()} {
		series("papd_export_dropped_total", "Records that will never be delivered.", prometheus.CounterValue, float64(count), prometheus.Labels{"reason": reason})
	}
}

// warn says each thing at most once a minute. The metrics have the counts.
func (x *Exporter) warn(what string, details ...any) {
	if last, ok := x.warned.Load(what); !ok || time.Since(last.(time.Time)) >= time.Minute {
		x.warned.Store(what, time.Now())
		x.journal.Warn(what, details...)
	}
}
