package load

import (
	"context"
	"fmt"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// floorConcurrency matches the requests that 20 workers keep in flight.
const floorConcurrency = 200

// floor is the lower bound on drain time: it sends only the cordons and the
// evictions, from a list of nodes and pods that it is given in advance.
type floor struct {
	client kubernetes.Interface
	pods   map[string][]sandbox.PodRecord // by node
}

func (t *trial) newFloor(ctx context.Context) (*floor, error) {
	config := rest.CopyConfig(t.account.Config)
	if t.proxy != nil {
		config.Host = t.proxy.URL
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	f := &floor{client: client, pods: map[string][]sandbox.PodRecord{}}
	for _, pod := range t.sb.Recorder.GetPodRecords(appNamespace) {
		f.pods[pod.NodeName] = append(f.pods[pod.NodeName], pod)
	}
	// Like a running daemon, it has connected before the notices come.
	_, err = client.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1})
	return f, err
}

func (f *floor) drainNodes(ctx context.Context, nodes []string) error {
	err := forEach(ctx, len(nodes), floorConcurrency, func(ctx context.Context, i int) error {
		return f.client.CoreV1().RESTClient().Patch(types.MergePatchType).Resource("nodes").Name(nodes[i]).
			Body([]byte(`{"spec":{"unschedulable":true}}`)).Do(ctx).Error()
	})
	if err != nil {
		return fmt.Errorf("cordon: %w", err)
	}
	var pods []sandbox.PodRecord
	for _, node := range nodes {
		pods = append(pods, f.pods[node]...)
	}
	return forEach(ctx, len(pods), floorConcurrency, func(ctx context.Context, i int) error {
		return f.evictPod(ctx, pods[i])
	})
}

func (f *floor) evictPod(ctx context.Context, pod sandbox.PodRecord) error {
	eviction := &policyv1.Eviction{
		Namespace: pod.Namespace, Name: pod.Name,
		DeleteOptions: metav1.NewPreconditionDeleteOptions(string(pod.UID)),
	}
	// Evictions under one PDB can conflict.
	err := retry.OnError(retry.DefaultBackoff, apierrors.IsConflict, func() error {
		return f.client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, eviction)
	})
	if err != nil {
		return fmt.Errorf("evict %s: %w", pod.Name, err)
	}
	return nil
}
