package faults

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

const (
	// fastStopDelay is how long a pod with the fastStop option takes to stop.
	fastStopDelay = 500 * time.Millisecond
	// blockedApp names the pods and the PDB that addBlockedPods creates.
	blockedApp = "blocked"
)

var (
	fastStop    = sandbox.WithStopDelay(fastStopDelay)
	fastStart   = sandbox.WithReadyDelay(500 * time.Millisecond)
	isNodePatch = sandbox.MatchRequest("patch", "nodes")
	isNodeWatch = sandbox.MatchRequest("watch", "nodes")
	isPodPatch  = sandbox.MatchRequest("patch", "pods")
)

type env = map[string]string

// shortVisibilityTimeout shortens the wait for a message that a failed replica received.
var shortVisibilityTimeout = env{"SQS_MSG_VISIBILITY_TIMEOUT_SEC": "2"}

// addBlockedPods runs a pod on each Node, under a PDB named blockedApp that
// allows no eviction.
func addBlockedPods(s *sandbox.Scope, nodes []*sandbox.Node, opts ...sandbox.PodOption) (pods []*corev1.Pod) {
	s.T.Helper()
	for _, node := range nodes {
		pods = append(pods, s.AddPods(node, blockedApp, 1, append(opts, fastStop)...)...)
	}
	s.AddPDB(sandbox.NewMinAvailablePDB(blockedApp, int32(len(nodes))))
	return pods
}

// interruptAll sends the Nodes' spot notices together, and returns their deadline.
func interruptAll(s *sandbox.Scope, nodes []*sandbox.Node) time.Time {
	now := time.Now().Truncate(time.Second)
	var notices []string
	for _, node := range nodes {
		notices = append(notices, fakeaws.NewSpotInterruptionEvent(node.Instance.ID, now))
	}
	s.Queue.Send(notices...)
	return now.Add(fakeaws.SpotNoticePeriod)
}

// endLongPolls sends enough test notifications to end the long polls in
// progress, which a newly injected fault would not affect.
func endLongPolls(s *sandbox.Scope) {
	s.Queue.Send(slices.Repeat([]string{fakeaws.NewTestNotification()}, 200)...)
}

// replaceInstance deletes oldNode and registers a new instance under its name.
func replaceInstance(s *sandbox.Scope, oldNode *sandbox.Node) *sandbox.Node {
	s.T.Helper()
	oldNode.Delete()
	newNode := s.LaunchInstance()
	newNode.Name = oldNode.Name
	newNode.Register()
	return newNode
}

// waitForHookAfterPodsStop waits until hook is completed, and asserts that each
// pod on node was signalled at least stopDelay earlier. It uses signal times
// because the recorder may see a pod's removal later than the daemon does.
func waitForHookAfterPodsStop(s *sandbox.Scope, node *sandbox.Node, hook fakeaws.Hook, stopDelay time.Duration) {
	s.T.Helper()
	completedAt := s.WaitForHookCompletion(hook)
	for _, pod := range s.GetPodRecords("") {
		if pod.NodeName == node.Name && (pod.SignalledAt.IsZero() || completedAt.Before(pod.SignalledAt.Add(stopDelay))) {
			s.T.Errorf("the hook of Node %s was completed before pod %s had stopped", node.Name, pod.Name)
		}
	}
}

// runUntilFatalError runs a daemon that must exit with code 1 after reporting
// one error, and returns its last log line.
func runUntilFatalError(s *sandbox.Scope, config sandbox.DaemonConfig) string {
	s.T.Helper()
	d := s.NewDaemon(config)
	s.RequireNoError(d.Start())
	ctx, cancel := context.WithTimeout(s.T.Context(), sandbox.WaitTimeout)
	defer cancel()
	if exitCode := s.Must(d.WaitForExit(ctx)); exitCode != 1 {
		s.T.Errorf("the exit code is %d, expected 1", exitCode)
	}
	if errorLines := d.FindLogLines("\terror\t"); len(errorLines) > 0 {
		s.T.Errorf("the daemon logged errors besides the fatal one: %q", errorLines)
	}
	lines := d.FindLogLines()
	return lines[len(lines)-1]
}

// getDrainState describes everything on a Node that a drain sets: the cordon,
// taints, labels, annotations and the condition.
func getDrainState(node *sandbox.Node) (state []string) {
	object := node.Get()
	if object.Spec.Unschedulable {
		state = append(state, "cordon")
	}
	for _, taint := range object.Spec.Taints {
		state = append(state, "taint "+taint.Key)
	}
	for kind, entries := range map[string]map[string]string{"label": object.Labels, "annotation": object.Annotations} {
		for key := range entries {
			if strings.HasPrefix(key, "spotdrain") || key == corev1.LabelNodeExcludeBalancers {
				state = append(state, kind+" "+key)
			}
		}
	}
	if condition := node.GetCondition(sandbox.DrainCondition); condition.Type != "" {
		state = append(state, "condition "+condition.Reason)
	}
	slices.Sort(state)
	return state
}
