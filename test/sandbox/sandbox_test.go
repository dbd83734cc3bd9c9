package sandbox_test

import (
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestSandbox(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a control plane")
	}
	sb, err := sandbox.Start(t.Context(), sandbox.Options{Controllers: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := sb.Stop(); err != nil {
			t.Error(err)
		}
	})
	t.Run("the API server keeps its data across a restart", func(t *testing.T) {
		s := sb.NewScope(t)
		node := s.AddNode()
		s.RequireNoError(sb.RestartAPIServer(t.Context()))
		s.AddPod(node, "web")
	})
	for name, test := range map[string]func(*testing.T, *sandbox.Scope){
		"the recorder distinguishes eviction from deletion": testRecorder,
		"pods stay Terminating on an unreachable Node":      testUnreachable,
		"controllers run workloads and PDBs":                testControllers,
		"an account lacks a revoked permission":             testAccount,
		"the proxy fails requests and expires watches":      testProxy,
		"an in-cluster daemon sees its token":               testInCluster,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, sb.NewScope(t))
		})
	}
}

func testRecorder(t *testing.T, s *sandbox.Scope) {
	node := s.AddNode()
	evicted := s.AddPod(node, "evicted", sandbox.WithStopDelay(time.Second))
	deleted := s.AddPod(node, "deleted", sandbox.WithStopDelay(sandbox.Forever))
	s.RequireNoError(s.TryEvictPod(evicted.Name))
	s.RequireNoError(s.Client.CoreV1().Pods(s.Namespace).Delete(t.Context(), deleted.Name, *metav1.NewDeleteOptions(2)))
	s.WaitUntil("the Node is drained", node.IsDrained)

	if r := s.GetPodRecord(evicted); !r.Evicted || r.GracePeriod != 30*time.Second || r.RemovedAt.Sub(r.SignalledAt) < time.Second {
		t.Errorf("evicted pod: %+v", r)
	}
	if r := s.GetPodRecord(deleted); r.Evicted || r.GracePeriod != 2*time.Second || r.RemovedAt.Sub(r.SignalledAt) < 2*time.Second {
		t.Errorf("deleted pod: %+v", r)
	}
}

func testUnreachable(t *testing.T, s *sandbox.Scope) {
	node := s.AddNode()
	pod := s.AddPod(node, "web", sandbox.WithStopDelay(0))
	node.Disconnect()
	s.RequireNoError(s.TryEvictPod(pod.Name))
	s.AssertHoldsFor(time.Second, "the pod is not removed", func() bool { return !node.IsDrained() })
	node.Reboot()
	s.WaitUntil("the Node is drained", node.IsDrained)
}

func testControllers(t *testing.T, s *sandbox.Scope) {
	s.AddNodes(2)
	s.AddDaemonSet(sandbox.NewDaemonSet("agent", sandbox.WithReadyDelay(0)))
	s.AddDeployment(sandbox.NewDeployment("web", 2, sandbox.WithReadyDelay(0)))
	s.AddPDB(sandbox.NewMaxUnavailablePDB("web", 0))
	pod := s.GetServingPods("web")[0]
	if err := s.TryEvictPod(pod.Name); !apierrors.IsTooManyRequests(err) {
		t.Errorf("evicting a pod that a PDB blocks: got %v, expected 429", err)
	}
	s.SetPodReady(pod, false)
	s.WaitUntil("one pod is serving", func() bool { return len(s.GetServingPods("web")) == 1 })
}

func testAccount(t *testing.T, s *sandbox.Scope) {
	client := kubernetes.NewForConfigOrDie(s.NewAccount(sandbox.Permissions{Revoked: []string{"list pods"}}).Config)
	s.Must(client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}))
	if _, err := client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("listing pods: got %v, expected 403", err)
	}
}

func testProxy(t *testing.T, s *sandbox.Scope) {
	proxy := s.NewProxy()
	config := rest.CopyConfig(s.NewAccount(sandbox.Permissions{}).Config)
	config.Host = proxy.URL
	pods := kubernetes.NewForConfigOrDie(config).CoreV1().Pods(s.Namespace)

	proxy.InjectFault(sandbox.Fault{Match: sandbox.MatchRequest("list", "pods"), Times: 1, Status: http.StatusInternalServerError})
	if _, err := pods.List(t.Context(), metav1.ListOptions{}); !apierrors.IsInternalError(err) {
		t.Errorf("first list: got %v, expected 500", err)
	}
	list := s.Must(pods.List(t.Context(), metav1.ListOptions{}))
	if actual := proxy.GetRequests(sandbox.MatchRequest("list", "*")); len(actual) != 2 || actual[0].Status != 500 || actual[1].Status != 200 {
		t.Errorf("recorded %+v", actual)
	}

	resume := metav1.ListOptions{ResourceVersion: list.ResourceVersion}
	first := s.Must(pods.Watch(t.Context(), resume))
	s.CreatePod(s.AddNode(), "web")
	if event := <-first.ResultChan(); event.Type != watch.Added {
		t.Errorf("first watch: got %v, expected the new pod", event)
	}
	proxy.ExpireWatches()
	second := s.Must(pods.Watch(t.Context(), resume))
	if event := <-second.ResultChan(); !apierrors.IsResourceExpired(apierrors.FromObject(event.Object)) {
		t.Errorf("second watch: got %v, expected an expired resource version", event)
	}
}

func testInCluster(t *testing.T, s *sandbox.Scope) {
	d := s.NewDaemon(sandbox.DaemonConfig{Binary: "cat", Args: []string{sandbox.TokenFile}, InCluster: true})
	s.RequireNoError(os.WriteFile(d.GetHostPath(sandbox.TokenFile), []byte("rotated"), 0o600))
	s.RequireNoError(d.Start())
	code := s.Must(d.WaitForExit(t.Context()))
	if code != 0 || !strings.Contains(d.GetLogs(), "rotated") {
		t.Errorf("exit code %d", code)
	}
}
