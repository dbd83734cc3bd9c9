package sandbox

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// AddPDB creates a PDB (see NewMaxUnavailablePDB and NewMinAvailablePDB) and
// waits until the disruption controller has processed it.
func (s *Scope) AddPDB(pdb *policyv1.PodDisruptionBudget) {
	s.T.Helper()
	s.Must(s.Client.PolicyV1().PodDisruptionBudgets(s.Namespace).Create(s.T.Context(), pdb, metav1.CreateOptions{}))
	s.WaitUntil("PDB "+pdb.Name+" is processed", func() bool { return len(s.GetPDB(pdb.Name).Status.Conditions) > 0 })
}

// AddSyncedPDB is AddPDB, and also waits until the PDB's status counts
// healthyCount pods.
func (s *Scope) AddSyncedPDB(pdb *policyv1.PodDisruptionBudget, healthyCount int32) {
	s.T.Helper()
	s.AddPDB(pdb)
	s.WaitUntil(fmt.Sprintf("PDB %s counts %d healthy pods", pdb.Name, healthyCount), func() bool {
		return s.GetPDB(pdb.Name).Status.CurrentHealthy == healthyCount
	})
}

// BlockEviction adds a PDB that allows no eviction of pod, which must be Ready
// and the only pod of its application. The PDB is named after the application,
// and unblock deletes it.
func (s *Scope) BlockEviction(pod *corev1.Pod) (unblock func()) {
	s.T.Helper()
	app := pod.Labels[AppLabel]
	s.AddSyncedPDB(NewMinAvailablePDB(app, 1), 1)
	return func() { s.DeletePDB(app) }
}

// GetPDB reads a PDB from the API server.
func (s *Scope) GetPDB(name string) *policyv1.PodDisruptionBudget {
	s.T.Helper()
	return s.Must(s.Client.PolicyV1().PodDisruptionBudgets(s.Namespace).Get(s.T.Context(), name, metav1.GetOptions{}))
}

// PatchPDB applies a JSON merge patch to a PDB or to one of its subresources.
func (s *Scope) PatchPDB(name, patch string, subresources ...string) {
	s.T.Helper()
	s.Must(s.Client.PolicyV1().PodDisruptionBudgets(s.Namespace).Patch(s.T.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...))
}

// DeletePDB deletes a PDB.
func (s *Scope) DeletePDB(name string) {
	s.T.Helper()
	s.RequireNoError(s.Client.PolicyV1().PodDisruptionBudgets(s.Namespace).Delete(s.T.Context(), name, metav1.DeleteOptions{}))
}
