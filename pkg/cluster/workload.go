package cluster

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// WorkloadKind is a kind of object that runs its pods through ReplicaSets. A
// DeploymentConfig's ReplicationController counts as a ReplicaSet throughout.
type WorkloadKind string

// The kinds of workload.
const (
	KindDeployment       WorkloadKind = "Deployment"
	KindRollout          WorkloadKind = "Rollout"
	KindDeploymentConfig WorkloadKind = "DeploymentConfig"
)

var workloadTypes = map[WorkloadKind]struct{ apiVersion, resource string }{
	KindDeployment:       {"apps/v1", "deployments"},
	KindRollout:          {"argoproj.io/v1alpha1", "rollouts"},
	KindDeploymentConfig: {"apps.openshift.io/v1", "deploymentconfigs"},
}

// WorkloadRef identifies a workload. The zero value means none.
type WorkloadRef struct {
	Kind WorkloadKind
	Name string
	UID  types.UID
}

// newWorkloadRef returns the zero value unless owner is a workload.
func newWorkloadRef(owner *metav1.OwnerReference) WorkloadRef {
	if owner == nil || owner.APIVersion == "" || workloadTypes[WorkloadKind(owner.Kind)].apiVersion != owner.APIVersion {
		return WorkloadRef{}
	}
	return WorkloadRef{WorkloadKind(owner.Kind), owner.Name, owner.UID}
}

// WorkloadKey names the pods of one workload, across its ReplicaSets.
type WorkloadKey = types.NamespacedName

// GetReplicaSetName returns the name of the ReplicaSet that made the pod. Unlike
// the owner reference, generateName survives a release.
func (p *Pod) GetReplicaSetName() string { return strings.TrimSuffix(p.GenerateName, "-") }

// GetWorkloadKind returns the kind of workload that the pod appears to belong
// to, or "", and the suffix that it gives to the ReplicaSet's name.
func (p *Pod) GetWorkloadKind() (_ WorkloadKind, hash string) {
	if p.Release != nil {
		return cmp.Or(p.Release.Owner.Kind, KindDeployment), p.Release.Hash
	}
	if hash = p.Labels.Get(HashLabel); hash != "" {
		return KindDeployment, hash
	}
	if hash = p.Labels.Get("rollouts-pod-template-hash"); hash != "" {
		return KindRollout, hash
	}
	if _, hash, _ = strings.CutLast(p.GetReplicaSetName(), "-"); hash != "" && p.Labels.Has("deploymentconfig") {
		return KindDeploymentConfig, hash
	}
	return "", ""
}

// GetWorkloadKey returns the workload that the pod appears to belong to.
func (p *Pod) GetWorkloadKey() (WorkloadKey, bool) {
	kind, hash := p.GetWorkloadKind()
	name, ok := strings.CutSuffix(p.GetReplicaSetName(), hash)
	return WorkloadKey{Namespace: p.Namespace, Name: strings.TrimSuffix(name, "-")}, ok && kind != ""
}

// ReplicaSetRef names a pod's ReplicaSet.
type ReplicaSetRef struct {
	types.NamespacedName
	WorkloadKind WorkloadKind
}

// GetReplicaSetRef returns the argument of Client.GetWorkload for the pod.
func (p *Pod) GetReplicaSetRef() ReplicaSetRef {
	kind, _ := p.GetWorkloadKind()
	return ReplicaSetRef{Namespace: p.Namespace, Name: p.GetReplicaSetName(), WorkloadKind: kind}
}

// ReplicaSet is the compact form of a ReplicaSet.
type ReplicaSet struct {
	Meta
	Owner WorkloadRef
	ReplicaSetStatus
}

// ReplicaSetStatus says whether a ReplicaSet would replace a pod.
type ReplicaSetStatus struct {
	// HasReplicas is false if it is scaled to zero, missing or being deleted.
	HasReplicas bool
	// Failure is the message of its ReplicaFailure condition, or "".
	Failure string
}

// Deployment is the compact form of a Deployment.
type Deployment struct {
	Meta
	WorkloadSpec
}

// WorkloadSpec is what a drain needs of a workload. It is zero if the workload
// is missing or being deleted.
type WorkloadSpec struct {
	Ref                WorkloadRef
	OptedOut           bool
	Replicas, MaxSurge int
}

// Workload describes a pod's ReplicaSet and the workload that controls it.
type Workload struct {
	WorkloadSpec
	ReplicaSetStatus
}

func compactReplicaSet(obj metav1.Object, replicas *int32, failure string) *ReplicaSet {
	return &ReplicaSet{
		Meta: newMeta(obj), Owner: newWorkloadRef(metav1.GetControllerOf(obj)),
		HasReplicas: ptr.Deref(replicas, 1) > 0 && obj.GetDeletionTimestamp() == nil, Failure: failure,
	}
}

func newReplicaSet(rs *appsv1.ReplicaSet) *ReplicaSet {
	var failure string
	for _, c := range rs.Status.Conditions {
		if c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue {
			failure = cmp.Or(c.Message, string(c.Type))
		}
	}
	return compactReplicaSet(rs, rs.Spec.Replicas, failure)
}

func newReplicationController(rc *corev1.ReplicationController) *ReplicaSet {
	var failure string
	for _, c := range rc.Status.Conditions {
		if c.Type == corev1.ReplicationControllerReplicaFailure && c.Status == corev1.ConditionTrue {
			failure = cmp.Or(c.Message, string(c.Type))
		}
	}
	return compactReplicaSet(rc, rc.Spec.Replicas, failure)
}

// newWorkloadSpec takes a nil maxSurge to mean that no extra pod may run.
func newWorkloadSpec(kind WorkloadKind, obj metav1.Object, replicas *int32, maxSurge *intstr.IntOrString) WorkloadSpec {
	if obj.GetDeletionTimestamp() != nil {
		return WorkloadSpec{}
	}
	spec := WorkloadSpec{Ref: WorkloadRef{kind, obj.GetName(), obj.GetUID()}, OptedOut: hasOptOut(obj), Replicas: int(ptr.Deref(replicas, 1))}
	spec.MaxSurge, _ = intstr.GetScaledValueFromIntOrPercent(maxSurge, spec.Replicas, true)
	return spec
}

func newDeployment(d *appsv1.Deployment) *Deployment {
	return &Deployment{newMeta(d), newWorkloadSpec(KindDeployment, d, d.Spec.Replicas, ptr.Deref(d.Spec.Strategy.RollingUpdate, appsv1.RollingUpdateDeployment{}).MaxSurge)}
}

// GetWorkload returns pod's workload, and whether the cache holds it. It holds
// only Deployments, and none if RBAC allows no watch of them.
func (c *Cache) GetWorkload(pod *Pod) (Workload, bool) {
	uid := pod.ReplicaSet
	if pod.Release != nil {
		uid = pod.Release.ReplicaSet
	}
	if replicaSet := c.ReplicaSets.Get(uid); replicaSet != nil {
		if deployment := c.Deployments.Get(replicaSet.Owner.UID); deployment != nil {
			return Workload{deployment.WorkloadSpec, replicaSet.ReplicaSetStatus}, true
		}
	}
	return Workload{}, false
}

// isOptIn reports whether the value of an annotation means true.
func isOptIn(value string) bool {
	return slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(strings.TrimSpace(value)))
}

// isOptOut reports whether the value of an annotation means false.
func isOptOut(value string) bool {
	return slices.Contains([]string{"false", "no", "off", "0"}, strings.ToLower(strings.TrimSpace(value)))
}

func hasOptOut(obj metav1.Object) bool {
	return isOptOut(obj.GetAnnotations()[ReplaceAnnotation]) || isOptOut(obj.GetLabels()[ReplaceAnnotation])
}
