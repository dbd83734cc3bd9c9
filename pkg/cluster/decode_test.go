package cluster

import (
	"reflect"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The decoders name fields by number, so these tests check them against the generated encoders.

func encodeObject(tb testing.TB, obj interface{ Marshal() ([]byte, error) }) message {
	tb.Helper()
	wire, err := obj.Marshal()
	if err != nil {
		tb.Fatal(err)
	}
	return wire
}

func newFullPod() *corev1.Pod {
	return &corev1.Pod{
		Namespace: "ns", Name: "web-abc-1", GenerateName: "web-abc-", UID: "uid", ResourceVersion: "12", DeletionTimestamp: new(metav1.Unix(1000, 0)),
		Labels: map[string]string{"app": "web", "empty": ""},
		Annotations: map[string]string{
			corev1.MirrorPodAnnotationKey: "", OnDeadlineAnnotation: " Delete", ReplaceAnnotation: "False",
			ReleasedAnnotation: `{"v":1,"hash":"abc","replicaSetUID":"rs","time":"2027-01-04T10:00:00Z"}`,
		},
		OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "no controller"},
			{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web-abc", UID: "rs", Controller: new(true)},
		},
		Spec: corev1.PodSpec{
			NodeName: "node", TerminationGracePeriodSeconds: new(int64(300)), Priority: new(int32(systemCriticalPriority)),
			Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Containers:  []corev1.Container{{Name: "main", Image: "web", Env: make([]corev1.EnvVar, 10)}},
			Volumes: []corev1.Volume{
				{EmptyDir: &corev1.EmptyDirVolumeSource{}},
				{AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{}},
				{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "a"}},
				{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "b"}},
			},
			Affinity: &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelTopologyZone}},
			}},
		},
		Status: corev1.PodStatus{Phase: corev1.PodFailed, Conditions: []corev1.PodCondition{
			{Type: corev1.PodReady, Status: corev1.ConditionTrue}, {Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable},
		}},
	}
}

func TestPodsAreDecodedAsTheyWereEncoded(t *testing.T) {
	newSpreadPod := func(key string, when corev1.UnsatisfiableConstraintAction) *corev1.Pod {
		return &corev1.Pod{Spec: corev1.PodSpec{TopologySpreadConstraints: []corev1.TopologySpreadConstraint{{TopologyKey: key, WhenUnsatisfiable: when}}}}
	}
	for name, c := range map[string]struct {
		pod      *corev1.Pod
		expected Pod
	}{
		"everything": {newFullPod(), Pod{
			Meta: Meta{"ns", "web-abc-1", "uid", 12}, NodeName: "node", GenerateName: "web-abc-", Labels: "app=web,empty=,", Controller: "ReplicaSet/web-abc rs apps/v1", ReplicaSet: "rs", Claims: "a b ",
			Release: &Release{Version: 1, Hash: "abc", ReplicaSet: "rs", Time: time.Date(2027, 1, 4, 10, 0, 0, 0, time.UTC)}, GraceSeconds: 300, DeletionTimestamp: 1000, OnDeadline: Delete,
			Scheduling: NewSchedulingSpec(&newFullPod().Spec),
			Ready:      true, Finished: true, Unschedulable: true, Controlled: true, Mirror: true, EmptyDir: true, Critical: true, InlineEBSVolume: true, WideAntiAffinity: true, ToleratesCordon: true, OptedOut: true,
		}},
		"a pending daemon of low priority": {&corev1.Pod{
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "agent", Controller: new(true)}},
			Spec:            corev1.PodSpec{Priority: new(int32(-1)), Tolerations: []corev1.Toleration{{Key: "other"}, {Effect: corev1.TaintEffectNoExecute}}},
			Status:          corev1.PodStatus{Phase: corev1.PodPending},
		}, Pod{Controller: "DaemonSet/agent  apps/v1", DaemonSet: "agent", Controlled: true, Pending: true, GraceSeconds: 30}},
		"a release that is no label value": {&corev1.Pod{Annotations: map[string]string{ReleasedAnnotation: `{"hash":"a b"}`}}, Pod{GraceSeconds: 30}},
		"strict spread by zone":            {newSpreadPod(corev1.LabelTopologyZone, corev1.DoNotSchedule), Pod{GraceSeconds: 30, Spread: SpreadAcrossRevisions}},
		"loose spread by zone":             {newSpreadPod(corev1.LabelTopologyZone, corev1.ScheduleAnyway), Pod{GraceSeconds: 30}},
		"strict spread by host":            {newSpreadPod(corev1.LabelHostname, corev1.DoNotSchedule), Pod{GraceSeconds: 30}},
	} {
		if c.pod.Spec.TopologySpreadConstraints != nil {
			c.expected.Scheduling = NewSchedulingSpec(&c.pod.Spec)
		}
		if actual, err := decodePod(encodeObject(t, c.pod)); err != nil || !reflect.DeepEqual(*actual, c.expected) {
			t.Errorf("%s: got %#v, %v", name, actual, err)
		}
	}
}

func newFullNode() *corev1.Node {
	taints := []corev1.Taint{{Key: "k", Value: "v", Effect: corev1.TaintEffectNoExecute, TimeAdded: new(metav1.Unix(5, 0))}}
	return &corev1.Node{
		Name: "node", UID: "uid", ResourceVersion: "7", CreationTimestamp: metav1.Unix(10, 0), DeletionTimestamp: new(metav1.Unix(20, 0)),
		Labels: map[string]string{"a": "b"}, Annotations: map[string]string{RecordAnnotation: "record", OwnerAnnotation: "ns/lease", conditionAnnotation: "spot/1", "z": "other"},
		Spec: corev1.NodeSpec{ProviderID: "aws:///zone/i-0a1", Unschedulable: true, Taints: taints},
		Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}, {Type: ConditionType, Reason: "Blocked", Message: "why"}},
			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: "first"}, {Type: corev1.NodeInternalIP, Address: "second"},
				{Type: corev1.NodeExternalIP, Address: "ip"}, {Type: corev1.NodeExternalDNS, Address: "dns"},
			},
			NodeInfo: corev1.NodeSystemInfo{BootID: "boot"}, VolumesAttached: []corev1.AttachedVolume{{Name: "volume"}},
		},
	}
}

func TestNodesAreDecodedAsTheyWereEncoded(t *testing.T) {
	node := newFullNode()
	actual, err := decodeNode(encodeObject(t, node))
	expected := &Node{
		Meta: Meta{"", "node", "uid", 7}, ProviderID: "aws:///zone/i-0a1", Instance: "i-0a1", Created: time.Unix(10, 0), Labels: "a=b,", Taints: node.Spec.Taints, Owner: "ns/lease",
		Record: "record", Condition: Condition{Blocked, "why", "spot/1"}, BootID: "boot", InternalIP: "first", ExternalIP: "ip", ExternalDNS: "dns",
		Unschedulable: true, Ready: true, Deleting: true, VolumeCount: 1,
	}
	if err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("got %#v, %v", actual, err)
	}
}

func BenchmarkDecode(b *testing.B) {
	pod, node := newFullPod(), newFullNode()
	delete(pod.Annotations, ReleasedAnnotation)
	for range 25 { // A kubelet reports up to 50 images.
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{"registry.example/web@sha256:0123456789abcdef", "registry.example/web:v1"}})
	}
	podWire, nodeWire := encodeObject(b, pod), encodeObject(b, node)
	for name, decode := range map[string]func() error{
		"pod/compact":    func() error { _, err := decodePod(podWire); return err },
		"pod/generated":  func() error { return new(corev1.Pod).Unmarshal(podWire) },
		"node/compact":   func() error { _, err := decodeNode(nodeWire); return err },
		"node/generated": func() error { return new(corev1.Node).Unmarshal(nodeWire) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := decode(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
