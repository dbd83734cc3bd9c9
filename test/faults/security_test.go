package faults

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// daemonLabelPrefix starts the labels that say which marks the daemon owns.
const daemonLabelPrefix = "spotdrain.node-restriction.kubernetes.io/"

// patchAsKubelet sets one of a Node's labels or annotations with the permissions of its own kubelet.
func patchAsKubelet(s *sandbox.Scope, node *sandbox.Node, field, key, value string) error {
	s.T.Helper()
	config := rest.CopyConfig(s.Sandbox.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: "system:node:" + node.Name, Groups: []string{"system:nodes"}}
	client := s.Must(kubernetes.NewForConfig(config))
	patch := fmt.Appendf(nil, `{"metadata":{%q:{%q:%q}}}`, field, key, value)
	_, err := client.CoreV1().Nodes().Patch(s.T.Context(), node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// forgeRecord has a Node's kubelet write a record of one notice about an instance.
func forgeRecord(s *sandbox.Scope, node *sandbox.Node, instanceID, notice string) {
	s.T.Helper()
	record := fmt.Sprintf(`{"v":1,"instance":%q,"notices":[{"time":%q,%s}]}`, instanceID, formatCurrentTime(), notice)
	s.RequireNoError(patchAsKubelet(s, node, "annotations", sandbox.NoticeAnnotation, record))
}

func formatCurrentTime() string { return time.Now().UTC().Format(time.RFC3339) }

func TestForgedRecordCannotReachAnotherInstance(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	mismatchedNode, forgedNode, targetNode := s.AddNode(), s.AddNode(), s.AddNode()
	pod := s.AddPod(targetNode, "web")
	hook := s.AWS.StartHook(fakeaws.Hook{InstanceID: targetNode.Instance.ID})
	s.StartLeader(sandbox.DaemonConfig{})
	notice := fmt.Sprintf(`"kind":"terminate-hook","group":%q,"ref":%q,"token":%q,"instance":%q,"node":%q`,
		hook.Group, hook.Name, hook.Token, targetNode.Instance.ID, targetNode.Name)

	forgeRecord(s, mismatchedNode, targetNode.Instance.ID, notice)
	forgeRecord(s, forgedNode, forgedNode.Instance.ID, notice)

	s.WaitUntil("the daemon tries to complete the forged Node's own hook", func() bool { return len(s.AWS.GetCalls(fakeaws.CompleteLifecycleAction)) > 0 })
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the target Node is unchanged, and a record that names its instance is ignored", func() bool {
		return len(getDrainState(targetNode)) == 0 && !s.IsSignalled(pod) && !s.IsHookCompleted(hook) && !mismatchedNode.IsCordoned()
	})
	for _, call := range s.AWS.GetCalls(fakeaws.CompleteLifecycleAction) {
		if call.Params.Get("InstanceId") != forgedNode.Instance.ID || call.Params.Has("LifecycleActionToken") {
			t.Errorf("a hook was completed with %v, expected the forged Node's instance and no token", call.Params)
		}
	}
}

func TestForgedRecordCannotRemoveOthersMarks(t *testing.T) {
	t.Parallel()
	const rebalanceTaint = "aws-node-termination-handler/rebalance-recommendation"
	taints := []string{rebalanceTaint, sandbox.SpotTaint, corev1.TaintNodeOutOfService, "example.com/quarantine"}
	s := sandbox.NewScope(t)
	node := s.AddNode(func(n *corev1.Node) {
		n.Spec.Unschedulable = true
		n.Labels[corev1.LabelNodeExcludeBalancers] = "aws-node-termination-handler"
		for _, key := range taints {
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
		}
	})
	s.StartLeader(sandbox.DaemonConfig{Env: env{"EXCLUDE_FROM_LOAD_BALANCERS": "true", "ENABLE_OUT_OF_SERVICE_TAINT": "true"}})
	isDraining := func() bool { return node.Get().Labels[daemonLabelPrefix+"drain"] != "" }

	if err := patchAsKubelet(s, node, "labels", daemonLabelPrefix+"cordon", "true"); !apierrors.IsForbidden(err) {
		t.Errorf("a kubelet that claims the cordon for spotdrain gets %v, expected Forbidden", err)
	}
	forgeRecord(s, node, node.Instance.ID, `"kind":"rebalance"`)
	s.WaitUntil("the forged drain begins", isDraining)
	forgeRecord(s, node, node.Instance.ID, fmt.Sprintf(`"kind":"rebalance","ended":%q`, formatCurrentTime()))
	s.WaitUntil("the forged drain ends", func() bool { return !isDraining() })

	if n := node.Get(); !n.Spec.Unschedulable || n.Labels[corev1.LabelNodeExcludeBalancers] == "" || len(n.Spec.Taints) != len(taints) {
		t.Errorf("a mark was removed: unschedulable is %t, with taints %v and labels %v", n.Spec.Unschedulable, n.Spec.Taints, n.Labels)
	}
}

func TestOnDeadlineAnnotationDeletesOnlyItsOwnPod(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	pdbLabel := sandbox.WithLabel(sandbox.AppLabel, "db")
	annotatedPod := s.AddPod(node, "annotated", pdbLabel, fastStop, sandbox.WithAnnotation("spotdrain/on-deadline", "delete"))
	sibling := s.AddPod(node, "sibling", pdbLabel, fastStop)
	s.AddPDB(sandbox.NewMinAvailablePDB("db", 2))
	s.StartLeader(sandbox.DaemonConfig{})

	node.InterruptIn(20 * time.Second) // Less than their grace period, so the eviction deadline has passed.

	s.WaitForSignal(annotatedPod)
	s.AssertNotSignalled(sibling)
}

func TestForgedReleaseAffectsOnlyItsOwnPod(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.AddDeployment(sandbox.NewDeployment("web", 1, fastStart))
	replicaSet := s.Must(s.Client.AppsV1().ReplicaSets(s.Namespace).List(t.Context(), metav1.ListOptions{})).Items[0]
	withRelease := func(hash string) sandbox.PodOption {
		return sandbox.WithAnnotation(sandbox.ReleasedAnnotation, fmt.Sprintf(`{"v":1,"hash":%q,"replicaSetUID":%q,"time":%q}`, hash, replicaSet.UID, formatCurrentTime()))
	}
	forged := []*corev1.Pod{
		s.AddPod(node, "forged-claim", withRelease(replicaSet.Labels["pod-template-hash"])),
		s.AddPod(node, "forged-label", withRelease("not a label value")),
		s.AddPod(node, "forged-junk", sandbox.WithAnnotation(sandbox.ReleasedAnnotation, "{")),
		// A tenant's own admission policy can refuse every change to this one, as the proxy does here.
		s.AddPod(node, "forged-stuck", withRelease("abc")),
	}
	proxy := s.NewProxy()
	proxy.InjectFault(sandbox.Fault{Status: http.StatusForbidden, Match: func(r sandbox.Request) bool { return r.Name == forged[3].Name }})
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})

	node.ScheduleMaintenance(time.Now().Add(30 * 24 * time.Hour))

	s.WaitForEmptyQueue()
	node.WaitForDrainCondition("Scheduled")
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the Node and the Deployment are unchanged", func() bool {
		return !node.IsCordoned() && len(s.GetPodRecords("web")) == 1 && len(s.GetServingPods("web")) == 1
	})
	for _, r := range proxy.GetRequests(func(r sandbox.Request) bool { return r.Namespace != "" && strings.HasPrefix(r.Resource, "pods") }) {
		if !strings.HasPrefix(r.Name, "forged-") {
			t.Errorf("the daemon sent %s %s for %s", r.Verb, r.Resource, r.Name)
		}
	}
}

func TestLogsContainNoSecrets(t *testing.T) {
	t.Parallel()
	const secret = "s3cr3t"
	for name, receiver := range map[string]http.HandlerFunc{
		"the receiver closes the connection": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"the receiver echoes the request": func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, fmt.Sprint(r.URL, r.Header), http.StatusForbidden)
		},
		"the receiver sends an invalid redirect": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Location", r.URL.Path+"/%zz")
			w.WriteHeader(http.StatusTemporaryRedirect)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			account, proxy, address := s.NewAccount(sandbox.Permissions{}), s.NewProxy(), strings.TrimPrefix(s.StartHTTPServer(receiver), "http://")
			// Error messages are the most likely to contain secrets.
			proxy.InjectFault(sandbox.Fault{Match: isNodePatch, Status: http.StatusUnauthorized, Times: 1})
			s.AWS.InjectFault(fakeaws.Fault{Error: fakeaws.ErrUnavailable, Times: 3})
			d, _, _ := drainSingleReplica(s, sandbox.DaemonConfig{Account: account, Proxy: proxy, Env: env{
				"LOG_LEVEL":         "debug",
				"AWS_ACCESS_KEY_ID": "id-" + secret, "AWS_SECRET_ACCESS_KEY": "key-" + secret, "AWS_SESSION_TOKEN": "token-" + secret,
				"WEBHOOK_URL":     "http://user:" + secret + "@" + address + "/hooks/" + secret + "?key=" + secret,
				"WEBHOOK_HEADERS": `{"X-Token":"` + secret + `"}`,
			}})

			s.WaitForLogLine(d, "webhook")
			for _, sensitiveValue := range []string{secret, address, account.Config.BearerToken} {
				if lines := d.FindLogLines(sensitiveValue); len(lines) > 0 {
					t.Errorf("the log contains a secret: %q", lines)
				}
			}
		})
	}
}

func TestBadWebhookSettingIsNamedButNotRepeated(t *testing.T) {
	t.Parallel()
	const secret = "s3cr3t"
	for setting, value := range (env{"WEBHOOK_URL": "http://%zz/" + secret, "WEBHOOK_PROXY": "://" + secret, "WEBHOOK_HEADERS": `{"X-Token":` + secret}) {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			settings := env{"WEBHOOK_URL": s.StartHTTPServer(http.NotFound)}
			settings[setting] = value
			if line := runUntilFatalError(s, sandbox.DaemonConfig{Env: settings}); !strings.Contains(line, setting) || strings.Contains(line, secret) {
				t.Errorf("the error is %q, expected the setting's name without its value", line)
			}
		})
	}
}
