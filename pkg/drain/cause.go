package drain

import (
	"fmt"
	"strings"

	policyv1 "k8s.io/api/policy/v1"

	"github.com/spotdrain/spotdrain/pkg/cluster"
)

// Cause is why a pod is blocked or was lost. It is a metric label.
type Cause string

// The causes. The last three only explain a loss.
const (
	PDBSyncFailed        Cause = "BudgetSyncFailed"
	PDBNeedsPods         Cause = "BudgetNeedsPods"
	PDBCondition         Cause = "BudgetCondition"
	PDBRefused           Cause = "BudgetRefused"
	PDBUnprocessed       Cause = "BudgetUnprocessed"
	PDBOverlap           Cause = "BudgetOverlap"
	Throttled            Cause = "Throttled"
	Refused              Cause = "Refused"
	APIError             Cause = "APIError"
	NamespaceTerminating Cause = "NamespaceTerminating"
	Excluded             Cause = "Excluded"
	Returning            Cause = "Returning"
	NoCapacity           Cause = "NoCapacity"
	Protected            Cause = "Protected"
	StillStopping        Cause = "StillStopping"
	NoWarning            Cause = "NoWarning"
	NotEvicted           Cause = "NotEvicted"
)

var remedies = map[Cause]string{
	PDBSyncFailed:        "Make the PDB select only pods whose controller has a scale subresource, or give it a whole-number minAvailable.",
	PDBNeedsPods:         "Add replicas, fix the unhealthy pods or relax the PDB.",
	PDBCondition:         "See the PDB's status.",
	PDBRefused:           "See the PDB's status.",
	PDBUnprocessed:       "If this lasts, check that kube-controller-manager is running.",
	PDBOverlap:           "Change the selectors so that only one PDB selects the pod.",
	Throttled:            "If this lasts, give spotdrain a higher API priority level.",
	Refused:              "See the admission webhook or policy that the response names.",
	APIError:             "If this lasts, check the API server and its admission webhooks.",
	NamespaceTerminating: "The namespace controller will delete the pod.",
	Excluded:             "Delete the pod yourself, or ask for the setting to be changed.",
	Returning:            "Remove the toleration or nodeName that brings the pod back.",
	NoCapacity:           "Add capacity. Until then the pod stays, unless the drain becomes urgent.",
	Protected:            "The pod stays unless the drain becomes urgent.",
	StillStopping:        "Make the pod stop sooner, or keep it off spot nodes.",
	NoWarning:            "AWS gives no notice of a stop or hibernation; otherwise check the queue's delay.",
	NotEvicted:           "Check that the storm fits spotdrain's workers and CPU.",
}

// GetRemedy says what the pod's owner can do.
func (c Cause) GetRemedy() string { return remedies[c] }

func (c Cause) isPDB() bool { return strings.HasPrefix(string(c), "Budget") }

// Block is why a pod cannot be evicted. The zero value means that it can.
type Block struct {
	Cause Cause
	// PDB names the PDB or PDBs, if any.
	PDB string
	// Detail is the cause in words.
	Detail string
	// AwaitsReplacement is set if the pod's replacement will lift the block, so that nobody has to act.
	AwaitsReplacement bool
}

// consumesDisruption reports whether evicting pod counts against b.
// Like getPDBCause, it follows the API server's own checks.
func consumesDisruption(pod *cluster.Pod, b *cluster.PDB) bool {
	return pod.Ready || !b.AlwaysAllow && (b.CurrentHealthy < b.DesiredHealthy || b.DesiredHealthy <= 0)
}

// getPDBCause returns why b would refuse a pod now, or "". Reading it from
// the status costs no request, and servers before 1.35 misreport a failed sync.
func getPDBCause(pod *cluster.Pod, b *cluster.PDB) Cause {
	switch {
	case !consumesDisruption(pod, b), b.AllowsDisruption():
		return ""
	case b.Reason == policyv1.SyncFailedReason:
		return PDBSyncFailed // A failed sync also leaves the latest spec unprocessed.
	case b.Unprocessed:
		return PDBUnprocessed
	case b.DisruptionsAllowed == 0 && (b.CurrentHealthy <= b.DesiredHealthy || len(b.DisruptedPods) > 0):
		return PDBNeedsPods
	case b.Message != "":
		return PDBCondition
	default:
		return PDBRefused
	}
}

// getEnforcedPDBs returns the PDBs that the API server would consult for a pod.
func getEnforcedPDBs(cache *cluster.Cache, pod *cluster.Pod) []*cluster.PDB {
	if pod.Pending || pod.Finished {
		return nil
	}
	return cache.GetMatchingPDBs(pod)
}

// PredictBlock returns how the PDBs in cache would respond to the eviction of pod.
func PredictBlock(cache *cluster.Cache, pod *cluster.Pod) Block {
	return predictBlock(pod, getEnforcedPDBs(cache, pod))
}

func predictBlock(pod *cluster.Pod, pdbs []*cluster.PDB) Block {
	if len(pdbs) == 0 {
		return Block{}
	}
	if len(pdbs) > 1 {
		names := make([]string, len(pdbs))
		for i, b := range pdbs {
			names[i] = b.Name
		}
		list := abbreviateNames(names)
		return Block{Cause: PDBOverlap, PDB: list, Detail: "PDBs " + list + " all select the pod, and Kubernetes evicts no pod that has more than one"}
	}
	b := pdbs[0]
	var detail string
	cause := getPDBCause(pod, b)
	switch cause {
	case "":
		return Block{}
	case PDBUnprocessed:
		detail = "has not been processed by its controller yet"
	case PDBSyncFailed:
		detail = "failed to sync: " + quoteText(b.Message)
	case PDBNeedsPods:
		// After an eviction, CurrentHealthy still counts the pod until the controller has synced.
		detail = fmt.Sprintf("needs %d healthy pods and has %d", b.DesiredHealthy, min(b.CurrentHealthy, b.DesiredHealthy))
		if !pod.Ready {
			detail += ", and lacks unhealthyPodEvictionPolicy: AlwaysAllow"
		}
	case PDBCondition:
		detail = fmt.Sprintf("allows no disruption (%.64q): %s", b.Reason, quoteText(b.Message))
	default:
		detail = "allows no disruption and gives no cause"
	}
	return Block{Cause: cause, PDB: b.Name, Detail: "PDB " + b.Name + " " + detail}
}

// explainExclusion says why kubectl's filters refuse a pod.
func (o *Options) explainExclusion(pod *cluster.Pod) Block {
	if pod.DaemonSet != "" && !o.IgnoreDaemonSets {
		return Block{Cause: Excluded, Detail: "it belongs to a DaemonSet and IGNORE_DAEMON_SETS is false"}
	}
	return Block{Cause: Excluded, Detail: "it has an emptyDir volume and DELETE_LOCAL_DATA is false"}
}

// quoteText truncates and escapes outside text.
func quoteText(text string) string { return fmt.Sprintf("%.256q", text) }

var returningBlock = Block{Cause: Returning, Detail: "its owner keeps putting pods back on the cordoned node, so only one more is evicted, as late as possible"}
