package load

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// Scaling selects what orders new nodes in the full workload.
type Scaling string

// The scaling modes.
const (
	Autoscaler Scaling = "autoscaler"
	FixedPool  Scaling = "fixed-pool"
	NoScaling  Scaling = "none"
)

const (
	autoscalerInterval = 10 * time.Second
	// terminationInterval divides a second, so a poll falls on each deadline.
	terminationInterval = 500 * time.Millisecond
)

// provisioner simulates the infrastructure of the full workload: it deletes the
// interrupted nodes and adds new ones.
type provisioner struct {
	trial        *trial
	initialNodes []string
	group        *errgroup.Group // owns the goroutines of run

	mu           sync.Mutex // guards orderedNodes
	orderedNodes []string   // joined or not
}

// run returns when ctx is canceled or a request fails.
func (p *provisioner) run(ctx context.Context) error {
	p.group, ctx = errgroup.WithContext(ctx)
	deletedNodes := map[string]bool{}
	p.startPolling(ctx, terminationInterval, func() error { return p.terminateNodes(ctx, deletedNodes) })
	if p.trial.opts.Scaling == Autoscaler {
		p.startPolling(ctx, autoscalerInterval, func() error {
			p.orderNodes(ctx, computeScaleUp(p.trial.getAppPods(), p.listSchedulableNodes(), p.trial.opts.Capacity))
			return nil
		})
	}
	return p.group.Wait()
}

// startPolling calls poll at each multiple of interval after the first notice.
func (p *provisioner) startPolling(ctx context.Context, interval time.Duration, poll func() error) {
	p.group.Go(func() error {
		for {
			if err := sleep(ctx, interval-time.Since(p.trial.start)%interval); err != nil {
				return err
			}
			if err := poll(); err != nil {
				return err
			}
		}
	})
}

// terminateNodes deletes the interrupted nodes that are due, and adds them to
// deletedNodes. It also deletes every pod on those, including any that the
// scheduler bound after the previous call.
func (p *provisioner) terminateNodes(ctx context.Context, deletedNodes map[string]bool) error {
	t := p.trial
	isFixedPool := t.opts.Scaling == FixedPool
	if !isFixedPool && time.Now().Before(t.interrupted[0].getDeadline()) {
		return nil
	}
	podsByNode := groupPodsByNode(t.getAppPods())
	var nodes []string
	var pods []sandbox.PodRecord
	for _, n := range t.interrupted {
		isDrained := len(podsByNode[n.node]) == 0 && !t.sb.Recorder.GetNodeRecord(n.node).CordonedAt.IsZero()
		if !deletedNodes[n.node] && (isFixedPool && isDrained || !time.Now().Before(n.getDeadline())) {
			deletedNodes[n.node] = true
			nodes = append(nodes, n.node)
		}
		if deletedNodes[n.node] {
			pods = append(pods, podsByNode[n.node]...)
		}
	}
	client := t.sb.Client.CoreV1()
	err := forEach(ctx, len(nodes), setupConcurrency, func(ctx context.Context, i int) error {
		return ignoreNotFound(client.Nodes().Delete(ctx, nodes[i], metav1.DeleteOptions{}))
	})
	if err != nil {
		return fmt.Errorf("delete an interrupted Node: %w", err)
	}
	if isFixedPool {
		p.orderNodes(ctx, len(nodes))
	}
	err = forEach(ctx, len(pods), setupConcurrency, func(ctx context.Context, i int) error {
		return ignoreNotFound(client.Pods(pods[i].Namespace).Delete(ctx, pods[i].Name, *metav1.NewDeleteOptions(0)))
	})
	if err != nil {
		return fmt.Errorf("delete a pod of a deleted Node: %w", err)
	}
	return nil
}

// orderNodes adds count Nodes after the join delay.
func (p *provisioner) orderNodes(ctx context.Context, count int) {
	if count == 0 {
		return
	}
	instances := newInstances(count)
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, instance := range instances {
		p.orderedNodes = append(p.orderedNodes, instance.PrivateDNSName)
	}
	p.group.Go(func() error {
		if err := sleep(ctx, p.trial.opts.Join); err != nil {
			return err
		}
		if _, err := p.trial.createNodes(ctx, instances); err != nil {
			return fmt.Errorf("create an ordered Node: %w", err)
		}
		return nil
	})
}

func (p *provisioner) listOrderedNodes() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.orderedNodes)
}

// listSchedulableNodes returns the nodes that accept pods now or will once they join.
func (p *provisioner) listSchedulableNodes() []string {
	return slices.DeleteFunc(slices.Concat(p.initialNodes, p.listOrderedNodes()), func(name string) bool {
		node := p.trial.sb.Recorder.GetNodeRecord(name)
		return !node.RemovedAt.IsZero() || !node.CordonedAt.IsZero() && node.UncordonedAt.IsZero()
	})
}

// computeScaleUp returns how many nodes to order for the unschedulable pods that
// do not fit on schedulableNodes. Counting the free capacity of joined nodes
// prevents a second order for pods that the scheduler has not yet retried.
func computeScaleUp(pods []sandbox.PodRecord, schedulableNodes []string, capacity int) int {
	uncoveredPods := 0
	for _, pod := range pods {
		uncoveredPods += boolToInt(pod.Unschedulable)
	}
	podsByNode := groupPodsByNode(pods)
	for _, node := range schedulableNodes {
		uncoveredPods -= max(0, capacity-len(podsByNode[node]))
	}
	return computeNodeCount(uncoveredPods, capacity)
}

// computeNodeCount returns the fewest nodes that hold podCount pods.
func computeNodeCount(podCount, capacity int) int {
	return (max(0, podCount) + capacity - 1) / capacity
}

// groupPodsByNode returns the bound pods that still exist, by node name.
func groupPodsByNode(pods []sandbox.PodRecord) map[string][]sandbox.PodRecord {
	podsByNode := map[string][]sandbox.PodRecord{}
	for _, pod := range pods {
		if pod.NodeName != "" && pod.RemovedAt.IsZero() {
			podsByNode[pod.NodeName] = append(podsByNode[pod.NodeName], pod)
		}
	}
	return podsByNode
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
