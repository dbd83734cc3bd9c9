package sandbox

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"path"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/scheme"
)

// NewPodPrototype returns a Ready pod as the API server would store it, with
// defaults, status and managed fields. Pass copies of it to SeedPods.
func (sb *Sandbox) NewPodPrototype(ctx context.Context, template corev1.PodTemplateSpec) (*corev1.Pod, error) {
	pods := sb.Client.CoreV1().Pods(metav1.NamespaceDefault)
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.GenerateName, pod.Spec.NodeName = "prototype-", "prototype"
	pod, err := pods.Create(ctx, pod, metav1.CreateOptions{FieldManager: "kube-controller-manager"})
	if err != nil {
		return nil, fmt.Errorf("create a prototype pod: %w", err)
	}
	if err := patchPodStatus(ctx, sb.Client, pod.Namespace, pod.Name, pod.UID, newRunningStatus(true)); err != nil {
		return nil, fmt.Errorf("start the prototype pod: %w", err)
	}
	if pod, err = pods.Get(ctx, pod.Name, metav1.GetOptions{}); err != nil {
		return nil, fmt.Errorf("read the prototype pod: %w", err)
	}
	return pod, pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
}

// SeedPods writes pods directly to etcd, each with a new UID. That is many times
// faster than creating and starting them, but skips validation. They reach the
// API server's cache and the Recorder asynchronously.
func (sb *Sandbox) SeedPods(ctx context.Context, pods iter.Seq[*corev1.Pod]) error {
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{formatLoopbackURL("http", sb.controlPlane.etcdPort)}, Logger: zap.NewNop()})
	if err != nil {
		return fmt.Errorf("connect to etcd: %w", err)
	}
	serializer := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(64)
	for pod := range pods {
		if ctx.Err() != nil {
			break
		}
		pod.APIVersion, pod.Kind, pod.ResourceVersion, pod.UID = "v1", "Pod", "", uuid.NewUUID()
		// One put per pod: the API server expects no two objects to share a revision.
		group.Go(func() error {
			value, err := runtime.Encode(serializer, pod)
			if err != nil {
				return err
			}
			return discardValue(etcd.Put(ctx, path.Join("/registry/pods", pod.Namespace, pod.Name), string(value)))
		})
	}
	return errors.Join(group.Wait(), etcd.Close())
}
