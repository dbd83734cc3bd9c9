package integration

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// The sandbox's defaults are HyperShift's variables, with no arguments and no
// namespace file. This test adds the rest of how HyperShift runs a handler.
func TestRunsAsHyperShiftRunsIt(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	allowed := []fakeaws.Action{fakeaws.ReceiveMessage, fakeaws.DeleteMessage, fakeaws.DescribeInstances}
	s.AWS.AllowOnly(allowed...)
	all := []string{"*"}
	clusterAdmin := sandbox.Permissions{Extra: []rbacv1.PolicyRule{{Verbs: all, APIGroups: all, Resources: all}}}
	account, proxy := s.NewAccount(clusterAdmin), s.NewProxy()
	rebalanced := s.AddNode()
	rebalancedPod := addMovablePod(s, rebalanced)
	interrupted, interruptedPod := s.AddNodeWithPod()
	d := s.NewDaemon(sandbox.DaemonConfig{
		InCluster: true, WebIdentity: true, Account: account, Proxy: proxy, Env: sandbox.Env{"ENABLE_PROBES_SERVER": ""},
	})
	writeFile := func(file, content string) {
		s.RequireNoError(os.WriteFile(d.GetHostPath(file), []byte(content), 0o600))
	}

	// The sidecars that write these files start concurrently with the handler, so
	// each file is first missing, then empty.
	files := []struct{ path, content string }{
		{sandbox.TokenFile, account.Config.BearerToken},
		{sandbox.CAFile, string(account.Config.CAData)},
		{sandbox.WebIdentityTokenFile, "web-identity-token"},
	}
	for _, file := range files {
		s.RequireNoError(os.Remove(d.GetHostPath(file.path)))
	}
	s.RequireNoError(d.Start())
	s.WaitUntil("the daemon has started", func() bool { return d.GetLogs() != "" })
	for _, file := range files {
		s.AssertHoldsFor(time.Second, "the daemon keeps running with a missing "+file.path, d.IsRunning)
		writeFile(file.path, "")
		s.AssertHoldsFor(time.Second, "the daemon keeps running with an empty "+file.path, d.IsRunning)
		writeFile(file.path, file.content)
	}

	// This is the message of HyperShift's own end-to-end test.
	s.Queue.Send(fmt.Sprintf(`{"version":"0","source":"aws.ec2","detail-type":"EC2 Instance Rebalance Recommendation",`+
		`"id":"test-event-id","time":%q,"region":"us-east-1","account":"000000000000","detail":{"instance-id":%q}}`,
		time.Now().UTC().Format(time.RFC3339), rebalanced.Instance.ID))
	s.WaitUntil("the Node has the rebalance taint", func() bool { return rebalanced.HasTaint(sandbox.TaintPrefix + "rebalance-recommendation") })
	s.WaitForEviction(rebalancedPod)
	s.WaitForEvent(rebalanced.Get(), "RebalanceRecommendation")
	s.Must(s.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), "spotdrain", metav1.GetOptions{}))

	// HyperShift truncates the token file to renew it. Here the old token is revoked
	// while the file is empty.
	writeFile(sandbox.TokenFile, "")
	revokeAccount(s, account)
	proxy.BreakWatches()
	s.WaitUntil("a request of the daemon gets 401", func() bool {
		return proxy.CountRequests(func(r sandbox.Request) bool { return r.Status == http.StatusUnauthorized }) > 0
	})
	writeFile(sandbox.TokenFile, s.NewAccount(clusterAdmin).Config.BearerToken)
	interrupted.Interrupt()
	s.WaitForEviction(interruptedPod)
	s.WaitForEmptyQueue()

	allowed = append(allowed, fakeaws.DeleteMessageBatch)
	for _, call := range s.AWS.GetCalls() {
		if call.Action != fakeaws.AssumeRoleWithWebIdentity && (call.AccessKey != fakeaws.AssumedAccessKey || !slices.Contains(allowed, call.Action)) {
			t.Errorf("%s was called with access key %q", call.Action, call.AccessKey)
		}
	}
	s.RequireNoError(d.Stop(t.Context()))
}

// revokeAccount deletes account and waits until the API server rejects its token.
func revokeAccount(s *sandbox.Scope, account *sandbox.Account) {
	s.T.Helper()
	s.RequireNoError(s.Client.CoreV1().ServiceAccounts(account.Namespace).Delete(s.T.Context(), account.Name, metav1.DeleteOptions{}))
	client := s.Must(kubernetes.NewForConfig(account.Config))
	s.WaitUntil("the token is rejected", func() bool {
		_, err := client.CoreV1().Namespaces().Get(s.T.Context(), s.Namespace, metav1.GetOptions{})
		return apierrors.IsUnauthorized(err)
	})
}
