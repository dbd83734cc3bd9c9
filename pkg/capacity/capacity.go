// Package capacity estimates whether another Node can hold a pod. It considers
// requests, taints, node affinity, the pod's required anti-affinity and hard
// spread, and where its volumes are, and so may accept a pod that the scheduler would refuse.
package capacity

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/spotdrain/spotdrain/pkg/cluster"
)

// amounts holds thousandths of each resource.
type amounts map[corev1.ResourceName]int64

func newAmounts(resources corev1.ResourceList) amounts {
	result := amounts{}
	for name, quantity := range resources {
		if !quantity.IsZero() {
			result[name] = quantity.MilliValue()
		}
	}
	return result
}

func (a amounts) addAmounts(other amounts, factor int64) {
	for name, amount := range other {
		a[name] += factor * amount
	}
}

func (a amounts) coversRequests(requests amounts) bool {
	for name, amount := range requests {
		if a[name] < amount {
			return false
		}
	}
	return true
}

// podSpec is a decoded cluster.SchedulingSpec.
type podSpec struct {
	*corev1.Pod
	requests amounts
	affinity nodeaffinity.RequiredNodeAffinity
	// candidates is set once a search has failed, so that a full cluster is scanned once for each spec.
	// It holds the targets that would fit with no reservation.
	candidates []*target
}

// target is a schedulable Node. Its fields are filled when first needed.
type target struct {
	*cluster.Node
	free, initiallyFree amounts
	object              *corev1.Node
}

// reservation is a pod and the Node that its replacement is expected on.
type reservation struct {
	pod      *cluster.Pod
	nodeName string
}

// Estimator is a snapshot of a cluster's spare capacity. It is not safe for concurrent use.
type Estimator struct {
	cache         *cluster.Cache
	specs         map[cluster.SchedulingSpec]*podSpec
	targets       []*target
	targetsByName map[string]*target
	podsByLabel   map[podIndexKey][]*cluster.Pod
	domainCounts  map[string]int
	podCounts     map[podQuery]map[string]int
	reservations  map[types.UID]reservation
	// nextIndex is the last target that fitted. Starting there skips the full Nodes before it.
	nextIndex int
}

func NewEstimator(cache *cluster.Cache) *Estimator {
	e := &Estimator{cache: cache, specs: map[cluster.SchedulingSpec]*podSpec{}, targetsByName: map[string]*target{},
		domainCounts: map[string]int{}, podCounts: map[podQuery]map[string]int{}, reservations: map[types.UID]reservation{}}
	for _, node := range cache.Nodes.List() {
		if node.Ready && !node.Unschedulable && !node.Deleting {
			e.targetsByName[node.Name] = &target{Node: node}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(e.targetsByName)) {
		e.targets = append(e.targets, e.targetsByName[name])
	}
	return e
}

// FindNode returns a Node, other than its own, that can hold pod and that
// matches each of volumes, or "".
func (e *Estimator) FindNode(pod *cluster.Pod, volumes []*corev1.NodeSelector) string {
	return e.findNode(pod, volumes, pod)
}

// FitsBesideOriginal reports whether FindNode would succeed while pod itself still runs.
func (e *Estimator) FitsBesideOriginal(pod *cluster.Pod, volumes []*corev1.NodeSelector) bool {
	return e.findNode(pod, volumes, nil) != ""
}

// findNode leaves ignored, unless it is nil, out of the anti-affinity.
func (e *Estimator) findNode(pod *cluster.Pod, volumes []*corev1.NodeSelector, ignored *cluster.Pod) string {
	spec, targets := e.getSpec(pod), e.targets
	if spec.candidates != nil {
		targets = spec.candidates
	}
	var limits []domainLimit
	for offset := range targets {
		index := (e.nextIndex + offset) % len(targets)
		t := targets[index]
		if t.Name == pod.NodeName || !e.getFree(t).coversRequests(spec.requests) || !t.admitsPod(spec, volumes) {
			continue
		}
		if limits == nil {
			limits = e.listLimits(pod, spec, ignored)
		}
		if !slices.ContainsFunc(limits, t.exceedsLimit) {
			e.nextIndex = index
			return t.Name
		}
	}
	if spec.candidates == nil {
		spec.candidates = append([]*target{}, slices.DeleteFunc(slices.Clone(targets), func(t *target) bool {
			e.getFree(t)
			return !t.initiallyFree.coversRequests(spec.requests) || !t.admitsPod(spec, nil)
		})...)
	}
	return ""
}

// IsPinned reports whether pod's node selector and affinity accept its Node only by name, and no other.
func (e *Estimator) IsPinned(pod *cluster.Pod) bool {
	node, spec := e.cache.GetNode(pod.NodeName), e.getSpec(pod)
	if node == nil || spec.Spec.NodeSelector == nil && spec.Spec.Affinity == nil {
		return false
	}
	successor := &corev1.Node{Name: "successor", Labels: maps.Collect(node.Labels.All)}
	successor.Labels[corev1.LabelHostname] = successor.Name
	if matches, _ := spec.affinity.Match(successor); matches {
		return false
	}
	return !slices.ContainsFunc(e.targets, func(t *target) bool { return t.Name != pod.NodeName && t.admitsPod(spec, nil) })
}

// Reserve counts pod's requests against a Node, until cancel is called.
func (e *Estimator) Reserve(pod *cluster.Pod, nodeName string) (cancel func()) {
	free, requests := amounts{}, e.getSpec(pod).requests
	if t := e.targetsByName[nodeName]; t != nil {
		free = e.getFree(t)
	}
	free.addAmounts(requests, -1)
	e.reservations[pod.UID] = reservation{pod, nodeName}
	return func() {
		free.addAmounts(requests, +1)
		delete(e.reservations, pod.UID)
	}
}

// AssumeZonalVolumes returns the volumes of a pod whose claims have not been
// read: like EBS volumes, they are taken to be confined to the pod's zone.
func (e *Estimator) AssumeZonalVolumes(pod *cluster.Pod) []*corev1.NodeSelector {
	node := e.cache.GetNode(pod.NodeName)
	if pod.Claims == "" && !pod.InlineEBSVolume || node == nil || !node.Labels.Has(corev1.LabelTopologyZone) {
		return nil
	}
	zone := corev1.NodeSelectorRequirement{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Labels.Get(corev1.LabelTopologyZone)}}
	return []*corev1.NodeSelector{{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{zone}}}}}
}

func (e *Estimator) getSpec(pod *cluster.Pod) *podSpec {
	spec := e.specs[pod.Scheduling]
	if spec == nil {
		decoded := pod.Scheduling.Decode()
		spec = &podSpec{Pod: decoded, requests: newAmounts(resource.PodRequests(decoded, resource.PodResourcesOptions{})), affinity: nodeaffinity.GetRequiredNodeAffinity(decoded)}
		spec.requests[corev1.ResourcePods], e.specs[pod.Scheduling] = 1000, spec
	}
	return spec
}

func (e *Estimator) getFree(t *target) amounts {
	if t.free == nil {
		t.free = newAmounts(t.Allocatable.Decode())
		for _, pod := range e.cache.ListPodsOnNode(t.Name) {
			if !pod.Finished {
				t.free.addAmounts(e.getSpec(pod).requests, -1)
			}
		}
		t.initiallyFree = maps.Clone(t.free)
	}
	return t.free
}

func (t *target) admitsPod(spec *podSpec, volumes []*corev1.NodeSelector) bool {
	if t.object == nil {
		t.object = newNodeObject(t.Node)
	}
	isHard := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
	_, untolerated := scheduling.FindMatchingUntoleratedTaint(klog.Background(), t.Taints, spec.Spec.Tolerations, isHard, false)
	// The scheduler also treats an invalid selector as one that does not match.
	matches, _ := spec.affinity.Match(t.object)
	return matches && !untolerated && !slices.ContainsFunc(volumes, func(volume *corev1.NodeSelector) bool {
		reachable, _ := scheduling.MatchNodeSelectorTerms(t.object, volume)
		return !reachable
	})
}
