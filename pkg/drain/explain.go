package drain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cluster"
)

const (
	maxNamesPerGroup = 3
	maxGroups        = 6
)

// BlockedPod is a pod that is blocked or was lost.
type BlockedPod struct {
	Pod *cluster.Pod
	Block
	// Note says what replace-first did for the pod, or why it could not.
	Note string
}

// Explain tells the pod's owner what is wrong, how long there is to fix it, and how.
func (b BlockedPod) Explain(deadline, now time.Time) string {
	left := "There is no deadline."
	if !deadline.IsZero() {
		left = fmt.Sprintf("%s left.", max(deadline.Sub(now), 0).Round(time.Second))
	}
	if b.AwaitsReplacement {
		return fmt.Sprintf("Pod %s keeps serving on node %s: %s. %s %s", b.Pod, b.Pod.NodeName, b.Detail, left, b.Note)
	}
	return strings.TrimSpace(fmt.Sprintf("Pod %s cannot leave node %s: %s. %s %s %s", b.Pod, b.Pod.NodeName, b.Detail, left, b.Cause.GetRemedy(), b.Note))
}

// Summarize groups pods by cause, with a few names each. The text depends only
// on the set of pods and their blocks.
func Summarize(pods []BlockedPod) string {
	pods = slices.SortedFunc(slices.Values(pods), func(a, b BlockedPod) int {
		return cmp.Or(cmp.Compare(a.Cause, b.Cause), cmp.Compare(a.Pod.Namespace, b.Pod.Namespace), cmp.Compare(a.PDB, b.PDB), cmp.Compare(a.getVariant(), b.getVariant()), cmp.Compare(a.Pod.Name, b.Pod.Name))
	})
	var groups []string
	for len(pods) > 0 && len(groups) < maxGroups {
		first := pods[0]
		var names []string
		for len(pods) > 0 && pods[0].Cause == first.Cause && pods[0].PDB == first.PDB && pods[0].getVariant() == first.getVariant() && (first.PDB == "" || pods[0].Pod.Namespace == first.Pod.Namespace) {
			names, pods = append(names, pods[0].Pod.String()), pods[1:]
		}
		groups = append(groups, fmt.Sprintf("%s (%s): %s", abbreviateNames(names), first.Cause, first.Detail))
	}
	if len(pods) > 0 {
		groups = append(groups, fmt.Sprintf("and %d more", len(pods)))
	}
	return strings.Join(groups, "; ")
}

// getVariant tells apart the blocks of a cause that has a few fixed details.
func (b Block) getVariant() string {
	if b.Cause == Protected || b.Cause == NoCapacity {
		return b.Detail
	}
	return ""
}

func abbreviateNames(names []string) string {
	if more := len(names) - maxNamesPerGroup; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNamesPerGroup], ", "), more)
	}
	return strings.Join(names, ", ")
}

// Warning is something that a pod's owner should know, other than a block.
type Warning struct {
	Pod             *cluster.Pod
	Reason, Message string
}

func newWarning(pod *cluster.Pod, reason, predicate string) Warning {
	return Warning{pod, reason, fmt.Sprintf("Pod %s %s", pod, predicate)}
}

func newCorruptReleaseWarning(pod *cluster.Pod) Warning {
	return newWarning(pod, "ReleaseCorrupt", "has an unreadable "+cluster.ReleasedAnnotation+" annotation, so its ReplicaSet is inferred from its name. It will be restored or evicted.")
}
