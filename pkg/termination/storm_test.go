package termination

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap/zapcore"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/report"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const stormReplicas = 10

// storm is a control plane, in virtual time, on which half of the Nodes are
// interrupted. Their pods belong to Deployments, of which every other one has a
// PDB that allows one disruption. It serves requestRate requests a second, and
// creates ten replacements a second.
type storm struct {
	*fixture
	requestRate     int
	pendingCreation chan *cluster.Pod

	mu                                  sync.Mutex // Guards the fields below, and orders the changes to the cache.
	version                             uint64
	servedUntil                         time.Time
	unguardedCount, unguardedSavedCount int
	deadline                            time.Time
}

func newStorm(nodeCount, requestRate int) *storm {
	s := &storm{fixture: newFixture(), requestRate: requestRate, pendingCreation: make(chan *cluster.Pod, nodeCount*stormReplicas), deadline: time.Now().Add(notice.SpotNoticePeriod)}
	d := s.deps
	d.API, d.Nodes.API, d.Workers, d.MaxInFlight, d.WriteCondition = s, s, 20, 200, true
	d.Requests, d.Log = workers.NewConcurrencyLimiter(d.MaxInFlight), logs.New(io.Discard, zapcore.InfoLevel, false)
	d.Drain = drain.Options{ReplaceFirst: true, GraceSeconds: -1, EvictionRate: 100}
	d.Events = &report.EventRecorder{Enabled: true, Limiter: d.Requests, Log: d.Log, CreateEvent: func(context.Context, *corev1.Event) error { return s.serve(ignoreVersion) }}

	template := s.node
	for i := range 2 * nodeCount {
		s.node = template
		if s.node.Name, s.node.UID, s.node.Instance = fmt.Sprint("node-", i), types.UID(fmt.Sprint("node-", i)), notice.InstanceID(fmt.Sprint("i-", i)); i < nodeCount {
			s.setNotice(notice.Spot, notice.SpotNoticePeriod, "urgent")
		}
		s.others = append(s.others, new(s.node))
	}
	random := rand.New(rand.NewPCG(1, 1)) //nolint:gosec // It must be reproducible.
	for i := range 2 * nodeCount {
		s.addDeployment(fmt.Sprint("app-", i), i%2 == 0, func() int { return random.IntN(2 * nodeCount) }, nodeCount)
	}
	return s
}

func (s *storm) addDeployment(name string, hasPDB bool, pickNode func() int, interruptedCount int) {
	cache, ref := s.deps.Cache, cluster.WorkloadRef{Kind: cluster.KindDeployment, Name: name, UID: types.UID(name)}
	cache.Deployments.Put(&cluster.Deployment{UID: ref.UID, Ref: ref, Replicas: stormReplicas, MaxSurge: 3})
	cache.ReplicaSets.Put(&cluster.ReplicaSet{UID: ref.UID, Owner: ref, HasReplicas: true})
	if hasPDB {
		cache.PDBs.Put(&cluster.PDB{
			Namespace: "default", Name: name, UID: ref.UID, Selector: labels.SelectorFromSet(labels.Set{"app": name}),
			DisruptionsAllowed: 1, CurrentHealthy: stormReplicas, DesiredHealthy: stormReplicas - 1, ExpectedPods: stormReplicas,
		})
	}
	for i := range stormReplicas {
		nodeIndex, podName := pickNode(), fmt.Sprint(name, "-abc-", i)
		if !hasPDB && nodeIndex < interruptedCount {
			s.unguardedCount++
		}
		cache.Pods.Put(&cluster.Pod{
			Namespace: "default", Name: podName, UID: types.UID(podName), NodeName: fmt.Sprint("node-", nodeIndex), GenerateName: name + "-abc-",
			Labels: cluster.NewLabels(map[string]string{"app": name, cluster.HashLabel: "abc"}), ReplicaSet: ref.UID, Controlled: true, Ready: true, GraceSeconds: 30,
		})
	}
}

// run leads until the deadline.
func (s *storm) run(ctx context.Context) {
	ctx, cancel := context.WithDeadline(ctx, s.deadline)
	defer cancel()
	go s.createReplacements(ctx)
	time.AfterFunc(time.Millisecond, func() { s.deps.Cache.Nodes.Replace(s.others, 0) })
	NewController(ctx, s.deps).Lead(ctx)
	s.deps.Requests.WaitUntilIdle()
}

// createReplacements leaves each one Pending, as in a full cluster.
func (s *storm) createReplacements(ctx context.Context) {
	for ; ctx.Err() == nil; workers.Sleep(ctx, 100*time.Millisecond) {
		if len(s.pendingCreation) > 0 {
			pod := *<-s.pendingCreation
			pod.UID, pod.NodeName, pod.Ready, pod.Pending, pod.Unschedulable = pod.UID+"-next", "", false, true, true
			s.deps.Cache.Pods.Put(&pod)
		}
	}
}

// serve queues a request behind the earlier ones, and then applies it.
func (s *storm) serve(apply func(version uint64) error) error {
	s.mu.Lock()
	if s.servedUntil.Before(time.Now()) {
		s.servedUntil = time.Now()
	}
	s.servedUntil = s.servedUntil.Add(time.Second / time.Duration(s.requestRate))
	respondAt := s.servedUntil
	s.mu.Unlock()
	time.Sleep(time.Until(respondAt))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version++
	return apply(s.version)
}

func ignoreVersion(uint64) error { return nil }

func (s *storm) SetCondition(_ context.Context, node *cluster.Node, condition cluster.Condition) error {
	return s.serve(func(version uint64) error {
		next := *s.deps.Cache.Nodes.Get(node.UID)
		next.Version, next.Condition = version, condition
		s.deps.Cache.Nodes.Put(&next)
		return nil
	})
}

func (s *storm) Release(_ context.Context, pod *cluster.Pod, o cluster.ReleaseOptions) error {
	return s.serve(func(version uint64) error {
		next := *pod
		next.Version, next.ReplicaSet = version, ""
		next.Release = &cluster.Release{Hash: "abc", ReplicaSet: pod.ReplicaSet, Time: time.Now(), ReadyCount: o.ReadyCount, Owner: o.Workload}
		s.deps.Cache.Pods.Put(&next)
		s.pendingCreation <- pod
		return nil
	})
}

func (s *storm) Evict(_ context.Context, pod *cluster.Pod, graceSeconds int64) error {
	return s.serve(func(version uint64) error {
		cache := s.deps.Cache
		pdbs := cache.GetMatchingPDBs(pod)
		if len(pdbs) > 0 && !pdbs[0].AllowsDisruption() {
			return &apierrors.StatusError{ErrStatus: metav1.Status{Code: 429, Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause}}}}}
		}
		if len(pdbs) > 0 {
			next := *pdbs[0]
			next.Version, next.DisruptionsAllowed, next.CurrentHealthy = version, 0, next.DesiredHealthy
			cache.PDBs.Put(&next)
		} else if graceSeconds == pod.GraceSeconds && time.Until(s.deadline) >= time.Duration(graceSeconds)*time.Second {
			s.unguardedSavedCount++
		}
		next := *pod
		next.Version, next.DeletionTimestamp = version, time.Now().Unix()+graceSeconds
		if cache.Pods.Put(&next); pod.Release == nil {
			s.pendingCreation <- pod
		}
		time.AfterFunc(10*time.Second, func() { cache.Pods.Remove(pod.UID) })
		return nil
	})
}

func (*storm) RefreshNodes(context.Context, metav1.ListOptions) ([]*cluster.Node, error) {
	return nil, nil
}

func (s *storm) GetNamespace(context.Context, types.NamespacedName) (cluster.Namespace, error) {
	return cluster.Namespace{}, s.serve(ignoreVersion)
}

// The replacements would take five minutes to create, and none becomes Ready.
func TestWaitingForReplacementsLosesNoPodInALargeStorm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStorm(300, 100)
		s.run(t.Context())
		time.Sleep(time.Minute) // Retries of Events outlive the term.
		if s.unguardedSavedCount != s.unguardedCount || s.unguardedCount == 0 {
			t.Errorf("%d of the %d pods with no PDB had their whole grace period", s.unguardedSavedCount, s.unguardedCount)
		}
	})
}
