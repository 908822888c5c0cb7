package control

import (
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/papd/papd/pkg/egress"
	"github.com/papd/papd/pkg/event"
)

// metrics reads the kernel's counters at each scrape, so that counting costs a
// task nothing and misses nothing.
type metrics struct {
	daemon      *Daemon
	transitions prometheus.Histogram
	lost        atomic.Uint64 // before the log, which counts its own
	// others are added while the daemon opens, by the parts that keep their own figures.
	others []prometheus.Collector

	mu      sync.Mutex
	tasks   map[*task]struct{}
	retired map[string]egress.Counters // by template
	calls   map[callKind]uint64
	closed  map[string]uint64 // by template
}

type callKind struct {
	template string
	role     role
	reason   event.Reason
}

var callDenials, egressDenials = event.CallDenials(), event.Denials()

func newMetrics(d *Daemon) *metrics {
	return &metrics{
		daemon: d,
		transitions: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "papd_transition_seconds",
			Help:    "Time from a request for a transition to its acknowledgement.",
			Buckets: prometheus.ExponentialBuckets(50e-6, 2, 16),
		}),
		tasks:   map[*task]struct{}{},
		retired: map[string]egress.Counters{adHoc: {}},
		calls:   map[callKind]uint64{},
		closed:  map[string]uint64{},
	}
}

func (m *metrics) server() *http.Server {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.transitions, prometheus.CollectorFunc(m.collect),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(m.others...)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	return &http.Server{Handler: mux, ReadHeaderTimeout: bodyWait, IdleTimeout: bodyWait}
}

// expect makes the series of templates exist, at zero.
func (m *metrics) expect(templates []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range templates {
		if _, known := m.retired[name]; !known {
			m.retired[name] = egress.Counters{}
		}
	}
}

func (m *metrics) add(t *task) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tasks[t] = struct{}{}
}

// retire keeps a task's counts when its slot is about to go.
func (m *metrics) retire(t *task) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.tasks, t)
	sum := m.retired[t.metricsLabel()]
	sum.Add(t.kernel.Counters())
	m.retired[t.metricsLabel()] = sum
}

func (m *metrics) countCall(t *task, r role, reason event.Reason) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.calls[callKind{t.metricsLabel(), r, reason}]++
}

func (m *metrics) countClosed(t *task) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed[t.metricsLabel()]++
}

// count counts a decision on traffic that was made outside the kernel.
func (t *task) count(reason event.Reason) {
	switch {
	case reason == event.Granted:
		t.daemon.metrics.countCall(t, forRequests, reason)
	case slices.Contains(egressDenials, reason):
		t.kernel.Count(reason)
	default:
		t.daemon.metrics.countCall(t, forRequests, event.UpstreamFailed)
	}
}

func (m *metrics) totals() map[string]egress.Counters {
	m.mu.Lock()
	defer m.mu.Unlock()
	totals := maps.Clone(m.retired)
	for t := range m.tasks {
		sum := totals[t.metricsLabel()]
		sum.Add(t.kernel.Counters())
		totals[t.metricsLabel()] = sum
	}
	return totals
}

func (m *metrics) collect(out chan<- prometheus.Metric) {
	d := m.daemon
	if !d.begin() {
		return
	}
	defer d.working.Done()
	series := func(name, help string, kind prometheus.ValueType, labels ...string) func(uint64, ...string) {
		desc := prometheus.NewDesc(name, help, labels, nil)
		return func(value uint64, labelValues ...string) {
			out <- prometheus.MustNewConstMetric(desc, kind, float64(value), labelValues...)
		}
	}
	denied := series("papd_egress_denied_total", "Connections, datagrams, lookups and HTTP requests that were denied.", prometheus.CounterValue, "template", "reason")
	wouldDeny := series("papd_egress_would_deny_total", "Connections, datagrams and lookups that only observe mode allowed.", prometheus.CounterValue, "template")
	requests := series("papd_egress_requests_total", "HTTP requests that were allowed.", prometheus.CounterValue, "template")
	failed := series("papd_egress_failed_total", "Allowed HTTP requests and tunnels that failed, or whose response was withheld.", prometheus.CounterValue, "template")
	closed := series("papd_transition_closed_total", "Those denials that were open connections, which a transition closed.", prometheus.CounterValue, "template")
	flows := series("papd_egress_flows_total", "Flows that were allowed.", prometheus.CounterValue, "template")
	bytes := series("papd_egress_bytes_total", "TCP and UDP payload of tasks.", prometheus.CounterValue, "template", "direction")
	calls := series("papd_tool_calls_total", "Calls that the harness allowed.", prometheus.CounterValue, "template")
	refused := series("papd_tool_denied_total", "Calls that the harness denied, and responses that it withheld.", prometheus.CounterValue, "template", "reason")
	tasks := series("papd_tasks", "Tasks that have not ended.", prometheus.GaugeValue, "template")
	lost := series("papd_events_lost_total", "Events that never reached the activity log.", prometheus.CounterValue)

	live := map[string]uint64{}
	for _, t := range d.liveTasks() {
		live[t.metricsLabel()]++
	}
	m.mu.Lock()
	callTotals, closedTotals := maps.Clone(m.calls), maps.Clone(m.closed)
	m.mu.Unlock()
	for template, total := range m.totals() {
		for _, reason := range callDenials {
			refused(callTotals[callKind{template, forTools, reason}], template, string(reason))
		}
		calls(callTotals[callKind{template, forTools, event.Granted}], template)
		requests(callTotals[callKind{template, forRequests, event.Granted}], template)
		failed(callTotals[callKind{template, forRequests, event.UpstreamFailed}], template)
		closed(closedTotals[template], template)
		wouldDeny(total.Of(event.WouldDeny), template)
		for _, reason := range egressDenials {
			denied(total.Of(reason), template, string(reason))
		}
		flows(total.Of(event.Granted), template)
		bytes(total.Bytes.Sent, template, "sent")
		bytes(total.Bytes.Received, template, "received")
		tasks(live[template], template)
	}
	d.enforcer.CatchUp()
	lost(m.lost.Load() + d.log.Lost())
}
