package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// addJob runs the Job "report" on the scope's only Node.
func addJob(s *sandbox.Scope) {
	s.T.Helper()
	job := &batchv1.Job{Name: "report", Spec: batchv1.JobSpec{Template: sandbox.NewPodTemplate("report", withFastLifecycle, s.ApplyNodeSelector)}}
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	s.Must(s.Client.BatchV1().Jobs(s.Namespace).Create(s.T.Context(), job, metav1.CreateOptions{}))
	s.WaitUntil("the Job runs", func() bool { return len(s.GetServingPods("report")) == 1 })
}

func newRecreateDeployment(app string, replicas int32, opts ...sandbox.PodOption) *appsv1.Deployment {
	deployment := sandbox.NewDeployment(app, replicas, append([]sandbox.PodOption{withFastLifecycle, sandbox.WithReadyDelay(time.Second)}, opts...)...)
	deployment.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	return deployment
}

func TestOutageIsReportedEverywhereAndTrackedPastTheNodesDeletion(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, receiver := s.AddNode(), startWebhookReceiver(s, nil)
	deployment := s.AddDeployment(newRecreateDeployment("web", 2))
	d := s.StartLeader(sandbox.DaemonConfig{JSONLogging: true, Env: sandbox.Env{
		"WEBHOOK_URL": receiver.url, "WEBHOOK_FOLLOW_UP": "true",
		"WEBHOOK_TEMPLATE": `{{ .Availability.Final }}{{ range .Availability.Workloads }} {{ .Name }} {{ .Outcome }} {{ .ReadyPods }}/{{ .TargetPods }}{{ end }}`,
	}})

	node.InterruptIn(shortNoticePeriod)

	s.AssertContains("the summary", s.WaitForDrainSummary(d, 2, 0).Cost, s.Namespace+"/web is unavailable, with 0 of 2 pods Ready")
	s.AssertContains("the first post", receiver.waitForPost(s, 1).body, "false web ", " 0/2")
	s.WaitForMetric(d, 1, "spotdrain_impaired_workloads", "state=Unavailable")
	node.Delete()
	s.AssertContains("the Event", s.WaitForWarning(deployment, "WorkloadNotRecovered"), "0 of 2 pods Ready", "unschedulable", "nodes")
	s.WaitForMetric(d, 1, "spotdrain_unrecovered_workloads")

	s.AddNode()
	s.AssertContains("the second post", receiver.waitForPost(s, 2).body, "true web Unavailable 2/2")
	s.WaitUntil("the workload has its final Event", func() bool {
		return slices.ContainsFunc(s.ListDaemonEvents(deployment), func(e corev1.Event) bool {
			return e.InvolvedObject.UID == deployment.UID && e.Type == corev1.EventTypeWarning && strings.Contains(e.Message, "was unavailable for")
		})
	})
	s.WaitForMetric(d, 1, "spotdrain_workloads_total", "outcome=Unavailable")
	s.WaitForMetric(d, 0, "spotdrain_unrecovered_workloads")
	s.WaitForMetric(d, 0, "spotdrain_impaired_workloads")
	var expected float64
	records := s.GetPodRecords("web")
	for i := range 2 {
		expected += records[i+2].ReadyAt.Sub(records[i].SignalledAt).Seconds()
	}
	if actual := s.GetMetric(d, "spotdrain_namespace_ready_seconds_lost_total", "workload_namespace="+s.Namespace); actual < 0.8*expected || actual > 1.2*expected {
		t.Errorf("%.1f Ready-seconds were reported, and the pods' records give %.1f", actual, expected)
	}

	s.WaitUntil("status has the deleted Node's final cost", func() bool {
		return sandbox.ContainsAll(newCommand(s, "status", node.Name).requireExitCode(0).getText(), "has no notice", "spot", "Unavailable", "web was unavailable for")
	})
	var history []struct {
		Instance     string
		Availability struct{ ReadySecondsLost float64 }
	}
	if newCommand(s, "status", "--history", "-o", "json", node.Instance.ID).requireExitCode(0).decodeOutput(&history); len(history) != 1 || history[0].Availability.ReadySecondsLost < 0.8*expected {
		t.Errorf("the history is %+v, expected one drain that cost %.1f", history, expected)
	}
}

func TestPodThatReplaceFirstRescuesGetsNoWarning(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	deployment := s.AddDeployment(newWebDeployment(1))
	pod := &s.ListPods("app=web")[0]
	s.AddSyncedPDB(sandbox.NewMinAvailablePDB("web", 1), 1)
	// The released RBAC has no watch of Deployments, from which the Event's UID would come.
	s.StartLeader(sandbox.DaemonConfig{Account: s.NewAccount(sandbox.Permissions{Revoked: []string{"watch deployments"}})})

	node.Interrupt()
	s.AssertContains("the Event", s.WaitForEvent(pod, "EvictionBlocked").Message, "keeps serving")
	waitForMove(s, s.AddNode(), 1)

	if event := s.WaitForEvent(deployment, "WorkloadUnaffected"); event.InvolvedObject.UID != deployment.UID {
		t.Errorf("the Event is about %+v, expected the Deployment's UID", event.InvolvedObject)
	}
	s.WaitForEvent(node.Get(), "CordonAndDrain")
	for _, event := range slices.Concat(s.ListDaemonEvents(pod), s.ListDaemonEvents(deployment), s.ListDaemonEvents(node.Get())) {
		if event.Type != corev1.EventTypeNormal || strings.Contains(event.Message, "Add replicas") {
			t.Errorf("got the %s Event %q", event.Type, event.Message)
		}
	}
}

func TestPodsThatLeaveAtACostAreNotCountedAsSaved(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode(func(n *corev1.Node) {
		n.Labels[corev1.LabelTopologyZone], n.Labels[corev1.LabelInstanceTypeStable] = "zone-a", "m7i.large"
	})
	s.AddPod(node, "bare", withFastLifecycle)
	addJob(s)
	s.AddDeployment(newRecreateDeployment("web", 1))
	deleted := addBlockedPod(s, node, "guarded", s.WithUnscalableController(), withOnDeadline("delete"), sandbox.WithGracePeriod(shortGracePeriod))
	s.AddNode()
	d := s.StartLeader(sandbox.DaemonConfig{JSONLogging: true})

	node.InterruptIn(shortNoticePeriod)

	s.WaitForMetric(d, 1, "spotdrain_namespace_blocked_pods", "workload_namespace="+s.Namespace)
	if e := s.WaitForDrainSummary(d, 4, 0); e.Saved != 1 || e.NotRecreated != 1 || e.JobsCutOff != 1 || e.DeletedPastPDB != 1 {
		t.Errorf("the summary is %+v, expected one pod of each kind", e)
	}
	for _, cause := range []string{"NoController", "Job", "PDBBypassed"} {
		s.WaitForMetric(d, 1, "spotdrain_pods_disrupted_total", "cause="+cause)
	}
	s.WaitForMetric(d, 1, "spotdrain_pods_saved_total")
	s.WaitForMetric(d, 1, "spotdrain_interruptions_total", "kind=spot", "zone=zone-a", "instance_type=m7i.large")
	s.AssertContains("the Event", s.WaitForWarning(deleted, "DeletedAtDeadline"), "PDB guarded")
	s.WaitForLogLine(d, "evicted a pod", s.Namespace+"/web-", "Deployment/web")
}

func TestPodsThatShareAPDBGetOnlyItsAccurateCause(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	addStatefulSet(s, 3)
	s.AddSyncedPDB(sandbox.NewMaxUnavailablePDB("db", 1), 3)
	s.AddNode()
	d := s.StartLeader(sandbox.DaemonConfig{JSONLogging: true})

	node.Interrupt()

	s.WaitForDrainSummary(d, 3, 0)
	entries := s.FindLogEntries(d, "a pod is blocked")
	if len(entries) == 0 || slices.ContainsFunc(entries, func(e sandbox.LogEntry) bool { return e.Cause != "BudgetNeedsPods" }) {
		t.Errorf("the blocks are %+v, expected only BudgetNeedsPods", entries)
	}
}

func TestDisabledNTHSwitchGetsOneWarning(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	d := s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"ENABLE_SCHEDULED_EVENT_DRAINING": "false"}})

	if lines := d.FindLogLines("no effect"); len(lines) != 1 || !sandbox.ContainsAll(lines[0], "warn", "ENABLE_SCHEDULED_EVENT_DRAINING", "EventBridge rule") || strings.Contains(lines[0], "SPOT") {
		t.Errorf("got %q, expected one warning with the setting and the alternative", lines)
	}
}
