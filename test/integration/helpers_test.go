package integration

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

const (
	// deadlineMargin is the time that the daemon leaves between the end of a
	// pod's grace period and the notice's deadline.
	deadlineMargin = 5 * time.Second
	// shortNoticePeriod and shortGracePeriod put a pod's eviction deadline about
	// 15 s after its notice.
	shortNoticePeriod = 23 * time.Second
	shortGracePeriod  = 2 * time.Second
)

// withFastLifecycle is a PodOption for a pod that is Ready at once and stops in
// 200 ms. Later options override it.
func withFastLifecycle(template *corev1.PodTemplateSpec) {
	sandbox.WithReadyDelay(0)(template)
	sandbox.WithStopDelay(200 * time.Millisecond)(template)
}

// withController makes owner the pod's controller.
func withController(apiVersion, kind string, owner metav1.Object) sandbox.PodOption {
	return func(t *corev1.PodTemplateSpec) {
		t.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true)}}
	}
}

// addBlockedPod runs a pod under a PDB of the same name that allows no eviction.
func addBlockedPod(s *sandbox.Scope, node *sandbox.Node, name string, opts ...sandbox.PodOption) *corev1.Pod {
	s.T.Helper()
	pod := s.AddPod(node, name, append([]sandbox.PodOption{withFastLifecycle}, opts...)...)
	s.BlockEviction(pod)
	return pod
}

// addMovablePod runs a pod that a drain of any kind evicts, provided that
// another Node can hold it. Nothing recreates it.
func addMovablePod(s *sandbox.Scope, node *sandbox.Node, opts ...sandbox.PodOption) *corev1.Pod {
	s.T.Helper()
	return s.AddPod(node, node.Instance.ID, append([]sandbox.PodOption{sandbox.WithStopDelay(0), s.WithUnscalableController()}, opts...)...)
}

// createPodInPhase creates a pod that stays in phase and is never Ready.
func createPodInPhase(s *sandbox.Scope, node *sandbox.Node, name string, phase corev1.PodPhase, opts ...sandbox.PodOption) {
	s.T.Helper()
	// With a ready delay of Forever, the kubelet would set the phase to Running.
	s.CreatePod(node, name, append([]sandbox.PodOption{withFastLifecycle, sandbox.WithReadyDelay(sandbox.Forever / 2)}, opts...)...)
	patch := fmt.Appendf(nil, `{"status":{"phase":%q}}`, phase)
	s.Must(s.Client.CoreV1().Pods(s.Namespace).Patch(s.T.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{}, "status"))
}

// interruptAndPauseEviction interrupts node and pauses a pod's eviction at proxy,
// so that the test can change the cluster first. resume forwards the eviction and
// returns the status code of the response.
func interruptAndPauseEviction(s *sandbox.Scope, node *sandbox.Node, proxy *sandbox.Proxy, podName string) (resume func() int) {
	s.T.Helper()
	match := sandbox.MatchEviction(podName)
	removeFault := proxy.InjectFault(sandbox.Fault{Match: match, Delay: sandbox.Forever})
	node.Interrupt()
	s.WaitUntil("the eviction reaches the proxy", func() bool { return proxy.CountRequests(match) > 0 })
	return func() (status int) {
		s.T.Helper()
		removeFault()
		s.WaitUntil("the eviction has a response", func() bool {
			status = proxy.GetRequests(match)[0].Status
			return status != 0
		})
		return status
	}
}

// stallWatch stops the daemons behind proxy from receiving changes to resource.
func stallWatch(s *sandbox.Scope, proxy *sandbox.Proxy, resource string) (resumeWatch func()) {
	s.T.Helper()
	match := sandbox.MatchRequest("watch", resource)
	resumeWatch = proxy.InjectFault(sandbox.Fault{Match: match, Delay: sandbox.Forever})
	initialCount := proxy.CountRequests(match)
	proxy.BreakWatches()
	s.WaitUntil("the next watch hangs", func() bool { return proxy.CountRequests(match) > initialCount })
	return resumeWatch
}

// assertSignalledAtEvictionDeadline asserts that a pod with shortGracePeriod ran
// until its eviction deadline, and had its full grace period before deadline.
func assertSignalledAtEvictionDeadline(s *sandbox.Scope, pod sandbox.PodRecord, deadline time.Time) {
	s.T.Helper()
	const backlogAllowance = time.Second
	timeLeft := deadline.Sub(pod.SignalledAt)
	if timeLeft > shortGracePeriod+deadlineMargin+backlogAllowance || timeLeft < shortGracePeriod || pod.GracePeriod != shortGracePeriod {
		s.T.Errorf("pod %s was signalled %s before the deadline with grace period %s, expected a signal at its eviction deadline with %s",
			pod.Name, timeLeft, pod.GracePeriod, shortGracePeriod)
	}
}

// isWriteRequest matches every request that could change the cluster.
func isWriteRequest(r sandbox.Request) bool {
	return !slices.Contains([]string{"get", "list", "watch"}, r.Verb) && !strings.HasSuffix(r.Resource, "reviews")
}

func filterCordoned(nodes []*sandbox.Node) []*sandbox.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *sandbox.Node) bool { return !n.IsCordoned() })
}

func formatTaints(taints []corev1.Taint) string {
	var texts []string
	for _, taint := range taints {
		texts = append(texts, taint.ToString())
	}
	return strings.Join(texts, " ")
}
