// Package drain decides and sends the releases and evictions of pods.
//
// decide is the whole policy for one pod. A Session applies it to the pods of
// one Node. The Scheduler applies it across Nodes, to the pods that share a PDB
// or a workload and to the queue for releases. None of them waits for a response.
package drain

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/capacity"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// SafetyMargin is left between the end of a pod's grace period and the deadline.
const SafetyMargin = 5 * time.Second

// API is the requests that a drain makes.
type API interface {
	Evict(ctx context.Context, pod *cluster.Pod, graceSeconds int64) error
	Delete(ctx context.Context, pod *cluster.Pod, graceSeconds int64) error
	Release(context.Context, *cluster.Pod, cluster.ReleaseOptions) error
	Restore(context.Context, *cluster.Pod) error
	RefreshNodes(context.Context, metav1.ListOptions) ([]*cluster.Node, error)
	DaemonSetExists(context.Context, types.NamespacedName) (bool, error)
	GetWorkload(context.Context, cluster.ReplicaSetRef) (cluster.Workload, error)
	GetNamespace(context.Context, types.NamespacedName) (cluster.Namespace, error)
	HasRecentScaleUp(context.Context, time.Duration) (bool, error)
	IsClaimShared(context.Context, types.NamespacedName) (bool, error)
	GetClaimAffinity(context.Context, types.NamespacedName) (*corev1.NodeSelector, error)
}

// Options are the settings of every drain.
type Options struct {
	IgnoreDaemonSets, DeleteLocalData, ReplaceFirst bool
	OnDeadline                                      cluster.OnDeadline
	// GraceSeconds, unless negative, replaces each pod's own grace period.
	GraceSeconds int64
	// WaitTimeout bounds a wait that has no deadline: of critical pods for the
	// others, and under a hook of a pod for its replacement.
	WaitTimeout time.Duration
	// EvictionRate is the most evictions a second that a drain plans for. It plans for fewer if requests are slow.
	EvictionRate int
	// OwnPod is spotdrain's pod. An empty namespace matches any.
	OwnPod types.NamespacedName
}

// getGracePeriod returns the grace period that pod gets if time allows. It is
// never 0, which would remove the pod without waiting for it to stop.
func (o *Options) getGracePeriod(pod *cluster.Pod) time.Duration {
	const maxSeconds = 365 * 24 * 3600 // Keeps duration arithmetic from overflowing.
	seconds := pod.GraceSeconds
	if o.GraceSeconds >= 0 {
		seconds = o.GraceSeconds
	}
	return time.Duration(min(max(seconds, 1), maxSeconds)) * time.Second
}

func (o *Options) deletesAtDeadline(pod *cluster.Pod) bool {
	return pod.OnDeadline == cluster.Delete || pod.OnDeadline == cluster.Unset && o.OnDeadline == cluster.Delete
}

// Scheduler owns the state of every drain of one leader.
type Scheduler struct {
	options Options
	api     API
	cache   *cluster.Cache
	limiter *workers.ConcurrencyLimiter
	log     logs.Logger
	metrics *metrics.Metrics
	pool    *workers.Pool[groupKey]

	daemonSets, claims *workers.Cache[types.NamespacedName, bool]
	workloads          *workers.Cache[cluster.ReplicaSetRef, cluster.Workload]
	claimAffinities    *workers.Cache[types.NamespacedName, *corev1.NodeSelector]
	scaleUps           *workers.Cache[time.Duration, bool]
	namespaces         *workers.Cache[types.NamespacedName, cluster.Namespace]

	mu       sync.Mutex // Guards the fields below, and every Session, group and podState.
	groups   map[groupKey]*group
	podCount int
	backlog  backlog
	window   releaseWindow
	// evictingCounts counts each workload's Ready pods whose eviction the cache does not show yet.
	evictingCounts map[cluster.WorkloadKey]int
	moves          map[ownerKey]*move
	// estimator is nil if it is out of date.
	estimator   *capacity.Estimator
	estimatedAt time.Time
}

// NewScheduler returns a Scheduler whose requests go through limiter.
func NewScheduler(options Options, api API, cache *cluster.Cache, limiter *workers.ConcurrencyLimiter, log logs.Logger, m *metrics.Metrics) *Scheduler {
	s := &Scheduler{
		options: options, api: api, cache: cache, limiter: limiter, log: log, metrics: m,
		groups: map[groupKey]*group{}, evictingCounts: map[cluster.WorkloadKey]int{}, moves: map[ownerKey]*move{},
		backlog: backlog{countsBySecond: map[int64]int{}, countsByPDB: map[types.NamespacedName]int{}},
	}
	s.pool = workers.NewPool(1, s.reconcileGroup, nil)
	onLoad := func(name types.NamespacedName) { s.enqueueGroup(groupKey{lookupGroup, name}) }
	s.daemonSets = workers.NewCache(limiter, time.Minute, api.DaemonSetExists, onLoad)
	s.claims = workers.NewCache(limiter, time.Minute, api.IsClaimShared, onLoad)
	s.claimAffinities = workers.NewCache(limiter, time.Minute, api.GetClaimAffinity, func(types.NamespacedName) {})
	s.workloads = workers.NewCache(limiter, 5*time.Second, api.GetWorkload, func(ref cluster.ReplicaSetRef) { onLoad(ref.NamespacedName) })
	s.scaleUps = workers.NewCache(limiter, 20*time.Second, api.HasRecentScaleUp, func(time.Duration) {})
	s.namespaces = workers.NewCache(limiter, 10*time.Second, api.GetNamespace, onLoad)
	return s
}

// InitMetrics starts the series about pods at 0.
func InitMetrics(m *metrics.Metrics) {
	causes := slices.Collect(maps.Keys(remedies))
	metrics.InitSeries(m.PodsBlocked, causes...)
	metrics.InitSeries(m.PodsLost, causes...)
	metrics.InitSeries(m.PodsDisrupted, NoController, JobCutOff, PDBBypassed)
	metrics.InitSeries(m.Replacements, outcomeReleased, outcomeEvicted, outcomeRestored)
}

// Run reacts to changes of PDBs and workloads until ctx ends.
func (s *Scheduler) Run(ctx context.Context) {
	s.cache.Pods.Subscribe(ctx, s.handlePodChange)
	s.cache.PDBs.Subscribe(ctx, s.handlePDBChange)
	s.pool.Run(ctx)
}

func (s *Scheduler) isOwnPod(pod *cluster.Pod) bool {
	own := s.options.OwnPod
	return pod.Name == own.Name && (own.Namespace == "" || pod.Namespace == own.Namespace)
}
