package load

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// deploymentsPerNamespace bounds the cost of an eviction, for which the API
// server lists every PDB in the pod's namespace.
const deploymentsPerNamespace = 200

const machineAnnotation = "cluster.x-k8s.io/machine"

// PDBPolicy selects the PDBs of the full workload.
type PDBPolicy string

// The PDB policies.
const (
	MixedPDBs          PDBPolicy = "mixed"
	NoPDBs             PDBPolicy = "none"
	ZeroDisruptionPDBs PDBPolicy = "0"
	OneDisruptionPDBs  PDBPolicy = "1"
)

// computeMaxUnavailable returns the maxUnavailable of each application that has
// a PDB, by application name.
func (p PDBPolicy) computeMaxUnavailable(appCount int) map[string]int32 {
	maxUnavailable := map[string]int32{}
	for i := range appCount {
		switch {
		case p == ZeroDisruptionPDBs, p == MixedPDBs && i%10 == 0:
			maxUnavailable[formatAppName(i)] = 0
		case p == OneDisruptionPDBs, p == MixedPDBs && i%2 == 0:
			maxUnavailable[formatAppName(i)] = 1
		}
	}
	return maxUnavailable
}

func (o Options) validateFull() error {
	switch minTimeout := o.Spread + fakeaws.SpotNoticePeriod; {
	case o.Replicas < 1 || o.countDesiredPods()%o.Replicas != 0:
		return fmt.Errorf("--replicas=%d must divide the pod count, %d (2N times --pods)", o.Replicas, o.countDesiredPods())
	case o.Capacity < o.Pods:
		return fmt.Errorf("--capacity=%d must be at least --pods=%d", o.Capacity, o.Pods)
	case min(o.Startup, o.Join, o.Spread) < 0:
		return errors.New("--startup, --join and --spread must not be negative")
	case o.getTimeout() < minTimeout:
		return fmt.Errorf("--timeout=%s must be at least %s, to include the last deadline", o.Timeout, minTimeout)
	default:
		return nil
	}
}

// getTimeout returns the maximum duration of a run, from the first notice.
func (o Options) getTimeout() time.Duration {
	switch lastDeadline := o.Spread + fakeaws.SpotNoticePeriod; {
	case o.Timeout != 0:
		return o.Timeout
	case o.Scaling == NoScaling:
		return lastDeadline + 30*time.Second
	default:
		return lastDeadline + 10*time.Minute
	}
}

func (o Options) countDesiredPods() int { return 2 * o.Nodes * o.Pods }

func (o Options) countDeployments() int { return o.countDesiredPods() / o.Replicas }

// countNeededNodes returns the fewest new nodes with which every pod fits.
func (o Options) countNeededNodes() int {
	return computeNodeCount(o.countDesiredPods()-o.Nodes*o.Capacity, o.Capacity)
}

// listNamespaces returns the namespaces of the full workload's Deployments.
func (o Options) listNamespaces() []string {
	namespaces := []string{appNamespace}
	for i := 1; i*deploymentsPerNamespace < o.countDeployments(); i++ {
		namespaces = append(namespaces, fmt.Sprintf("%s-%d", appNamespace, i))
	}
	return namespaces
}

func (o Options) configureFullNode(node *corev1.Node) {
	capacity := *resource.NewQuantity(int64(o.Capacity), resource.DecimalSI)
	node.Status.Capacity[corev1.ResourcePods], node.Status.Allocatable[corev1.ResourcePods] = capacity, capacity
	if !o.ClusterAPI && o.Scaling != FixedPool {
		delete(node.Annotations, machineAnnotation)
	}
}

// placePods returns the node of each replica of each Deployment. Every node gets
// podsPerNode pods. The placement is pseudorandom, so Deployments differ in their
// share of interrupted pods, and has a fixed seed, so handlers are comparable.
func placePods(nodes []string, podsPerNode, replicas int) [][]string {
	random := rand.New(rand.NewPCG(1, 1)) //nolint:gosec // It must be reproducible.
	var nodeNames []string
	for range podsPerNode {
		for _, i := range random.Perm(len(nodes)) {
			nodeNames = append(nodeNames, nodes[i])
		}
	}
	return slices.Collect(slices.Chunk(nodeNames, replicas))
}

// createFullCluster seeds the cluster, has controllers with no rate limit write
// its status, and then restarts them at their default rates.
func (t *trial) createFullCluster(ctx context.Context) error {
	interrupted, err := t.addInterruptedNodes(ctx, t.opts.Nodes)
	if err != nil {
		return err
	}
	uninterrupted, err := t.addUninterruptedNodes(ctx, t.opts.Nodes)
	if err != nil {
		return err
	}
	nodes := slices.Concat(interrupted, uninterrupted)
	t.provisioner = &provisioner{trial: t, initialNodes: nodes}

	placements := slices.Collect(slices.Chunk(placePods(nodes, t.opts.Pods, t.opts.Replicas), deploymentsPerNamespace))
	for i, namespace := range t.opts.listNamespaces() {
		if err := t.seedFullNamespace(ctx, namespace, placements[i]); err != nil {
			return fmt.Errorf("seed namespace %s: %w", namespace, err)
		}
	}
	t.display.printStep("starting the controllers")
	if err := t.sb.StartControllers(ctx); err != nil {
		return err
	}
	for _, namespace := range t.opts.listNamespaces() {
		if err := t.waitForWorkloadStatus(ctx, namespace); err != nil {
			return err
		}
	}
	return t.sb.RestartControllersAtDefaultRates(ctx)
}

// seedFullNamespace creates a Deployment, its pods and its PDB for each element
// of placement, which lists the nodes of its replicas.
func (t *trial) seedFullNamespace(ctx context.Context, namespace string, placement [][]string) error {
	if namespace != appNamespace {
		if err := t.createNamespace(ctx, namespace); err != nil {
			return err
		}
	}
	// seedApps assigns the pods to the Deployments round-robin.
	var nodeNames []string
	for replica := range t.opts.Replicas {
		for _, nodes := range placement {
			nodeNames = append(nodeNames, nodes[replica])
		}
	}
	if err := t.seedApps(ctx, namespace, len(placement), nodeNames); err != nil {
		return err
	}
	maxUnavailable := t.opts.computeMaxUnavailable()
	return forEach(ctx, len(placement), setupConcurrency, func(ctx context.Context, i int) (err error) {
		if n, hasPDB := maxUnavailable[formatAppName(i)]; hasPDB {
			pdb := sandbox.NewMaxUnavailablePDB(formatAppName(i), n)
			_, err = t.sb.Client.PolicyV1().PodDisruptionBudgets(namespace).Create(ctx, pdb, metav1.CreateOptions{})
		}
		return err
	})
}

// waitForWorkloadStatus waits until every Deployment and PDB in namespace reports
// all its replicas as available.
func (t *trial) waitForWorkloadStatus(ctx context.Context, namespace string) error {
	return waitUntil(ctx, "the status of the Deployments and PDBs in "+namespace, func(ctx context.Context) (bool, error) {
		deployments, err := t.sb.Client.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{})
		if err != nil || slices.ContainsFunc(deployments.Items, func(d appsv1.Deployment) bool {
			return d.Status.ObservedGeneration < d.Generation || int(d.Status.AvailableReplicas) < t.opts.Replicas
		}) {
			return false, err
		}
		pdbs, err := t.sb.Client.PolicyV1().PodDisruptionBudgets(namespace).List(ctx, metav1.ListOptions{})
		return err == nil && !slices.ContainsFunc(pdbs.Items, func(pdb policyv1.PodDisruptionBudget) bool {
			return int(pdb.Status.CurrentHealthy) < t.opts.Replicas
		}), err
	})
}

// measureAvailability returns the availability so far, or until the timeout.
func (t *trial) measureAvailability(pods []sandbox.PodRecord) *Availability {
	elapsed := min(time.Since(t.start), t.opts.getTimeout())
	a := computeAvailability(pods, t.opts.Replicas, t.indexDeadlines(), t.start, t.start.Add(elapsed))
	a.NodesAdded, a.NodesNeeded = len(t.provisioner.listOrderedNodes()), t.opts.countNeededNodes()
	return &a
}
