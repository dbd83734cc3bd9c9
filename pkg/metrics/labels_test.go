package metrics

import (
	"fmt"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

func TestLabelsFromTheClusterAreBounded(t *testing.T) {
	registry := prometheus.NewRegistry()
	m := New(registry, "")
	const valueCount = 10 * maxLabelValues
	for i := range valueCount {
		m.GetNamespaceSeries(fmt.Sprint("namespace-", i)).PodsLost.Inc()
		m.GetInterruptionCounters("zone", fmt.Sprint("type-", i)).WithLabelValues("spot").Inc()
	}
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	totals := map[string]float64{}
	for _, family := range families {
		if len(family.Metric) > 2*(maxLabelValues+1) {
			t.Errorf("%s has %d series", family.GetName(), len(family.Metric))
		}
		for _, series := range family.Metric {
			totals[family.GetName()] += series.GetCounter().GetValue()
		}
	}
	if totals["spotdrain_namespace_pods_lost_total"] != valueCount || totals["spotdrain_interruptions_total"] != valueCount {
		t.Errorf("got totals %v, expected %d for both counters", totals, valueCount)
	}
}
