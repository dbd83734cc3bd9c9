package cluster

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// loadPageSize is larger than the daemon's, since a command has no CPU limit and each page costs the server a scan.
	loadPageSize = 20_000
	// maxNodeLists is the most Nodes whose pods are cheaper to list one Node at a time.
	maxNodeLists = 50
)

// LoadNodes lists the Nodes into the cache once.
func (c *Client) LoadNodes(ctx context.Context) error { return c.nodes.load(ctx) }

// LoadPods lists the pods and PDBs into the cache once, and any ReplicaSets and Deployments that RBAC allows.
// An empty namespace means all.
func (c *Client) LoadPods(ctx context.Context, namespace string) error {
	pods, pdbs, replicaSets, deployments := c.pods, c.pdbs, c.replicaSets, c.deployments
	pods.namespace, pdbs.namespace, replicaSets.namespace, deployments.namespace = namespace, namespace, namespace, namespace
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return pods.load(ctx) })
	group.Go(func() error { return pdbs.load(ctx) })
	group.Go(func() error { return ignoreForbidden(replicaSets.load(ctx)) })
	group.Go(func() error { return ignoreForbidden(deployments.load(ctx)) })
	return group.Wait()
}

// LoadPodsOnNodes lists the PDBs, and at least the pods of the named Nodes, into the cache once.
func (c *Client) LoadPodsOnNodes(ctx context.Context, nodeNames []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.pdbs.load(ctx) })
	if len(nodeNames) > maxNodeLists {
		nodeNames = nil
		group.Go(func() error { return c.pods.load(ctx) })
	}
	for _, name := range nodeNames {
		group.Go(func() error {
			pods, err := c.ListLivePods(ctx, name)
			for _, pod := range pods {
				c.pods.store.Put(pod)
			}
			if err != nil {
				return fmt.Errorf("listing pods: %w", err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (r resource[T]) load(ctx context.Context) error {
	items, version, err := r.list(ctx, metav1.ListOptions{Limit: loadPageSize})
	if err != nil {
		return fmt.Errorf("listing %s: %w", r.name, err)
	}
	r.store.Replace(items, version)
	return nil
}

func ignoreForbidden(err error) error {
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
}
