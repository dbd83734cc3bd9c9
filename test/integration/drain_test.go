package integration

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestSpotNoticeDrainsItsNodeAndNoOther(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, proxy := s.AddNode(withoutClusterAPI), s.NewProxy()
	unaffectedNode := s.AddNode()
	s.AddDaemonSet(sandbox.NewDaemonSet("agent", withFastLifecycle))
	pods := s.AddPods(node, "web", 3, withFastLifecycle, sandbox.WithGracePeriod(17*time.Second))
	other := s.AddPod(unaffectedNode, "other")
	d := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, JSONLogging: true})

	deadline := node.Interrupt()

	node.WaitForDrainCondition("Drained", deadline.UTC().Format(time.RFC3339))
	for _, pod := range pods {
		if record := s.WaitForEviction(pod); record.GracePeriod != 17*time.Second {
			t.Errorf("pod %s got grace period %s, expected 17s", pod.Name, record.GracePeriod)
		}
		if events := s.ListDaemonEvents(pod); len(events) > 0 {
			t.Errorf("pod %s was evicted before the deadline but has Events: %v", pod.Name, events)
		}
	}
	object := node.Get()
	if !object.Spec.Unschedulable || !node.HasTaint(sandbox.SpotTaint) || object.Annotations[sandbox.NoticeAnnotation] == "" {
		t.Errorf("the Node lacks its cordon, taint or record: %v %v", object.Spec, object.Annotations)
	}
	nodePatches := proxy.GetRequests(func(r sandbox.Request) bool {
		return r.Resource == "nodes" && r.Verb == "patch" && r.Status == http.StatusOK
	})
	if evictions := proxy.GetRequests(sandbox.IsEviction); len(nodePatches) != 1 || len(evictions) != len(pods) || evictions[0].Time.Before(nodePatches[0].Time) {
		t.Errorf("expected one Node patch and then one eviction per pod, got %v and %v", nodePatches, evictions)
	}
	if unaffectedNode.IsCordoned() || s.IsSignalled(other) || len(s.GetServingPods("agent")) != 2 || len(s.GetPodRecords("agent")) != 2 {
		t.Error("the other Node was cordoned, or its pod or a DaemonSet pod was signalled")
	}
	if summary := s.WaitForDrainSummary(d, 3, 0); summary.Instance != node.Instance.ID || summary.Took == "" || summary.Margin == "" {
		t.Errorf("the summary lacks the instance, duration or margin: %+v", summary)
	}
	s.WaitForMetric(d, 3, "spotdrain_pods_disrupted_total", "cause=NoController")
	s.WaitUntil("the Node has two Events", func() bool { return len(s.ListDaemonEvents(object)) == 2 })
	s.WaitForEmptyQueue()
}

func TestBlockedNodeDoesNotDelayAnotherOnOneWorker(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	addBlockedPod(s, node, "blocked")
	slow := s.AddPod(node, "slow", withFastLifecycle, sandbox.WithGracePeriod(100*time.Second), sandbox.WithStopDelay(sandbox.Forever))
	second := s.AddNode()
	s.AddPods(second, "web", 3, withFastLifecycle)
	d := s.StartLeader(sandbox.DaemonConfig{Args: []string{"--workers=1"}})
	node.Interrupt()
	s.WaitForEviction(slow)

	second.Interrupt()

	s.WaitUntil("the second Node is drained", second.IsDrained)
	s.WaitForMetric(d, 1, "spotdrain_workers")
}

func TestEvictionsOfANodeAreConcurrent(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, proxy := s.AddNode(), s.NewProxy()
	s.AddPods(node, "web", 12, withFastLifecycle)
	d := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, Env: sandbox.Env{"WORKERS": ""}})
	proxy.InjectFault(sandbox.Fault{Match: sandbox.IsEviction, Delay: sandbox.Forever})

	node.Interrupt()

	s.WaitUntil("every pod's eviction is in flight", func() bool { return proxy.CountRequests(sandbox.IsEviction) >= 12 })
	s.WaitForMetric(d, 20, "spotdrain_workers")
}

func TestDrainStopsOnSIGTERMAndResumesFromTheNodeRecord(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, proxy := s.AddNode(), s.NewProxy()
	pod := s.AddPod(node, "web", withFastLifecycle, sandbox.WithGracePeriod(time.Hour))
	d := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})
	remove := proxy.InjectFault(sandbox.Fault{Match: sandbox.IsEviction, Delay: sandbox.Forever})
	deadline := node.InterruptIn(100 * time.Second)
	s.WaitUntil("an eviction hangs", func() bool { return proxy.CountRequests(sandbox.IsEviction) > 0 })
	s.WaitForEmptyQueue()

	s.RequireNoError(d.Stop(t.Context()))
	s.AssertNotSignalled(pod)
	remove()
	restarted := time.Now()
	s.RequireNoError(d.Start())

	if grace := s.WaitForEviction(pod).GracePeriod; grace > deadline.Sub(restarted) {
		t.Errorf("grace period %s ends after the deadline that the first process recorded", grace)
	}
	node.WaitForDrainCondition("Drained", deadline.UTC().Format(time.RFC3339))
}

func TestRestartDoesNotReportAFinishedDrainAgain(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.AddPod(node, "web", withFastLifecycle)
	d := s.StartLeader(sandbox.DaemonConfig{JSONLogging: true})
	node.Interrupt()
	node.WaitForDrainCondition("Drained")
	version := node.Get().ResourceVersion

	s.RequireNoError(d.Stop(t.Context()))
	s.RequireNoError(d.Restart(t.Context()))
	s.RequireNoError(d.WaitForLeadership(t.Context()))

	s.AssertHoldsFor(sandbox.ObservationPeriod, "the Node is not written", func() bool { return node.Get().ResourceVersion == version })
	s.WaitForDrainSummary(d, 1, 0)
}

func TestPodBoundAfterTheDrainIsEvictedToo(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.StartLeader(sandbox.DaemonConfig{})
	node.Interrupt()
	node.WaitForDrainCondition("Drained")

	s.WaitForEviction(s.CreatePod(node, "late", withFastLifecycle))
}

func TestPodStuckTerminatingDoesNotBlockTheDrain(t *testing.T) {
	t.Parallel()
	for name, arrange := range map[string]func(*sandbox.Scope, *sandbox.Node) *corev1.Pod{
		"unreachable node": func(s *sandbox.Scope, node *sandbox.Node) *corev1.Pod {
			defer node.Disconnect()
			return s.AddPod(node, "web", withFastLifecycle, sandbox.WithGracePeriod(shortGracePeriod))
		},
		"finalizer": func(s *sandbox.Scope, node *sandbox.Node) *corev1.Pod {
			return s.AddPod(node, "web", withFastLifecycle, sandbox.WithGracePeriod(shortGracePeriod), func(t *corev1.PodTemplateSpec) { t.Finalizers = []string{"example.com/keep"} })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			pod := arrange(s, node)
			s.StartLeader(sandbox.DaemonConfig{})

			hook := node.StartHook(fakeaws.Hook{})

			s.WaitForEviction(pod)
			node.WaitForDrainCondition("Drained")
			s.WaitForHookCompletion(hook)
			if !s.GetPodRecord(pod).RemovedAt.IsZero() {
				t.Error("the pod was force-deleted")
			}
		})
	}
}

func TestCriticalPodsAreEvictedAfterOtherPodsAreRemoved(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	web := s.AddPod(node, "web", withFastLifecycle, sandbox.WithStopDelay(2*time.Second))
	critical := []*corev1.Pod{s.AddPod(node, "dns", withFastLifecycle, withPriorityClass("system-cluster-critical")), s.AddPod(node, "csi", withFastLifecycle, withPriorityClass("system-node-critical"))}
	s.StartLeader(sandbox.DaemonConfig{})

	node.Interrupt()

	for _, pod := range critical {
		signalled := s.WaitForEviction(pod).SignalledAt
		if gone := s.GetPodRecord(web).RemovedAt; gone.IsZero() || signalled.Before(gone) {
			t.Errorf("pod %s was evicted before the non-critical pod was removed", pod.Name)
		}
	}
}

func TestCriticalPodWaitsOnlyUntilItsEvictionDeadline(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	addBlockedPod(s, node, "web")
	dns := s.AddPod(node, "dns", withFastLifecycle, withPriorityClass("system-cluster-critical"), sandbox.WithGracePeriod(shortGracePeriod))
	s.StartLeader(sandbox.DaemonConfig{})

	deadline := node.InterruptIn(shortNoticePeriod)

	assertSignalledAtEvictionDeadline(s, s.WaitForEviction(dns), deadline)
}

func withPriorityClass(name string) sandbox.PodOption {
	return func(t *corev1.PodTemplateSpec) { t.Spec.PriorityClassName = name }
}

func TestPodRecreatedOnTheNodeIsNotEvictedInALoop(t *testing.T) {
	t.Parallel()
	for name, replaceFirst := range map[string]string{"evicted": "false", "replaced first": "true"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			s.AddDeployment(sandbox.NewDeployment("web", 1, withFastLifecycle, func(t *corev1.PodTemplateSpec) {
				t.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			}))
			d := s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"REPLACE_FIRST": replaceFirst}})

			node.Interrupt()

			s.WaitForMetric(d, 1, "spotdrain_blocked_pods", "cause=Returning")
			s.AssertHoldsFor(sandbox.ObservationPeriod, "the pod is recreated at most three times", func() bool { return len(s.GetPodRecords("web")) <= 4 })
			s.AssertContains("the condition", node.GetCondition(sandbox.DrainCondition).Message, "Returning")
		})
	}
}
