package faults

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// Every daemon in the cluster would read these pods, so these tests must not run in parallel.

// seedLargePods writes podCount Ready pods on node, and deletes them when the test ends.
func seedLargePods(s *sandbox.Scope, node *sandbox.Node, podCount int, edit func(*corev1.Pod)) {
	s.T.Helper()
	prototype := s.Must(s.Sandbox.NewPodPrototype(s.T.Context(), sandbox.NewPodTemplate("large", fastStop)))
	prototype.Namespace, prototype.Spec.NodeName = s.Namespace, node.Name
	edit(prototype)
	s.T.Cleanup(func() {
		s.RequireNoError(s.Client.CoreV1().Pods(s.Namespace).DeleteCollection(context.Background(), *metav1.NewDeleteOptions(0), metav1.ListOptions{}))
	})
	s.RequireNoError(s.Sandbox.SeedPods(s.T.Context(), func(yield func(*corev1.Pod) bool) {
		for i := range podCount {
			pod := prototype.DeepCopy()
			if pod.Name = fmt.Sprint("large-", i); !yield(pod) {
				return
			}
		}
	}))
	s.WaitUntil("the pods exist", func() bool { return len(s.GetPodRecords("large")) == podCount })
}

func TestListOfLargePodsStaysWithinTheMemoryLimit(t *testing.T) {
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod()
	seedLargePods(s, s.AddNode(), 400, func(pod *corev1.Pod) { pod.Annotations["example.com/large"] = strings.Repeat("x", 200_000) })
	proxy := s.NewProxy()
	// This is how an API server without streaming lists responds to one.
	proxy.InjectFault(sandbox.Fault{Match: sandbox.MatchRequest("watch", "pods"), Status: http.StatusUnprocessableEntity, Times: 1})

	d := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})
	node.Interrupt()

	s.WaitForEviction(pod)
	if proxy.CountRequests(sandbox.MatchRequest("list", "pods")) == 0 {
		t.Error("the daemon did not list the pods")
	}
	assertPeakMemoryWithinLimit(s, d)
}

func TestPodWithThousandsOfClaimsHasLinearCost(t *testing.T) {
	s := sandbox.NewScope(t)
	node := s.AddNode()
	seedLargePods(s, node, 1, func(pod *corev1.Pod) {
		for i := range 4000 {
			claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: fmt.Sprintf("%0250d", i)}
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: fmt.Sprint("v", i), PersistentVolumeClaim: claim})
		}
	})

	d := s.StartLeader(sandbox.DaemonConfig{})
	node.Interrupt()

	s.WaitUntil("the pod is signalled", func() bool { return !s.GetPodRecords("large")[0].SignalledAt.IsZero() })
	// At quadratic cost, each version of the pod would allocate 2 GB.
	if allocated := s.GetMetric(d, "go_memstats_alloc_bytes_total"); allocated == 0 || allocated > 500e6 {
		t.Errorf("the daemon allocated %.0f MB, expected less than 500", allocated/1e6)
	}
	assertPeakMemoryWithinLimit(s, d)
}
