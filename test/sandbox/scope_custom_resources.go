package sandbox

import (
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
)

// AddCustomResource creates an object of a custom kind in the scope's namespace.
// The first call for a kind installs a definition that accepts any spec, which
// all scopes then share. The resource's name is the lower-case kind plus "s".
func (s *Scope) AddCustomResource(kind schema.GroupVersionKind, name string, spec map[string]any) *unstructured.Unstructured {
	s.T.Helper()
	client := s.Must(dynamic.NewForConfig(s.Sandbox.Config))
	resource := kind.GroupVersion().WithResource(strings.ToLower(kind.Kind) + "s")
	definitionKind := schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}
	definition := newUnstructured(definitionKind, resource.GroupResource().String(), map[string]any{
		"group": kind.Group, "scope": "Namespaced", "names": map[string]any{"kind": kind.Kind, "plural": resource.Resource},
		"versions": []any{map[string]any{
			"name": kind.Version, "served": true, "storage": true,
			"schema": map[string]any{"openAPIV3Schema": map[string]any{"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
		}},
	})
	definitions := client.Resource(definitionKind.GroupVersion().WithResource("customresourcedefinitions"))
	if _, err := definitions.Create(s.T.Context(), definition, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		s.RequireNoError(err)
	}

	var object *unstructured.Unstructured
	var err error
	s.WaitUntil("the API server serves "+resource.Resource, func() bool {
		object, err = client.Resource(resource).Namespace(s.Namespace).Create(s.T.Context(), newUnstructured(kind, name, spec), metav1.CreateOptions{})
		return !apierrors.IsNotFound(err)
	})
	return s.Must(object, err)
}

func newUnstructured(kind schema.GroupVersionKind, name string, spec map[string]any) *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: map[string]any{"spec": spec}}
	object.SetGroupVersionKind(kind)
	object.SetName(name)
	return object
}
