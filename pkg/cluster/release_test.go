package cluster

import (
	"reflect"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These texts are what released versions store. They must stay readable.
const (
	releaseFormat1 = `{"v":1,"hash":"abc","replicaSetUID":"rs","time":"2027-01-04T10:00:00Z"}`
	releaseFormat2 = `{"v":2,"hash":"abc","replicaSetUID":"rs","time":"2027-01-04T10:00:00Z","ready":3,"drainLabelAdded":true}`
)

func TestReleaseIsReadFromTheAnnotationAndTheController(t *testing.T) {
	releasedAt, deployment := time.Date(2027, 1, 4, 10, 0, 0, 0, time.UTC), WorkloadRef{KindDeployment, "web", "owner"}
	format1 := &Release{Version: 1, Hash: "abc", ReplicaSet: "rs", Time: releasedAt}
	format2 := &Release{Version: 2, Hash: "abc", ReplicaSet: "rs", Time: releasedAt, ReadyCount: 3, DrainLabelAdded: true, Owner: deployment}
	for name, test := range map[string]struct {
		annotation, controllerKind string
		hasHashLabel               bool
		expected                   *Release
	}{
		"format 1":                             {releaseFormat1, "", false, format1},
		"format 1, before it is orphaned":      {releaseFormat1, "ReplicaSet", false, format1},
		"format 1, relabelled by hand":         {releaseFormat1, "ReplicaSet", true, nil},
		"format 2":                             {releaseFormat2, "Deployment", false, format2},
		"format 2, with its label kept":        {releaseFormat2, "Deployment", true, format2},
		"format 2, restored by hand":           {releaseFormat2, "ReplicaSet", false, nil},
		"corrupt":                              {"{", "Deployment", false, &Release{Hash: "abc", Owner: deployment, Corrupt: true}},
		"corrupt, on an orphan":                {`{"hash":"a b"}`, "", false, &Release{Hash: "abc", Corrupt: true}},
		"corrupt, on another controller's pod": {"{", "StatefulSet", false, nil},
	} {
		pod := &corev1.Pod{GenerateName: "web-abc-", Annotations: map[string]string{ReleasedAnnotation: test.annotation}}
		if test.controllerKind != "" {
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: test.controllerKind, Name: "web", UID: "owner", Controller: new(true)}}
		}
		if test.hasHashLabel {
			pod.Labels = map[string]string{HashLabel: "abc"}
		}
		if actual, err := decodePod(encodeObject(t, pod)); err != nil || !reflect.DeepEqual(actual.Release, test.expected) {
			t.Errorf("%s: got %+v, %v; expected %+v", name, actual.Release, err, test.expected)
		}
	}
}
