package install

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestBaseDrains(t *testing.T) {
	objs := renderKustomization(t, "base")
	applyObjects(t, objs)
	assertDrainSucceeds(t, objs, "spotdrain")
}

func TestChartDrains(t *testing.T) {
	objs := renderChart(t, "fullnameOverride: canary")
	applyObjects(t, objs)
	assertDrainSucceeds(t, objs, "canary")
}

func TestHostedOverlayDrains(t *testing.T) {
	management := renderKustomization(t, "hosted/management")
	if count := len(management); count != 4 {
		t.Errorf("the management cluster gets %d objects, expected only a Deployment, its ConfigMap, PDB and service account", count)
	}
	applyObjects(t, management)
	applyObjects(t, renderKustomization(t, "hosted/guest"))
	assertDrainSucceeds(t, management, "spotdrain")
}

func TestImageSwapRBACDrains(t *testing.T) {
	const account = "aws-node-termination-handler"
	applyObjects(t, decodeObjects(t, []byte("{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: kube-system, name: "+account+"}}")))
	applyObjects(t, renderKustomization(t, "nth-swap"))
	assertDrainSucceeds(t, renderKustomization(t, "base"), account)
}

// assertDrainSucceeds checks that a daemon with the variables of the Deployment
// in objs, the RBAC of account in kube-system and the permissions of
// iam-policy.json can replace a pod first, report it and complete a hook.
func assertDrainSucceeds(t *testing.T, objs []*unstructured.Unstructured, account string) {
	s := sandbox.NewScope(t)
	s.AWS.AllowOnly(readPolicyActions(t)...)
	// The label keeps the installation's own pods, which are slow to stop, off the Node.
	interrupted := s.AddNode(func(node *corev1.Node) { node.Labels[corev1.LabelOSStable] = "other" })
	s.AddDaemonSet(sandbox.NewDaemonSet("agent", sandbox.WithReadyDelay(0)))
	s.AddDeployment(sandbox.NewDeployment("web", 1, sandbox.WithReadyDelay(0), sandbox.WithStopDelay(0)))
	s.AddPDB(sandbox.NewMaxUnavailablePDB("web", 0))
	s.AddNode()

	proxy := s.NewProxy()
	runContainer(t, s, objs, writeKubeconfig(t, proxy.URL, account))
	hook := interrupted.StartHook(fakeaws.Hook{})

	s.WaitForHookCompletion(hook)
	s.WaitForEmptyQueue()
	interrupted.WaitForDrainCondition("Drained")
	s.WaitUntil("the daemon emits an Event about the Node", func() bool { return len(s.ListDaemonEvents(interrupted.Get())) > 0 })
	if !s.GetPodRecords("web")[0].Evicted {
		t.Error("the pod was not evicted")
	}
	for _, request := range proxy.GetRequests(func(r sandbox.Request) bool { return r.Status == http.StatusForbidden }) {
		t.Errorf("forbidden: %s %s", request.Verb, request.Resource)
	}
}

func readPolicyActions(t *testing.T) []fakeaws.Action {
	t.Helper()
	var actions []fakeaws.Action
	for _, match := range regexp.MustCompile(`"(\w+:\w+)"`).FindAllSubmatch(readFile(t, manifestsDir+"/aws/iam-policy.json"), -1) {
		actions = append(actions, fakeaws.Action(match[1]))
	}
	return actions
}

// writeKubeconfig writes a kubeconfig for account in kube-system, and returns its path.
func writeKubeconfig(t *testing.T, server, account string) string {
	t.Helper()
	token, err := sandbox.GetShared(t).NewToken(t.Context(), &sandbox.Account{Namespace: metav1.NamespaceSystem, Name: account})
	requireNoError(t, err)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	requireNoError(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"guest": {Server: server, CertificateAuthorityData: sandbox.GetShared(t).Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"guest": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"guest": {Cluster: "guest", AuthInfo: "guest", Namespace: metav1.NamespaceSystem}},
		CurrentContext: "guest",
	}, path))
	return path
}

// runContainer runs the daemon with the Deployment's variables, plus only addresses,
// credentials and a short delay for hooks, and returns once both of the Deployment's probes
// pass. Scope.StartDaemon would add HyperShift's variables.
func runContainer(t *testing.T, s *sandbox.Scope, objs []*unstructured.Unstructured, kubeconfig string) {
	t.Helper()
	binary := s.Must(sandbox.BuildDaemon(t.Context(), os.Stderr))
	env := resolveEnv(t, objs)
	maps.Copy(env, map[string]string{
		"KUBECONFIG": kubeconfig, "QUEUE_URL": s.Queue.URL, "AWS_ENDPOINT": s.AWS.URL, "AWS_REGION": fakeaws.Region,
		"DEREGISTRATION_DELAY": "1s", "BIND_ADDRESS": "127.0.0.1", "PROBES_SERVER_PORT": findFreePort(t), "PROMETHEUS_SERVER_PORT": findFreePort(t),
	})
	cmd := newCommand(t, binary)
	cmd.Env = slices.Clone(awsEnv)
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	// The next test would wait for this daemon's lease to expire.
	t.Cleanup(func() {
		s.RequireNoError(s.Client.CoordinationV1().Leases(metav1.NamespaceSystem).DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{
			FieldSelector: "metadata.name=" + cmp.Or(env["LEASE_NAME"], "spotdrain"),
		}))
	})
	container := getOnlyObject[appsv1.Deployment](t, objs, "Deployment").Spec.Template.Spec.Containers[0]
	probes := "http://127.0.0.1:" + env["PROBES_SERVER_PORT"]
	startServer(s, cmd, probes+container.ReadinessProbe.HTTPGet.Path)
	s.RequireNoError(checkHTTPStatus(probes + container.LivenessProbe.HTTPGet.Path))
}
