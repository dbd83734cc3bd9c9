package drain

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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// requestLatency is the duration of each request to the fixture.
const requestLatency = 100 * time.Millisecond

// fixture runs a Scheduler and its sessions in virtual time, and is their API.
type fixture struct {
	API
	t         *testing.T
	cache     *cluster.Cache
	scheduler *Scheduler
	startedAt time.Time

	mu       sync.Mutex // Guards the fields below.
	requests []string
	version  uint64
	// liveNodeUID is the UID that a live read returns for every Node.
	liveNodeUID types.UID
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, cache: cluster.NewCache(labels.Everything()), startedAt: time.Now(), liveNodeUID: "node"}
	options := Options{IgnoreDaemonSets: true, DeleteLocalData: true, ReplaceFirst: true, GraceSeconds: -1, EvictionRate: 1}
	f.scheduler = NewScheduler(options, f, f.cache, workers.NewConcurrencyLimiter(100), logs.NewNop(), metrics.New(prometheus.NewRegistry(), ""))
	go f.scheduler.Run(t.Context())
	f.cache.Nodes.Put(&cluster.Node{Meta: f.newMeta("spare")})
	return f
}

func (f *fixture) newMeta(name string) cluster.Meta {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.version++
	return cluster.Meta{Namespace: "ns", Name: name, UID: types.UID(name), Version: f.version}
}

// putPod stores a Ready pod. If app starts with "web", a Deployment controls it.
func (f *fixture) putPod(name, node, app string) {
	pod := &cluster.Pod{Meta: f.newMeta(name), NodeName: node, Ready: true, GraceSeconds: 30, Labels: cluster.NewLabels(map[string]string{"app": app})}
	if strings.HasPrefix(app, "web") {
		pod.GenerateName, pod.ReplicaSet, pod.Controlled, pod.Labels = app+"-h-", types.UID(app), true, cluster.NewLabels(map[string]string{"app": app, cluster.HashLabel: "h"})
	}
	f.cache.Pods.Put(pod)
}

func (f *fixture) putPDB(app string, allowed int32) {
	f.cache.PDBs.Put(&cluster.PDB{Meta: f.newMeta(app), Selector: labels.SelectorFromSet(labels.Set{"app": app}), DisruptionsAllowed: allowed, CurrentHealthy: 9 + allowed, DesiredHealthy: 9})
}

// startDrain reconciles a Node as termination does. A timeLeft of zero means no deadline.
func (f *fixture) startDrain(node string, timeLeft time.Duration) {
	var goal Goal
	if timeLeft != 0 {
		goal = Goal{Deadline: f.startedAt.Add(timeLeft), Enforced: true}
	}
	var session *Session
	pool := workers.NewPool(1, func(context.Context, string) time.Time { return session.Reconcile(goal, time.Now()).RequeueAt }, nil)
	session = f.scheduler.StartSession(f.t.Context(), cluster.Meta{Name: node, UID: "node"}, true, func() { pool.Enqueue(node) })
	f.cache.Pods.Subscribe(f.t.Context(), func(_, pod *cluster.Pod) {
		if pod != nil && pod.NodeName == node {
			pool.Enqueue(node)
		}
	})
	go pool.Run(f.t.Context())
	pool.Enqueue(node)
	synctest.Wait()
}

func (f *fixture) getRequests() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.requests)
}

func (f *fixture) serveRequest(verb string, pod *cluster.Pod, edit func(*cluster.Pod)) error {
	f.mu.Lock()
	f.requests = append(f.requests, fmt.Sprint(verb, " ", pod.Name, " at ", time.Since(f.startedAt)))
	f.mu.Unlock()
	time.Sleep(requestLatency)
	updated := *pod
	updated.Version = f.newMeta("").Version
	edit(&updated)
	f.cache.Pods.Put(&updated)
	return nil
}

func (f *fixture) Evict(_ context.Context, pod *cluster.Pod, graceSeconds int64) error {
	for _, pdb := range f.cache.GetMatchingPDBs(pod) {
		if !pdb.AllowsDisruption() {
			return newStatusError(429, 0, "DisruptionBudget")
		}
		defer f.putPDB(pdb.Name, pdb.DisruptionsAllowed-1)
	}
	return f.serveRequest("evict", pod, func(p *cluster.Pod) { p.DeletionTimestamp = time.Now().Unix() + graceSeconds })
}

func (f *fixture) Release(_ context.Context, pod *cluster.Pod, o cluster.ReleaseOptions) error {
	return f.serveRequest("release", pod, func(p *cluster.Pod) {
		p.Release = &cluster.Release{Hash: "h", Time: time.Now(), ReadyCount: o.ReadyCount}
	})
}

func (f *fixture) RefreshNodes(context.Context, metav1.ListOptions) ([]*cluster.Node, error) {
	time.Sleep(requestLatency)
	f.mu.Lock()
	defer f.mu.Unlock()
	return []*cluster.Node{{UID: f.liveNodeUID}}, nil
}

func (f *fixture) GetWorkload(context.Context, cluster.ReplicaSetRef) (cluster.Workload, error) {
	return cluster.Workload{Ref: cluster.WorkloadRef{Kind: cluster.KindDeployment}, HasReplicas: true, Replicas: 2, MaxSurge: 1}, nil
}

func (f *fixture) GetNamespace(context.Context, types.NamespacedName) (cluster.Namespace, error) {
	return cluster.Namespace{}, nil
}

func TestSchedulerCoordinatesNodes(t *testing.T) {
	for _, test := range []struct {
		name     string
		run      func(*fixture)
		expected []string
	}{
		{"a PDB's pods leave one at a time, earliest deadline first", func(f *fixture) {
			f.putPDB("db", 0)
			for i, timeLeft := range []time.Duration{0, 110 * time.Second, 100 * time.Second} {
				f.putPod(fmt.Sprint("db-", i), fmt.Sprint("node-", i), "db")
				f.startDrain(fmt.Sprint("node-", i), timeLeft)
			}
			time.Sleep(time.Second)
			f.putPDB("db", 3)
		}, []string{"evict db-2 at 1s", "evict db-1 at 1.1s", "evict db-0 at 1.2s"}},

		{"a deleted PDB frees its pods at once", func(f *fixture) {
			f.putPDB("db", 0)
			f.putPod("db-0", "node-0", "db")
			f.startDrain("node-0", 0)
			time.Sleep(time.Second)
			f.cache.PDBs.Remove("db")
		}, []string{"evict db-0 at 1s"}},

		{"a Ready replacement evicts the released pod at once", func(f *fixture) {
			f.putPod("web-0", "node-0", "web")
			f.startDrain("node-0", 2*time.Minute)
			time.Sleep(time.Second)
			f.putPod("web-1", "spare", "web")
		}, []string{"release web-0 at 0s", "evict web-0 at 1s"}},

		{"voluntary drains share a Deployment's maxSurge", func(f *fixture) {
			f.putPod("web-0", "node-0", "web")
			f.putPod("web-1", "node-1", "web")
			f.startDrain("node-0", 0)
			f.startDrain("node-1", 0)
		}, []string{"release web-0 at 0s"}},

		{"pods that stay blocked do not move an eviction deadline", func(f *fixture) {
			f.putPDB("db", 0)
			for i := range 30 {
				f.putPod(fmt.Sprint("db-", i), "node-1", "db")
			}
			f.startDrain("node-1", 2*time.Minute)
			f.putPod("web-0", "node-0", "web")
			f.startDrain("node-0", 2*time.Minute)
		}, []string{"release web-0 at 0s", "evict web-0 at 1m25s"}},

		{"one replacement lets one pod go, and the rest are spread before their deadline", func(f *fixture) {
			for i := range 3 {
				f.putPod(fmt.Sprint("web-", i), fmt.Sprint("node-", i), fmt.Sprint("web", i/2))
			}
			for i := range 3 {
				f.startDrain(fmt.Sprint("node-", i), 2*time.Minute)
				time.Sleep(time.Second)
			}
			f.putPod("new-0", "spare", "web0")
		}, []string{"release web-0 at 0s", "release web-1 at 1s", "release web-2 at 2s", "evict web-0 at 3s", "evict web-2 at 1m24s", "evict web-1 at 1m25s"}},

		{"a late pod is evicted after a live read of the Node", func(f *fixture) {
			f.startDrain("node-0", 0)
			f.putPod("late", "node-0", "db")
		}, []string{"evict late at 100ms"}},

		{"a late pod stays if the Node has been replaced", func(f *fixture) {
			f.liveNodeUID = "successor"
			f.startDrain("node-0", time.Minute)
			f.putPod("late", "node-0", "db")
		}, nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t)
				test.run(f)
				synctest.Sleep(100*time.Second + time.Millisecond)
				if requests := f.getRequests(); !slices.Equal(requests, test.expected) {
					t.Errorf("got requests %q, expected %q", requests, test.expected)
				}
				f.mu.Lock()
				f.liveNodeUID = "node"
				f.mu.Unlock()
				synctest.Sleep(time.Minute) // Lets the requests in flight finish.
			})
		})
	}
}

func TestReleasesFollowTheReplicaSetControllerInOrderOfNeed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.scheduler.options.EvictionRate = 100
		f.putPod("sibling-0", "spare", "web")
		for i := range 2 * minWindowSize {
			f.putPod(fmt.Sprint("ordinary-", i), "node-0", "web")
		}
		f.startDrain("node-0", 2*time.Minute)
		synctest.Sleep(time.Second)
		f.putPDB("web-guarded", 0)
		f.putPod("sibling-1", "spare", "web-guarded")
		f.putPod("blocked", "node-1", "web-guarded")
		f.putPod("last", "node-1", "web-single")
		f.startDrain("node-1", 2*time.Minute)
		for i := range 2 {
			synctest.Sleep(time.Second)
			f.putPod(fmt.Sprint("replacement-", i), "", "web") // Each frees one entry of the window.
		}
		synctest.Sleep(time.Millisecond)
		releases := slices.DeleteFunc(f.getRequests(), func(request string) bool { return !strings.HasPrefix(request, "release") })
		if expected := []string{"release last at 2s", "release blocked at 3s"}; !slices.Equal(releases[min(minWindowSize, len(releases)):], expected) {
			t.Errorf("got %q, expected %d releases and then %q", releases, minWindowSize, expected)
		}
		synctest.Sleep(5 * time.Minute) // Lets the drains finish.
	})
}

func TestReleaseWindowGrowsWithTheMeasuredRate(t *testing.T) {
	var w releaseWindow
	countCapacity := func(now time.Time) (count int) {
		for ; w.hasCapacity(now); count++ {
			w.addRequest(cluster.WorkloadKey{}, now)
		}
		return count
	}
	var sizes []int
	for range 3 {
		sizes = append(sizes, countCapacity(testNow))
		for w.recordCreation(cluster.WorkloadKey{}, testNow) {
		}
	}
	sizes = append(sizes, countCapacity(testNow.Add(windowPeriod)), countCapacity(testNow.Add(2*windowPeriod)), countCapacity(testNow.Add(windowPeriod+outstandingTimeout)))
	if expected := []int{40, 40, 80, 40, 0, 40}; !slices.Equal(sizes, expected) {
		t.Errorf("got room for %v, expected %v", sizes, expected)
	}
}
