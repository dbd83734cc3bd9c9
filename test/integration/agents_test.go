package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func startAgentsOnlyLeader(s *sandbox.Scope) *sandbox.Daemon {
	s.T.Helper()
	return s.StartLeader(sandbox.DaemonConfig{Env: sandbox.AgentsOnlyEnv()})
}

func formatScheduledEvent(state string, start time.Time) string {
	return fmt.Sprintf(`[{"Code":"instance-stop","EventId":"instance-event-1","State":%q,"NotBefore":%q}]`, state, start.UTC().Format("2 Jan 2006 15:04:05 GMT"))
}

// setAgentReport writes the condition as a Node's kubelet could.
func setAgentReport(node *sandbox.Node, instance, notices string) {
	node.UpdateStatus(func(n *corev1.Node) {
		n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{
			Type: sandbox.AgentCondition, Status: corev1.ConditionTrue, Reason: "NoticeReceived",
			Message: fmt.Sprintf(`{"v":1,"instance":%q,"complete":true,"notices":[%s]}`, instance, notices),
		})
	})
}

func formatSpotNotice() string {
	now := time.Now().UTC()
	return fmt.Sprintf(`{"kind":"spot","time":%q,"deadline":%q}`, now.Format(time.RFC3339), now.Add(2*time.Minute).Format(time.RFC3339))
}

func TestEachKindInMetadataIsReplacedFirstWithoutAWS(t *testing.T) {
	t.Parallel()
	now := time.Now().UTC()
	for kind, response := range map[string][2]string{
		"spot":           {fakeaws.SpotPath, `{"action":"terminate","time":"DEADLINE"}`},
		"rebalance":      {fakeaws.RebalancePath, fmt.Sprintf(`{"noticeTime":%q}`, now.Format(time.RFC3339))},
		"maintenance":    {fakeaws.MaintenancePath, formatScheduledEvent("active", now.Add(5*time.Hour))},
		"terminate-hook": {fakeaws.LifecyclePath, "Terminated"},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			deployment := s.AddDeployment(newWebDeployment(1))
			s.AddNode()
			s.AWS.InjectFault(fakeaws.Fault{Delay: fakeaws.Forever})
			startAgentsOnlyLeader(s)
			agent := node.StartAgent(sandbox.DaemonConfig{})

			agent.Metadata.Put(response[0], strings.ReplaceAll(response[1], "DEADLINE", time.Now().Add(2*time.Minute).UTC().Format(time.RFC3339)))
			s.RequireNoError(agent.Kill())
			s.RequireNoError(agent.Start()) // It reads every path at once.

			node.WaitForDrainCondition("Drained")
			s.WaitForEvent(deployment, "WorkloadUnaffected")
			if notices := node.GetRecordedNotices(); len(notices) != 1 || !strings.Contains(node.Get().Annotations["spotdrain/notice"], `"kind":"`+kind+`"`) {
				t.Errorf("the record has %v, expected one notice of kind %s", notices, kind)
			}
		})
	}
}

func TestCancelledMaintenanceInMetadataIsUndone(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, start := s.AddNode(), time.Now().Add(30*time.Minute)
	startAgentsOnlyLeader(s)
	agent := node.StartAgent(sandbox.DaemonConfig{})
	setState := func(state string) {
		agent.Metadata.Put(fakeaws.MaintenancePath, formatScheduledEvent(state, start))
		s.RequireNoError(agent.Kill())
		s.RequireNoError(agent.Start())
	}
	setState("active")
	node.WaitForDrainCondition("Drained")
	setState("canceled")
	s.WaitUntil("the Node is in service", node.IsInService)
}

func TestNoticeFromBothSourcesDrainsOnce(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod()
	d := s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"SOURCES": "Queue, agents"}})
	agent := node.StartAgent(sandbox.DaemonConfig{})

	deadline := node.Interrupt()
	s.WaitForNoticeCount(d, "accepted", 1)
	agent.Metadata.Interrupt(deadline)
	s.WaitForNoticeCount(d, "duplicate", 1)
	s.WaitForEviction(pod)
	s.WaitForEvent(node.Get(), "SpotInterruption")
	node.WaitForDrainCondition("Drained")
	startCount := 0
	for _, event := range s.ListDaemonEvents(node.Get()) {
		if event.Reason == "SpotInterruption" {
			startCount++
		}
	}
	if startCount != 1 {
		t.Errorf("got %d SpotInterruption Events, expected 1", startCount)
	}
}

func TestAgentLosesNoNoticeToAnExpiredTokenOrAnUnreachableAPIServer(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod()
	proxy := s.NewProxy()
	agent := node.StartAgent(sandbox.DaemonConfig{Proxy: proxy})

	restore := proxy.InjectFault(sandbox.Fault{Status: 503})
	agent.Metadata.ExpireTokens()
	agent.Metadata.Interrupt(time.Now().Add(2 * time.Minute))
	s.WaitForLogLine(agent.Daemon, "cannot write the Node's condition")
	restore()
	s.WaitUntil("the notice is on the Node", func() bool { return node.GetCondition(sandbox.AgentCondition).Status == corev1.ConditionTrue })

	// The condition outlasts both the agent and the absence of a daemon.
	s.RequireNoError(agent.Stop(t.Context()))
	startAgentsOnlyLeader(s)
	s.WaitForEviction(pod)
}

func TestAgentCoversANodeWithoutAProviderID(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode(func(n *corev1.Node) { n.Spec.ProviderID = "k3s://" + n.Name })
	pod := s.AddPod(node, "web", withFastLifecycle)
	startAgentsOnlyLeader(s)

	node.StartAgent(sandbox.DaemonConfig{}).Metadata.Interrupt(time.Now().Add(2 * time.Minute))
	s.WaitForEviction(pod)
}

func TestAgentReportDrainsNoOtherNode(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	other, named, last := s.AddNode(), s.AddNode(), s.AddNode()
	unnamed := s.AddNode(func(n *corev1.Node) { n.Spec.ProviderID = "" })
	d := startAgentsOnlyLeader(s)

	setAgentReport(unnamed, other.Instance.ID, formatSpotNotice())
	setAgentReport(named, other.Instance.ID, formatSpotNotice())
	s.WaitForLogLine(d, "ignoring an agent's report", "it is about instance")
	unnamed.WaitForDrainCondition("Drained")
	s.RequireNoError(d.Stop(t.Context()))
	startAgentsOnlyLeader(s)
	setAgentReport(last, last.Instance.ID, formatSpotNotice())
	last.WaitForDrainCondition("Drained")
	if other.IsCordoned() || named.IsCordoned() {
		t.Error("a report about another instance cordoned a Node")
	}
}

func TestAgentNoticeDoesNotExemptAQueuedHookFromTheTagCheck(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	node.UpdateInstance(func(in *fakeaws.Instance) { in.Tags = nil })
	d := s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"SOURCES": "both"}})
	setAgentReport(node, node.Instance.ID, formatSpotNotice())
	s.WaitForCordon(node)

	node.StartHook(fakeaws.Hook{})
	s.WaitForNoticeCount(d, "unmanaged", 1)
}

func TestAgentReportIsIgnoredUnlessSourcesHasAgents(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	reported, interrupted := s.AddNode(), s.AddNode()
	setAgentReport(reported, reported.Instance.ID, formatSpotNotice())
	s.StartLeader(sandbox.DaemonConfig{})

	interrupted.Interrupt()
	if interrupted.WaitForDrainCondition("Drained"); reported.IsCordoned() {
		t.Error("the default SOURCES took a notice from an agent")
	}
}

func TestAgentReadsAWSMetadataMock(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	const mockInstance = "i-1234567890abcdef0"
	node := s.AddNode(func(n *corev1.Node) { n.Spec.ProviderID = "aws:///us-east-1a/" + mockInstance })
	pod := s.AddPod(node, "web", withFastLifecycle)
	startAgentsOnlyLeader(s)

	agent := node.StartAgent(sandbox.DaemonConfig{Env: sandbox.Env{"INSTANCE_METADATA_URL": sandbox.StartMetadataMock(t)}})
	s.WaitForEviction(pod)
	s.WaitUntil("the record has each kind", func() bool {
		return sandbox.ContainsAll(node.Get().Annotations["spotdrain/notice"], `"spot"`, `"rebalance"`, `"maintenance"`)
	})
	if lines := agent.FindLogLines(`"ERROR"`); len(lines) > 0 {
		t.Errorf("the agent logged %q", lines)
	}
}

func TestCheckDrillAndStatusWorkWithAgentsAlone(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.AddDeployment(newWebDeployment(1))
	spare := s.AddNode(func(n *corev1.Node) { n.Labels["karpenter.sh/capacity-type"] = "on-demand" })
	startAgentsOnlyLeader(s)
	runCommand := func(exitCode int, args ...string) string {
		command := newCommand(s, args...)
		command.Env = command.Env[:3] // It has no queue and no AWS credentials.
		return command.requireExitCode(exitCode).getText()
	}
	s.AssertContains("check", runCommand(2, "check", "--lease-namespace", s.Namespace), "No node has a running agent", "Unprotected")

	agent := node.StartAgent(sandbox.DaemonConfig{})
	s.AddPod(node, "agent", withFastLifecycle, func(t *corev1.PodTemplateSpec) { t.Labels["spotdrain/component"] = "agent" })
	s.AssertContains("check", runCommand(0, "check", "--lease-namespace", s.Namespace), "An agent reads instance metadata on 1 node", "Protected")
	spare.Update(func(n *corev1.Node) { n.Labels["karpenter.sh/capacity-type"] = "spot" })
	s.AssertContains("check", runCommand(2, "check", "--lease-namespace", s.Namespace), spare.Name+" has no running agent")

	s.RequireNoError(agent.Kill())
	s.AssertContains("drill", runCommand(0, "drill", "--yes", "--lease-namespace", s.Namespace, node.Name), "cost 0 Ready-seconds")
	s.AssertContains("status", runCommand(0, "status", node.Name), "drill")
}

func TestCheckWarnsIfTheDaemonWritesNoEvents(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.AddNode()
	protectScope(s, sandbox.DaemonConfig{Env: sandbox.Env{"EMIT_KUBERNETES_EVENTS": "false"}})
	assertFindings(s, newCommand(s, "check", "-o", "json"), 0, "warning Events cluster")
}
