package cli

import (
	"cmp"
	"maps"
	"slices"

	"github.com/spotdrain/spotdrain/pkg/availability"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
)

// The outcomes that only a prediction has. A report counts these as pods.
const (
	podsLost     availability.Outcome = "Lost"
	notRecreated availability.Outcome = "NotRecreated"
	jobCutOff    availability.Outcome = "JobCutOff"
)

var predictionsBySeverity = []availability.Outcome{podsLost, availability.NotRecovered, notRecreated, availability.Unavailable, jobCutOff, availability.Degraded, availability.Unaffected}

const (
	pinnedProblem = "Its node selector or affinity names its node, so no replacement can run elsewhere."
	pinnedRemedy  = "Select nodes by a label that several have, or keep it off spot nodes."
	spreadRemedy  = "Add " + cluster.HashLabel + " to the constraint's matchLabelKeys, and select on that label in no Service or PDB."
	serialRemedy  = "Spread the pods over nodes with anti-affinity, shorten their grace period or relax the PDB."
)

// Prediction is what the interruption of one Node would do to a workload. Node is the one where that is worst.
type Prediction struct {
	Kind      string               `json:"kind"`
	Namespace string               `json:"namespace"`
	Name      string               `json:"name"`
	Node      string               `json:"node"`
	Outcome   availability.Outcome `json:"outcome"`
	Reason    string               `json:"reason"`
	Remedy    string               `json:"remedy,omitempty"`
}

type ownerName struct{ kind, namespace, name string }

func getOwnerName(pod *cluster.Pod) ownerName {
	owner := pod.GetOwner()
	return ownerName{owner.Kind, owner.Namespace, owner.Name}
}

// predictOutcome takes the pods that one owner has on one Node.
func (c *checker) predictOutcome(group []podForecast) (worst Prediction) {
	owner := getOwnerName(group[0].Pod)
	for i, f := range group {
		p := Prediction{Kind: owner.kind, Namespace: owner.namespace, Name: owner.name, Node: f.Pod.NodeName}
		if p.Outcome, p.Reason, p.Remedy = c.predictPod(f, group); i == 0 || compareSeverity(p, worst) < 0 {
			worst = p
		}
	}
	return worst
}

func (c *checker) predictPod(f podForecast, group []podForecast) (_ availability.Outcome, reason, remedy string) {
	switch departure := drain.GetDeparture(f.Pod); {
	case f.isStranded() && !f.DeletedAtDeadline:
		reason, remedy = f.explainBlock()
		return podsLost, reason, remedy
	case departure == drain.NoController:
		return notRecreated, "It has no controller, so nothing recreates it.", "Run it under a Deployment or a StatefulSet."
	case departure == drain.JobCutOff:
		return jobCutOff, "Its running pod is evicted, which counts against the Job's backoffLimit.", "Ignore the DisruptionTarget condition in a podFailurePolicy, or keep it off spot nodes."
	case f.placement == pinned:
		return availability.NotRecovered, pinnedProblem, pinnedRemedy
	case f.placement == unplaced && f.Cause == drain.PDBNeedsPods && !f.DeletedAtDeadline:
		return podsLost, "Its PDB blocks it until a replacement is Ready, and no other node can hold one. It is lost unless a node is added in time.", capacityRemedy
	case f.placement == unplaced:
		return availability.NotRecovered, "No other node can hold its replacement, so it recovers only once a node is added.", capacityRemedy
	case !f.Pod.Ready:
		return availability.Unaffected, "Its pod on the node is not Ready anyway.", ""
	case f.ReplacedFirst && f.placement == placed:
		return availability.Unaffected, "It is replaced first, and keeps serving if its replacement is Ready in time.", ""
	}
	reason, remedy = explainEviction(f)
	key, _ := f.Pod.GetOwnerKey()
	readyCount := 0
	for _, sibling := range group {
		if sibling.Pod.Ready {
			readyCount++
		}
	}
	// A PDB, or the wait of an eligible workload's last pod, keeps one Ready.
	keepsOnePod := f.DesiredHealthy > 0 && !f.DeletedAtDeadline || f.IneligibleReason == "" && readyCount > 1
	if c.cache.GetReplicaCounts(key).Ready > readyCount || keepsOnePod {
		return availability.Degraded, reason, remedy
	}
	return availability.Unavailable, reason + " It has no Ready pod on another node.", "Run replicas on several nodes, with a PDB. " + remedy
}

// explainEviction says why a Ready pod stops before its replacement is Ready.
func explainEviction(f podForecast) (reason, remedy string) {
	const prefix = "Its pod stops before the replacement starts, because "
	switch {
	case f.IneligibleReason != "":
		return prefix + f.IneligibleReason + ".", "To lose no Ready pod, let it run as a Deployment that accepts an extra pod."
	case f.SkewsSpread:
		return prefix + "of its hard topology spread.", spreadRemedy
	case f.placement == placedAfterEviction:
		return prefix + "of its anti-affinity.", "Add a node in another topology domain, or make the anti-affinity preferred."
	default:
		return prefix + "its grace period leaves no time to wait.", "Shorten the grace period."
	}
}

func compareSeverity(a, b Prediction) int {
	return cmp.Compare(slices.Index(predictionsBySeverity, a.Outcome), slices.Index(predictionsBySeverity, b.Outcome))
}

// predictionSet keeps each workload's worst prediction.
type predictionSet map[ownerName]Prediction

func (s predictionSet) addPrediction(p Prediction) {
	key := ownerName{p.Kind, p.Namespace, p.Name}
	if other, found := s[key]; !found || compareSeverity(p, other) < 0 {
		s[key] = p
	}
}

func (s predictionSet) toSortedList() []Prediction {
	list := slices.AppendSeq([]Prediction{}, maps.Values(s))
	slices.SortFunc(list, func(a, b Prediction) int {
		return cmp.Or(compareSeverity(a, b), cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return list
}
