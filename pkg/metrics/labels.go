package metrics

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// maxLabelValues bounds each label whose values come from the cluster.
	maxLabelValues = 100
	// OtherLabel replaces the values beyond that. No namespace or label can have this name.
	OtherLabel = "(other)"
)

// boundedSeries creates the series for each of the first maxLabelValues keys, and one for all later keys.
type boundedSeries[Key comparable, Series any] struct {
	otherKey  Key
	newSeries func(Key) Series

	mu     sync.Mutex // Guards series.
	series map[Key]Series
}

func (b *boundedSeries[Key, Series]) getSeries(key Key) Series {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, found := b.series[key]; !found && len(b.series) >= maxLabelValues {
		key = b.otherKey
	}
	series, found := b.series[key]
	if !found {
		series = b.newSeries(key)
		b.series[key] = series
	}
	return series
}

// NamespaceSeries are the series about one namespace's workloads.
type NamespaceSeries struct {
	PodsLost, ReadySecondsLost prometheus.Counter
	PodsBlocked                prometheus.Gauge
}

// GetNamespaceSeries returns a namespace's series, which start at 0 on the first call.
func (m *Metrics) GetNamespaceSeries(namespace string) NamespaceSeries {
	return m.namespaces.getSeries(namespace)
}

type nodePool struct{ zone, instanceType string }

// GetInterruptionCounters returns the counters, by kind, of the Nodes of one zone and instance type.
func (m *Metrics) GetInterruptionCounters(zone, instanceType string) *prometheus.CounterVec {
	return m.nodePools.getSeries(nodePool{zone, instanceType})
}
