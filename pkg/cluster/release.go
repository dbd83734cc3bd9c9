package cluster

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// HashLabel ties a Deployment's pod to its ReplicaSet.
	HashLabel = appsv1.DefaultDeploymentUniqueLabelKey
	// clusterAPIDrainLabel tells Cluster API's drain how to treat a pod.
	clusterAPIDrainLabel = "cluster.x-k8s.io/drain"
	waitCompleted        = "wait-completed"

	// releaseVersion is the format that this release writes. In format 1 a
	// released pod has no controller; in format 2 its workload controls it.
	releaseVersion = 2
)

// Release is the content of ReleasedAnnotation: what is needed to restore a pod
// to its ReplicaSet. A later format may add fields but must keep these.
type Release struct {
	Version int `json:"v"`
	// Hash is the suffix of the ReplicaSet's name.
	Hash       string    `json:"hash"`
	ReplicaSet types.UID `json:"replicaSetUID"`
	Time       time.Time `json:"time"`
	// ReadyCount is how many Ready pods the workload had. Zero means unknown.
	ReadyCount int `json:"ready,omitempty"`
	// DrainLabelAdded is set if the release added clusterAPIDrainLabel.
	DrainLabelAdded bool `json:"drainLabelAdded,omitempty"`

	// Owner is the workload that now controls the pod. It is zero in format 1.
	Owner WorkloadRef `json:"-"`
	// Corrupt is set if the annotation is unreadable, and Hash comes from the pod's name.
	Corrupt bool `json:"-"`
}

// parseRelease reads the ReleasedAnnotation of pod, whose controller is owner
// if that is a workload. It returns nil if the pod is not released.
func parseRelease(text []byte, pod *Pod, owner WorkloadRef) *Release {
	isValidHash := func(hash string) bool { return hash != "" && len(content.IsLabelValue(hash)) == 0 }
	var r Release
	if json.Unmarshal(text, &r) != nil || !isValidHash(r.Hash) || len(r.ReplicaSet) > 64 {
		_, hash, _ := strings.CutLast(pod.GetReplicaSetName(), "-")
		r = Release{Hash: hash, Corrupt: true, DrainLabelAdded: pod.Labels.Get(clusterAPIDrainLabel) == waitCompleted}
	}
	// In format 1 the ReplicaSet removes its own owner reference, a moment after the release.
	detached := !pod.Labels.Has(HashLabel) && (!pod.Controlled || r.Version == 1)
	if r.Owner = owner; !isValidHash(r.Hash) || owner.Kind == "" && !detached {
		return nil
	}
	return &r
}

// hasLostReleaseAnnotation reports whether a pod without ReleasedAnnotation is
// released. Nothing else makes a workload the controller of a pod that its ReplicaSet made.
func (p *Pod) hasLostReleaseAnnotation(controller WorkloadRef) bool {
	workloadName, _, _ := strings.CutLast(p.GetReplicaSetName(), "-")
	return controller.Kind != "" && controller.Name == workloadName
}

// ReleaseOptions are the inputs of Client.Release.
type ReleaseOptions struct {
	Workload   WorkloadRef
	ReadyCount int
	// KeepHashLabel is set if a Service or a PDB selects on HashLabel.
	KeepHashLabel bool
	// ClusterAPI makes Cluster API's drain wait for the pod instead of evicting it.
	ClusterAPI bool
}

// Release makes a pod's workload its controller in place of its ReplicaSet,
// which then creates a replacement. The pod keeps running, keeps counting for
// its PDB, cannot be adopted, and is collected with its workload.
func (c *Client) Release(ctx context.Context, pod *Pod, o ReleaseOptions) error {
	_, hash := pod.GetWorkloadKind()
	release := Release{Version: releaseVersion, Hash: hash, ReplicaSet: pod.ReplicaSet, Time: metav1.Now().Rfc3339Copy().UTC(), ReadyCount: o.ReadyCount}
	var p patch
	p.Metadata.Labels = map[string]*string{}
	// Without the label, matchLabelKeys and the default spread ignore the old pod.
	if o.Workload.Kind == KindDeployment && !o.KeepHashLabel {
		p.Metadata.Labels[HashLabel] = nil
	}
	if o.ClusterAPI && !pod.Labels.Has(clusterAPIDrainLabel) {
		p.Metadata.Labels[clusterAPIDrainLabel], release.DrainLabelAdded = new(waitCompleted), true
	}
	annotation, _ := json.Marshal(release) // The type cannot fail to encode.
	p.Metadata.Annotations = map[string]*string{ReleasedAnnotation: new(string(annotation))}
	p.Metadata.OwnerReferences = []ownerPatch{
		{UID: pod.ReplicaSet, Directive: "delete"},
		{APIVersion: workloadTypes[o.Workload.Kind].apiVersion, Kind: string(o.Workload.Kind), Name: o.Workload.Name, UID: o.Workload.UID, Controller: new(true)},
	}
	return c.pods.sendPatch(ctx, &p, types.StrategicMergePatchType, &pod.Meta)
}

// Restore undoes Release. It writes the owner reference, so that the pod is
// collected if its ReplicaSet has since been deleted. If the ReplicaSet's UID
// is unknown, the ReplicaSet adopts the pod by its labels.
func (c *Client) Restore(ctx context.Context, pod *Pod) error {
	release := pod.Release
	kind, _ := pod.GetWorkloadKind()
	var p patch
	p.Metadata.Annotations, p.Metadata.Labels = map[string]*string{ReleasedAnnotation: nil}, map[string]*string{}
	if kind == KindDeployment {
		p.Metadata.Labels[HashLabel] = &release.Hash
	}
	if release.DrainLabelAdded {
		p.Metadata.Labels[clusterAPIDrainLabel] = nil
	}
	if release.Owner.Kind != "" {
		p.Metadata.OwnerReferences = []ownerPatch{{UID: release.Owner.UID, Directive: "delete"}}
	}
	if release.ReplicaSet != "" && pod.GenerateName != "" && (release.Owner.Kind != "" || !pod.Controlled) {
		owner := ownerPatch{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: pod.GetReplicaSetName(), UID: release.ReplicaSet, Controller: new(true)}
		if kind == KindDeploymentConfig {
			owner.APIVersion, owner.Kind = "v1", "ReplicationController"
		}
		p.Metadata.OwnerReferences = append(p.Metadata.OwnerReferences, owner)
	}
	err := c.pods.sendPatch(ctx, &p, types.StrategicMergePatchType, &pod.Meta)
	if apierrors.IsForbidden(err) && !pod.Controlled {
		// Some clusters let only those who may delete a pod set its owner. An orphan is adopted anyway.
		p.Metadata.OwnerReferences = nil
		err = c.pods.sendPatch(ctx, &p, types.StrategicMergePatchType, &pod.Meta)
	}
	return err
}
