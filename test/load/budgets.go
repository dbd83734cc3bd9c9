package load

import (
	"context"
	"fmt"
	"slices"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// PDBResult is the PDB-related outcome of the budgets and full workloads.
type PDBResult struct {
	// Bypassed counts pods that were deleted and not evicted, or that left
	// their application with fewer Ready pods than its PDB requires.
	Bypassed int `json:"bypassed"`
	// Replacements counts pods created during the run, and OnInterruptedNodes
	// those of them that were scheduled to an interrupted node.
	Replacements       int `json:"replacements"`
	OnInterruptedNodes int `json:"replacementsOnInterruptedNodes"`
	// ZeroDisruptionPods counts interrupted pods under maxUnavailable 0, which
	// cannot be evicted until a replacement is Ready.
	ZeroDisruptionPods      int `json:"zeroDisruptionPods"`
	ZeroDisruptionPodsSaved int `json:"zeroDisruptionPodsSaved"`
}

// computeMaxUnavailable returns the maxUnavailable of each application that has
// a PDB, by application name. It is the same in every namespace.
func (o Options) computeMaxUnavailable() map[string]int32 {
	if o.Workload == Full {
		return o.MaxUnavailable.computeMaxUnavailable(min(o.countDeployments(), deploymentsPerNamespace))
	}
	maxUnavailable := map[string]int32{}
	for i := range 2 * o.Nodes {
		maxUnavailable[formatAppName(i)] = min(int32(i%10), 1)
	}
	return maxUnavailable
}

// createBudgetsCluster has the real controllers and scheduler build the cluster.
func (t *trial) createBudgetsCluster(ctx context.Context) error {
	if _, err := t.addInterruptedNodes(ctx, t.opts.Nodes); err != nil {
		return err
	}
	if _, err := t.addUninterruptedNodes(ctx, t.opts.Nodes); err != nil {
		return err
	}
	if _, err := t.createDaemonSets(ctx); err != nil {
		return fmt.Errorf("create DaemonSets: %w", err)
	}
	maxUnavailable := t.opts.computeMaxUnavailable()
	replicas := int32(t.opts.Pods) //nolint:gosec // A count of pods fits.
	err := forEach(ctx, len(maxUnavailable), setupConcurrency, func(ctx context.Context, i int) error {
		deployment := sandbox.NewDeployment(formatAppName(i), replicas, t.buildPodOptions()...)
		_, err := t.sb.Client.AppsV1().Deployments(appNamespace).Create(ctx, deployment, metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return fmt.Errorf("create Deployments: %w", err)
	}
	if err := t.waitForServingPods(ctx, appNamespace, len(maxUnavailable)*t.opts.Pods); err != nil {
		return err
	}
	if err := t.waitForServingPods(ctx, agentNamespace, 2*t.opts.Nodes*len(daemonSets)); err != nil {
		return err
	}

	// The PDBs come last, so that their controller syncs each just once.
	pdbs := t.sb.Client.PolicyV1().PodDisruptionBudgets(appNamespace)
	err = forEach(ctx, len(maxUnavailable), setupConcurrency, func(ctx context.Context, i int) error {
		_, err := pdbs.Create(ctx, sandbox.NewMaxUnavailablePDB(formatAppName(i), maxUnavailable[formatAppName(i)]), metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return fmt.Errorf("create PDBs: %w", err)
	}
	return waitUntil(ctx, "the PDBs to be processed", func(ctx context.Context) (bool, error) {
		list, err := pdbs.List(ctx, metav1.ListOptions{})
		return err == nil && !slices.ContainsFunc(list.Items, func(pdb policyv1.PodDisruptionBudget) bool {
			return pdb.Status.CurrentHealthy < replicas
		}), err
	})
}

func (t *trial) computePDBResult(pods []sandbox.PodRecord) *PDBResult {
	apps := map[workloadKey][]sandbox.PodRecord{}
	for _, pod := range pods {
		apps[getWorkloadKey(pod)] = append(apps[getWorkloadKey(pod)], pod)
	}
	replicas := t.opts.Pods
	if t.opts.Workload == Full {
		replicas = t.opts.Replicas
	}
	maxUnavailable, interrupted := t.opts.computeMaxUnavailable(), t.indexInterruptedNodes()
	var result PDBResult
	for _, pod := range pods {
		node := interrupted[pod.NodeName]
		allowedDisruptions, hasPDB := maxUnavailable[pod.App]
		if pod.CreatedAt.After(t.start) {
			result.Replacements++
			result.OnInterruptedNodes += boolToInt(node != nil)
		} else if node != nil && hasPDB && allowedDisruptions == 0 {
			result.ZeroDisruptionPods++
			result.ZeroDisruptionPodsSaved += boolToInt(isSaved(pod, t.opts.Shutdown, node.getDeadline()))
		}
		result.Bypassed += boolToInt(hasPDB && isPDBBypassed(pod, apps[getWorkloadKey(pod)], replicas-int(allowedDisruptions)))
	}
	return &result
}

// isPDBBypassed reports whether a Ready pod was stopped in violation of its
// PDB. All timestamps come from one watch, so their order is the API server's.
func isPDBBypassed(pod sandbox.PodRecord, app []sandbox.PodRecord, minAvailable int) bool {
	if pod.SignalledAt.IsZero() || !hasOccurredBy(pod.ReadyAt, pod.SignalledAt) {
		return false
	}
	serving := 0
	for _, other := range app {
		serving += boolToInt(hasOccurredBy(other.ReadyAt, pod.SignalledAt) && !hasOccurredBy(other.SignalledAt, pod.SignalledAt))
	}
	return !pod.Evicted || serving < minAvailable
}
