package load

import (
	"context"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	disruptionbudget "k8s.io/component-helpers/apps/poddisruptionbudget"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

const (
	podsPerApp       = 50
	podsPerSpareNode = 100
	templateHash     = "5d8f7c9b64"
)

// seedCluster builds the cluster of every workload but budgets and full. No
// controller runs, so it writes what they would have.
func (t *trial) seedCluster(ctx context.Context) error {
	addNodes := t.addInterruptedNodes
	if t.opts.Workload == Idle {
		addNodes = t.addUninterruptedNodes
	}
	nodes, err := addNodes(ctx, t.opts.Nodes)
	if err != nil {
		return err
	}
	apps := computeAppCount(len(nodes), t.opts.Pods)
	if t.opts.Workload == PDBs {
		apps = t.opts.PDBs
	}
	spares, err := t.addUninterruptedNodes(ctx, (apps+podsPerSpareNode-1)/podsPerSpareNode)
	if err != nil {
		return err
	}
	bystanders, err := t.addUninterruptedNodes(ctx, t.opts.BystanderNodes)
	if err != nil {
		return err
	}

	// Pods are distributed round-robin, so the last ones give each
	// application one pod on a spare node.
	nodeNames := slices.Concat(repeatEach(nodes, t.opts.Pods), repeatEach(spares, podsPerSpareNode)[:apps])
	if err := t.seedApps(ctx, appNamespace, apps, nodeNames); err != nil {
		return err
	}
	if t.opts.Workload == PDBs {
		if err := t.createPermissivePDBs(ctx, apps, len(nodeNames)); err != nil {
			return err
		}
	}
	if len(bystanders) > 0 {
		pods := t.opts.BystanderPods - len(daemonSets)
		if err := t.seedApps(ctx, bystanderNamespace, computeAppCount(len(bystanders), pods), repeatEach(bystanders, pods)); err != nil {
			return err
		}
	}
	return t.seedDaemonSets(ctx, slices.Concat(nodes, spares, bystanders))
}

func computeAppCount(nodes, podsPerNode int) int {
	return max(min(podsPerNode, 10), nodes*podsPerNode/podsPerApp)
}

func repeatEach(nodes []string, count int) []string {
	var nodeNames []string
	for _, node := range nodes {
		nodeNames = append(nodeNames, slices.Repeat([]string{node}, count)...)
	}
	return nodeNames
}

// computeReplicaCount returns an application's replica count when pods are
// distributed round-robin.
func computeReplicaCount(app, apps, pods int) int32 {
	return int32((pods - app + apps - 1) / apps) //nolint:gosec // A count of pods fits.
}

// owner is a controller of seeded pods.
type owner struct {
	reference metav1.OwnerReference
	labels    map[string]string
}

// seedApps creates Deployments with their ReplicaSets, and a pod on each node
// in nodeNames.
func (t *trial) seedApps(ctx context.Context, namespace string, apps int, nodeNames []string) error {
	client := t.sb.Client.AppsV1()
	owners := make([]owner, apps)
	err := forEach(ctx, apps, setupConcurrency, func(ctx context.Context, i int) error {
		deployment := sandbox.NewDeployment(formatAppName(i), computeReplicaCount(i, apps, len(nodeNames)), t.buildPodOptions()...)
		deployment, err := client.Deployments(namespace).Create(ctx, deployment, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		set, err := client.ReplicaSets(namespace).Create(ctx, newReplicaSet(deployment), metav1.CreateOptions{})
		if err != nil {
			return err
		}
		owners[i] = owner{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet")), set.Spec.Template.Labels}
		return nil
	})
	if err != nil {
		return fmt.Errorf("create Deployments: %w", err)
	}
	return t.seedPods(ctx, namespace, owners, nodeNames)
}

func newReplicaSet(d *appsv1.Deployment) *appsv1.ReplicaSet {
	spec := d.Spec.DeepCopy()
	spec.Selector.MatchLabels[appsv1.DefaultDeploymentUniqueLabelKey] = templateHash
	maps.Copy(spec.Template.Labels, spec.Selector.MatchLabels)
	return &appsv1.ReplicaSet{
		Name:            d.Name + "-" + templateHash,
		Labels:          spec.Template.Labels,
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(d, appsv1.SchemeGroupVersion.WithKind("Deployment"))},
		Spec:            appsv1.ReplicaSetSpec{Replicas: spec.Replicas, Selector: spec.Selector, Template: spec.Template},
	}
}

func (t *trial) seedDaemonSets(ctx context.Context, nodes []string) error {
	sets, err := t.createDaemonSets(ctx)
	if err != nil {
		return fmt.Errorf("create DaemonSets: %w", err)
	}
	var owners []owner
	for _, set := range sets {
		owners = append(owners, owner{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet")), set.Spec.Template.Labels})
	}
	return t.seedPods(ctx, agentNamespace, owners, repeatEach(nodes, len(owners)))
}

// seedPods puts a Ready pod on each node in nodeNames, with owners assigned
// round-robin, and waits until the API server shows them.
func (t *trial) seedPods(ctx context.Context, namespace string, owners []owner, nodeNames []string) error {
	template := sandbox.NewPodTemplate("prototype", t.buildPodOptions()...)
	template.Labels, template.OwnerReferences = owners[0].labels, []metav1.OwnerReference{owners[0].reference}
	prototype, err := t.sb.NewPodPrototype(ctx, template)
	if err != nil {
		return err
	}
	err = t.sb.SeedPods(ctx, func(yield func(*corev1.Pod) bool) {
		for i, node := range nodeNames {
			o, pod := owners[i%len(owners)], *prototype
			pod.Namespace, pod.Spec.NodeName = namespace, node
			pod.GenerateName, pod.Name = o.reference.Name+"-", fmt.Sprintf("%s-%05d", o.reference.Name, i)
			pod.Labels, pod.OwnerReferences = o.labels, []metav1.OwnerReference{o.reference}
			if !yield(&pod) {
				return
			}
		}
	})
	if err != nil {
		return fmt.Errorf("seed pods: %w", err)
	}
	return t.waitForServingPods(ctx, namespace, len(nodeNames))
}

// createPermissivePDBs gives each application a PDB that allows every
// eviction, with the status that the controller would write.
func (t *trial) createPermissivePDBs(ctx context.Context, apps, pods int) error {
	client := t.sb.Client.PolicyV1().PodDisruptionBudgets(appNamespace)
	return forEach(ctx, apps, setupConcurrency, func(ctx context.Context, i int) error {
		n := computeReplicaCount(i, apps, pods)
		pdb, err := client.Create(ctx, sandbox.NewMaxUnavailablePDB(formatAppName(i), n), metav1.CreateOptions{})
		if err != nil {
			return err
		}
		pdb.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: pdb.Generation, ExpectedPods: n, CurrentHealthy: n, DisruptionsAllowed: n}
		disruptionbudget.UpdateDisruptionAllowedCondition(pdb)
		_, err = client.UpdateStatus(ctx, pdb, metav1.UpdateOptions{})
		return err
	})
}
