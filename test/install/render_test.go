package install

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// exampleQueue is the placeholder for the user's queue in rendered manifests.
const exampleQueue = "https://sqs.us-east-1.amazonaws.com/123456789012/spotdrain"

// renderKustomization renders a directory under manifests.
func renderKustomization(t *testing.T, dir string) []*unstructured.Unstructured {
	t.Helper()
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), filepath.Join(manifestsDir, dir))
	requireNoError(t, err)
	data, err := resources.AsYaml()
	requireNoError(t, err)
	return decodeObjects(t, data)
}

// newHelmTemplateCommand returns the command that renders the chart with values,
// as release spotdrain in kube-system.
func newHelmTemplateCommand(t *testing.T, values string) *exec.Cmd {
	t.Helper()
	file := filepath.Join(t.TempDir(), "values.yaml")
	requireNoError(t, os.WriteFile(file, []byte(values), 0o600))
	return newCommand(t, "helm", "template", "spotdrain", manifestsDir+"/chart", "--namespace=kube-system", "--values="+file)
}

// renderChart renders the chart with the given values and exampleQueue.
func renderChart(t *testing.T, values string) []*unstructured.Unstructured {
	t.Helper()
	return decodeObjects(t, runCommand(t, newHelmTemplateCommand(t, "queueURL: "+exampleQueue+"\n"+values)))
}

func decodeObjects(t *testing.T, data []byte) []*unstructured.Unstructured {
	t.Helper()
	docs, err := parseDocuments(data)
	requireNoError(t, err)
	objs := make([]*unstructured.Unstructured, len(docs))
	for i, doc := range docs {
		data, err := json.Marshal(doc)
		requireNoError(t, err)
		objs[i] = &unstructured.Unstructured{}
		requireNoError(t, objs[i].UnmarshalJSON(data))
	}
	return objs
}

// getObjects returns the objects of a kind as Ts.
func getObjects[T any](t *testing.T, objs []*unstructured.Unstructured, kind string) []T {
	t.Helper()
	var found []T
	for _, obj := range objs {
		if obj.GetKind() == kind {
			var typed T
			requireNoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &typed))
			found = append(found, typed)
		}
	}
	return found
}

// getOnlyObject returns the one object of a kind as a T.
func getOnlyObject[T any](t *testing.T, objs []*unstructured.Unstructured, kind string) T {
	t.Helper()
	found := getObjects[T](t, objs, kind)
	if len(found) != 1 {
		t.Fatalf("got %d objects of kind %s, expected one", len(found), kind)
	}
	return found[0]
}

// resolveEnv returns the environment that a kubelet would give the Deployment's
// container, without the values from Secrets.
func resolveEnv(t *testing.T, objs []*unstructured.Unstructured) map[string]string {
	t.Helper()
	deployment := getOnlyObject[appsv1.Deployment](t, objs, "Deployment")
	container := deployment.Spec.Template.Spec.Containers[0]
	env := map[string]string{}
	for _, source := range container.EnvFrom {
		config := getOnlyObject[corev1.ConfigMap](t, objs, "ConfigMap")
		if config.Name != source.ConfigMapRef.Name {
			t.Fatalf("the Deployment reads ConfigMap %s, not %s", source.ConfigMapRef.Name, config.Name)
		}
		maps.Copy(env, config.Data)
	}
	fields := map[string]string{"metadata.name": deployment.Name + "-0", "metadata.namespace": deployment.Namespace}
	for _, v := range container.Env {
		if _, repeated := env[v.Name]; repeated {
			t.Errorf("%s is set twice", v.Name)
		}
		if v.ValueFrom == nil {
			env[v.Name] = v.Value
		} else if v.ValueFrom.FieldRef != nil {
			env[v.Name] = fields[v.ValueFrom.FieldRef.FieldPath]
		}
	}
	return env
}
