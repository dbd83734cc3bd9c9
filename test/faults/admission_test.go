package faults

import (
	"sync"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// injectAdmissionWebhook registers a webhook for the storm's evictions and Node
// updates. It answers after delay, and denies the first denialCount requests
// for each object.
func injectAdmissionWebhook(delay time.Duration, denialCount int) stormFault {
	return func(s *storm) {
		var isEnforced atomic.Bool
		var mu sync.Mutex
		attempts := map[string]int{}
		s.AddAdmissionWebhook(func(request *admissionv1.AdmissionRequest) bool {
			if !isEnforced.Swap(true) || *request.DryRun {
				return true
			}
			time.Sleep(delay)
			mu.Lock()
			defer mu.Unlock()
			attempts[request.Name]++
			return attempts[request.Name] > denialCount
		})
		probe := &policyv1.Eviction{
			Namespace: s.Namespace, Name: "absent",
			DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}},
		}
		s.WaitUntil("the webhook is enforced", func() bool {
			_ = s.Client.CoreV1().Pods(s.Namespace).EvictV1(s.T.Context(), probe) // There is no such pod.
			return isEnforced.Load()
		})
		s.sendSecondWave()
	}
}
