package drain

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const (
	ineligibleNotDeployment = "it does not belong to a Deployment"
	ineligibleOptedOut      = "it, its Deployment or its namespace sets " + cluster.ReplaceAnnotation + "=false"
	ineligibleNotReady      = "it is not Ready"
	ineligibleVolume        = "it has a volume that only one node can use"
)

// maxClaimLookups bounds the reads in flight for one pod's claims, so that a pod
// with thousands delays no other.
const maxClaimLookups = 16

// surgeCheck says whether a pod's workload can run an extra pod beside it.
type surgeCheck struct {
	// ineligibleReason is empty if the workload can, or if err is set.
	ineligibleReason string
	workload         cluster.Workload
	// keepHashLabel is set if a Service or a PDB selects on the pod's hash label.
	keepHashLabel bool
	// err is the error of a lookup. With workers.ErrPending, pendingLookup names its object.
	err           error
	pendingLookup types.NamespacedName
}

// recordLookup records the error, if any, of the lookup of an object.
func (c *surgeCheck) recordLookup(name types.NamespacedName, err error) {
	if errors.Is(err, workers.ErrPending) {
		c.err, c.pendingLookup = cmp.Or(c.err, err), name
	} else if err != nil {
		c.err = err
	}
}

// getIneligibleReason returns what the pod itself, without any lookup, has against a release.
func (o *Options) getIneligibleReason(pod *cluster.Pod) string {
	switch _, hasWorkload := pod.GetWorkloadKey(); {
	case !hasWorkload || pod.ReplicaSet == "" && pod.Release == nil:
		return ineligibleNotDeployment
	case !o.ReplaceFirst:
		return "spotdrain has that switched off"
	case pod.OptedOut:
		return ineligibleOptedOut
	case pod.InlineEBSVolume:
		return ineligibleVolume
	default:
		return ""
	}
}

func (s *Scheduler) getWorkload(ctx context.Context, pod *cluster.Pod) (cluster.Workload, error) {
	if workload, cached := s.cache.GetWorkload(pod); cached {
		return workload, nil
	}
	return s.workloads.Get(ctx, pod.GetReplicaSetRef())
}

// checkSurgeEligibility does not block. For a released pod, it reads only the workload.
func (s *Scheduler) checkSurgeEligibility(ctx context.Context, pod *cluster.Pod, pdbs []*cluster.PDB) *surgeCheck {
	workload, err := s.getWorkload(ctx, pod)
	c := &surgeCheck{workload: workload, keepHashLabel: pod.Labels.Has(cluster.HashLabel)}
	if c.recordLookup(pod.GetReplicaSetRef().NamespacedName, err); pod.Release != nil {
		return c
	}
	namespace, err := s.namespaces.Get(ctx, types.NamespacedName{Name: pod.Namespace})
	c.recordLookup(types.NamespacedName{Name: pod.Namespace}, err)
	c.keepHashLabel = namespace.SelectsOnHash(pod) || slices.ContainsFunc(pdbs, func(pdb *cluster.PDB) bool { return pdb.SelectsOnLabel(cluster.HashLabel) })
	claimsShared, unknownCount := true, 0
	for claim := range strings.FieldsSeq(pod.Claims) {
		name := types.NamespacedName{Namespace: pod.Namespace, Name: claim}
		shared, err := s.claims.Get(ctx, name)
		c.recordLookup(name, err)
		if err != nil {
			unknownCount++
		}
		if claimsShared = shared || err != nil; !claimsShared || unknownCount == maxClaimLookups {
			break
		}
	}
	switch {
	case apierrors.IsForbidden(c.err):
		c.ineligibleReason, c.err = "spotdrain lacks a permission for that", nil
	case c.err != nil:
	case workload.Ref.Kind == "":
		c.ineligibleReason = ineligibleNotDeployment
	case workload.OptedOut || namespace.OptedOut:
		c.ineligibleReason = ineligibleOptedOut
	case workload.MaxSurge == 0 && workload.Replicas > 0:
		c.ineligibleReason = "its " + string(workload.Ref.Kind) + " accepts no extra pod (Recreate, or maxSurge 0)"
	case !claimsShared:
		c.ineligibleReason = ineligibleVolume
	case workload.Ref.Kind != cluster.KindDeployment && slices.ContainsFunc(pdbs, func(pdb *cluster.PDB) bool { return pdb.ScalesWithReplicas }):
		// The disruption controller would count the workload's replicas twice.
		c.ineligibleReason = "the PDB of a " + string(workload.Ref.Kind) + " needs a whole-number minAvailable for that"
	case !workload.HasReplicas || workload.Failure != "":
		c.ineligibleReason = explainNoReplacement(workload)
	}
	return c
}

// refreshSurgeCheck updates the workload in an earlier check. A storm has too
// many pods to poll for each, so without a watch it reads only the workloads
// of released pods whose count is not as expected. It returns nil if the pod
// needs a new check.
func (s *Scheduler) refreshSurgeCheck(ctx context.Context, in *input) *surgeCheck {
	c := in.surge
	if c == nil || c.err != nil {
		return nil
	}
	if workload, cached := s.cache.GetWorkload(in.pod); cached {
		c.workload = workload
	} else if in.pod.Release != nil && in.replicas.Owned != c.workload.Replicas {
		if workload, err := s.getWorkload(ctx, in.pod); err == nil {
			c.workload = workload
		}
	}
	if w := c.workload; in.pod.Release == nil && (!w.HasReplicas || w.Failure != "" || w.OptedOut || w.Ref.Kind == "") {
		return nil
	}
	return c
}

func explainNoReplacement(workload cluster.Workload) string {
	if workload.Failure != "" {
		return "its ReplicaSet cannot create a replacement: " + quoteText(workload.Failure)
	}
	return "its ReplicaSet is not creating pods"
}
