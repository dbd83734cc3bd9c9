package sandbox

import (
	appsv1 "k8s.io/api/apps/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// NewDeployment returns an application's Deployment, with the default strategy.
func NewDeployment(app string, replicas int32, opts ...PodOption) *appsv1.Deployment {
	return &appsv1.Deployment{
		Name: app,
		Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: newAppSelector(app), Template: NewPodTemplate(app, opts...)},
	}
}

// NewDaemonSet returns an application's DaemonSet.
func NewDaemonSet(app string, opts ...PodOption) *appsv1.DaemonSet {
	return &appsv1.DaemonSet{
		Name: app,
		Spec: appsv1.DaemonSetSpec{Selector: newAppSelector(app), Template: NewPodTemplate(app, opts...)},
	}
}

// NewMaxUnavailablePDB returns a PDB, named app, with maxUnavailable n.
func NewMaxUnavailablePDB(app string, n int32) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		Name: app,
		Spec: policyv1.PodDisruptionBudgetSpec{Selector: newAppSelector(app), MaxUnavailable: new(intstr.FromInt32(n))},
	}
}

// NewMinAvailablePDB returns a PDB, named app, with minAvailable n. Unlike
// maxUnavailable, that also works for pods with no controller.
func NewMinAvailablePDB(app string, n int32) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		Name: app,
		Spec: policyv1.PodDisruptionBudgetSpec{Selector: newAppSelector(app), MinAvailable: new(intstr.FromInt32(n))},
	}
}

func newAppSelector(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{AppLabel: app}}
}
