package cluster

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
)

// getExpectedSchedulingSpec filters a spec that has only the fields to keep.
func getExpectedSchedulingSpec(spec *corev1.PodSpec, requestsOnly bool) SchedulingSpec {
	reduced := reduceSpec(spec)
	if requestsOnly {
		reduced.NodeSelector, reduced.Affinity, reduced.Tolerations, reduced.TopologySpreadConstraints = nil, nil, nil, nil
	}
	return NewSchedulingSpec(reduced)
}

func reduceSpec(spec *corev1.PodSpec) *corev1.PodSpec {
	reduceContainers := func(containers []corev1.Container) (reduced []corev1.Container) {
		for _, c := range containers {
			reduced = append(reduced, corev1.Container{Resources: c.Resources, RestartPolicy: c.RestartPolicy})
		}
		return reduced
	}
	return &corev1.PodSpec{
		Containers: reduceContainers(spec.Containers), InitContainers: reduceContainers(spec.InitContainers), Overhead: spec.Overhead, Resources: spec.Resources,
		NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: spec.Tolerations, TopologySpreadConstraints: spec.TopologySpreadConstraints,
	}
}

func TestSchedulingSpecKeepsOnlyWhatTheSchedulerNeeds(t *testing.T) {
	cpu := corev1.ResourceList{corev1.ResourceCPU: apiresource.MustParse("250m")}
	spec, requirements := newFullPod().Spec, corev1.ResourceRequirements{Requests: cpu}
	spec.Containers[0].Resources, spec.Resources, spec.Overhead, spec.NodeSelector = requirements, &requirements, cpu, map[string]string{"pool": "spot"}
	spec.InitContainers = []corev1.Container{{Name: "sidecar", Resources: requirements, RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}

	if actual := NewSchedulingSpec(&spec).Decode().Spec; !equality.Semantic.DeepEqual(&actual, reduceSpec(&spec)) {
		t.Errorf("got %+v, expected %+v", actual, reduceSpec(&spec))
	}
	if actual := NewAllocatable(cpu).Decode(); !equality.Semantic.DeepEqual(actual, cpu) {
		t.Errorf("got allocatable %v, expected %v", actual, cpu)
	}
}
