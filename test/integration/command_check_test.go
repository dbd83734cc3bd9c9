package integration

import (
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// assertFindings runs check, a `check -o json` command, and compares its findings
// with expected, each written as "severity topic subject".
func assertFindings(s *sandbox.Scope, check *operatorCommand, exitCode int, expected ...string) {
	s.T.Helper()
	var result struct {
		Findings []struct{ Severity, Topic, Subject, Problem, Remedy string }
	}
	check.requireExitCode(exitCode).decodeOutput(&result)
	var actual []string
	for _, f := range result.Findings {
		actual = append(actual, f.Severity+" "+f.Topic+" "+f.Subject)
		if f.Problem == "" || f.Remedy == "" {
			s.T.Errorf("a finding lacks its problem or remedy: %+v", f)
		}
	}
	if !slices.Equal(actual, expected) {
		s.T.Errorf("the findings are\n%s\nexpected\n%s", strings.Join(actual, "\n"), strings.Join(expected, "\n"))
	}
}

// startSeparateAccount returns the endpoint of a second account with a queue of the same
// name. A daemon that uses it leaves the scope's messages and calls to the test.
func startSeparateAccount(s *sandbox.Scope) string {
	account := fakeaws.Start()
	s.T.Cleanup(account.Close)
	account.CreateQueue(path.Base(s.Queue.URL))
	return account.URL
}

func TestCheckReportsWorkloadsAtRiskAndIsReadOnly(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, readyAtOnce := s.AddNode(), sandbox.WithReadyDelay(0)
	recreated := sandbox.NewDeployment("database", 1, readyAtOnce)
	recreated.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	s.AddDeployment(recreated)
	s.AddPDB(sandbox.NewMinAvailablePDB("database", 1))
	s.AddDeployment(sandbox.NewDeployment("replaceable", 1, readyAtOnce))
	s.AddPDB(sandbox.NewMinAvailablePDB("replaceable", 1))
	s.AddDeployment(sandbox.NewDeployment("web", 2, readyAtOnce))
	s.AddPDB(sandbox.NewMaxUnavailablePDB("web", 1))
	second := sandbox.NewMaxUnavailablePDB("web", 1)
	second.Name = "frontend"
	s.AddPDB(second)
	s.AddPod(node, "batch", sandbox.WithGracePeriod(5*time.Minute))
	s.AddDaemonSet(sandbox.NewDaemonSet("agent", readyAtOnce, sandbox.WithGracePeriod(5*time.Minute)))
	s.AddNode()
	protectScope(s, sandbox.DaemonConfig{AWSEndpoint: startSeparateAccount(s)})
	node.Interrupt()
	proxy := s.NewProxy()
	newCheck := func(args ...string) *operatorCommand {
		return newCommand(s, slices.Concat([]string{"check"}, newKubeconfigFlags(s, proxy), args)...)
	}
	ns := s.Namespace + "/"
	overlap, grace := "TwoBudgets "+ns+"web", "warning GracePeriod "+ns+"batch"

	assertFindings(s, newCheck("-o", "json"), 2, "error Stranded "+ns+"database", "error "+overlap, grace)
	assertFindings(s, newCheck("-o", "json", "--replace-first=false"), 2, "error Stranded "+ns+"database", "error Stranded "+ns+"replaceable", "error "+overlap, grace)
	assertFindings(s, newCheck("-o", "json", "--on-deadline=delete"), 0, grace, "warning Stranded "+ns+"database", "warning "+overlap)
	s.AssertContains("stdout", newCheck().requireExitCode(2).getText(), ns+"database", "PDB database", "Remedy", "Pods: 5", "largest storm")

	if writes := proxy.GetRequests(isWriteRequest); len(writes) > 0 || proxy.CountRequests(sandbox.MatchRequest("list", "pods")) == 0 {
		t.Errorf("check should only read, through the named context; it wrote %v", writes)
	}
	if calls := s.AWS.GetCalls(fakeaws.ReceiveMessage, fakeaws.DeleteMessage, fakeaws.DeleteMessageBatch, fakeaws.SendMessage); len(calls) > 0 {
		t.Errorf("check received, deleted or sent messages: %v", calls)
	}
}

func TestCheckVerifiesAccess(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.AddNode()
	protectScope(s, sandbox.DaemonConfig{})
	newCheck := func(args ...string) *operatorCommand {
		return newCommand(s, append([]string{"check", "-o", "json"}, args...)...)
	}
	leases := rbacv1.PolicyRule{Verbs: []string{"*"}, APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"}}
	limited := s.NewAccount(sandbox.Permissions{Revoked: []string{"create pods/eviction", "create events"}, Extra: []rbacv1.PolicyRule{leases}})

	assertFindings(s, newCheck(), 0)
	assertFindings(s, newCheck("--as", limited.GetUsername()), 2, "error Access create pods/eviction", "warning Access create events")
	assertFindings(s, newCheck("--queue-url", s.Queue.URL+"-absent", "--lease-namespace", s.Namespace), 2, "error Access queue", "error Receiving cluster")
	s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.DescribeInstances, Error: fakeaws.ErrUnavailable})
	assertFindings(s, newCheck(), 0, "warning Access EC2")
}

func TestCheckSizesTheLargestStormByTheSettings(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	for _, node := range s.AddNodes(3) {
		s.AddPods(node, "web", 4, sandbox.WithGracePeriod(100*time.Second))
	}
	protectScope(s, sandbox.DaemonConfig{})

	assertFindings(s, newCommand(s, "check", "-o", "json"), 0)
	assertFindings(s, newCommand(s, "check", "-o", "json", "--kube-api-qps=1", "--pod-termination-grace-period=110"), 0, "warning StormSize cluster")
}
