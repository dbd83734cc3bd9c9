package sandbox

import (
	"crypto/sha256"
	"fmt"
	"uuid"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
)

// NewNode returns the Ready Node of an instance, with enough labels, conditions
// and images to match the size of a real Node object.
func NewNode(instance fakeaws.Instance) *corev1.Node {
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:              resource.MustParse("64"),
		corev1.ResourceMemory:           resource.MustParse("256Gi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("120Gi"),
		corev1.ResourcePods:             resource.MustParse("500"),
	}
	node := &corev1.Node{
		Name: instance.PrivateDNSName,
		Labels: map[string]string{
			corev1.LabelHostname:                             instance.PrivateDNSName,
			corev1.LabelOSStable:                             "linux",
			corev1.LabelArchStable:                           "amd64",
			corev1.LabelInstanceTypeStable:                   "m6i.16xlarge",
			corev1.LabelTopologyRegion:                       fakeaws.Region,
			corev1.LabelTopologyZone:                         instance.Zone,
			"topology.ebs.csi.aws.com/zone":                  instance.Zone,
			"node-role.kubernetes.io/worker":                 "",
			"hypershift.openshift.io/nodePool":               "spot",
			"hypershift.openshift.io/interruptible-instance": "",
		},
		Annotations: map[string]string{
			"cluster.x-k8s.io/machine":                               "spot-" + instance.ID,
			"csi.volume.kubernetes.io/nodeid":                        `{"ebs.csi.aws.com":"` + instance.ID + `"}`,
			"volumes.kubernetes.io/controller-managed-attach-detach": "true",
		},
		Spec: corev1.NodeSpec{ProviderID: "aws:///" + instance.Zone + "/" + instance.ID},
		Status: corev1.NodeStatus{
			Capacity:    capacity,
			Allocatable: capacity.DeepCopy(),
			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: instance.PrivateIP},
				{Type: corev1.NodeInternalDNS, Address: instance.PrivateDNSName},
				{Type: corev1.NodeHostName, Address: instance.PrivateDNSName},
			},
			Conditions: []corev1.NodeCondition{
				newNodeCondition(corev1.NodeMemoryPressure, corev1.ConditionFalse, "KubeletHasSufficientMemory"),
				newNodeCondition(corev1.NodeDiskPressure, corev1.ConditionFalse, "KubeletHasNoDiskPressure"),
				newNodeCondition(corev1.NodePIDPressure, corev1.ConditionFalse, "KubeletHasSufficientPID"),
				newNodeCondition(corev1.NodeReady, corev1.ConditionTrue, "KubeletReady"),
			},
			NodeInfo: corev1.NodeSystemInfo{
				MachineID: uuid.New().String(), SystemUUID: uuid.New().String(), BootID: uuid.New().String(),
				KernelVersion: "6.12.0", OSImage: "Simulated Linux", OperatingSystem: "linux", Architecture: "amd64",
				ContainerRuntimeVersion: "cri-o://1.34.0", KubeletVersion: "v1.34.0",
			},
		},
	}
	for i := range 25 {
		name := fmt.Sprintf("component-%d", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names:     []string{formatImageDigest(name), registry + name + ":v1.0.0"},
			SizeBytes: 200 << 20,
		})
	}
	return node
}

func newNodeCondition(kind corev1.NodeConditionType, status corev1.ConditionStatus, reason string) corev1.NodeCondition {
	now := metav1.Now()
	return corev1.NodeCondition{
		Type: kind, Status: status, Reason: reason, Message: "set by the simulated kubelet",
		LastHeartbeatTime: now, LastTransitionTime: now,
	}
}

const registry = "registry.example.com/platform/"

func formatImageDigest(name string) string {
	return fmt.Sprintf("%s%s@sha256:%x", registry, name, sha256.Sum256([]byte(name)))
}
