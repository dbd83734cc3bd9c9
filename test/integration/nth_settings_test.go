package integration

import (
	"maps"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestTaintSettingsChooseTheEffect(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		env    sandbox.Env
		effect corev1.TaintEffect
	}{
		"off by default":   {sandbox.Env{"TAINT_NODE": ""}, ""},
		"PreferNoSchedule": {sandbox.Env{"TAINT_EFFECT": "PreferNoSchedule"}, corev1.TaintEffectPreferNoSchedule},
		"NoExecute":        {sandbox.Env{"TAINT_EFFECT": "NoExecute"}, corev1.TaintEffectNoExecute},
		"default effect":   {nil, corev1.TaintEffectNoSchedule},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode(withoutClusterAPI)
			s.StartDaemon(sandbox.DaemonConfig{Env: tc.env})

			node.Interrupt()

			s.WaitForCordon(node)
			if _, effect, _ := strings.Cut(formatTaints(node.GetDrainTaints()), ":"); effect != string(tc.effect) {
				t.Errorf("the effect is %q, expected %q", effect, tc.effect)
			}
			if _, ok := node.Get().Labels[corev1.LabelNodeExcludeBalancers]; ok {
				t.Error("the Node was excluded from load balancers despite EXCLUDE_FROM_LOAD_BALANCERS=false")
			}
		})
	}
}

func TestEventsAndMetricsKeepNTHsNames(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, _ := s.AddNodeWithPod()
	d := s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"KUBERNETES_EVENTS_EXTRA_ANNOTATIONS": "team=platform,cluster=blue"}})
	expected := map[string]string{
		"account-id": "", "instance-id": node.Instance.ID, "instance-type": "m6i.16xlarge",
		"region": fakeaws.Region, "availability-zone": node.Instance.Zone,
		"local-hostname": node.Instance.PrivateDNSName, "local-ipv4": node.Instance.PrivateIP, "public-hostname": "", "public-ipv4": "",
		"team": "platform", "cluster": "blue",
	}

	node.Interrupt()
	s.Queue.Send("junk")

	for _, reason := range []string{"SpotInterruption", "CordonAndDrain"} {
		event := s.WaitForEvent(node.Get(), reason)
		if source := (corev1.EventSource{Component: "aws-node-termination-handler", Host: "management-node"}); event.Source != source {
			t.Errorf("%s comes from %v, expected %v", reason, event.Source, source)
		}
		if delete(event.Annotations, "spotdrain/interruption"); !maps.Equal(event.Annotations, expected) {
			t.Errorf("%s has annotations\n%v, expected\n%v", reason, event.Annotations, expected)
		}
	}
	s.WaitForEmptyQueue()
	const scope = "otel_scope_name=aws.node.termination.handler"
	for _, action := range []string{"pre-drain", "cordon-and-drain", "post-drain"} {
		if actual := s.GetMetric(d, "actions_total", scope, "node_action="+action, "node_status=success"); actual != 1 {
			t.Errorf("actions_total for %s is %v, expected 1", action, actual)
		}
	}
	if actual := s.GetMetric(d, "events_error_total", scope, "event_error_where=SQS_MONITOR"); actual != 1 {
		t.Errorf("events_error_total is %v, expected 1", actual)
	}
}

func TestEventsCanBeDisabled(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, _ := s.AddNodeWithPod()
	proxy := s.NewProxy()
	s.StartDaemon(sandbox.DaemonConfig{Proxy: proxy, Env: sandbox.Env{"EMIT_KUBERNETES_EVENTS": "false"}})

	node.Interrupt()

	node.WaitForDrainCondition("Drained")
	if writes := proxy.GetRequests(sandbox.MatchRequest("*", "events")); len(writes) > 0 {
		t.Errorf("Events were written: %v", writes)
	}
}

func TestCordonOnlyCordonsAndCompletesHooksButEvictsNothing(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod()
	s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"CORDON_ONLY": "true", "EXCLUDE_FROM_LOAD_BALANCERS": "true"}})

	node.Interrupt()
	hook := node.StartHook(fakeaws.Hook{})

	s.WaitForHookCompletion(hook)
	s.WaitForEmptyQueue()
	node.WaitForDrainCondition("Cordoned")
	s.WaitForEvent(node.Get(), "Cordon")
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the pod keeps serving", func() bool { return s.GetPodRecord(pod).Serving })
	if _, excluded := node.Get().Labels[corev1.LabelNodeExcludeBalancers]; excluded || !node.IsCordoned() || !node.HasTaint(sandbox.SpotTaint) {
		t.Error("the Node should have the cordon and the taint, and no load-balancer label")
	}
}

func TestDryRunChangesNothingAnywhere(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod()
	proxy, receiver := s.NewProxy(), startWebhookReceiver(s, nil)
	d := s.StartDaemon(sandbox.DaemonConfig{Proxy: proxy, Env: sandbox.Env{
		"DRY_RUN": "true", "WEBHOOK_URL": receiver.url, "DELETE_SQS_MSG_IF_NODE_NOT_FOUND": "true", "HEARTBEAT_INTERVAL": "30",
	}})

	node.Interrupt()
	node.StartHook(fakeaws.Hook{Time: time.Now().Add(-time.Minute)})
	s.LaunchInstance().StartHook(fakeaws.Hook{})
	s.AddNode().StartHook(fakeaws.Hook{Transition: fakeaws.Launching})
	s.AddNode().RecommendRebalance()
	s.Queue.Send("junk")

	s.WaitForDeliveries(6)
	s.WaitForLogLine(d, s.Namespace+"/"+pod.Name)
	s.AssertHoldsFor(sandbox.ObservationPeriod, "no message is deleted", func() bool { return s.Queue.Len() == 6 })
	if writes := proxy.GetRequests(isWriteRequest); len(writes) > 0 {
		t.Errorf("the cluster was written to: %v", writes)
	}
	if calls := s.AWS.GetCalls(fakeaws.CompleteLifecycleAction, fakeaws.RecordHeartbeat); len(calls) > 0 {
		t.Errorf("hooks were completed or got heartbeats: %v", calls)
	}
	if posts := receiver.getPosts(); len(posts) > 0 {
		t.Errorf("the webhook was called: %v", posts)
	}
}
