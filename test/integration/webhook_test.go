package integration

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

type webhookPost struct {
	uri, body string
	header    http.Header
}

type webhookReceiver struct {
	url string

	mu    sync.Mutex // guards posts
	posts []webhookPost
}

// startWebhookReceiver starts a server that records posts. getStatus, unless nil,
// returns the status code for the nth post, counted from 1.
func startWebhookReceiver(s *sandbox.Scope, getStatus func(n int) int) *webhookReceiver {
	s.T.Helper()
	r := &webhookReceiver{}
	r.url = s.StartHTTPServer(func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return // The daemon has been killed.
		}
		r.mu.Lock()
		r.posts = append(r.posts, webhookPost{request.RequestURI, string(body), request.Header})
		n := len(r.posts)
		r.mu.Unlock()
		if getStatus != nil {
			w.WriteHeader(getStatus(n))
		}
	})
	return r
}

func (r *webhookReceiver) getPosts() []webhookPost {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.posts)
}

// waitForPost waits for the nth post, counted from 1, and returns it.
func (r *webhookReceiver) waitForPost(s *sandbox.Scope, n int) webhookPost {
	s.WaitUntil(fmt.Sprint("the webhook gets post ", n), func() bool { return len(r.getPosts()) >= n })
	return r.getPosts()[n-1]
}

func TestDefaultWebhookBodyEscapesSpecialCharacters(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, _ := s.AddNodeWithPod()
	proxy, receiver := s.NewProxy(), startWebhookReceiver(s, nil)
	statusErr := apierrors.NewForbidden(schema.GroupResource{Resource: "pods"}, "web", errors.New("policy \"a\\b\"\nsays no"))
	proxy.InjectFault(sandbox.Fault{Match: sandbox.IsEviction, Error: statusErr})
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, Env: sandbox.Env{"WEBHOOK_URL": receiver.url}})

	node.InterruptIn(15 * time.Second)

	post := receiver.waitForPost(s, 1)
	var body struct{ Text string }
	if err := json.Unmarshal([]byte(post.body), &body); err != nil {
		t.Fatalf("%v: %s", err, post.body)
	}
	s.AssertContains("the text", body.Text,
		"[NTH][Instance Interruption] EventID: spot-itn-event-",
		" - Kind: SPOT_ITN - Instance: "+node.Instance.ID+" - Node: "+node.Name+" - Description: ",
		"says no", " - Start Time: ",
	)
	if actual := post.header.Get("Content-Type"); actual != "application/json" {
		t.Errorf("the content type is %q", actual)
	}
}

func TestWebhookTemplateHasNTHsFieldsAndSprig(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod()
	receiver := startWebhookReceiver(s, nil)
	s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{
		"WEBHOOK_URL": receiver.url, "WEBHOOK_HEADERS": `{"X-Team":"platform"}`,
		"WEBHOOK_TEMPLATE": `{{.EventID}} {{.Kind | lower}} {{.Monitor}} {{.AutoScalingGroupName}} {{.NodeName}} ` +
			`{{index .NodeLabels "kubernetes.io/os"}} {{join "," .Pods}} {{.InstanceID}} {{.InstanceType}} {{.ProviderID}} ` +
			`{{.IsManaged}} {{.InProgress}} {{.NodeProcessed}} {{.StartTime.Unix}} {{empty .Description}} {{.EndTime.IsZero}} ` +
			`[{{.State}}{{.PublicHostname}}{{.PublicIP}}]`,
	}})
	hook := s.AWS.StartHook(fakeaws.Hook{InstanceID: node.Instance.ID})
	message := hook.FormatEvent()
	var sent struct{ ID string }
	s.RequireNoError(json.Unmarshal([]byte(message), &sent))

	s.Queue.Send(message)

	post := receiver.waitForPost(s, 1)
	expected := fmt.Sprintf("asg-lifecycle-term-%s asg_lifecycle SQS_MONITOR workers %s linux %s %s m6i.16xlarge %s true true true %d false true []",
		hex.EncodeToString([]byte(sent.ID)), node.Name, pod.Name, node.Instance.ID, node.Get().Spec.ProviderID, hook.Time.Unix())
	if post.body != expected {
		t.Errorf("the body is\n%s, expected\n%s", post.body, expected)
	}
	if post.header.Get("X-Team") != "platform" || post.header.Get("Content-Type") != "" {
		t.Errorf("the headers should replace the default: %v", post.header)
	}
	s.AssertHoldsFor(sandbox.ObservationPeriod, "one drain makes one post", func() bool { return len(receiver.getPosts()) == 1 })
}

func TestWebhookTemplateFileTakesPrecedenceAndIsReadForEachPost(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	receiver, file := startWebhookReceiver(s, nil), filepath.Join(t.TempDir(), "template")
	s.RequireNoError(os.WriteFile(file, []byte("at the start"), 0o600))
	s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"WEBHOOK_URL": receiver.url, "WEBHOOK_TEMPLATE": "inline", "WEBHOOK_TEMPLATE_FILE": file}})

	for i, text := range []string{"first", "second"} {
		s.RequireNoError(os.WriteFile(file, []byte(text), 0o600))
		s.AddNode().Interrupt()
		if actual := receiver.waitForPost(s, i+1).body; actual != text {
			t.Errorf("the body is %q, expected %q", actual, text)
		}
	}
}

func TestWebhookGoesThroughItsProxyAndIsRetried(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	target := startWebhookReceiver(s, nil)
	proxy := startWebhookReceiver(s, func(n int) int {
		if n == 1 {
			return http.StatusServiceUnavailable
		}
		return http.StatusOK
	})
	s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"WEBHOOK_URL": target.url + "/drains", "WEBHOOK_PROXY": proxy.url}})

	s.AddNode().Interrupt()

	if first, retry := proxy.waitForPost(s, 1), proxy.waitForPost(s, 2); retry.uri != target.url+"/drains" || retry.body != first.body {
		t.Errorf("the proxy got %v and then %v", first, retry)
	}
	s.AssertHoldsFor(sandbox.ObservationPeriod, "an accepted post is the last", func() bool {
		return len(proxy.getPosts()) == 2 && len(target.getPosts()) == 0
	})
}

func TestHangingWebhookDoesNotBlockDrains(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	receiver := startWebhookReceiver(s, func(int) int {
		<-t.Context().Done()
		return http.StatusOK
	})
	// If the single worker waited for each post's 5 s timeout, these Nodes would take
	// minutes.
	nodes := s.AddNodes(20)
	s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"WEBHOOK_URL": receiver.url, "WORKERS": "1"}})

	for _, node := range nodes {
		node.StartHook(fakeaws.Hook{})
	}

	receiver.waitForPost(s, 1)
	s.WaitForEmptyQueue()
}
