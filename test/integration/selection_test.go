package integration

import (
	"fmt"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	kubectl "k8s.io/kubectl/pkg/drain"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestSelectsTheSamePodsAsKubectlDrain(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ ignoreDaemonSets, deleteLocalData bool }{{true, true}, {true, false}, {false, true}, {false, false}} {
		t.Run(fmt.Sprintf("%+v", tc), func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, proxy := s.AddNode(), s.NewProxy()
			total := addEveryKindOfPod(s, node)
			helper := kubectl.Helper{Ctx: t.Context(), Client: s.Client, Force: true, IgnoreAllDaemonSets: tc.ignoreDaemonSets, DeleteEmptyDirData: tc.deleteLocalData}
			list, filterErrors := helper.GetPodsForDeletion(node.Name)
			if list == nil {
				t.Fatal(filterErrors)
			}
			expected := sets.New[string]()
			for _, pod := range list.Pods() {
				expected.Insert(pod.Name)
			}
			if expected.Len() == 0 || expected.Len() == total {
				t.Fatalf("kubectl selects %d of %d pods", expected.Len(), total)
			}
			s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, Env: sandbox.Env{"IGNORE_DAEMON_SETS": strconv.FormatBool(tc.ignoreDaemonSets), "DELETE_LOCAL_DATA": strconv.FormatBool(tc.deleteLocalData)}})

			node.Interrupt()

			// Where kubectl would abort, the daemon evicts the other pods and reports the
			// excluded ones.
			if len(filterErrors) > 0 {
				node.WaitForDrainCondition("Blocked", "Excluded")
			} else {
				node.WaitForDrainCondition("Drained")
			}
			actual := sets.New[string]()
			s.WaitUntil("as many pods are evicted as kubectl would evict", func() bool {
				for _, r := range proxy.GetRequests(sandbox.IsEviction) {
					actual.Insert(r.Name)
				}
				return actual.Len() >= expected.Len()
			})
			if !actual.Equal(expected) {
				t.Errorf("only kubectl selects %v, and only the daemon %v", sets.List(expected.Difference(actual)), sets.List(actual.Difference(expected)))
			}
			s.AssertHoldsFor(sandbox.ObservationPeriod, "no other pod is evicted", func() bool {
				return proxy.CountRequests(func(r sandbox.Request) bool { return sandbox.IsEviction(r) && !expected.Has(r.Name) }) == 0
			})
		})
	}
}

// addEveryKindOfPod adds a pod for each combination of the properties that
// kubectl's drain filters read, and returns the number of pods.
func addEveryKindOfPod(s *sandbox.Scope, node *sandbox.Node) (total int) {
	s.T.Helper()
	s.DenyPodDeletion(s.Namespace) // The garbage collector and the DaemonSet controller would delete some.
	set := sandbox.NewDaemonSet("agent")
	set.Spec.Template.Spec.NodeSelector = map[string]string{"example.com/no-such": "node"}
	set = s.Must(s.Client.AppsV1().DaemonSets(s.Namespace).Create(s.T.Context(), set, metav1.CreateOptions{}))
	missing := &metav1.ObjectMeta{Name: "missing", UID: types.UID(s.Namespace)}
	owners := map[string][]sandbox.PodOption{
		"bare":              nil,
		"controlled":        {s.WithUnscalableController()},
		"daemonset":         {withController("apps/v1", "DaemonSet", set), sandbox.WithLabel(sandbox.AppLabel, set.Name)},
		"missing-daemonset": {withController("apps/v1", "DaemonSet", missing)},
		"foreign-daemonset": {withController("example.com/v1", "DaemonSet", set)},
	}
	traits := map[string]sandbox.PodOption{
		"plain":  func(*corev1.PodTemplateSpec) {},
		"mirror": sandbox.WithAnnotation(corev1.MirrorPodAnnotationKey, "hash"),
		"emptydir": func(t *corev1.PodTemplateSpec) {
			t.Spec.Volumes = append(t.Spec.Volumes, corev1.Volume{Name: "scratch", EmptyDir: &corev1.EmptyDirVolumeSource{}})
		},
	}
	phases := map[string]corev1.PodPhase{"pending": corev1.PodPending, "running": corev1.PodRunning, "succeeded": corev1.PodSucceeded, "failed": corev1.PodFailed}
	for owner, opts := range owners {
		for trait, opt := range traits {
			for name, phase := range phases {
				createPodInPhase(s, node, owner+"-"+trait+"-"+name, phase, append(opts, opt)...)
				total++
			}
		}
	}
	return total
}
