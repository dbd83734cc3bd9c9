package capacity

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spotdrain/spotdrain/pkg/cluster"
)

// fixture is a pod of one CPU on the Node "source", and a Node "target" with
// two CPUs, of which a neighbour pod requests one.
type fixture struct {
	spec           corev1.PodSpec
	pod, neighbour cluster.Pod
	target         cluster.Node
}

func newSpec(cpu string) corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}}}}}
}

func newAllocatable(podCount string) cluster.Allocatable {
	return cluster.NewAllocatable(corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2"), corev1.ResourcePods: resource.MustParse(podCount)})
}

func newEstimator(edit func(*fixture)) (*Estimator, *cluster.Pod) {
	f := fixture{
		spec:      newSpec("1"),
		pod:       cluster.Pod{UID: "pod", NodeName: "source", Labels: "app=db,"},
		neighbour: cluster.Pod{UID: "neighbour", NodeName: "target", Scheduling: cluster.NewSchedulingSpec(new(newSpec("1")))},
		target:    cluster.Node{Name: "target", UID: "target", Ready: true, Allocatable: newAllocatable("10"), Labels: corev1.LabelTopologyZone + "=b,"},
	}
	edit(&f)
	f.pod.Scheduling = cluster.NewSchedulingSpec(&f.spec)
	cache := cluster.NewCache(labels.Everything())
	cache.Nodes.Replace([]*cluster.Node{&f.target, {Name: "source", UID: "source", Ready: true, Allocatable: newAllocatable("10"), Labels: corev1.LabelTopologyZone + "=a,"}}, 1)
	cache.Pods.Replace([]*cluster.Pod{&f.pod, &f.neighbour}, 1)
	return NewEstimator(cache), &f.pod
}

func TestFindNode(t *testing.T) {
	addTaint := func(f *fixture, effect corev1.TaintEffect) {
		f.target.Taints = []corev1.Taint{{Key: "gpu", Effect: effect}}
	}
	addAntiAffinity := func(f *fixture) {
		f.spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: corev1.LabelTopologyZone, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}}},
		}}}
	}
	for name, test := range map[string]struct {
		edit func(*fixture)
		fits bool
	}{
		"exactly enough CPU":             {func(*fixture) {}, true},
		"too little CPU":                 {func(f *fixture) { f.spec = newSpec("1001m") }, false},
		"a finished pod requests none":   {func(f *fixture) { f.spec, f.neighbour.Finished = newSpec("2"), true }, true},
		"a larger init container":        {func(f *fixture) { f.spec.InitContainers = newSpec("2").Containers }, false},
		"no pod slot":                    {func(f *fixture) { f.target.Allocatable = newAllocatable("1") }, false},
		"a resource that the Node lacks": {func(f *fixture) { f.spec.Containers[0].Resources.Requests["example.com/gpu"] = resource.MustParse("1") }, false},
		"a cordon":                       {func(f *fixture) { f.target.Unschedulable = true }, false},
		"a Node that is not Ready":       {func(f *fixture) { f.target.Ready = false }, false},
		"a taint":                        {func(f *fixture) { addTaint(f, corev1.TaintEffectNoSchedule) }, false},
		"a soft taint":                   {func(f *fixture) { addTaint(f, corev1.TaintEffectPreferNoSchedule) }, true},
		"a tolerated taint": {func(f *fixture) {
			addTaint(f, corev1.TaintEffectNoSchedule)
			f.spec.Tolerations = []corev1.Toleration{{Key: "gpu", Operator: corev1.TolerationOpExists}}
		}, true},
		"a node selector":                     {func(f *fixture) { f.spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: "a"} }, false},
		"a volume in another zone":            {func(f *fixture) { f.pod.Claims = "data " }, false},
		"a volume in the same zone":           {func(f *fixture) { f.pod.Claims, f.target.Labels = "data ", corev1.LabelTopologyZone+"=a," }, true},
		"anti-affinity to a pod there":        {func(f *fixture) { addAntiAffinity(f); f.neighbour.Labels = "app=db," }, false},
		"anti-affinity to nothing but itself": {func(f *fixture) { addAntiAffinity(f); f.target.Labels = corev1.LabelTopologyZone + "=a," }, true},
	} {
		e, pod := newEstimator(test.edit)
		if actual := e.FindNode(pod, e.AssumeZonalVolumes(pod)); (actual == "target") != test.fits || actual == "source" {
			t.Errorf("%s: got Node %q, expected fits=%t", name, actual, test.fits)
		}
	}
}

func TestReservedCapacityIsUnavailableUntilCancelled(t *testing.T) {
	e, pod := newEstimator(func(*fixture) {})
	cancel := e.Reserve(pod, "target")
	if actual := e.FindNode(pod, nil); actual != "" {
		t.Errorf("got Node %q while its capacity is reserved", actual)
	}
	if cancel(); e.FindNode(pod, nil) != "target" {
		t.Error("the capacity is still reserved after cancel")
	}
}
