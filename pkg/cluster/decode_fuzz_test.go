package cluster

import (
	"cmp"
	"reflect"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// fuzzDecoder checks that decode never panics, and that it agrees with convert,
// which reads the output of the generated decoder.
func fuzzDecoder[Full any, P interface {
	*Full
	metav1.Object
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}, T object](f *testing.F, decode func(message) (T, error), convert func(P) T, seeds ...P) {
	for _, seed := range seeds {
		f.Add([]byte(encodeObject(f, seed)))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		_, _ = decode(wire)
		full := P(new(Full))
		if full.Unmarshal(wire) != nil {
			return
		}
		if _, err := labels.ValidatedSelectorFromSet(full.GetLabels()); err != nil {
			return // The API server stores no such labels.
		}
		// The API server sends only the canonical encoding.
		wire, full = encodeObject(t, full), new(Full)
		if err := full.Unmarshal(wire); err != nil {
			t.Fatal(err)
		}
		if actual, err := decode(wire); err != nil || !reflect.DeepEqual(actual, convert(full)) {
			t.Errorf("got %+v, %v; expected %+v", reflect.ValueOf(actual).Elem(), err, reflect.ValueOf(convert(full)).Elem())
		}
	})
}

func FuzzDecodePod(f *testing.F) { fuzzDecoder(f, decodePod, convertPod, newFullPod(), &corev1.Pod{}) }

func FuzzDecodeNode(f *testing.F) {
	fuzzDecoder(f, decodeNode, convertNode, newFullNode(), &corev1.Node{})
}

func getUnixSeconds(t *metav1.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.Unix()
}

func convertPod(pod *corev1.Pod) *Pod {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	phase := pod.Status.Phase
	p := &Pod{
		Meta: newMeta(pod), NodeName: pod.Spec.NodeName, GenerateName: pod.GenerateName, Labels: NewLabels(pod.Labels),
		GraceSeconds: ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, 30), DeletionTimestamp: getUnixSeconds(pod.DeletionTimestamp),
		OnDeadline: ParseOnDeadline(pod.Annotations[OnDeadlineAnnotation]), OptedOut: hasOptOut(pod), Mirror: mirror,
		Critical: ptr.Deref(pod.Spec.Priority, 0) >= systemCriticalPriority,
		Pending:  phase == corev1.PodPending, Finished: phase == corev1.PodSucceeded || phase == corev1.PodFailed,
	}
	var workload WorkloadRef
	for _, owner := range pod.OwnerReferences {
		if ptr.Deref(owner.Controller, false) {
			p.Controlled, p.Controller = true, NewController(owner.APIVersion, owner.Kind, owner.Name, owner.UID)
			switch (metav1.TypeMeta{APIVersion: owner.APIVersion, Kind: owner.Kind}) {
			case metav1.TypeMeta{APIVersion: "apps/v1", Kind: "DaemonSet"}:
				p.DaemonSet = owner.Name
			case metav1.TypeMeta{APIVersion: "apps/v1", Kind: "ReplicaSet"}, metav1.TypeMeta{APIVersion: "v1", Kind: "ReplicationController"}:
				p.ReplicaSet = owner.UID
			case metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"}:
				p.Job = true
			default:
				if _, known := workloadTypes[WorkloadKind(owner.Kind)]; known {
					workload = newWorkloadRef(&owner)
				}
			}
		}
	}
	p.CreationTimestamp = getUnixSeconds(&pod.CreationTimestamp)
	p.DoNotDisrupt = isOptIn(pod.Annotations[doNotDisruptAnnotation]) || isOptOut(pod.Annotations[safeToEvictAnnotation])
	p.Scheduling = getExpectedSchedulingSpec(&pod.Spec, p.DaemonSet != "")
	if text, ok := pod.Annotations[ReleasedAnnotation]; ok || p.hasLostReleaseAnnotation(workload) {
		p.Release = parseRelease([]byte(text), p, workload)
	}
	for _, volume := range pod.Spec.Volumes {
		p.EmptyDir, p.InlineEBSVolume = p.EmptyDir || volume.EmptyDir != nil, p.InlineEBSVolume || volume.AWSElasticBlockStore != nil //nolint:staticcheck // Pods may still have such a volume.
		if claim := volume.PersistentVolumeClaim; claim != nil {
			p.Claims += claim.ClaimName + " "
		}
	}
	antiAffinity := ptr.Deref(ptr.Deref(pod.Spec.Affinity, corev1.Affinity{}).PodAntiAffinity, corev1.PodAntiAffinity{})
	p.WideAntiAffinity = slices.ContainsFunc(antiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, func(term corev1.PodAffinityTerm) bool {
		return term.TopologyKey != corev1.LabelHostname
	})
	for _, c := range pod.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable == corev1.DoNotSchedule && c.TopologyKey != corev1.LabelHostname {
			if p.Spread = max(p.Spread, SpreadByRevision); !slices.Contains(c.MatchLabelKeys, HashLabel) {
				p.Spread = SpreadAcrossRevisions
			}
		}
	}
	p.ToleratesCordon = slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return (t.Key == "" || t.Key == corev1.TaintNodeUnschedulable) && (t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule)
	})
	for _, c := range pod.Status.Conditions {
		switch c.Type {
		case corev1.PodReady:
			p.Ready = c.Status == corev1.ConditionTrue
		case corev1.PodScheduled:
			if p.Unschedulable = c.Reason == corev1.PodReasonUnschedulable; p.Unschedulable {
				p.SchedulerMessage = NewText(c.Message)
			}
		}
	}
	return p
}

func convertNode(node *corev1.Node) *Node {
	bootID := node.Status.NodeInfo.BootID
	n := &Node{
		Meta: newMeta(node), Labels: NewLabels(node.Labels), Created: time.Unix(getUnixSeconds(&node.CreationTimestamp), 0), Deleting: node.DeletionTimestamp != nil,
		Record: node.Annotations[RecordAnnotation], Owner: node.Annotations[OwnerAnnotation], Condition: Condition{NoticeKey: node.Annotations[conditionAnnotation]},
		ProviderID: node.Spec.ProviderID, Unschedulable: node.Spec.Unschedulable, Taints: node.Spec.Taints,
		BootID: bootID[:min(len(bootID), 64)], VolumeCount: len(node.Status.VolumesAttached),
		Allocatable: NewAllocatable(node.Status.Allocatable),
	}
	for _, c := range node.Status.Conditions {
		switch c.Type {
		case corev1.NodeReady:
			n.Unreachable = c.Status == corev1.ConditionUnknown
			n.Ready = c.Status == corev1.ConditionTrue
			n.ReadyChangedAt = getUnixSeconds(&c.LastTransitionTime)
		case ConditionType:
			n.Condition.Reason, n.Condition.Message = Reason(c.Reason), c.Message
		}
	}
	n.setInstance()
	_, n.ClusterAPI = node.Annotations[machineAnnotation]
	addresses := map[corev1.NodeAddressType]string{}
	for _, address := range node.Status.Addresses {
		addresses[address.Type] = cmp.Or(addresses[address.Type], address.Address)
	}
	n.InternalIP, n.ExternalIP, n.ExternalDNS = addresses[corev1.NodeInternalIP], addresses[corev1.NodeExternalIP], addresses[corev1.NodeExternalDNS]
	return n
}
