package install

import (
	"context"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// applyNamespace creates or updates a namespace that enforces a Pod Security level.
func applyNamespace(t *testing.T, namespace, level string) {
	t.Helper()
	_, err := sandbox.GetShared(t).Client.CoreV1().Namespaces().Apply(t.Context(), corev1ac.Namespace(namespace).WithLabels(map[string]string{
		"pod-security.kubernetes.io/enforce": level,
		"pod-security.kubernetes.io/warn":    level,
	}), metav1.ApplyOptions{FieldManager: "test"})
	requireNoError(t, err)
}

type failOnWarning struct{ t *testing.T }

func (f failOnWarning) HandleWarningHeader(_ int, _, text string) {
	f.t.Errorf("the API server warns: %s", text)
}

// applyObjects creates objects until the test ends. An unknown field or a warning
// fails the test.
func applyObjects(t *testing.T, objs []*unstructured.Unstructured) {
	t.Helper()
	config := rest.CopyConfig(sandbox.GetShared(t).Config)
	config.WarningHandler = failOnWarning{t}
	client, err := dynamic.NewForConfig(config)
	requireNoError(t, err)
	level := "restricted"
	if slices.ContainsFunc(objs, func(obj *unstructured.Unstructured) bool { return obj.GetKind() == "DaemonSet" }) {
		level = "privileged" // The agents use the host's network.
	}
	for _, obj := range objs {
		if obj.GetNamespace() != "" {
			applyNamespace(t, obj.GetNamespace(), level)
		}
		kind, _ := meta.UnsafeGuessKindToResource(obj.GroupVersionKind())
		resource := client.Resource(kind).Namespace(obj.GetNamespace())
		_, err := resource.Create(t.Context(), obj, metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict})
		requireNoError(t, err)
		t.Cleanup(func() {
			requireNoError(t, resource.Delete(context.Background(), obj.GetName(), metav1.DeleteOptions{}))
		})
	}
}

func TestChartAppliesWithValuesWrittenForNTH(t *testing.T) {
	applyObjects(t, renderChart(t, string(readFile(t, "testdata/nth-values.yaml"))))
}

func TestReplicasAreSpreadAcrossOnDemandNodes(t *testing.T) {
	s := sandbox.NewScope(t)
	withLabel := func(key, value string) func(*corev1.Node) {
		return func(node *corev1.Node) { node.Labels[key] = value }
	}
	for range 3 {
		s.AddNode(withLabel("eks.amazonaws.com/capacityType", "SPOT"))
		s.AddNode(withLabel("karpenter.sh/capacity-type", "spot"))
	}
	onDemand := s.AddNodes(2)

	applyObjects(t, renderKustomization(t, "base"))

	for _, node := range onDemand {
		options := metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name}
		s.WaitUntil("on-demand Node "+node.Name+" has exactly one replica", func() bool {
			return len(s.Must(s.Client.CoreV1().Pods(metav1.NamespaceSystem).List(t.Context(), options)).Items) == 1
		})
	}
}
