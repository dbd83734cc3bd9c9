package integration

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// The tests named TestPDBMessage* also run on the oldest supported Kubernetes,
// whose API server words its eviction errors differently.

// blockCases lists the ways to block the eviction of the pod "web". Its PDB, if
// any, is named "guard".
var blockCases = map[string]struct {
	block                         func(*sandbox.Scope, *sandbox.Proxy) (unblock func())
	cause, expectedDetail, remedy string
}{
	"too few healthy pods": {
		cause: "BudgetNeedsPods", expectedDetail: "PDB guard needs 3 healthy pods and has 1", remedy: "Add replicas",
		block: func(s *sandbox.Scope, _ *sandbox.Proxy) func() { return addGuardPDB(s, 3) },
	},
	"sync has never succeeded": {
		cause: "BudgetSyncFailed", expectedDetail: "does not implement the scale subresource", remedy: "whole-number minAvailable",
		block: func(s *sandbox.Scope, _ *sandbox.Proxy) func() {
			addUnscalablePod(s)
			pdb := sandbox.NewMaxUnavailablePDB("web", 1)
			pdb.Name = "guard"
			s.AddPDB(pdb)
			waitForPDBSyncFailure(s)
			return func() { s.DeletePDB("guard") }
		},
	},
	"sync starts to fail": {
		cause: "BudgetSyncFailed", expectedDetail: "does not implement the scale subresource", remedy: "whole-number minAvailable",
		block: func(s *sandbox.Scope, _ *sandbox.Proxy) func() {
			pdb := sandbox.NewMaxUnavailablePDB("web", 1)
			pdb.Name = "guard"
			s.AddSyncedPDB(pdb, 1)
			addUnscalablePod(s)
			waitForPDBSyncFailure(s)
			return func() { s.DeletePDB("guard") }
		},
	},
	"another condition": {
		cause: "BudgetCondition", expectedDetail: `"Frozen"): "no changes on Fridays"`, remedy: "PDB's status",
		block: func(s *sandbox.Scope, _ *sandbox.Proxy) func() {
			return addGuardPDBWithStatus(s, policyv1.PodDisruptionBudgetStatus{Conditions: []metav1.Condition{{
				Type: policyv1.DisruptionAllowedCondition, Status: metav1.ConditionFalse,
				Reason: "Frozen", Message: "no changes on Fridays", LastTransitionTime: metav1.Now(),
			}}})
		},
	},
	"no cause given": {
		cause: "BudgetRefused", expectedDetail: "gives no cause", remedy: "PDB's status",
		block: func(s *sandbox.Scope, _ *sandbox.Proxy) func() {
			return addGuardPDBWithStatus(s, policyv1.PodDisruptionBudgetStatus{})
		},
	},
	"too many unconfirmed evictions": {
		cause: "BudgetRefused", expectedDetail: "not confirmed by PDB controller", remedy: "PDB's status",
		block: func(s *sandbox.Scope, _ *sandbox.Proxy) func() {
			disrupted := map[string]metav1.Time{}
			for i := range 2001 {
				disrupted[fmt.Sprint("pod-", i)] = metav1.Now()
			}
			return addGuardPDBWithStatus(s, policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 1, DisruptedPods: disrupted})
		},
	},
	"negative disruptionsAllowed": {
		cause: "BudgetRefused", expectedDetail: "disruptions allowed is negative", remedy: "PDB's status",
		block: func(s *sandbox.Scope, proxy *sandbox.Proxy) func() {
			// Validation rejects a negative disruptionsAllowed, so the proxy returns the
			// error.
			statusErr := apierrors.NewForbidden(policyv1.Resource("poddisruptionbudget"), "guard", errors.New("pdb disruptions allowed is negative"))
			statusErr.ErrStatus.Details.Causes = []metav1.StatusCause{{
				Type:    policyv1.DisruptionBudgetCause,
				Message: "The disruption budget guard does not allow evicting pods currently: pdb disruptions allowed is negative",
			}}
			addGuardPDB(s, 0)
			return proxy.InjectFault(sandbox.Fault{Match: sandbox.MatchEviction("web"), Error: statusErr})
		},
	},
	"not yet processed": {
		cause: "BudgetUnprocessed", expectedDetail: "has not been processed", remedy: "kube-controller-manager",
		block: func(s *sandbox.Scope, _ *sandbox.Proxy) func() {
			addGuardPDB(s, 0)
			stopPDBController(s)
			s.PatchPDB("guard", `{"spec":{"minAvailable":"0%"}}`)
			return func() { setGuardPDBStatus(s, policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 1}) }
		},
	},
	"two PDBs": {
		cause: "BudgetOverlap", expectedDetail: "PDBs guard, web", remedy: "only one PDB",
		block: func(s *sandbox.Scope, _ *sandbox.Proxy) func() {
			s.AddSyncedPDB(sandbox.NewMinAvailablePDB("web", 0), 1)
			return addGuardPDB(s, 0)
		},
	},
	"throttling": {
		cause: "Throttled", expectedDetail: "throttling", remedy: "priority level",
		block: func(_ *sandbox.Scope, proxy *sandbox.Proxy) func() {
			return proxy.InjectFault(sandbox.Fault{Match: sandbox.MatchEviction("web"), Status: http.StatusTooManyRequests})
		},
	},
	"admission policy": {
		cause: "Refused", expectedDetail: sandbox.DenialMessage, remedy: "admission webhook or policy",
		block: func(s *sandbox.Scope, _ *sandbox.Proxy) func() {
			return s.DenyRequests(s.Namespace, registrationv1.Create, "pods/eviction", "request.name == 'web'")
		},
	},
	"server error": {
		cause: "APIError", expectedDetail: "the eviction failed", remedy: "check the API server",
		block: func(_ *sandbox.Scope, proxy *sandbox.Proxy) func() {
			return proxy.InjectFault(sandbox.Fault{Match: sandbox.MatchEviction("web"), Status: http.StatusInternalServerError})
		},
	},
}

func TestPDBMessageReportsTheCauseOnceInConditionEventMetricAndLog(t *testing.T) {
	t.Parallel()
	timeLeft := regexp.MustCompile(`\ds left`)
	for name, tc := range blockCases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, proxy := s.AddNode(), s.NewProxy()
			pod, other := s.AddPod(node, "web", withFastLifecycle), s.AddPod(node, "other", withFastLifecycle)
			unblock := tc.block(s, proxy)
			d := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, JSONLogging: true})

			node.Interrupt()

			s.WaitForEviction(other)
			substrings := []string{s.Namespace + "/web", tc.expectedDetail}
			if strings.HasPrefix(tc.cause, "Budget") {
				substrings = append(substrings, "guard")
			}
			node.WaitForDrainCondition("Blocked", append(substrings, tc.cause)...)
			s.WaitForMetric(d, 1, "spotdrain_blocked_pods", "cause="+tc.cause)
			event := s.WaitForWarning(pod, "EvictionBlocked")
			s.AssertContains("the Event", event, append(substrings, tc.remedy)...)
			if !timeLeft.MatchString(event) {
				t.Errorf("the Event does not contain the time left: %s", event)
			}

			s.WaitUntil("the Node has its deferred taint", func() bool { return len(node.GetDrainTaints()) > 0 })
			version := node.Get().ResourceVersion
			s.AssertNotSignalled(pod)
			if node.Get().ResourceVersion != version {
				t.Error("the condition was written again")
			}
			if events := s.ListDaemonEvents(pod); len(events) != 1 || events[0].Count != 1 {
				t.Errorf("expected one Event, got %v", events)
			}
			if lines := s.FindLogEntries(d, "a pod is blocked"); len(lines) != 1 || lines[0].Cause != tc.cause || lines[0].Detail != event {
				t.Errorf("expected one log line with the Event's message, got %+v", lines)
			}

			unblock()

			s.WaitForEviction(pod)
			node.WaitForDrainCondition("Drained")
			s.WaitForMetric(d, 0, "spotdrain_blocked_pods")
		})
	}
}

func TestPDBMessageNamesAPDBThatChangesDuringAnEviction(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		processed bool
		cause     string
	}{
		"processed": {true, "BudgetNeedsPods"},
		// Like throttling, this response is a 429 with Retry-After.
		"not yet processed": {false, "BudgetUnprocessed"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, proxy := s.AddNode(), s.NewProxy()
			s.AddPod(node, "web", withFastLifecycle)
			addGuardPDB(s, 0)
			if !tc.processed {
				stopPDBController(s)
			}
			d := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, JSONLogging: true})
			resumeEviction := interruptAndPauseEviction(s, node, proxy, "web")

			s.PatchPDB("guard", `{"spec":{"minAvailable":1}}`)

			if status := resumeEviction(); status != http.StatusTooManyRequests {
				t.Errorf("the eviction returned status %d, expected 429", status)
			}
			node.WaitForDrainCondition("Blocked", tc.cause, "guard")
			for _, line := range s.FindLogEntries(d, "a pod is blocked") {
				if line.PDB != "guard" {
					t.Errorf("the blocked eviction is not attributed to PDB guard: %+v", line)
				}
			}
		})
	}
}

func TestPDBMessageIsRewrittenOnlyForANewCause(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	pod := s.AddPod(node, "web", withFastLifecycle)
	addGuardPDB(s, 3)
	d := s.StartLeader(sandbox.DaemonConfig{})
	node.Interrupt()
	first := node.WaitForDrainCondition("Blocked", "BudgetNeedsPods")
	s.WaitForWarning(pod, "EvictionBlocked")

	s.RequireNoError(d.Stop(t.Context()))
	s.RequireNoError(d.Restart(t.Context()))
	s.WaitForMetric(d, 1, "spotdrain_blocked_pods", "cause=BudgetNeedsPods")
	s.AddPods(s.AddNode(), "web", 1)
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the condition and the Events are unchanged by a restart and a new healthy count", func() bool {
		return node.GetCondition(sandbox.DrainCondition).Message == first && len(s.ListDaemonEvents(pod)) == 1
	})

	s.AddPDB(sandbox.NewMinAvailablePDB("web", 0))

	node.WaitForDrainCondition("Blocked", "BudgetOverlap")
	s.WaitForMetric(d, 1, "spotdrain_blocked_pods", "cause=BudgetOverlap")
	s.WaitForMetric(d, 0, "spotdrain_blocked_pods", "cause=BudgetNeedsPods")
	s.WaitUntil("the pod has a second Event", func() bool { return len(s.ListDaemonEvents(pod)) == 2 })
}

func TestPDBMessageOnTheNodeGroupsPodsByCause(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, proxy := s.AddNode(), s.NewProxy()
	web := s.AddPods(node, "web", 5)
	s.AddSyncedPDB(sandbox.NewMinAvailablePDB("web", 5), 5)
	s.AddPod(node, "api", withFastLifecycle)
	proxy.InjectFault(sandbox.Fault{Match: sandbox.MatchEviction("api"), Status: http.StatusTooManyRequests})
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})

	node.Interrupt()

	node.WaitForDrainCondition("Blocked",
		fmt.Sprintf("%[1]s/%[2]s, %[1]s/%[3]s, %[1]s/%[4]s and 2 more (BudgetNeedsPods)", s.Namespace, web[0].Name, web[1].Name, web[2].Name),
		s.Namespace+"/api (Throttled)")
}

func TestPDBMessageReportsWhyAPodWasLost(t *testing.T) {
	t.Parallel()
	for name, loseNode := range map[string]func(*sandbox.Scope, *sandbox.Node, *sandbox.Daemon){
		"at the deadline": func(_ *sandbox.Scope, node *sandbox.Node, _ *sandbox.Daemon) {
			node.InterruptIn(shortNoticePeriod)
			node.WaitForDrainCondition("Overdue", "Lost 1", "BudgetNeedsPods")
		},
		"with its Node": func(s *sandbox.Scope, node *sandbox.Node, d *sandbox.Daemon) {
			node.Interrupt()
			s.WaitForMetric(d, 1, "spotdrain_pods_disrupted_total", "cause=NoController")
			node.Delete()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			pod := addBlockedPod(s, node, "web")
			s.AddPod(node, "other", withFastLifecycle)
			d := s.StartLeader(sandbox.DaemonConfig{JSONLogging: true})

			loseNode(s, node, d)

			summary := s.WaitForDrainSummary(d, 1, 1)
			s.WaitForMetric(d, 1, "spotdrain_namespace_pods_lost_total", "workload_namespace="+s.Namespace)
			substrings := []string{s.Namespace + "/web", "PDB web needs 1 healthy pods and has 1"}
			s.AssertContains("the summary", summary.Why, append(substrings, "BudgetNeedsPods")...)
			if summary.Instance != node.Instance.ID || summary.Took == "" || summary.Margin == "" {
				t.Errorf("the summary lacks the instance, duration or margin: %+v", summary)
			}
			s.AssertContains("the Event", s.WaitForWarning(pod, "PodLost"), substrings...)
			s.WaitForMetric(d, 1, "spotdrain_pods_lost_total", "cause=BudgetNeedsPods")
		})
	}
}

// addGuardPDB adds the PDB "guard", which selects the single pod of "web".
func addGuardPDB(s *sandbox.Scope, minAvailable int32) (remove func()) {
	s.T.Helper()
	pdb := sandbox.NewMinAvailablePDB("web", minAvailable)
	pdb.Name = "guard"
	s.AddSyncedPDB(pdb, 1)
	return func() { s.DeletePDB(pdb.Name) }
}

// addGuardPDBWithStatus adds the PDB "guard" with a status that the disruption
// controller would not write. unblock makes it allow one disruption.
func addGuardPDBWithStatus(s *sandbox.Scope, status policyv1.PodDisruptionBudgetStatus) (unblock func()) {
	s.T.Helper()
	addGuardPDB(s, 0)
	stopPDBController(s)
	setGuardPDBStatus(s, status)
	return func() { setGuardPDBStatus(s, policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 1}) }
}

// stopPDBController denies the disruption controller's status updates in the
// scope. Those of setGuardPDBStatus and of evictions still succeed.
func stopPDBController(s *sandbox.Scope) {
	s.T.Helper()
	s.DenyRequests(s.Namespace, registrationv1.Update, "poddisruptionbudgets/status",
		"request.userInfo.username != 'system:apiserver' && !has(request.options.fieldManager)")
}

func setGuardPDBStatus(s *sandbox.Scope, status policyv1.PodDisruptionBudgetStatus) {
	s.T.Helper()
	pdb := s.GetPDB("guard")
	status.ObservedGeneration, status.ExpectedPods, status.CurrentHealthy = pdb.Generation, 1, 1
	pdb.Status = status
	s.Must(s.Client.PolicyV1().PodDisruptionBudgets(s.Namespace).UpdateStatus(s.T.Context(), pdb, metav1.UpdateOptions{FieldManager: "test"}))
}

// addUnscalablePod adds a pod of "web", on another Node, that a PDB with
// maxUnavailable cannot count.
func addUnscalablePod(s *sandbox.Scope) {
	s.T.Helper()
	s.AddPod(s.AddNode(), "unscalable", s.WithUnscalableController(), sandbox.WithLabel(sandbox.AppLabel, "web"))
}

func waitForPDBSyncFailure(s *sandbox.Scope) {
	s.T.Helper()
	s.WaitUntil("the PDB has failed to sync", func() bool {
		conditions := s.GetPDB("guard").Status.Conditions
		return len(conditions) > 0 && conditions[0].Reason == policyv1.SyncFailedReason
	})
}
