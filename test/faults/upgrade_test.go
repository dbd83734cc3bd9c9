package faults

import (
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/util/retry"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// storedState is a fixture in testdata/format1: what a release that writes
// format 1 left on a Node and on its released pod.
type storedState struct {
	// Capture holds the values that loadStoredState replaces.
	Capture struct {
		Time                                               time.Time
		InstanceID, BootID, ReplicaSetUID, PodTemplateHash string
	}
	// Node holds only what the daemon added.
	Node struct {
		Labels, Annotations map[string]string
		Unschedulable       bool
		Taints              []corev1.Taint
		Conditions          []corev1.NodeCondition
	}
	// Pod holds all of the pod's labels, and the annotations that the daemon added.
	Pod struct{ Labels, Annotations map[string]string }
}

var timestampPattern = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z`)

// loadStoredState reads a fixture as if it had been captured age ago from node
// and pod, which is nil for a fixture with no pod. It substitutes times and IDs
// in the text, so that the annotations keep their exact encoding.
func loadStoredState(s *sandbox.Scope, name string, age time.Duration, node *sandbox.Node, pod *corev1.Pod) storedState {
	s.T.Helper()
	text := string(s.Must(os.ReadFile(filepath.Join("testdata", "format1", name+".yaml"))))
	var original, shifted storedState
	s.RequireNoError(yaml.UnmarshalStrict([]byte(text), &original))
	capture := original.Capture

	offset := (time.Since(capture.Time) - age).Truncate(time.Second)
	text = timestampPattern.ReplaceAllStringFunc(text, func(timestamp string) string {
		return s.Must(time.Parse(time.RFC3339Nano, timestamp)).Add(offset).Format(time.RFC3339Nano)
	})
	replacements := []string{capture.InstanceID, node.Instance.ID, capture.BootID, node.Get().Status.NodeInfo.BootID}
	if pod != nil {
		replacements = append(replacements,
			capture.ReplicaSetUID, string(metav1.GetControllerOf(pod).UID),
			capture.PodTemplateHash, pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	}
	s.RequireNoError(yaml.UnmarshalStrict([]byte(strings.NewReplacer(replacements...).Replace(text)), &shifted))
	return shifted
}

// applyStoredState puts node and pod in the state that loadStoredState returns.
func applyStoredState(s *sandbox.Scope, name string, age time.Duration, node *sandbox.Node, pod *corev1.Pod) {
	s.T.Helper()
	state := loadStoredState(s, name, age, node, pod)
	node.Update(func(n *corev1.Node) {
		maps.Copy(n.Labels, state.Node.Labels)
		maps.Copy(n.Annotations, state.Node.Annotations)
		n.Spec.Unschedulable, n.Spec.Taints = state.Node.Unschedulable, state.Node.Taints
	})
	node.UpdateStatus(func(n *corev1.Node) { n.Status.Conditions = append(n.Status.Conditions, state.Node.Conditions...) })
	if pod == nil {
		return
	}
	s.RequireNoError(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		current := getPod(s, pod.Name)
		current.Labels = state.Pod.Labels
		maps.Copy(current.Annotations, state.Pod.Annotations)
		_, err := s.Client.CoreV1().Pods(s.Namespace).Update(s.T.Context(), current, metav1.UpdateOptions{})
		return err
	}))
	s.WaitUntil("the ReplicaSet has orphaned and replaced the pod", func() bool {
		return metav1.GetControllerOf(getPod(s, pod.Name)) == nil && len(s.GetPodRecords("web")) == 2
	})
}

func TestUpgradeFinishesADrainUnderTheStoredDeadline(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	pod := s.AddPod(node, "batch", fastStop, sandbox.WithGracePeriod(time.Hour))
	applyStoredState(s, "spot", 30*time.Second, node, nil)
	deadline, startedAt := node.GetRecordedNotices()["spot"].Deadline, time.Now()

	s.StartLeader(sandbox.DaemonConfig{})

	record := s.WaitForEviction(pod)
	if remaining := deadline.Sub(record.SignalledAt); record.GracePeriod > deadline.Sub(startedAt) || record.GracePeriod < remaining-time.Second {
		t.Errorf("the pod's grace period is %s, expected the %s until the stored deadline", record.GracePeriod, remaining.Round(time.Second))
	}
	node.WaitForDrainCondition("Drained")
	if time.Now().After(deadline) {
		t.Errorf("the drain finished after the stored deadline %s", deadline)
	}
}

func TestUpgradeCompletesAStoredHook(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	unblock := s.BlockEviction(s.AddPod(node, "web", fastStop))
	// No message is sent, so the annotation is the only trace of the hook.
	hook := s.AWS.StartHook(fakeaws.Hook{InstanceID: node.Instance.ID, Group: "workers", Name: "drain"})
	applyStoredState(s, "terminate-hook", 0, node, nil)

	s.StartLeader(sandbox.DaemonConfig{})

	s.AssertHookStaysPending(hook, "a PDB blocks the pod")
	unblock()
	waitForHookAfterPodsStop(s, node, hook, fastStopDelay)
}

func TestUpgradeEvictsAReleasedPodAfterItsReplacementIsReady(t *testing.T) {
	t.Parallel()
	for _, fixture := range []string{"spot", "rebalance"} {
		t.Run(fixture, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, pod := addNodeWithReleasablePod(s)
			applyStoredState(s, fixture, 0, node, pod)

			s.StartLeader(sandbox.DaemonConfig{})

			s.AssertNotSignalled(pod)
			markPodReady(s, s.GetPodRecords("web")[1])
			s.WaitForEviction(pod)
			node.WaitForDrainCondition("Drained")
			if count := len(s.GetPodRecords("web")); count != 2 {
				t.Errorf("the Deployment has had %d pods, expected the released pod and one replacement", count)
			}
		})
	}
}

func TestUpgradeRestoresAReleasedPodOfAnEndedDrain(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := addNodeWithReleasablePod(s)
	applyStoredState(s, "rebalance-ended", 0, node, pod)

	s.StartLeader(sandbox.DaemonConfig{})

	s.WaitUntil("the pod is restored", func() bool { return isRestored(s, pod) })
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the Node is in service and the pod is not signalled", func() bool {
		return node.IsInService() && !s.IsSignalled(pod)
	})
}

func TestUpgradeDrainsForStoredMaintenanceOnlyWhenItIsDue(t *testing.T) {
	t.Parallel()
	const windowOffset = 14 * 24 * time.Hour // from the fixture's capture to its window
	s := sandbox.NewScope(t)
	dueNode, scheduledNode := s.AddNode(), s.AddNode()
	duePod, scheduledPod := s.AddPod(dueNode, "due", fastStop), s.AddPod(scheduledNode, "scheduled")
	applyStoredState(s, "maintenance", windowOffset-2*time.Minute, dueNode, nil)
	applyStoredState(s, "maintenance", 0, scheduledNode, nil)

	s.StartLeader(sandbox.DaemonConfig{})

	s.WaitForEviction(duePod)
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the Node with a distant window stays in service as Scheduled", func() bool {
		return scheduledNode.IsInService() && !s.IsSignalled(scheduledPod) && scheduledNode.GetCondition(sandbox.DrainCondition).Reason == "Scheduled"
	})
}

func TestUpgradeDoesNotReportADrainedNodeAgain(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	drainedNode, controlNode := s.AddNode(), s.AddNode()
	applyStoredState(s, "spot-drained", 0, drainedNode, nil)
	var drainedPostCount, controlPostCount atomic.Int64
	webhookURL := s.StartHTTPServer(func(_ http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil && strings.Contains(string(body), controlNode.Instance.ID) {
			controlPostCount.Add(1)
		} else {
			drainedPostCount.Add(1)
		}
	})

	s.StartLeader(sandbox.DaemonConfig{Env: env{"WEBHOOK_URL": webhookURL}})

	// A later drain shows that the daemon has had the time and the means to report.
	controlNode.Interrupt()
	s.WaitForEvent(controlNode.Get(), "CordonAndDrain")
	s.WaitUntil("the webhook receives the later drain", func() bool { return controlPostCount.Load() > 0 })
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the drained Node gets no webhook post and no Event", func() bool {
		return drainedPostCount.Load() == 0 && len(s.ListDaemonEvents(drainedNode.Get())) == 0
	})
	if reason := drainedNode.GetCondition(sandbox.DrainCondition).Reason; reason != "Drained" || !drainedNode.IsCordoned() {
		t.Errorf("the condition's reason is %q and cordoned is %t, expected Drained and true", reason, drainedNode.IsCordoned())
	}
}
