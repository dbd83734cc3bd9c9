package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestWebhookTemplateWrittenForNTHGivesValidJSON(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, _ := s.AddNodeWithPod()
	proxy, receiver := s.NewProxy(), startWebhookReceiver(s, nil)
	proxy.InjectFault(sandbox.Fault{Match: sandbox.IsEviction, Error: apierrors.NewForbidden(corev1.Resource("pods"), "web", errors.New(`policy "strict" says no`))})
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, Env: sandbox.Env{
		"WEBHOOK_URL": receiver.url, "WEBHOOK_TEMPLATE": `{"text":"{{ .Description }}","encoded":{{ .Description | toJson }}}`,
	}})

	node.InterruptIn(8 * time.Second)

	post := receiver.waitForPost(s, 1)
	var body struct{ Text, Encoded string }
	if err := json.Unmarshal([]byte(post.body), &body); err != nil || body.Text != body.Encoded {
		t.Fatalf("expected JSON with two equal fields, got %s: %v", post.body, err)
	}
	s.AssertContains("the text", body.Text, `"`, "says no")
}

func TestWebhookFieldsAreFilledWithoutTheTagCheck(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, receiver := s.AddNode(), startWebhookReceiver(s, nil)
	node.UpdateInstance(func(instance *fakeaws.Instance) {
		instance.Tags = map[string]string{"aws:autoscaling:groupName": "workers"}
	})
	s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{
		"WEBHOOK_URL": receiver.url, "CHECK_TAG_BEFORE_DRAINING": "false",
		"WEBHOOK_TEMPLATE": "{{.AutoScalingGroupName}} {{.AvailabilityZone}} {{.Region}} {{.AccountId}} {{.InstanceLifeCycle}} {{.LocalHostname}} {{.LocalIP}}",
	}})

	node.Interrupt()

	instance := node.Instance
	expected := fmt.Sprintf("workers %s %s %s spot %s %s", instance.Zone, fakeaws.Region, fakeaws.AccountID, instance.PrivateDNSName, instance.PrivateIP)
	if actual := receiver.waitForPost(s, 1).body; actual != expected {
		t.Errorf("the body is %q, expected %q", actual, expected)
	}
}

func TestQueuedWebhookPostsAreSentAtShutdown(t *testing.T) {
	t.Parallel()
	const nodeCount = 20 // More than the daemon posts at once.
	s := sandbox.NewScope(t)
	nodes, stopping := s.AddNodes(nodeCount), make(chan struct{})
	receiver := startWebhookReceiver(s, func(int) int {
		select {
		case <-stopping:
			time.Sleep(500 * time.Millisecond)
		case <-t.Context().Done():
		}
		return http.StatusOK
	})
	d := s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"WEBHOOK_URL": receiver.url}})
	for _, node := range nodes {
		node.Interrupt()
	}
	s.WaitForMetric(d, nodeCount, "actions_total", "node_action=post-drain")

	close(stopping)
	s.RequireNoError(d.Stop(t.Context()))

	bodies := map[string]bool{}
	for _, post := range receiver.getPosts() {
		bodies[post.body] = true
	}
	if len(bodies) != nodeCount {
		t.Errorf("got the posts of %d Nodes, expected %d", len(bodies), nodeCount)
	}
}
