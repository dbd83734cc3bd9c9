package cluster

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// Watch keeps the cache current until ctx ends. It skips an optional resource
// if missing includes the permission to list or watch it.
func (c *Client) Watch(ctx context.Context, missing []Permission) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { c.nodes.runReflector(ctx, nil) })
	wg.Go(func() { c.pdbs.runReflector(ctx, nil) })
	// Each list gets the CPU before those that are needed later.
	c.nodes.store.WaitForSync(ctx)
	wg.Go(func() { c.pods.runReflector(ctx, nil) })
	c.pods.store.WaitForSync(ctx)
	wg.Go(func() { c.replicaSets.runReflector(ctx, missing) })
	wg.Go(func() { c.deployments.runReflector(ctx, missing) })
	wg.Go(func() { c.attachments.runReflector(ctx, missing) })
}

// runReflector lists and watches the resource into its store until ctx ends.
func (r resource[T]) runReflector(ctx context.Context, missing []Permission) {
	if slices.ContainsFunc(missing, func(p Permission) bool { return p.Resource == r.name && p.Verb != "get" }) {
		return
	}
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			// The reflector asks for resourceVersion 0, which older servers do not page.
			items, version, err := r.list(ctx, metav1.ListOptions{})
			list := &metainternalversion.List{ResourceVersion: strconv.FormatUint(version, 10)}
			for _, item := range items {
				list.Items = append(list.Items, runtimeObject[T]{item})
			}
			return list, err
		},
		WatchFuncWithContext: r.watch,
	}
	cache.NewReflectorWithOptions(source, nil, reflectorStore[T]{r.store}, cache.ReflectorOptions{
		Name: r.name, TypeDescription: r.name, Logger: new(klog.FromContext(ctx)),
		// The default backoff reaches a minute, which is half of a notice.
		Backoff: &wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 5, Cap: 2 * time.Second},
	}).RunWithContext(ctx)
}

// runtimeObject lets a compact object pass through a reflector.
type runtimeObject[T object] struct{ obj T }

func (runtimeObject[T]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

func (e runtimeObject[T]) DeepCopyObject() runtime.Object { return e }

func (e runtimeObject[T]) GetObjectMeta() metav1.Object {
	m := e.obj.getMeta()
	return &metav1.ObjectMeta{Namespace: m.Namespace, Name: m.Name, ResourceVersion: strconv.FormatUint(m.Version, 10)}
}

// reflectorStore adapts a Store to cache.ReflectorStore.
type reflectorStore[T object] struct{ store *Store[T] }

func (s reflectorStore[T]) Add(obj any) error { return s.Update(obj) }

func (s reflectorStore[T]) Update(obj any) error {
	s.store.Put(obj.(runtimeObject[T]).obj)
	return nil
}

func (s reflectorStore[T]) Delete(obj any) error {
	s.store.Remove(obj.(runtimeObject[T]).obj.getMeta().UID)
	return nil
}

func (s reflectorStore[T]) Replace(list []any, resourceVersion string) error {
	items := make([]T, len(list))
	for i, obj := range list {
		items[i] = obj.(runtimeObject[T]).obj
	}
	version, _ := strconv.ParseUint(resourceVersion, 10, 64)
	s.store.Replace(items, version)
	return nil
}

func (reflectorStore[T]) Resync() error { return nil }
