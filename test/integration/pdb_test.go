package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestPDBHasOneEvictionInFlightAcrossNodes(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, proxy := s.AddNode(), s.NewProxy()
	nodes := []*sandbox.Node{node, s.AddNode(), s.AddNode()}
	for _, node := range nodes {
		s.AddPods(node, "web", 2, withFastLifecycle)
	}
	s.AddSyncedPDB(sandbox.NewMinAvailablePDB("web", 0), 6)
	const evictionDelay = 300 * time.Millisecond
	proxy.InjectFault(sandbox.Fault{Match: sandbox.IsEviction, Delay: evictionDelay})
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})

	for _, node := range nodes {
		node.Interrupt()
	}

	s.WaitUntil("every pod is evicted", func() bool { return len(s.GetServingPods("web")) == 0 })
	requests := proxy.GetRequests(sandbox.IsEviction)
	for i, r := range requests[1:] {
		if gap := r.Time.Sub(requests[i].Time); gap < evictionDelay {
			t.Errorf("%s was sent %s after %s, which was still in flight", r.Name, gap, requests[i].Name)
		}
	}
}

func TestPDBDoesNotWaitForAnotherPDB(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, proxy := s.AddNode(), s.NewProxy()
	for _, app := range []string{"api", "web"} {
		s.AddPods(node, app, 2, withFastLifecycle)
		s.AddSyncedPDB(sandbox.NewMinAvailablePDB(app, 0), 2)
	}
	proxy.InjectFault(sandbox.Fault{Match: sandbox.IsEviction, Delay: sandbox.Forever})
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})

	node.Interrupt()

	s.WaitUntil("an eviction hangs", func() bool { return proxy.CountRequests(sandbox.IsEviction) > 0 })
	s.WaitUntilWithTimeout(10*time.Second, "the other PDB's eviction is sent before the first times out", func() bool {
		return proxy.CountRequests(sandbox.IsEviction) > 1
	})
	if requests := proxy.GetRequests(sandbox.IsEviction); strings.HasPrefix(requests[0].Name, "api") == strings.HasPrefix(requests[1].Name, "api") {
		t.Errorf("expected one eviction for each PDB, got %v", requests)
	}
}

func TestPDBThatBlocksIsWatchedAndNotPolled(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, proxy := s.AddNode(), s.NewProxy()
	pods := s.AddPods(node, "web", 10, withFastLifecycle)
	s.AddSyncedPDB(sandbox.NewMinAvailablePDB("web", 10), 10)
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})
	node.Interrupt()
	node.WaitForDrainCondition("Blocked")
	s.WaitUntil("every pod has its Event", func() bool { return proxy.CountRequests(sandbox.MatchRequest("create", "events")) > 10 })
	// Some operators move a pod only when their webhook sees its eviction.
	for _, pod := range pods {
		s.WaitUntil("each pod's eviction is attempted once", func() bool { return proxy.CountRequests(sandbox.MatchEviction(pod.Name)) == 1 })
	}

	isWorkRequest := func(r sandbox.Request) bool { return r.Resource != "leases" && r.Verb != "watch" }
	before := proxy.CountRequests(isWorkRequest)
	time.Sleep(2 * sandbox.ObservationPeriod)
	if requests := proxy.GetRequests(isWorkRequest)[before:]; len(requests) > 1 {
		t.Errorf("expected at most one request while the PDB allows no disruption, got %v", requests)
	}

	// If only the periodic retry detected that the PDB allows a disruption, ten pods
	// in sequence would take minutes.
	spareNode := s.AddNode()
	for i := 1; i <= 10; i++ {
		s.AddPod(spareNode, fmt.Sprint("new-", i), sandbox.WithLabel(sandbox.AppLabel, "web"))
		s.WaitUntilWithTimeout(15*time.Second, "one more pod is evicted", func() bool { return node.CountServingPods("web") == 10-i })
	}
	if rejectedCount := proxy.CountRequests(func(r sandbox.Request) bool { return sandbox.IsEviction(r) && r.Status == http.StatusTooManyRequests }); rejectedCount > 2*len(pods) {
		t.Errorf("%d evictions were rejected, expected at most two per pod", rejectedCount)
	}
}

func TestPDBLimitsEvictionsWithoutReplaceFirst(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	deployWeb(s, newWebDeployment(4))
	s.AddSyncedPDB(sandbox.NewMaxUnavailablePDB("web", 1), 4)
	spareNode := s.AddNode()
	d := s.StartLeader(sandbox.DaemonConfig{JSONLogging: true, Args: []string{"--replace-first=false"}})

	node.Interrupt()

	waitForMove(s, spareNode, 4)
	assertMinServingPods(s, 3)
	s.WaitForDrainSummary(d, 4, 0)
}

// Operators such as KubeVirt keep a PDB at zero allowed disruptions, and move a
// pod when their admission webhook sees its eviction.
func TestPDBThatBlocksStillGetsOneEvictionAttemptPerPod(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, proxy := s.AddNode(), s.NewProxy()
	const count = 6 // More pods than the periodic retry reaches within sandbox.WaitTimeout.
	for i := range count {
		s.AddPod(node, fmt.Sprint("vm-", i), withFastLifecycle, sandbox.WithLabel(sandbox.AppLabel, "vm"))
	}
	s.AddSyncedPDB(sandbox.NewMinAvailablePDB("vm", count), count)
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})

	node.Interrupt()
	for i := range count {
		s.WaitUntil("each pod's eviction is attempted", func() bool { return proxy.CountRequests(sandbox.MatchEviction(fmt.Sprint("vm-", i))) > 0 })
	}
	if sent := proxy.CountRequests(sandbox.IsEviction); sent > count+1 {
		t.Errorf("%d evictions were sent for %d blocked pods", sent, count)
	}
}

// If the client disconnects, the API server may record an eviction in the PDB's
// disruptedPods without deleting the pod. The PDB then allows no disruption for
// two minutes.
func TestPDBAdmittedEvictionIsCompletedIfThePodWasNotDeleted(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	web := sandbox.WithLabel(sandbox.AppLabel, "web")
	admitted, other := s.AddPod(node, "admitted", withFastLifecycle, web), s.AddPod(node, "other", withFastLifecycle, web)
	s.AddSyncedPDB(sandbox.NewMinAvailablePDB("web", 1), 2)
	statusPatch := fmt.Sprintf(`{"status":{"disruptionsAllowed":0,"disruptedPods":{"admitted":%q}}}`, time.Now().UTC().Format(time.RFC3339))
	s.PatchPDB("web", statusPatch, "status")
	s.StartLeader(sandbox.DaemonConfig{})

	node.Interrupt()
	s.WaitForSignal(admitted)
	s.AssertNotSignalled(other)
}

// BenchmarkPDBOpening measures the latency from the watch event in which a PDB
// allows a disruption to the signal of the pod that it blocked. The baseline,
// bare-ms/op, is an eviction that the benchmark itself sends on the same event.
//
//	go test ./integration -run '^$' -bench PDBOpening -benchtime 20x
func BenchmarkPDBOpening(b *testing.B) {
	s := sandbox.NewScope(b)
	d := s.StartLeader(sandbox.DaemonConfig{})
	spareNode := s.AddNode()
	var daemonTotal, directTotal, daemonMax time.Duration
	var round int
	addNodeWithBlockedPod := func() (*sandbox.Node, *corev1.Pod) {
		round++
		node := s.AddNode()
		return node, addBlockedPod(s, node, fmt.Sprint("web-", round))
	}
	for b.Loop() {
		node, pod := addNodeWithBlockedPod()
		node.Interrupt()
		s.WaitForMetric(d, 1, "spotdrain_blocked_pods")
		opened := openPDB(s, pod.Name, spareNode)
		latency := s.WaitForEviction(pod).SignalledAt.Sub(opened)
		daemonTotal, daemonMax = daemonTotal+latency, max(daemonMax, latency)

		_, pod = addNodeWithBlockedPod()
		opened = openPDB(s, pod.Name, spareNode)
		s.RequireNoError(s.TryEvictPod(pod.Name))
		directTotal += s.WaitForEviction(pod).SignalledAt.Sub(opened)
	}
	b.ReportMetric(0, "ns/op") // The default metric would include the setup.
	b.ReportMetric(daemonTotal.Seconds()*1000/float64(b.N), "daemon-ms/op")
	b.ReportMetric(daemonMax.Seconds()*1000, "daemon-worst-ms")
	b.ReportMetric(directTotal.Seconds()*1000/float64(b.N), "bare-ms/op")
}

// openPDB adds a healthy pod of app on node, and returns the time at which the
// PDB of app allows a disruption.
func openPDB(s *sandbox.Scope, app string, node *sandbox.Node) time.Time {
	s.T.Helper()
	watch := s.Must(s.Client.PolicyV1().PodDisruptionBudgets(s.Namespace).Watch(s.T.Context(),
		metav1.ListOptions{FieldSelector: "metadata.name=" + app, TimeoutSeconds: new(int64(sandbox.WaitTimeout.Seconds()))}))
	defer watch.Stop()
	s.CreatePod(node, app+"-new", withFastLifecycle, sandbox.WithLabel(sandbox.AppLabel, app))
	for event := range watch.ResultChan() {
		if pdb, ok := event.Object.(*policyv1.PodDisruptionBudget); ok && pdb.Status.DisruptionsAllowed > 0 {
			return time.Now()
		}
	}
	s.T.Fatalf("PDB %s did not allow a disruption", app)
	return time.Time{}
}
