package termination

import (
	"context"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/lifecyclehook"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/nodepatch"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/report"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const testOwner = "kube-system/spotdrain"

// fixture is the outside of a Controller. It records each write and never
// responds to it, so the Node stays at the stage that the write belongs to.
type fixture struct {
	API
	deps *Dependencies
	// node and others are stored in the cache when the test starts.
	node             cluster.Node
	others           []*cluster.Node
	barrierDelay     time.Duration
	outstandingCount int
	// ignoresPatches makes Node patches succeed at once, with no effect.
	ignoresPatches bool

	mu     sync.Mutex // Guards writes.
	writes []string
}

func newFixture() *fixture {
	f := &fixture{node: cluster.Node{Name: "node", UID: "node", Instance: "i-1", Ready: true, Labels: "pool=spot,"}}
	cache, log, m := cluster.NewCache(labels.SelectorFromSet(labels.Set{"pool": "spot"})), logs.NewNop(), metrics.New(prometheus.NewRegistry(), "")
	cache.VolumeAttachments.Replace(nil, 0)
	f.deps = &Dependencies{
		Workers: 1, Policy: record.Policy{RebalanceLapse: time.Hour, MaintenanceLead: 24 * time.Hour}, VoluntaryBudget: intstr.FromInt32(1), VolumeTimeout: time.Minute,
		Drain: drain.Options{EvictionRate: 1}, Cache: cache, API: f, Barrier: f, Events: &report.EventRecorder{}, Log: log, Metrics: m,
		Requests: workers.NewConcurrencyLimiter(10), NodePatches: workers.NewConcurrencyLimiter(10),
		Nodes: &nodepatch.Writer{Owner: testOwner, API: f, Cache: cache, Log: log, Metrics: m},
		Hooks: &lifecyclehook.Client{API: f, Limiter: workers.NewConcurrencyLimiter(1), Log: log, Metrics: m},
	}
	return f
}

// setNotice records a notice on the Node. If drainMode is not empty, the Node is marked for it.
func (f *fixture) setNotice(kind notice.Kind, timeLeft time.Duration, drainMode string) {
	entry := record.Entry{Kind: kind, Time: time.Now().UTC()}
	if kind == notice.TerminateHook {
		entry.Owner = record.OwnerSelf
	}
	if timeLeft != 0 {
		entry.Deadline = entry.Time.Add(timeLeft)
	}
	f.node.Record, f.node.Owner = record.Record{entry}.Encode(f.node.Instance), testOwner
	if drainMode != "" {
		f.node.Unschedulable = true
		f.node.Labels += cluster.NewLabels(map[string]string{cluster.DrainLabel: drainMode, cluster.LabelPrefix + "cordon": "true"})
	}
}

func (f *fixture) addPod(release *cluster.Release) {
	f.deps.Cache.Pods.Put(&cluster.Pod{Name: "pod", UID: "pod", NodeName: "node", Release: release})
}

func (f *fixture) recordWrite(ctx context.Context, write string) error {
	f.mu.Lock()
	f.writes = append(f.writes, write)
	f.mu.Unlock()
	workers.Sleep(ctx, time.Hour)
	return context.Canceled
}

func (f *fixture) PatchNode(ctx context.Context, _ *cluster.Node, patch cluster.NodePatch) error {
	switch {
	case f.ignoresPatches:
		timeout, cancel := context.WithTimeout(ctx, time.Millisecond)
		defer cancel()
		_ = f.recordWrite(timeout, "patch")
		return nil
	case patch.Unschedulable == nil:
		return f.recordWrite(ctx, "annotate")
	case *patch.Unschedulable:
		return f.recordWrite(ctx, "cordon")
	default:
		return f.recordWrite(ctx, "uncordon")
	}
}

func (f *fixture) Evict(ctx context.Context, _ *cluster.Pod, _ int64) error {
	return f.recordWrite(ctx, "evict")
}

func (*fixture) GetWorkload(context.Context, cluster.ReplicaSetRef) (cluster.Workload, error) {
	return cluster.Workload{}, nil
}

func (f *fixture) Restore(ctx context.Context, _ *cluster.Pod) error {
	return f.recordWrite(ctx, "restore")
}

func (f *fixture) Complete(ctx context.Context, _ cloud.Hook) error {
	return f.recordWrite(ctx, "complete")
}

func (f *fixture) RefreshNodes(_ context.Context, options metav1.ListOptions) ([]*cluster.Node, error) {
	if options.LabelSelector != "" {
		return f.others, nil
	}
	return []*cluster.Node{&f.node}, nil
}

func (*fixture) DescribeHooks(context.Context, string) ([]cloud.HookDefinition, error) {
	return nil, nil
}

func (*fixture) SetCondition(context.Context, *cluster.Node, cluster.Condition) error { return nil }
func (*fixture) SendHeartbeat(context.Context, cloud.Hook) error                      { return nil }
func (*fixture) ListLivePods(context.Context, string) ([]*cluster.Pod, error)         { return nil, nil }
func (f *fixture) GetDelay() time.Duration                                            { return f.barrierDelay }

func (f *fixture) CountOutstanding() int { return f.outstandingCount }

func getStageName(s stage) string {
	_, name, _ := strings.CutLast(runtime.FuncForPC(reflect.ValueOf(s).Pointer()).Name(), ".")
	return name
}

func TestNodeStages(t *testing.T) {
	setSpot := func(f *fixture) { f.setNotice(notice.Spot, 2*time.Minute, "urgent") }
	setHook := func(f *fixture) { f.setNotice(notice.TerminateHook, 0, "urgent") }
	for _, test := range []struct {
		name    string
		setUp   func(*fixture)
		elapsed time.Duration

		stage     string
		condition cluster.Reason
		writes    []string
	}{
		{"distant maintenance is only scheduled", func(f *fixture) { f.setNotice(notice.Maintenance, 48*time.Hour, "") }, 0, "cancelUnlessDraining", cluster.Scheduled, nil},
		{"a rebalance is admitted and cordoned", func(f *fixture) { f.setNotice(notice.Rebalance, 0, "") }, 0, "cancelUnlessDraining", "", []string{"cordon"}},
		{"a rebalance waits while the Node is not Ready", func(f *fixture) { f.setNotice(notice.Rebalance, 0, ""); f.node.Ready = false }, 0, "cancelUnlessDraining", cluster.Waiting, nil},
		{"a rebalance waits for the slot of an earlier leader's drain", func(f *fixture) {
			original := f.node
			f.node.Name, f.node.UID, f.node.Instance = "other", "other", "i-2"
			f.setNotice(notice.Rebalance, 0, "voluntary")
			f.others, f.node = []*cluster.Node{new(f.node)}, original
			f.deps.Cache.Pods.Put(&cluster.Pod{Name: "pod", UID: "pod", NodeName: "other"})
			f.setNotice(notice.Rebalance, 0, "")
		}, 0, "cancelUnlessDraining", cluster.Waiting, nil},
		{"a drain waits for other cordons", func(f *fixture) { setSpot(f); f.addPod(nil); f.barrierDelay = time.Second }, 4 * time.Second, "waitForCordons", "", nil},
		{"for at most five seconds", func(f *fixture) { setSpot(f); f.addPod(nil); f.barrierDelay = time.Second }, 5 * time.Second, "drainPods", cluster.Draining, []string{"evict"}},
		{"or ten while cordons are queued", func(f *fixture) { setSpot(f); f.barrierDelay, f.outstandingCount = time.Second, 2 }, 9 * time.Second, "waitForCordons", "", nil},
		{"a pod outlasts the deadline", func(f *fixture) { setSpot(f); f.addPod(nil) }, 2 * time.Minute, "drainPods", cluster.Overdue, []string{"evict"}},
		{"an empty Node without a hook is drained", setSpot, 0, "stopUnlessHookPending", cluster.Drained, nil},
		{"CORDON_ONLY leaves the pods", func(f *fixture) { setSpot(f); f.addPod(nil); f.deps.CordonOnly = true }, 0, "stopUnlessHookPending", cluster.Cordoned, nil},
		{"a hook waits for the pods", func(f *fixture) { setHook(f); f.addPod(nil) }, time.Minute, "drainPods", cluster.Draining, []string{"evict"}},
		{"a hook waits for a VolumeAttachment", func(f *fixture) {
			setHook(f)
			f.deps.Cache.VolumeAttachments.Put(&cluster.VolumeAttachment{NodeName: "node"})
		}, 59 * time.Second, "waitForVolumes", cluster.Drained, nil},
		{"for at most VolumeTimeout", func(f *fixture) { setHook(f); f.node.VolumeCount = 1 }, time.Minute, "completeHook", cluster.Drained, []string{"complete"}},
		{"a hook waits for the completion delay", func(f *fixture) { setHook(f); f.deps.Hooks.CompletionDelay = time.Minute }, 59 * time.Second, "waitForCompletionDelay", cluster.Drained, nil},
		{"a Node that left the selector is cleaned up", func(f *fixture) {
			f.node.Labels = ""
			setSpot(f)
			f.addPod(&cluster.Release{})
		}, 0, "cancelUnlessDraining", "", []string{"restore", "uncordon"}},
		{"another installation's Node is ignored", func(f *fixture) { f.node.Labels = ""; setSpot(f); f.node.Owner = "other/spotdrain" }, 0, "", "", nil},
		{"a Node with no owner annotation gains one", func(f *fixture) { setSpot(f); f.node.Owner = "" }, 0, "stopUnlessHookPending", cluster.Drained, []string{"annotate"}},
		{"a patch that a webhook undoes is retried with backoff", func(f *fixture) { setSpot(f); f.node.Owner, f.ignoresPatches = "", true }, 500 * time.Millisecond, "stopUnlessHookPending", cluster.Drained, []string{"patch", "patch"}},
		{"the drain label stands in for an unreadable record", func(f *fixture) { setSpot(f); f.addPod(nil); f.node.Record = "{" }, 0, "drainPods", cluster.Draining, []string{"evict"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture()
				test.setUp(f)
				f.deps.Cache.Nodes.Replace(append([]*cluster.Node{&f.node}, f.others...), 0)
				c := NewController(t.Context(), f.deps)
				go c.Lead(t.Context())
				synctest.Sleep(test.elapsed)

				var stage string
				var condition cluster.Reason
				if n := c.nodes[f.node.Instance]; n != nil {
					stage, condition = getStageName(nodeStages[len(n.progress)-1]), n.condition.Load().Reason
				}
				if slices.Sort(f.writes); stage != test.stage || condition != test.condition || !slices.Equal(f.writes, test.writes) {
					t.Errorf("got stage %q, condition %q and writes %q; expected %q, %q and %q", stage, condition, f.writes, test.stage, test.condition, test.writes)
				}
				t.Cleanup(func() { time.Sleep(time.Hour) }) // Evictions outlive the term.
			})
		})
	}
}

// The drain follows the stored record until the patch that expires it succeeds.
func TestClusterAPINodeIsNotRequeuedWhileItsRecordIsPatched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		f.setNotice(notice.Rebalance, 0, "voluntary")
		f.node.ClusterAPI = true
		f.deps.Cache.Nodes.Replace([]*cluster.Node{&f.node}, 0)
		c := NewController(t.Context(), f.deps)
		c.reconcile(t.Context(), f.node.Instance)
		uncordoned := f.node
		uncordoned.Version, uncordoned.Unschedulable = 1, false
		f.deps.Cache.Nodes.Put(&uncordoned)
		if requeueAt := c.reconcile(t.Context(), f.node.Instance); requeueAt.Equal(time.Now()) {
			t.Error("got an immediate requeue, expected the reconcile to wait for the patch")
		}
	})
}

// A heartbeat can find the hook inactive just before the reconcile that would complete it.
func TestDeletedNodeWithoutAPendingHookCompletesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		f.deps.Cache.Nodes.Replace(nil, 0)
		f.deps.Cache.Pods.Replace(nil, 0)
		f.deps.Cache.PDBs.Replace(nil, 0)
		NewNodelessHookCompleter(f.deps, "i-1", func() {}).Reconcile(t.Context(), "node", record.Record{{Kind: notice.TerminateHook, Completed: true}}, time.Now())
		if synctest.Wait(); len(f.writes) > 0 {
			t.Errorf("got writes %q, expected none", f.writes)
		}
	})
}
