package cluster

import (
	"cmp"
	"slices"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// PDB is the compact form of a PodDisruptionBudget.
type PDB struct {
	Meta
	Selector labels.Selector
	// Unprocessed is set until the controller has seen the latest spec.
	Unprocessed bool
	// ScalesWithReplicas is false only for a whole-number minAvailable.
	ScalesWithReplicas bool
	// AlwaysAllow lets pods that are not Ready be evicted regardless of the counts.
	AlwaysAllow                                                      bool
	DisruptionsAllowed, CurrentHealthy, DesiredHealthy, ExpectedPods int32
	// Reason and Message are those of a false DisruptionAllowed condition.
	Reason, Message string
	// DisruptedPods holds, by name, when the API server allowed the eviction of each
	// pod that the controller has not yet seen stop.
	DisruptedPods map[string]metav1.Time
}

func newPDB(pdb *policyv1.PodDisruptionBudget) *PDB {
	result := &PDB{
		Meta:               newMeta(pdb),
		Unprocessed:        pdb.Status.ObservedGeneration < pdb.Generation,
		ScalesWithReplicas: pdb.Spec.MinAvailable == nil || pdb.Spec.MinAvailable.Type != intstr.Int,
		AlwaysAllow:        ptr.Deref(pdb.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow,
		DisruptionsAllowed: pdb.Status.DisruptionsAllowed,
		CurrentHealthy:     pdb.Status.CurrentHealthy,
		DesiredHealthy:     pdb.Status.DesiredHealthy,
		ExpectedPods:       pdb.Status.ExpectedPods,
		DisruptedPods:      pdb.Status.DisruptedPods,
	}
	var err error
	if result.Selector, err = metav1.LabelSelectorAsSelector(pdb.Spec.Selector); err != nil {
		result.Selector = labels.Nothing() // The API server skips such a PDB too.
	}
	if c := meta.FindStatusCondition(pdb.Status.Conditions, policyv1.DisruptionAllowedCondition); c != nil && c.Status == metav1.ConditionFalse {
		result.Reason, result.Message = c.Reason, c.Message
	}
	return result
}

// AllowsDisruption reports whether the PDB currently allows an eviction.
func (pdb *PDB) AllowsDisruption() bool { return pdb.DisruptionsAllowed > 0 && !pdb.Unprocessed }

// SelectsOnLabel reports whether the PDB's selector names a label.
func (pdb *PDB) SelectsOnLabel(key string) bool {
	requirements, _ := pdb.Selector.Requirements()
	return slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return r.Key() == key })
}

// labelIndexKey is where a PDB is indexed: under one label that it requires, or else
// under its namespace. A pod is then matched only against the PDBs that may select it.
type labelIndexKey struct{ namespace, key, value string }

func getIndexKeys(pdb *PDB) []labelIndexKey {
	var keys []labelIndexKey
	requirements, _ := pdb.Selector.Requirements()
	for _, r := range requirements {
		if value, ok := pdb.Selector.RequiresExactMatch(r.Key()); ok {
			keys = append(keys, labelIndexKey{pdb.Namespace, r.Key(), value})
		}
	}
	if keys == nil {
		return []labelIndexKey{{namespace: pdb.Namespace}}
	}
	return keys
}

func (c *Cache) indexPDB(old, pdb *PDB) {
	if old != nil {
		for _, key := range getIndexKeys(old) {
			removeFromIndex(c.pdbsByLabel, key, old)
		}
	}
	if pdb != nil {
		key := slices.MinFunc(getIndexKeys(pdb), func(x, y labelIndexKey) int { return len(c.pdbsByLabel[x]) - len(c.pdbsByLabel[y]) })
		c.pdbsByLabel[key] = append(c.pdbsByLabel[key], pdb)
	}
}

// GetMatchingPDBs returns the PDBs that select a pod, sorted by name.
func (c *Cache) GetMatchingPDBs(p *Pod) []*PDB {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var matches []*PDB
	search := func(key, value string) bool {
		for _, pdb := range c.pdbsByLabel[labelIndexKey{p.Namespace, key, value}] {
			if pdb.Selector.Matches(p.Labels) {
				matches = append(matches, pdb)
			}
		}
		return true
	}
	search("", "")
	p.Labels.All(search)
	slices.SortFunc(matches, func(a, b *PDB) int { return cmp.Compare(a.Name, b.Name) })
	return matches
}
