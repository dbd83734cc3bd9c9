package integration

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// The replace-first tests all move one application, "web". Until a test adds a
// second Node, the replacement pods are unschedulable and the drain waits.

const podHashLabel = appsv1.DefaultDeploymentUniqueLabelKey

// newWebDeployment returns the Deployment "web". Its pods take long enough to
// become Ready that a test can detect downtime, and under a full spot notice
// their eviction deadline is later than sandbox.WaitTimeout.
func newWebDeployment(replicas int32, opts ...sandbox.PodOption) *appsv1.Deployment {
	defaults := []sandbox.PodOption{withFastLifecycle, sandbox.WithReadyDelay(time.Second), sandbox.WithGracePeriod(shortGracePeriod)}
	return sandbox.NewDeployment("web", replicas, append(defaults, opts...)...)
}

func newSurgeStrategy(pods int32) appsv1.DeploymentStrategy {
	return appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromInt32(pods)), MaxUnavailable: new(intstr.FromInt32(1))}}
}

// deployWeb adds deployment, waits until it is Ready and returns one of its pods.
func deployWeb(s *sandbox.Scope, deployment *appsv1.Deployment) *corev1.Pod {
	s.T.Helper()
	s.AddDeployment(deployment)
	return &s.ListPods("app=web")[0]
}

// withNewVolume creates a PersistentVolume and its claim with access mode, and
// returns an option that adds the volume to a pod.
func withNewVolume(s *sandbox.Scope, mode corev1.PersistentVolumeAccessMode) sandbox.PodOption {
	s.T.Helper()
	meta, modes := metav1.ObjectMeta{Name: s.Namespace}, []corev1.PersistentVolumeAccessMode{mode}
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	s.Must(s.Client.CoreV1().PersistentVolumes().Create(s.T.Context(), &corev1.PersistentVolume{ObjectMeta: meta, Spec: corev1.PersistentVolumeSpec{
		AccessModes: modes, Capacity: size,
		ClaimRef:               &corev1.ObjectReference{Namespace: s.Namespace, Name: meta.Name},
		PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/data"}},
	}}, metav1.CreateOptions{}))
	s.Must(s.Client.CoreV1().PersistentVolumeClaims(s.Namespace).Create(s.T.Context(), &corev1.PersistentVolumeClaim{ObjectMeta: meta, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size}, VolumeName: meta.Name,
	}}, metav1.CreateOptions{}))
	return func(t *corev1.PodTemplateSpec) {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: meta.Name}}
		t.Spec.Volumes = append(t.Spec.Volumes, corev1.Volume{Name: "data", VolumeSource: source})
	}
}

// withAntiAffinity allows one pod of "web" for each value of the Node label
// topologyKey.
func withAntiAffinity(topologyKey string, matchLabelKeys ...string) sandbox.PodOption {
	return func(t *corev1.PodTemplateSpec) {
		t.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
			TopologyKey: topologyKey, MatchLabelKeys: matchLabelKeys,
			LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{sandbox.AppLabel: "web"}},
		}}}}
	}
}

// addFullPodQuota adds a quota of podCount pods, and waits until that many count against it.
func addFullPodQuota(s *sandbox.Scope, podCount int64) {
	s.T.Helper()
	limit := corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(podCount, resource.DecimalSI)}
	quotas := s.Client.CoreV1().ResourceQuotas(s.Namespace)
	s.Must(quotas.Create(s.T.Context(), &corev1.ResourceQuota{Name: "pods", Spec: corev1.ResourceQuotaSpec{Hard: limit}}, metav1.CreateOptions{}))
	s.WaitUntil("the quota is enforced", func() bool {
		return s.Must(quotas.Get(s.T.Context(), "pods", metav1.GetOptions{})).Status.Used.Pods().Value() == podCount
	})
}

func addService(s *sandbox.Scope, spec corev1.ServiceSpec) {
	s.T.Helper()
	s.Must(s.Client.CoreV1().Services(s.Namespace).Create(s.T.Context(), &corev1.Service{GenerateName: "service-", Spec: spec}, metav1.CreateOptions{}))
}

func getPod(s *sandbox.Scope, name string) *corev1.Pod {
	s.T.Helper()
	return s.Must(s.Client.CoreV1().Pods(s.Namespace).Get(s.T.Context(), name, metav1.GetOptions{}))
}

func isReleased(pod corev1.Pod) bool { return pod.Annotations[sandbox.ReleasedAnnotation] != "" }

// countReleasedPods counts the pods of "web" that the daemon has detached from
// their ReplicaSet.
func countReleasedPods(s *sandbox.Scope) int {
	return len(slices.DeleteFunc(s.ListPods("app=web"), func(p corev1.Pod) bool { return !isReleased(p) }))
}

// assertNoRelease asserts that no daemon behind proxy has tried to release a pod.
func assertNoRelease(s *sandbox.Scope, proxy *sandbox.Proxy) {
	s.T.Helper()
	if count := proxy.CountRequests(sandbox.MatchRequest("patch", "pods")); count > 0 {
		s.T.Errorf("the daemon sent %d pod patches, expected no release", count)
	}
}

// waitForRelease waits until count pods on node are released and each has a
// replacement.
func waitForRelease(s *sandbox.Scope, node *sandbox.Node, count int) {
	s.T.Helper()
	before := len(slices.DeleteFunc(s.GetPodRecords("web"), func(p sandbox.PodRecord) bool { return p.NodeName != node.Name }))
	s.WaitUntil("the pods are released and their replacements created", func() bool {
		return countReleasedPods(s) == count && len(s.GetPodRecords("web")) == before+count
	})
}

// waitForMove waits until "web" has exactly replicas pods, all Ready on target.
func waitForMove(s *sandbox.Scope, target *sandbox.Node, replicas int) {
	s.T.Helper()
	s.WaitUntil("the application has moved", func() bool {
		return target.CountServingPods("web") == replicas && len(s.ListPods("app=web")) == replicas
	})
}

// assertMinServingPods asserts that "web" had at least minCount Ready pods after
// each signal.
func assertMinServingPods(s *sandbox.Scope, minCount int) {
	s.T.Helper()
	for _, pod := range s.GetPodRecords("web") {
		if pod.SignalledAt.IsZero() {
			continue
		}
		if n := countPodsAt(s, pod.SignalledAt, func(p sandbox.PodRecord) time.Time { return p.ReadyAt }); n < minCount {
			s.T.Errorf("%d pods were Ready once %s was signalled, expected at least %d", n, pod.Name, minCount)
		}
	}
}

// countPodsAt counts the pods of "web" that, at instant, had reached the stage
// whose time getStageTime returns and had not been signalled.
func countPodsAt(s *sandbox.Scope, instant time.Time, getStageTime func(sandbox.PodRecord) time.Time) (n int) {
	isReached := func(t time.Time) bool { return !t.IsZero() && !t.After(instant) }
	for _, pod := range s.GetPodRecords("web") {
		if isReached(getStageTime(pod)) && !isReached(pod.SignalledAt) {
			n++
		}
	}
	return n
}
