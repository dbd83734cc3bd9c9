package load

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

const (
	appNamespace       = "apps"
	bystanderNamespace = "bystanders"
	agentNamespace     = "agents"
	// Not kube-system, whose accounts get a higher priority than HyperShift's has.
	daemonNamespace = "spotdrain"
)

// setupConcurrency is how many objects are created at a time.
const setupConcurrency = 32

var daemonSets = []string{"logs", "network"}

func (t *trial) createNamespace(ctx context.Context, name string) error {
	_, err := t.sb.Client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{Name: name}, metav1.CreateOptions{})
	return err
}

// addInterruptedNodes adds the Nodes that will get a notice, and returns their names.
func (t *trial) addInterruptedNodes(ctx context.Context, count int) ([]string, error) {
	instances, err := t.aws.launchInstances(ctx, count)
	if err != nil {
		return nil, fmt.Errorf("launch instances: %w", err)
	}
	for _, instance := range instances {
		t.interrupted = append(t.interrupted, &interruptedNode{node: instance.PrivateDNSName, instanceID: instance.ID})
	}
	return t.createNodes(ctx, instances)
}

// addUninterruptedNodes adds Nodes that get no notice, so they need no EC2 instance.
func (t *trial) addUninterruptedNodes(ctx context.Context, count int) ([]string, error) {
	return t.createNodes(ctx, newInstances(count))
}

func (t *trial) createNodes(ctx context.Context, instances []fakeaws.Instance) ([]string, error) {
	names := make([]string, len(instances))
	return names, forEach(ctx, len(instances), setupConcurrency, func(ctx context.Context, i int) error {
		node := sandbox.NewNode(instances[i])
		if t.opts.Workload == Full {
			t.opts.configureFullNode(node)
		}
		names[i] = node.Name
		_, err := t.sb.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{FieldManager: "kubelet"})
		return err
	})
}

func (t *trial) createDaemonSets(ctx context.Context) ([]*appsv1.DaemonSet, error) {
	sets := make([]*appsv1.DaemonSet, len(daemonSets))
	return sets, forEach(ctx, len(sets), setupConcurrency, func(ctx context.Context, i int) (err error) {
		sets[i], err = t.sb.Client.AppsV1().DaemonSets(agentNamespace).Create(ctx, sandbox.NewDaemonSet(daemonSets[i]), metav1.CreateOptions{})
		return err
	})
}

// buildPodOptions give a pod the workload's shutdown time and a grace period
// that covers it, and in the full workload its startup time.
func (t *trial) buildPodOptions() []sandbox.PodOption {
	grace := max(30*time.Second, (t.opts.Shutdown + time.Second - 1).Truncate(time.Second))
	options := []sandbox.PodOption{sandbox.WithStopDelay(t.opts.Shutdown), sandbox.WithGracePeriod(grace)}
	if t.opts.Workload == Full {
		options = append(options, sandbox.WithReadyDelay(t.opts.Startup))
	}
	return options
}

func (t *trial) waitForServingPods(ctx context.Context, namespace string, count int) error {
	return waitUntil(ctx, "the pods in "+namespace, func(context.Context) (bool, error) {
		serving := slices.DeleteFunc(t.sb.Recorder.GetPodRecords(namespace), func(p sandbox.PodRecord) bool { return !p.Serving })
		return len(serving) >= count, nil
	})
}

// waitUntil polls done for up to 15 minutes.
func waitUntil(ctx context.Context, description string, done wait.ConditionWithContextFunc) error {
	if err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, 15*time.Minute, true, done); err != nil {
		return fmt.Errorf("wait for %s: %w", description, err)
	}
	return nil
}

// forEach calls do for 0 to count-1, limit at a time, until one fails.
func forEach(ctx context.Context, count, limit int, do func(ctx context.Context, i int) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i := 0; i < count && groupCtx.Err() == nil; i++ {
		group.Go(func() error { return do(groupCtx, i) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

func formatAppName(i int) string {
	return fmt.Sprintf("app-%d", i)
}
