package faults

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

const (
	poolLabel = "example.com/pool"
	// deselectionTimeout is the 20 s within which a leader cleans up a Node that
	// has left NODE_SELECTOR, plus a tolerance.
	deselectionTimeout = 25 * time.Second
)

func withPool(pool string) func(*corev1.Node) {
	return func(node *corev1.Node) { node.Labels[poolLabel] = pool }
}

func newPoolSelector(s *sandbox.Scope, pool string) string {
	return s.GetNodeSelector() + "," + poolLabel + "=" + pool
}

// startDrainInPool starts a leader that selects one pool, and returns once it
// has marked a Node of that pool, released its pod and set its condition.
func startDrainInPool(s *sandbox.Scope, pool string) (*sandbox.Daemon, *sandbox.Node, *corev1.Pod) {
	s.T.Helper()
	node, pod := addNodeWithReleasablePod(s)
	node.Update(withPool(pool))
	d := s.StartLeader(sandbox.DaemonConfig{Env: env{"NODE_SELECTOR": newPoolSelector(s, pool), "EXCLUDE_FROM_LOAD_BALANCERS": "true"}})
	node.Interrupt()
	waitForRelease(s, pod)
	s.WaitUntil("the Node has a drain condition", func() bool { return node.GetCondition(sandbox.DrainCondition).Reason != "" })
	s.WaitForEmptyQueue()
	return d, node, pod
}

func TestNodeThatLeavesTheSelectorIsUnmarkedAndItsPodRestored(t *testing.T) {
	t.Parallel()
	for name, isDaemonDown := range map[string]bool{"daemon running": false, "daemon down": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			d, node, pod := startDrainInPool(s, "spot")

			if isDaemonDown {
				s.RequireNoError(d.Stop(t.Context()))
			}
			node.Update(withPool("on-demand"))
			if isDaemonDown {
				s.RequireNoError(d.Restart(t.Context()))
				s.RequireNoError(d.WaitForLeadership(t.Context()))
			}

			var state []string
			var restored bool
			err := wait.PollUntilContextTimeout(t.Context(), 250*time.Millisecond, deselectionTimeout, true, func(context.Context) (bool, error) {
				state, restored = getDrainState(node), isRestored(s, pod)
				return len(state) == 0 && restored, nil
			})
			if err != nil {
				t.Fatalf("after %s the Node has %q and restored is %t, expected no drain state and a restored pod", deselectionTimeout, state, restored)
			}
			s.AssertNotSignalled(pod)
		})
	}
}

func TestOtherInstallationsDoNotUnmarkANodeOutsideTheirSelector(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	_, node, pod := startDrainInPool(s, "spot")
	proxy := s.NewProxy()

	// One installation differs in its Lease's name, and one in its Lease's namespace.
	leaseRule := rbacv1.PolicyRule{APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"}, Verbs: []string{"get", "update"}}
	s.StartLeader(sandbox.DaemonConfig{
		Proxy:    proxy,
		Account:  s.NewAccount(sandbox.Permissions{Extra: []rbacv1.PolicyRule{leaseRule}}),
		QueueURL: s.AWS.CreateQueue("other").URL,
		Env:      env{"NODE_SELECTOR": newPoolSelector(s, "on-demand"), "LEASE_NAME": "other"},
	})
	sandbox.NewScope(t).StartLeader(sandbox.DaemonConfig{Proxy: proxy})

	s.AssertHoldsFor(deselectionTimeout, "the other installations write to neither the Node nor its pod", func() bool {
		return proxy.CountRequests(func(r sandbox.Request) bool { return isWrite(r) && (r.Name == node.Name || r.Name == pod.Name) }) == 0
	})
	if !node.IsCordoned() || !isReleased(s, pod) {
		t.Errorf("cordoned is %t and released is %t, expected the drain to continue", node.IsCordoned(), isReleased(s, pod))
	}
}
