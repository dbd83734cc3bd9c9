package integration

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// protectScope gives the scope's queue its rules, and starts a leader.
func protectScope(s *sandbox.Scope, config sandbox.DaemonConfig) *sandbox.Daemon {
	s.T.Helper()
	s.AWS.ConnectQueue(s.Queue)
	d := s.StartLeader(config)
	s.WaitUntil("the Lease shows that the queue has responded", func() bool {
		leases := s.Must(s.Client.CoordinationV1().Leases(s.Namespace).List(s.T.Context(), metav1.ListOptions{})).Items
		return len(leases) == 1 && strings.Contains(leases[0].Annotations["spotdrain/status"], `"queueResponded":true`)
	})
	return d
}

// assertPath runs check, and compares its verdict and the steps that have not
// passed with expected. It omits AWSRole, which is always unverified.
func assertPath(s *sandbox.Scope, exitCode int, verdict string, expected map[string]string, args ...string) {
	s.T.Helper()
	var result struct {
		Verdict string
		Path    []struct{ Name, State, Detail string }
	}
	newCommand(s, append([]string{"check", "-o", "json"}, args...)...).requireExitCode(exitCode).decodeOutput(&result)
	if result.Verdict != verdict || len(result.Path) < 10 {
		s.T.Errorf("the verdict is %s after %d steps, expected %s", result.Verdict, len(result.Path), verdict)
	}
	for _, step := range result.Path {
		if actual := step.State + ": " + step.Detail; expected[step.Name] != "" {
			s.AssertContains(step.Name, actual, expected[step.Name])
		} else if step.State != "passed" && step.Name != "AWSRole" {
			s.T.Errorf("step %s is %s", step.Name, actual)
		}
	}
}

func TestCheckFailsWithTheDaemonStoppedAndEveryRuleDisabled(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.AddNode()
	assertPath(s, 2, "unprotected", map[string]string{
		"EventRules": "failed", "QueuePolicy": "failed", "Leader": "failed: There is no Lease", "Receiving": "unverified", "Permissions": "unverified",
	}, "--lease-namespace", s.Namespace)

	d := protectScope(s, sandbox.DaemonConfig{})
	assertPath(s, 0, "protected", nil)

	s.RequireNoError(d.Kill())
	for _, rule := range s.AWS.ConnectQueue(s.Queue) {
		rule.Disabled = true
		s.AWS.PutRule(rule)
	}
	assertPath(s, 2, "unprotected", map[string]string{
		"EventRules": "Rule ec2 is disabled", "QueuePolicy": "unverified", "Leader": "failed: No replica is renewing", "Receiving": "unverified",
	})
}

func TestCheckVerifiesEachStepFromTheRulesToTheDaemon(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.AddNode().UpdateInstance(func(in *fakeaws.Instance) { in.Spot = true })
	protectScope(s, sandbox.DaemonConfig{})
	const keyPolicy = `{"Statement":{"Effect":"Allow","Principal":{"Service":"events.amazonaws.com"},"Action":["kms:Decrypt","kms:GenerateDataKey*"],"Resource":"*"}}`
	useKey := func(key fakeaws.Key) {
		s.AWS.PutKey(key)
		s.Queue.SetAttribute("KmsMasterKeyId", key.ID)
	}
	putRule := func(rule fakeaws.Rule) func() { return func() { s.AWS.PutRule(rule) } }
	for _, test := range []struct {
		change                  func()
		verdict, step, expected string
	}{
		{putRule(fakeaws.Rule{Name: "ec2", Pattern: `{"source":["aws.ec2"]}`, Queue: s.AWS.CreateQueue("other")}), "unprotected", "EventRules", "failed"},
		{putRule(fakeaws.Rule{Name: "ec2", Pattern: `{"detail-type":["EC2 Instance Rebalance Recommendation"]}`, Queue: s.Queue}), "unprotected", "EventRules", "failed"},
		{putRule(fakeaws.Rule{Name: "unlisted", Pattern: `{"source":["aws.none"]}`, Queue: s.Queue}), "protected", "QueuePolicy", "passed"},
		{func() { s.Queue.SetAttribute("Policy", "") }, "unprotected", "QueuePolicy", "failed: The queue's policy does not let rule"},
		{func() { s.Queue.SetAttribute("KmsMasterKeyId", "alias/aws/sqs") }, "unprotected", "QueueKey", "failed"},
		{func() { useKey(fakeaws.Key{ID: "key", Policy: keyPolicy}) }, "protected", "QueueKey", "passed: Its policy"},
		{func() { useKey(fakeaws.Key{ID: "key", Policy: `{"Statement":[]}`}) }, "unprotected", "QueueKey", "does not allow kms:GenerateDataKey"},
		{func() { useKey(fakeaws.Key{ID: "key", Policy: keyPolicy, Disabled: true}) }, "unprotected", "QueueKey", "is Disabled"},
		{func() {
			useKey(fakeaws.Key{ID: "key", Policy: keyPolicy})
			s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.GetKeyPolicy, Times: 1, Error: fakeaws.ErrUnavailable})
		}, "unverified", "QueueKey", "unverified"},
	} {
		s.AWS.ConnectQueue(s.Queue)
		s.Queue.SetAttribute("KmsMasterKeyId", "")
		test.change()
		assertPath(s, map[string]int{"unprotected": 2}[test.verdict], test.verdict, map[string]string{test.step: test.expected})
	}

	s.Queue.SetAttribute("KmsMasterKeyId", "")
	s.AWS.AllowOnly(fakeaws.GetQueueAttributes, fakeaws.ReceiveMessage, fakeaws.DescribeInstances, fakeaws.DescribeLifecycleHooks)
	assertPath(s, 0, "unverified", map[string]string{"EventRules": "unverified", "QueuePolicy": "unverified"})

	other := s.AWS.CreateQueue("unread")
	assertPath(s, 2, "unprotected", map[string]string{"Receiving": "failed: The leader reads another queue", "EventRules": "unverified", "QueuePolicy": "failed"},
		"--queue-url", other.URL, "--lease-namespace", s.Namespace)
}

func TestCheckNoticesPermissionsRevokedFromARunningDaemon(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.AddNode()
	account := s.NewAccount(sandbox.Permissions{})
	protectScope(s, sandbox.DaemonConfig{Account: account})
	roles := s.Client.RbacV1().ClusterRoles()
	role := s.Must(roles.Get(t.Context(), s.Namespace+"-"+account.Name, metav1.GetOptions{}))
	role.Rules = slices.DeleteFunc(role.Rules, func(r rbacv1.PolicyRule) bool { return slices.Contains(r.Resources, "pods/eviction") })
	s.Must(roles.Update(t.Context(), role, metav1.UpdateOptions{}))

	s.WaitUntil("check fails", func() bool {
		check := newCommand(s, "check")
		_ = check.Run() // The authorizer's cache may lag.
		return check.ProcessState.ExitCode() == 2 && sandbox.ContainsAll(check.getText(), "create pods/eviction", "Unprotected")
	})
}

func TestCheckDoesNotPassWhatDependsOnAnInstanceThatEC2DoesNotList(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.AddNode(func(n *corev1.Node) { n.Spec.ProviderID = "aws:///us-east-1a/" + fakeaws.NewInstance().ID })
	protectScope(s, sandbox.DaemonConfig{})
	s.AWS.PutRule(fakeaws.Rule{Name: "ec2", Pattern: `{"source":["aws.ec2"]}`, Queue: s.Queue, Disabled: true})

	assertPath(s, 2, "unprotected", map[string]string{"EventRules": "failed", "Instances": "unverified", "LifecycleHook": "unverified"})
}

func TestCheckRefusesToChooseBetweenTwoLeasesOfOneQueue(t *testing.T) {
	t.Parallel()
	s, other := sandbox.NewScope(t), sandbox.NewScope(t)
	s.AddNode()
	protectScope(s, sandbox.DaemonConfig{})
	other.StartLeader(sandbox.DaemonConfig{AWSEndpoint: s.AWS.URL, QueueURL: s.Queue.URL})

	s.AssertContains("stderr", newCommand(s, "check").requireExitCode(1).stderr.String(), "several installations", s.Namespace, other.Namespace)
}

func TestCheckFailsIfTheLeaderCannotReceive(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.AddNode()
	s.AWS.ConnectQueue(s.Queue)
	s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.ReceiveMessage, Error: fakeaws.ErrUnavailable})
	d := s.NewDaemon(sandbox.DaemonConfig{})
	s.RequireNoError(d.Start())
	s.WaitForLogLine(d, "became the leader")

	s.WaitUntil("check fails", func() bool {
		check := newCommand(s, "check")
		_ = check.Run() // The Lease shows the error from its next renewal.
		return check.ProcessState.ExitCode() == 2 && sandbox.ContainsAll(check.getText(), "cannot receive from its queue", "Unprotected")
	})
}

func TestCheckTakesItsSettingsFromTheDaemon(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.AddNode()
	s.AddDeployment(newWebDeployment(2))
	s.AddNode()
	protectScope(s, sandbox.DaemonConfig{Env: sandbox.Env{"POD_TERMINATION_GRACE_PERIOD": "120"}})
	check := newCommand(s, "check", "-o", "json", "--lease-namespace", s.Namespace)
	check.Env = append(check.Env, "QUEUE_URL=", "NODE_SELECTOR=")

	assertFindings(s, check, 0, "warning GracePeriod POD_TERMINATION_GRACE_PERIOD", "warning StormSize cluster")
	assertFindings(s, newCommand(s, "check", "-o", "json", "--pod-termination-grace-period=-1"), 0)

	typo := newCommand(s, "check", "--node-selector", "pool=typo").requireExitCode(2)
	if s.AssertContains("stdout", typo.getText(), `"pool=typo" matches none`, "Unprotected"); sandbox.ContainsAll(typo.getText(), "largest storm") {
		t.Error("check sized a storm for no Nodes")
	}
}
