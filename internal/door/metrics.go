package door

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"haul/internal/queue"
)

type metrics struct {
	door     *door
	registry *prometheus.Registry
	// listener is nil unless the metrics are served.
	listener            net.Listener
	logins, jobs, bytes *prometheus.CounterVec
	crashes             prometheus.Counter
	// submitted and ended count detached jobs.
	submitted prometheus.Counter
	ended     *prometheus.CounterVec
}

func newMetrics(d *door) *metrics {
	m := &metrics{door: d, registry: prometheus.NewRegistry()}
	with := promauto.With(m.registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Namespace: "haul", Name: name, Help: help}, labels)
	}
	gauge := func(name, help string, of func(Status) int) {
		with.NewGaugeFunc(prometheus.GaugeOpts{Namespace: "haul", Name: name, Help: help}, func() float64 { return float64(of(d.status())) })
	}
	m.logins = counter("logins_total", "Logins that were accepted, refused, or turned away as busy.", "result")
	m.jobs = counter("jobs_total", "Jobs that have ended.", "protocol", "result")
	m.bytes = counter("bytes_total", "File data that has crossed the network.", "user", "action")
	m.crashes = counter("worker_crashes_total", "Workers that ended unexpectedly.").WithLabelValues()
	gauge("sessions", "Clients that are logged in.", func(s Status) int { return s.Sessions })
	gauge("sessions_waiting", "Sessions that wait for a worker.", func(s Status) int { return s.Waiting })
	gauge("jobs_running", "Jobs that run.", func(s Status) int { return len(s.Jobs) })
	gauge("workers", "Worker processes.", func(s Status) int { return len(s.Workers) })
	for _, result := range []string{"accepted", "refused", "busy"} {
		m.logins.WithLabelValues(result)
	}
	m.submitted = counter("queue_submitted_total", "Detached jobs that were submitted.").WithLabelValues()
	m.ended = counter("queue_ended_total", "Detached jobs that have ended.", "state")
	for _, state := range []queue.State{queue.Succeeded, queue.Partial, queue.Failed, queue.Cancelled} {
		m.ended.WithLabelValues(string(state))
	}
	m.registry.MustRegister(prometheus.CollectorFunc(m.collectQueue))
	return m
}

var queueJobs = prometheus.NewDesc("haul_queue_jobs", "Detached jobs that have not ended.", []string{"state"}, nil)

// collectQueue reads the queue's directory once for all states.
func (m *metrics) collectQueue(to chan<- prometheus.Metric) {
	status := m.door.queueStatus()
	if status == nil {
		return
	}
	for state, n := range map[queue.State]int{queue.Running: status.Running, queue.Queued: status.Queued, queue.Waiting: status.Waiting} {
		to <- prometheus.MustNewConstMetric(queueJobs, prometheus.GaugeValue, float64(n), string(state))
	}
}

// advance counts the bytes that an activity has moved since the last call. The caller holds the door's mu.
func (m *metrics) advance(a *activity, bytes int64) {
	if bytes <= a.bytes {
		return
	}
	if counter, err := m.bytes.GetMetricWithLabelValues(a.conn.user, a.Action); err == nil {
		counter.Add(float64(bytes - a.bytes))
	}
	a.bytes = bytes
}

// serve answers until ctx ends.
func (m *metrics) serve(ctx context.Context) {
	if m.listener == nil {
		return
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if m.door.draining.Load() {
			http.Error(w, "draining", http.StatusServiceUnavailable)
		} else {
			fmt.Fprintln(w, "ok")
		}
	})
	const patience = 10 * time.Second
	server := &http.Server{Handler: routes, ReadTimeout: patience, WriteTimeout: patience, IdleTimeout: 2 * time.Minute}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	_ = server.Serve(m.listener) // It returns only because it has been closed.
}
