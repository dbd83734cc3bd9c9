package install

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// renderChartWithoutQueue renders the chart with only the given values.
func renderChartWithoutQueue(t *testing.T, values string) []*unstructured.Unstructured {
	t.Helper()
	return decodeObjects(t, runCommand(t, newHelmTemplateCommand(t, values)))
}

func selectAgentObjects(objs []*unstructured.Unstructured) []*unstructured.Unstructured {
	return slices.DeleteFunc(slices.Clone(objs), func(obj *unstructured.Unstructured) bool { return !strings.HasSuffix(obj.GetName(), "-agent") })
}

func TestChartMatchesTheAgentsOverlay(t *testing.T) {
	overlay, rendered := renderKustomization(t, "agents"), renderChartWithoutQueue(t, "")
	assertSameObject[appsv1.Deployment](t, overlay, rendered, "Deployment")
	for _, objs := range [][]*unstructured.Unstructured{overlay, rendered} {
		if env := resolveEnv(t, objs); env["SOURCES"] != "agents" {
			t.Errorf("the daemon's variables are %v, expected SOURCES=agents", env)
		}
	}
	overlay, rendered = selectAgentObjects(overlay), selectAgentObjects(rendered)
	assertSameObject[rbacv1.ClusterRole](t, overlay, rendered, "ClusterRole")
	assertSameObject[rbacv1.ClusterRoleBinding](t, overlay, rendered, "ClusterRoleBinding")
	assertSameObject[appsv1.DaemonSet](t, overlay, rendered, "DaemonSet")
	assertSameObject[registrationv1.ValidatingAdmissionPolicyBinding](t, overlay, rendered, "ValidatingAdmissionPolicyBinding")
}

func TestAgentCanWriteOnlyItsOwnCondition(t *testing.T) {
	for name, objs := range map[string][]*unstructured.Unstructured{"overlay": renderKustomization(t, "agents"), "chart": renderChartWithoutQueue(t, "")} {
		t.Run(name, func(t *testing.T) {
			s := sandbox.NewScope(t)
			own, other := s.AddNode(), s.AddNode()
			applyObjects(t, selectAgentObjects(objs))
			pods := s.Client.CoreV1().Pods(metav1.NamespaceSystem)
			var agentPods []corev1.Pod
			s.WaitUntil("the DaemonSet has a pod on the Node", func() bool {
				agentPods = s.Must(pods.List(t.Context(), metav1.ListOptions{LabelSelector: "spotdrain/component=agent", FieldSelector: "spec.nodeName=" + own.Name})).Items
				return len(agentPods) == 1
			})
			account := &sandbox.Account{Namespace: metav1.NamespaceSystem, Name: agentPods[0].Spec.ServiceAccountName}
			nodes := s.Must(kubernetes.NewForConfig(s.Must(s.Sandbox.BindAccount(t.Context(), account, "Pod", agentPods[0].Name)).Config)).CoreV1().Nodes()
			patchNode := func(name, patch string, subresources ...string) error {
				_, err := nodes.Patch(t.Context(), name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}, subresources...)
				return err
			}
			formatPatch := func(kind, message string) string {
				return fmt.Sprintf(`{"status":{"conditions":[{"type":%q,"status":"False","message":%q}]}}`, kind, message)
			}
			allowed := formatPatch(sandbox.AgentCondition, "report")
			s.WaitUntil("the role and the policy are enforced", func() bool {
				err := patchNode(other.Name, allowed, "status")
				return err != nil && strings.Contains(err.Error(), "only to the Node that its token names")
			})
			s.RequireNoError(patchNode(own.Name, allowed, "status"))

			for _, patch := range []string{
				formatPatch("Ready", ""), formatPatch("SpotDrain", ""), formatPatch(sandbox.AgentCondition, strings.Repeat("x", 4097)),
				`{"status":{"conditions":null}}`, `{"status":{"addresses":null}}`, `{"status":{"capacity":{"cpu":"999"}}}`, `{"status":{"volumesInUse":["a"]}}`,
				`{"metadata":{"labels":{"a":"b"}}}`, `{"metadata":{"annotations":{"spotdrain/notice":"x"}}}`, `{"metadata":{"finalizers":["example.com/a"]}}`,
			} {
				if err := patchNode(own.Name, patch, "status"); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "An agent may") {
					t.Errorf("%.80s: got error %v, expected the policy's denial", patch, err)
				}
			}
			_, listErr := nodes.List(context.Background(), metav1.ListOptions{})
			for action, err := range map[string]error{"cordon": patchNode(own.Name, `{"spec":{"unschedulable":true}}`), "list": listErr} {
				if !apierrors.IsForbidden(err) {
					t.Errorf("%s: got error %v, expected Forbidden", action, err)
				}
			}
		})
	}
}

func TestChartChoosesItsSources(t *testing.T) {
	const queue = "queueURL: " + exampleQueue + "\n"
	for values, expected := range map[string]string{
		"": "agents", queue: "", queue + "enableSqsTerminationDraining: true": "", queue + `enableSqsTerminationDraining: "false"`: "agents",
		queue + "sources: both": "both", queue + "sources: [Queue, agents]": "both",
		"extraEnv: [{name: QUEUE_URL, value: x}]": "",
	} {
		objs := renderChartWithoutQueue(t, values)
		if actual, hasAgents := resolveEnv(t, objs)["SOURCES"], len(selectAgentObjects(objs)) > 0; actual != expected || hasAgents != (expected != "") {
			t.Errorf("%q: SOURCES is %q and hasAgents %t, expected %q", values, actual, hasAgents, expected)
		}
	}
}

func TestChartMapsTheSwitchesOfInstanceMetadataMode(t *testing.T) {
	for values, expected := range map[string][2]string{
		"": {"ignore", "rebalance"},
		"extraEnv: [{name: ENABLE_REBALANCE_DRAINING, value: 'true'}]\nupdateStrategy:": {"drain", ""},
		"enableRebalanceMonitoring: true":                                               {"cordon", ""},
		"enableRebalanceDraining: 'yes'":                                                {"drain", ""},
		"onRebalance: drain\nenableSpotInterruptionDraining: false\nenableASGLifecycleDraining: false\nenableScheduledEventDraining: 'False'": {"drain", "maintenance,spot,terminate-hook"},
	} {
		objs := renderChartWithoutQueue(t, values)
		agent := getOnlyObject[appsv1.DaemonSet](t, objs, "DaemonSet").Spec.Template.Spec.Containers[0]
		if actual := [2]string{resolveEnv(t, objs)["ON_REBALANCE"], agent.Env[2].Value}; actual != expected {
			t.Errorf("%q: ON_REBALANCE and IGNORED_NOTICES are %q, expected %q", values, actual, expected)
		}
	}
}

func TestDaemonSetValuesForSchedulingAndResourcesApplyOnlyToTheAgents(t *testing.T) {
	defaults := getOnlyObject[appsv1.Deployment](t, renderChartWithoutQueue(t, ""), "Deployment")
	for _, key := range []string{"nodeSelector", "linuxNodeSelector", "daemonsetNodeSelector"} {
		objs := renderChartWithoutQueue(t, key+": {pool: spot}\nresources: {limits: {memory: 64Mi}}\ntolerations: [{key: spot, operator: Exists}]")
		agent := getOnlyObject[appsv1.DaemonSet](t, objs, "DaemonSet").Spec.Template.Spec
		if agent.NodeSelector["pool"] != "spot" || agent.Containers[0].Resources.Limits.Memory().String() != "64Mi" || len(agent.Containers[0].Resources.Requests) > 0 || agent.Tolerations[0].Key != "spot" {
			t.Errorf("%s: the agents' pod is %+v", key, agent)
		}
		if diff := cmp.Diff(defaults, getOnlyObject[appsv1.Deployment](t, objs, "Deployment")); diff != "" {
			t.Errorf("%s changed the daemon:\n%s", key, diff)
		}
	}
}
