package availability

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// fixture tracks the StatefulSet ns/db in virtual time.
type fixture struct {
	*Tracker
	startedAt time.Time
	version   uint64

	mu            sync.Mutex // Guards the fields below.
	replicas      int
	notifications []string
	finalReports  []Report
}

// newFixture puts one Ready pod, named by its index, on each of nodeNames.
func newFixture(t *testing.T, nodeNames ...string) *fixture {
	f := &fixture{startedAt: time.Now(), replicas: len(nodeNames)}
	f.Tracker = NewTracker(t.Context(), Dependencies{
		Cache: cluster.NewCache(labels.Everything()), API: f, Limiter: workers.NewConcurrencyLimiter(1), Metrics: metrics.New(prometheus.NewRegistry(), ""),
		Notify: func(n Notification) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.notifications = append(f.notifications, fmt.Sprintf("%s: %s; %g", time.Since(f.startedAt), strings.TrimPrefix(n.String(), "StatefulSet ns/db "), n.ReadySecondsLost))
		},
	})
	go f.Run()
	for i, node := range nodeNames {
		f.putPod(fmt.Sprint(i), node, asReady)
	}
	return f
}

func (f *fixture) GetScale(context.Context, corev1.ObjectReference) (cluster.Scale, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return cluster.Scale{UID: "db", Replicas: f.replicas}, nil
}

func asReady(p *cluster.Pod)       { p.Ready = true }
func asStarting(*cluster.Pod)      {}
func asTerminating(p *cluster.Pod) { p.Ready, p.DeletionTimestamp = true, 1 }
func asUnschedulable(p *cluster.Pod) {
	p.Unschedulable, p.SchedulerMessage = true, cluster.NewText("0/1 nodes are available")
}

func (f *fixture) putPod(name, node string, edit func(*cluster.Pod)) {
	f.version++
	pod := &cluster.Pod{Namespace: "ns", Name: name, UID: types.UID(name), Version: f.version, NodeName: node, Controlled: true, Controller: cluster.NewController("apps/v1", "StatefulSet", "db", "db")}
	edit(pod)
	f.Cache.Pods.Put(pod)
}

func (f *fixture) beginDrain(node string) *Interruption {
	i := f.Begin(&cluster.Meta{Name: node}, time.Now())
	i.SetDeadline(time.Now().Add(2 * time.Minute))
	return i
}

func (f *fixture) addFinalReport(r Report) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.finalReports = append(f.finalReports, r)
}

func (f *fixture) assertGauges(t *testing.T, degraded, unavailable, unrecovered float64) {
	t.Helper()
	impaired := f.Metrics.ImpairedWorkloads
	actual := [...]float64{
		testutil.ToFloat64(impaired.WithLabelValues(string(Degraded))), testutil.ToFloat64(impaired.WithLabelValues(string(Unavailable))),
		testutil.ToFloat64(f.Metrics.UnrecoveredWorkloads),
	}
	if expected := [...]float64{degraded, unavailable, unrecovered}; actual != expected {
		t.Errorf("the degraded, unavailable and unrecovered gauges are %v, expected %v", actual, expected)
	}
}

func TestWorkloadResults(t *testing.T) {
	const unschedulable = `a replacement is unschedulable: "0/1 nodes are available"`
	for _, test := range []struct {
		name      string
		nodeNames []string
		run       func(*fixture, *Interruption)
		expected  []string
	}{
		{"a replacement that is Ready first costs nothing", []string{"spot"}, func(f *fixture, _ *Interruption) {
			synctest.Sleep(20 * time.Second)
			f.putPod("new", "other", asReady)
			f.putPod("0", "spot", asTerminating)
		}, []string{"20s: was unaffected; 0"}},

		{"missing pods are integrated over time", []string{"spot", "spot", "other"}, func(f *fixture, _ *Interruption) {
			f.putPod("0", "spot", asTerminating)
			f.putPod("1", "spot", asTerminating)
			synctest.Sleep(5 * time.Second)
			f.putPod("new-0", "other", asReady)
			synctest.Sleep(3 * time.Second)
			f.putPod("new-1", "other", asReady)
		}, []string{"8s: was degraded by 2 pods for 8 s; 13"}},

		{"a short outage is reported once", []string{"spot"}, func(f *fixture, _ *Interruption) {
			f.putPod("0", "spot", asTerminating)
			synctest.Sleep(7 * time.Second)
			f.putPod("new", "other", asReady)
		}, []string{"7s: was unavailable for 7 s; 7"}},

		{"a lasting outage is reported at once, at the deadline and at the timeout", []string{"spot"}, func(f *fixture, _ *Interruption) {
			f.putPod("0", "spot", asTerminating)
			f.putPod("new", "", asUnschedulable)
		}, []string{
			"10s: is unavailable, with 0 of 1 pod Ready: " + unschedulable + "; 10",
			"2m0s: has not recovered, with 0 of 1 pod Ready: " + unschedulable + "; 120",
			"10m0s: has not recovered, with 0 of 1 pod Ready: " + unschedulable + "; 600",
		}},

		{"a pod on a terminated Node is not Ready, whatever its status says", []string{"spot", "other"}, func(f *fixture, i *Interruption) {
			synctest.Sleep(time.Minute)
			i.End(true)
			synctest.Sleep(10 * time.Second)
			f.Cache.Pods.Remove("0")
			synctest.Sleep(5 * time.Second)
			f.putPod("new", "other", asReady)
		}, []string{"1m15s: was degraded by 1 pod for 15 s; 15"}},

		{"a stale Ready status of the only pod counts as an outage", []string{"spot"}, func(f *fixture, i *Interruption) {
			i.End(true)
			synctest.Sleep(3 * time.Second)
			f.Cache.Pods.Remove("0")
			synctest.Sleep(2 * time.Second)
			f.putPod("new", "other", asReady)
		}, []string{"5s: was unavailable for 5 s; 5"}},

		{"a failure elsewhere is not charged to the drain", []string{"spot", "other"}, func(f *fixture, i *Interruption) {
			f.putPod("1", "other", asStarting)
			synctest.Sleep(time.Minute)
			i.End(false)
		}, []string{"1m0s: was unaffected; 0"}},

		{"a scale-down ends the deficit", []string{"spot", "other"}, func(f *fixture, _ *Interruption) {
			f.mu.Lock()
			f.replicas = 1
			f.mu.Unlock()
			synctest.Sleep(time.Second)
			f.putPod("0", "spot", asTerminating)
		}, []string{"2s: was degraded by 1 pod for 1 s; 1"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, test.nodeNames...)
				test.run(f, f.beginDrain("spot"))
				synctest.Sleep(time.Hour)
				f.mu.Lock()
				defer f.mu.Unlock()
				if !slices.Equal(f.notifications, test.expected) {
					t.Errorf("got %q, expected %q", f.notifications, test.expected)
				}
				f.assertGauges(t, 0, 0, 0)
				f.Tracker.mu.Lock()
				defer f.Tracker.mu.Unlock()
				if len(f.workloads)+len(f.pods) > 0 {
					t.Errorf("%d workloads and %d pods are still tracked", len(f.workloads), len(f.pods))
				}
			})
		})
	}
}

func TestPodThatWasMissingBeforeTheNoticeCostsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "spot", "other")
		f.putPod("2", "other", asStarting)
		i := f.beginDrain("spot")
		f.putPod("0", "spot", asTerminating)
		synctest.Sleep(4 * time.Second)
		f.putPod("new", "other", asReady)
		if r := i.GetReport(nil); !r.Final || r.ReadySecondsLost != 4 || r.Workloads[0].RecoverySeconds != 4 {
			t.Errorf("got %+v, expected a final loss of 4", r)
		}
	})
}

func TestWorkloadRecoversFromOneNodeWhileAnotherIsDrained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "spot", "voluntary")
		f.beginDrain("spot")
		f.Begin(&cluster.Meta{Name: "voluntary"}, time.Now())
		f.putPod("0", "spot", asTerminating)
		synctest.Sleep(3 * time.Minute)
		f.assertGauges(t, 1, 0, 1)
		f.putPod("new", "other", asReady)
		f.assertGauges(t, 0, 0, 0)
	})
}

func TestLossIsDividedAmongNodesByTheirPods(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodeNames := []string{"a", "a", "a", "b", "other"}
		f := newFixture(t, nodeNames...)
		a, b := f.beginDrain("a"), f.beginDrain("b")
		for i, node := range nodeNames[:4] {
			f.putPod(fmt.Sprint(i), node, asTerminating)
		}
		if r := a.GetReport(f.addFinalReport); r.Final || r.GetWorstOutcome() != Recovering || b.GetReport(f.addFinalReport).Final {
			t.Errorf("got %+v, expected a report that is not final", r)
		}
		synctest.Sleep(10 * time.Second)
		for i := range 4 {
			f.putPod(fmt.Sprint("new-", i), "other", asReady)
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		if len(f.finalReports) != 2 || f.finalReports[0].ReadySecondsLost != 30 || f.finalReports[1].ReadySecondsLost != 10 || len(f.notifications) != 1 {
			t.Errorf("got reports %+v and notifications %q, expected losses of 30 and 10, and one notification", f.finalReports, f.notifications)
		}
	})
}

func TestRecordFormat1IsReadable(t *testing.T) {
	const format1 = `{"v":1,"node":"n","instance":"i-0a1","kind":"spot","startedAt":"2027-01-04T10:00:00Z","reportedAt":"2027-01-04T10:01:00Z",` +
		`"availability":{"final":true,"readySecondsLost":7,"outcomes":{"Unavailable":1},"workloads":[{"kind":"StatefulSet","namespace":"ns","name":"db","outcome":"Unavailable",` +
		`"readySecondsLost":7,"maxMissingPods":1,"degradedSeconds":7,"unavailableSeconds":7,"recoverySeconds":8,"readyPods":1,"targetPods":1}],"pods":{"saved":1,"lost":0}},"resumed":true}`
	if r, err := DecodeRecord(format1); err != nil || r.Encode() != format1 {
		t.Errorf("got %s and error %v", r.Encode(), err)
	}
	if _, err := DecodeRecord(`{"v":2}`); err == nil {
		t.Error("a later format was accepted")
	}
}
