package sandbox

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"

	"github.com/spotdrain/spotdrain/test/fakeaws"
)

// ScopeLabel is the label of a Scope's Nodes. Its value is the Scope's namespace.
const ScopeLabel = "sandbox.spotdrain/scope"

// Scope isolates one test in a Sandbox, with its own namespace, Nodes and AWS
// account. Its pods run only on its Nodes and its daemons select only those, so
// tests can run in parallel. Its methods fail the test on any error.
type Scope struct {
	// T is the test that owns the scope.
	T testing.TB
	// Sandbox is the cluster, which other scopes share.
	Sandbox *Sandbox

	Namespace string
	// Client has administrator permissions.
	Client kubernetes.Interface
	AWS    *fakeaws.Server
	// Queue is a standard queue unless UseFIFOQueue has replaced it.
	Queue *fakeaws.Queue

	getDefaultAccount, getAgentAccount func() *Account
}

// NewScope returns a new Scope, whose objects are deleted when the test ends.
func (sb *Sandbox) NewScope(t testing.TB) *Scope {
	t.Helper()
	s := &Scope{Namespace: "test-" + rand.String(8), Client: sb.Client, AWS: fakeaws.Start(), T: t, Sandbox: sb}
	t.Cleanup(s.AWS.Close)
	s.Queue = s.AWS.CreateQueue("notices")
	s.getDefaultAccount = sync.OnceValue(func() *Account { return s.NewAccount(Permissions{}) })
	s.getAgentAccount = sync.OnceValue(func() *Account { return s.Must(sb.NewAgentAccount(t.Context(), s.Namespace)) })
	namespace := &corev1.Namespace{Name: s.Namespace}
	s.Must(s.Client.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{}))
	t.Cleanup(s.deleteObjects)
	return s
}

// deleteObjects deletes what the daemons of other scopes would watch. It leaves
// the namespace, whose deletion costs the control plane over a hundred requests.
func (s *Scope) deleteObjects() {
	ctx, cancel := context.WithTimeout(context.Background(), WaitTimeout)
	defer cancel()
	core, apps, all := s.Client.CoreV1(), s.Client.AppsV1(), metav1.ListOptions{}
	now := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), PropagationPolicy: new(metav1.DeletePropagationBackground)}
	s.RequireNoError(errors.Join(
		apps.Deployments(s.Namespace).DeleteCollection(ctx, now, all),
		apps.ReplicaSets(s.Namespace).DeleteCollection(ctx, now, all),
		apps.StatefulSets(s.Namespace).DeleteCollection(ctx, now, all),
		apps.DaemonSets(s.Namespace).DeleteCollection(ctx, now, all),
		s.Client.BatchV1().Jobs(s.Namespace).DeleteCollection(ctx, now, all),
		core.ReplicationControllers(s.Namespace).DeleteCollection(ctx, now, all),
		s.Client.PolicyV1().PodDisruptionBudgets(s.Namespace).DeleteCollection(ctx, now, all),
		s.Client.CoordinationV1().Leases(s.Namespace).DeleteCollection(ctx, now, all),
		core.Nodes().DeleteCollection(ctx, now, metav1.ListOptions{LabelSelector: s.GetNodeSelector()}),
	))
	_ = core.Pods(s.Namespace).DeleteCollection(ctx, now, all) // A test's admission policy may still deny it.
}

// GetNodeSelector returns the label selector of the scope's Nodes.
func (s *Scope) GetNodeSelector() string {
	return ScopeLabel + "=" + s.Namespace
}

// NewAccount creates a service account in the scope's namespace.
func (s *Scope) NewAccount(permissions Permissions) *Account {
	s.T.Helper()
	return s.Must(s.Sandbox.NewAccount(s.T.Context(), s.Namespace, "spotdrain-"+rand.String(5), permissions))
}

// NewProxy returns a proxy for DaemonConfig.Proxy. To partition one daemon of
// several, give it its own proxy.
func (s *Scope) NewProxy() *Proxy {
	s.T.Helper()
	proxy := s.Must(s.Sandbox.NewProxy())
	s.T.Cleanup(func() { s.RequireNoError(proxy.Close()) })
	return proxy
}

// StartHTTPServer serves handler on loopback and returns its URL. The server
// stops after the daemons that the test starts later have been killed.
func (s *Scope) StartHTTPServer(handler http.HandlerFunc) (url string) {
	server := httptest.NewServer(handler)
	s.T.Cleanup(server.Close)
	return server.URL
}
