package sandbox

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ApplyNodeSelector restricts template to the scope's Nodes. The Add methods call
// it; a test must call it for a workload that it creates through Client.
func (s *Scope) ApplyNodeSelector(template *corev1.PodTemplateSpec) {
	if template.Spec.NodeSelector == nil {
		template.Spec.NodeSelector = map[string]string{}
	}
	template.Spec.NodeSelector[ScopeLabel] = s.Namespace
}

// AddDeployment creates a Deployment (see NewDeployment) and waits until all
// its pods are Ready. The scheduler places them, so to choose their Nodes add
// the other Nodes afterwards.
func (s *Scope) AddDeployment(deployment *appsv1.Deployment) *appsv1.Deployment {
	s.T.Helper()
	s.ApplyNodeSelector(&deployment.Spec.Template)
	client := s.Client.AppsV1().Deployments(s.Namespace)
	deployment = s.Must(client.Create(s.T.Context(), deployment, metav1.CreateOptions{}))
	s.WaitUntil("Deployment "+deployment.Name+" is Ready", func() bool {
		deployment = s.Must(client.Get(s.T.Context(), deployment.Name, metav1.GetOptions{}))
		replicas := *deployment.Spec.Replicas
		return deployment.Status.ReadyReplicas == replicas && len(s.GetServingPods(deployment.Spec.Template.Labels[AppLabel])) >= int(replicas)
	})
	return deployment
}

// AddDaemonSet creates a DaemonSet (see NewDaemonSet) and waits until its pods
// are Ready.
func (s *Scope) AddDaemonSet(set *appsv1.DaemonSet) *appsv1.DaemonSet {
	s.T.Helper()
	s.ApplyNodeSelector(&set.Spec.Template)
	client := s.Client.AppsV1().DaemonSets(s.Namespace)
	set = s.Must(client.Create(s.T.Context(), set, metav1.CreateOptions{}))
	s.WaitUntil("DaemonSet "+set.Name+" is Ready", func() bool {
		set = s.Must(client.Get(s.T.Context(), set.Name, metav1.GetOptions{}))
		return set.Status.NumberReady > 0 && set.Status.NumberReady == set.Status.DesiredNumberScheduled
	})
	return set
}

// PatchDeployment applies a JSON merge patch to a Deployment.
func (s *Scope) PatchDeployment(name, patch string) {
	s.T.Helper()
	s.Must(s.Client.AppsV1().Deployments(s.Namespace).Patch(s.T.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}

// DeleteDeployment deletes a Deployment and does not wait for its pods.
func (s *Scope) DeleteDeployment(name string) {
	s.T.Helper()
	s.RequireNoError(s.Client.AppsV1().Deployments(s.Namespace).Delete(s.T.Context(), name, metav1.DeleteOptions{}))
}
