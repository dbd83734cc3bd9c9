package integration

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestWebhookDenialWithAnyStatusCodeIsARefusal(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, codesByPod := s.AddNode(), map[string]int32{}
	for _, code := range []int32{http.StatusUnauthorized, http.StatusNotFound, http.StatusConflict, http.StatusTooManyRequests, http.StatusInternalServerError} {
		name := fmt.Sprint("pod-", code)
		codesByPod[name] = code
		s.AddPod(node, name, withFastLifecycle, sandbox.WithGracePeriod(shortGracePeriod), sandbox.WithAnnotation("spotdrain/on-deadline", "delete"))
	}
	s.AddDenyingWebhook(func(r *admissionv1.AdmissionRequest) *metav1.Status {
		if r.SubResource != "eviction" {
			return nil
		}
		return &metav1.Status{Code: codesByPod[r.Name], Message: "not now", Details: &metav1.StatusDetails{Kind: "pods", RetryAfterSeconds: 1}}
	})
	s.WaitUntil("the webhook is loaded", func() bool { return s.TryEvictPod("absent") != nil && !apierrors.IsNotFound(s.TryEvictPod("absent")) })
	s.StartLeader(sandbox.DaemonConfig{})

	deadline := node.InterruptIn(shortNoticePeriod)

	for _, pod := range s.ListPods("") {
		s.AssertContains("the Event", s.WaitForWarning(&pod, "EvictionBlocked"), "the eviction was refused", "not now")
		defer func() { assertSignalledAtEvictionDeadline(s, s.WaitForSignal(&pod), deadline) }()
	}
}

func TestEvictionIsRetriedWhenItsPDBIsDeletedDuringIt(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod(sandbox.WithGracePeriod(shortGracePeriod))
	proxy := s.NewProxy()
	proxy.InjectFault(sandbox.Fault{Match: sandbox.MatchEviction(pod.Name), Times: 1, Error: apierrors.NewNotFound(policyv1.Resource("poddisruptionbudgets"), "web")})
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})

	deadline := node.InterruptIn(shortNoticePeriod)

	if record := s.WaitForEviction(pod); !record.SignalledAt.Before(deadline) {
		t.Errorf("the pod was evicted %s after the deadline", record.SignalledAt.Sub(deadline))
	}
}

func TestPodIsNotDeletedForAnEarlierPodsEntryInDisruptedPods(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	pod := s.AddPod(node, "db-0", withFastLifecycle, sandbox.WithLabel(sandbox.AppLabel, "db"))
	s.AddPod(s.AddNode(), "db-1", withFastLifecycle, sandbox.WithLabel(sandbox.AppLabel, "db"))
	s.AddSyncedPDB(sandbox.NewMinAvailablePDB("db", 1), 2)
	evictedAt := pod.CreationTimestamp.Add(-10 * time.Second).UTC().Format(time.RFC3339)
	s.PatchPDB("db", `{"status":{"disruptedPods":{"db-0":"`+evictedAt+`"}}}`, "status")
	s.WaitUntil("the PDB counts the pod as disrupted", func() bool { return s.GetPDB("db").Status.CurrentHealthy == 1 })
	s.StartLeader(sandbox.DaemonConfig{})

	node.Interrupt()

	s.WaitForCordon(node)
	s.AssertNotSignalled(pod)
	s.DeletePDB("db")
	s.WaitForEviction(pod)
}
