package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// maxClaimsPerNode is the most volumes that any instance type can attach.
const maxClaimsPerNode = 128

// ListAttachments returns every VolumeAttachment, by the name of its Node.
func (c *Client) ListAttachments(ctx context.Context) (map[string][]*VolumeAttachment, error) {
	attachments, _, err := c.attachments.list(ctx, metav1.ListOptions{})
	byNode := map[string][]*VolumeAttachment{}
	for _, attachment := range attachments {
		byNode[attachment.NodeName] = append(byNode[attachment.NodeName], attachment)
	}
	return byNode, err
}

// ListVolumesInUse returns the PersistentVolumes of the pods on a Node that are
// neither finished nor terminating. An in-line EBS volume has an empty name, as
// in its VolumeAttachment. The cached pods omit their ephemeral volumes, so it
// lists the pods live.
func (c *Client) ListVolumesInUse(ctx context.Context, nodeName string) (volumes []string, _ error) {
	var pods corev1.PodList
	if err := send(ctx, c.pods.client.Get().Resource("pods").Param("fieldSelector", "spec.nodeName="+nodeName), pods.Unmarshal); err != nil {
		return nil, err
	}
	var claims []types.NamespacedName
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		for _, volume := range pod.Spec.Volumes {
			switch {
			case volume.PersistentVolumeClaim != nil:
				claims = append(claims, types.NamespacedName{Namespace: pod.Namespace, Name: volume.PersistentVolumeClaim.ClaimName})
			case volume.Ephemeral != nil:
				claims = append(claims, types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name + "-" + volume.Name})
			case volume.AWSElasticBlockStore != nil: //nolint:staticcheck // Pods may still have such a volume.
				volumes = append(volumes, "")
			}
		}
	}
	for _, name := range claims[:min(len(claims), maxClaimsPerNode)] {
		var claim corev1.PersistentVolumeClaim
		if err := send(ctx, newGetRequest(c.pods.client, "persistentvolumeclaims", name), claim.Unmarshal); ignoreNotFound(err) != nil {
			return nil, err
		} else if claim.Spec.VolumeName != "" {
			volumes = append(volumes, claim.Spec.VolumeName)
		}
	}
	return volumes, nil
}
