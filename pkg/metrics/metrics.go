// Package metrics declares spotdrain's Prometheus series. Every label takes
// a bounded set of values, so the number of series does not grow with the
// cluster or the number of notices.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Metrics holds the series of one daemon.
type Metrics struct {
	Notices       *prometheus.CounterVec
	QueueDelay    prometheus.Histogram
	LastPoll      prometheus.Gauge
	CordonTime    prometheus.Histogram
	DrainTime     prometheus.Histogram
	Margin        prometheus.Histogram
	Nodes         *prometheus.GaugeVec
	UnmarkedNodes prometheus.Gauge
	NodesVanished prometheus.Counter
	PodsSaved     prometheus.Counter
	PodsLost      *prometheus.CounterVec
	PodsBlocked   *prometheus.GaugeVec
	Replacements  *prometheus.CounterVec
	Hooks         prometheus.Counter
	Workers       prometheus.Gauge
	WorkersBusy   prometheus.Gauge
	Backlog       *prometheus.GaugeVec
	APIRequests   *prometheus.CounterVec
	AWSErrors     *prometheus.CounterVec
	WebhookErrors prometheus.Counter
	Leader        prometheus.Gauge

	PodsDisrupted        *prometheus.CounterVec
	ReadySecondsLost     prometheus.Counter
	Workloads            *prometheus.CounterVec
	ImpairedWorkloads    *prometheus.GaugeVec
	UnrecoveredWorkloads prometheus.Gauge
	RecoveryTime         prometheus.Histogram
	namespaces           *boundedSeries[string, NamespaceSeries]
	nodePools            *boundedSeries[nodePool, *prometheus.CounterVec]

	// The two series kept from aws-node-termination-handler.
	Actions    *prometheus.CounterVec
	PollErrors prometheus.Counter
}

// New registers the series with reg.
func New(reg prometheus.Registerer, version string) *Metrics {
	own := promauto.With(prometheus.WrapRegistererWithPrefix("spotdrain_", reg))
	newCounter := func(name, help string) prometheus.Counter {
		return own.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	newCounterVec := func(name, help string, labels ...string) *prometheus.CounterVec {
		return own.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	newGauge := func(name, help string) prometheus.Gauge {
		return own.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	newGaugeVec := func(name, help, label string) *prometheus.GaugeVec {
		return own.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{label})
	}
	newHistogram := func(name, help string, buckets ...float64) prometheus.Histogram {
		return own.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	}
	latencyBuckets := []float64{.05, .1, .25, .5, 1, 2, 5, 10, 30, 60, 120}
	newGaugeVec("build_info", "Always 1; the label holds the version.", "version").WithLabelValues(version).Set(1)

	nth := promauto.With(prometheus.WrapRegistererWith(prometheus.Labels{"otel_scope_name": "aws.node.termination.handler"}, reg))
	// Prometheus would rename a label called namespace, which is the target's.
	const namespaceLabel = "workload_namespace"
	namespacePodsLost := newCounterVec("namespace_pods_lost_total", "pods_lost_total by the pods' namespace.", namespaceLabel)
	namespacePodsBlocked := newGaugeVec("namespace_blocked_pods", "blocked_pods by the pods' namespace.", namespaceLabel)
	namespaceLoss := newCounterVec("namespace_ready_seconds_lost_total", "ready_seconds_lost_total by the workloads' namespace.", namespaceLabel)
	interruptions := newCounterVec("interruptions_total", "Drains begun, by the notice's kind and the Node's zone and instance type.", "kind", "zone", "instance_type")
	return &Metrics{
		namespaces: &boundedSeries[string, NamespaceSeries]{otherKey: OtherLabel, series: map[string]NamespaceSeries{}, newSeries: func(namespace string) NamespaceSeries {
			return NamespaceSeries{namespacePodsLost.WithLabelValues(namespace), namespaceLoss.WithLabelValues(namespace), namespacePodsBlocked.WithLabelValues(namespace)}
		}},
		nodePools: &boundedSeries[nodePool, *prometheus.CounterVec]{otherKey: nodePool{OtherLabel, OtherLabel}, series: map[nodePool]*prometheus.CounterVec{}, newSeries: func(pool nodePool) *prometheus.CounterVec {
			counters := interruptions.MustCurryWith(prometheus.Labels{"zone": pool.zone, "instance_type": pool.instanceType})
			InitSeries(counters, "spot", "rebalance")
			return counters
		}},
		ReadySecondsLost:     newCounter("ready_seconds_lost_total", "The integral over time of the Ready pods that workloads lacked because of drains."),
		Workloads:            newCounterVec("workloads_total", "Workloads that had a pod on a drained Node, by outcome.", "outcome"),
		ImpairedWorkloads:    newGaugeVec("impaired_workloads", "Workloads that now lack Ready pods because of drains.", "state"),
		UnrecoveredWorkloads: newGauge("unrecovered_workloads", "Workloads that have not recovered although their Node's deadline has passed."),
		RecoveryTime:         newHistogram("recovery_duration_seconds", "Time from a notice until a workload's pods on that Node had Ready replacements.", 5, 10, 20, 30, 45, 60, 90, 120, 180, 300, 600),
		PodsDisrupted:        newCounterVec("pods_disrupted_total", "Pods that left a noticed Node in time but are not saved, by cause.", "cause"),

		Notices:       newCounterVec("notices_total", "Notices by kind and by what became of them.", "kind", "outcome"),
		QueueDelay:    newHistogram("queue_delay_seconds", "Time from a message entering the queue to its first receipt.", latencyBuckets...),
		LastPoll:      newGauge("queue_last_poll_timestamp_seconds", "When the queue last responded to a poll."),
		CordonTime:    newHistogram("cordon_duration_seconds", "Time from receiving a notice to the cordon of its Node.", latencyBuckets...),
		DrainTime:     newHistogram("drain_duration_seconds", "Time from the start of a drain to its end.", 1, 5, 10, 15, 20, 30, 45, 60, 90, 120, 300, 900, 3600),
		Margin:        newHistogram("deadline_margin_seconds", "Time left before an enforced deadline when a drain ended.", 0, 5, 10, 20, 30, 45, 60, 75, 90, 105, 120),
		Nodes:         newGaugeVec("nodes", "Nodes with a live notice, by the reason of their SpotDrain condition.", "state"),
		UnmarkedNodes: newGauge("unmarked_nodes", "Nodes with a notice whose patch keeps failing."),
		NodesVanished: newCounter("nodes_vanished_total", "Nodes deleted with pods on them and no notice."),
		PodsSaved:     newCounter("pods_saved_total", "Pods that left a noticed Node in time, and that their controller replaces."),
		PodsLost:      newCounterVec("pods_lost_total", "Pods that had not left when their Node was taken, by cause.", "cause"),
		PodsBlocked:   newGaugeVec("blocked_pods", "Pods that cannot be evicted now, by cause.", "cause"),
		Replacements:  newCounterVec("replacements_total", "Pods released so that a replacement starts first, and how they ended.", "outcome"),
		Hooks:         newCounter("hooks_completed_total", "Lifecycle hooks completed."),
		Workers:       newGauge("workers", "Size of the worker pool."),
		WorkersBusy:   newGauge("workers_busy", "Workers running a reconcile."),
		Backlog:       newGaugeVec("backlog", "Reconciles waiting for a worker (steps), and requests waiting for the concurrency limiter (requests).", "queue"),
		APIRequests:   newCounterVec("api_requests_total", "Kubernetes API requests by status code; 0 means no response.", "code"),
		AWSErrors:     newCounterVec("aws_errors_total", "Failed AWS calls by operation.", "operation"),
		WebhookErrors: newCounter("webhook_failures_total", "Webhook posts dropped after failing."),
		Leader:        newGauge("leader", "1 while this replica is the leader."),
		Actions: nth.NewCounterVec(prometheus.CounterOpts{Name: "actions_total", Help: "Node actions, as aws-node-termination-handler counts them."},
			[]string{"node_action", "node_status"}),
		PollErrors: nth.NewCounter(prometheus.CounterOpts{Name: "events_error_total", Help: "Failed polls and junk messages, as aws-node-termination-handler counts them.",
			ConstLabels: prometheus.Labels{"event_error_where": "SQS_MONITOR"}}),
	}
}

// InitSeries starts the series of a vector with one free label at 0, because
// Prometheus sees no increase in a series that first appears with a burst.
func InitSeries[Series any, Label ~string](vector interface{ WithLabelValues(...string) Series }, values ...Label) {
	for _, value := range values {
		vector.WithLabelValues(string(value))
	}
}
