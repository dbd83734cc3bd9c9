package capacity

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spotdrain/spotdrain/pkg/cluster"
)

// domainLimit rules out the topology domains that have more than maxCount of the counted pods.
type domainLimit struct {
	topologyKey string
	podCounts   map[string]int
	maxCount    int
}

func (t *target) exceedsLimit(l domainLimit) bool {
	value, found := t.object.Labels[l.topologyKey]
	return found && l.podCounts[value] > l.maxCount
}

// podQuery selects the pods of a namespace, to be counted by a Node label.
type podQuery struct{ namespace, selector, topologyKey string }

// podIndexKey is a namespace and one label of its pods, or no label for all of them.
type podIndexKey struct{ namespace, label, value string }

// listLimits returns those of pod's hard spread, and of its required anti-affinity to
// the pods of its own namespace but ignored. The result is never nil.
func (e *Estimator) listLimits(pod *cluster.Pod, spec *podSpec, ignored *cluster.Pod) []domainLimit {
	limits := []domainLimit{}
	if affinity := spec.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		for _, term := range affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			limits = append(limits, domainLimit{term.TopologyKey, e.countPodsByDomain(pod.Namespace, term.LabelSelector, term.TopologyKey, ignored), 0})
		}
	}
	for _, c := range spec.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable != corev1.DoNotSchedule {
			continue
		}
		counts, minCount := e.countPodsByDomain(pod.Namespace, c.LabelSelector, c.TopologyKey, pod), 0
		// A cordoned Node's domain counts too, unless nodeTaintsPolicy is Honor.
		domainCount := e.countDomains(spec, c.TopologyKey)
		if c.NodeTaintsPolicy != nil && *c.NodeTaintsPolicy == corev1.NodeInclusionPolicyHonor {
			domainCount--
		}
		if len(counts) > 0 && len(counts) >= domainCount {
			minCount = slices.Min(slices.Collect(maps.Values(counts)))
		}
		limits = append(limits, domainLimit{c.TopologyKey, counts, minCount + int(c.MaxSkew) - 1})
	}
	return limits
}

// countPodsByDomain counts the selected pods, except ignored, by their Node's
// value of topologyKey. A reserved pod counts on its target.
func (e *Estimator) countPodsByDomain(namespace string, labelSelector *metav1.LabelSelector, topologyKey string, ignored *cluster.Pod) map[string]int {
	selector, err := metav1.LabelSelectorAsSelector(labelSelector)
	if err != nil || labelSelector == nil {
		return nil
	}
	counts := map[string]int{}
	addPod := func(pod *cluster.Pod, nodeName string, delta int) {
		if node := e.cache.GetNode(nodeName); node != nil && pod.Namespace == namespace && node.Labels.Has(topologyKey) && selector.Matches(pod.Labels) {
			value := node.Labels.Get(topologyKey)
			if counts[value] += delta; counts[value] <= 0 {
				delete(counts, value)
			}
		}
	}
	query := podQuery{namespace, selector.String(), topologyKey}
	if e.podCounts[query] == nil {
		for _, pod := range e.listCandidatePods(namespace, selector) {
			addPod(pod, pod.NodeName, +1)
		}
		e.podCounts[query] = counts
	}
	counts = maps.Clone(e.podCounts[query])
	if ignored != nil {
		addPod(ignored, ignored.NodeName, -1)
	}
	for uid, r := range e.reservations {
		if ignored == nil || uid != ignored.UID {
			addPod(r.pod, r.pod.NodeName, -1)
			addPod(r.pod, r.nodeName, +1)
		}
	}
	return counts
}

// listCandidatePods returns the smallest indexed set that includes every pod that selector matches.
func (e *Estimator) listCandidatePods(namespace string, selector labels.Selector) []*cluster.Pod {
	if e.podsByLabel == nil {
		e.indexPods()
	}
	candidates := e.podsByLabel[podIndexKey{namespace: namespace}]
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		value, exact := selector.RequiresExactMatch(r.Key())
		if pods := e.podsByLabel[podIndexKey{namespace, r.Key(), value}]; exact && len(pods) < len(candidates) {
			candidates = pods
		}
	}
	return candidates
}

func (e *Estimator) indexPods() {
	e.podsByLabel = map[podIndexKey][]*cluster.Pod{}
	for _, pod := range e.cache.Pods.List() {
		addToIndex := func(label, value string) bool {
			key := podIndexKey{pod.Namespace, label, value}
			e.podsByLabel[key] = append(e.podsByLabel[key], pod)
			return true
		}
		if !pod.Finished {
			addToIndex("", "")
			pod.Labels.All(addToIndex)
		}
	}
}

// countDomains counts the values of topologyKey among the Nodes that the pod's node selector and affinity accept.
func (e *Estimator) countDomains(spec *podSpec, topologyKey string) int {
	key := fmt.Sprint(topologyKey, spec.Spec.NodeSelector)
	if spec.Spec.Affinity != nil {
		key += spec.Spec.Affinity.NodeAffinity.String()
	}
	if _, found := e.domainCounts[key]; !found {
		values := sets.New[string]()
		for _, node := range e.cache.Nodes.List() {
			if matches, _ := spec.affinity.Match(newNodeObject(node)); matches && node.Labels.Has(topologyKey) {
				values.Insert(node.Labels.Get(topologyKey))
			}
		}
		e.domainCounts[key] = len(values)
	}
	return e.domainCounts[key]
}

func newNodeObject(node *cluster.Node) *corev1.Node {
	return &corev1.Node{Name: node.Name, Labels: maps.Collect(node.Labels.All)}
}
