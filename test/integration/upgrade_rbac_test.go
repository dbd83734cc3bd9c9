package integration

import (
	"os"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// newAccountWithOldClusterRole returns an account that has the rules of
// testdata/format1-cluster-role.yaml in place of the manifest's ClusterRole.
func newAccountWithOldClusterRole(s *sandbox.Scope) *sandbox.Account {
	s.T.Helper()
	account := s.NewAccount(sandbox.Permissions{})
	var role rbacv1.ClusterRole
	s.RequireNoError(yaml.UnmarshalStrict(s.Must(os.ReadFile("testdata/format1-cluster-role.yaml")), &role))
	role.Name = account.Namespace + "-" + account.Name
	s.Must(s.Client.RbacV1().ClusterRoles().Update(s.T.Context(), &role, metav1.UpdateOptions{}))
	client := s.Must(kubernetes.NewForConfig(account.Config))
	s.WaitUntil("the old rules are enforced", func() bool {
		_, err := client.AppsV1().Deployments(s.Namespace).List(s.T.Context(), metav1.ListOptions{})
		return apierrors.IsForbidden(err)
	})
	return account
}

func TestOldClusterRoleIsEnoughToReplaceFirst(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	deployWeb(s, newWebDeployment(3))
	spareNode := s.AddNode()
	s.StartLeader(sandbox.DaemonConfig{Account: newAccountWithOldClusterRole(s)})

	hook := node.StartHook(fakeaws.Hook{})

	waitForMove(s, spareNode, 3)
	assertMinServingPods(s, 3)
	s.WaitForHookCompletion(hook)
}

func TestOldClusterRoleIsEnoughToRestoreAPodThatHasNoReplacement(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	pod := deploySingleReplica(s, sandbox.NewMinAvailablePDB("web", 1))
	addFullPodQuota(s, 1)
	s.StartLeader(sandbox.DaemonConfig{Account: newAccountWithOldClusterRole(s)})

	node.Interrupt()

	s.AssertContains("the Event", s.WaitForWarning(pod, "ReplacementFailed"), "exceeded quota")
	waitForRestore(s, pod)
}
