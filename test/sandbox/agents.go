package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"

	"github.com/spotdrain/spotdrain/test/fakeaws"
)

// AgentCondition is the type of the condition that an agent writes.
const AgentCondition = "SpotDrainNotice"

// AgentsOnlyEnv is the environment of a daemon with no queue, no region and no AWS credentials.
func AgentsOnlyEnv() Env {
	return Env{"SOURCES": "agents", "QUEUE_URL": "", "AWS_REGION": "", "AWS_SHARED_CREDENTIALS_FILE": ""}
}

// BuildAgent returns the path of an up-to-date spotdrain-agent.
func BuildAgent(ctx context.Context, progress io.Writer) (string, error) {
	return buildBinary(ctx, progress, "cmd/spotdrain-agent", "a few seconds")
}

// NewAgentAccount creates the agents' service account in namespace, with the
// role and the admission policy of manifests/agents.
func (sb *Sandbox) NewAgentAccount(ctx context.Context, namespace string) (*Account, error) {
	root, err := FindRepositoryRoot()
	if err != nil {
		return nil, err
	}
	manifest, err := os.ReadFile(filepath.Join(root, "manifests/agents/policy.yaml"))
	if err != nil {
		return nil, err
	}
	var policy registrationv1.ValidatingAdmissionPolicy
	var binding registrationv1.ValidatingAdmissionPolicyBinding
	decoder, client := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifest)), sb.Client.AdmissionregistrationV1()
	for _, err := range []error{
		decoder.Decode(&policy), decoder.Decode(&binding),
		discardValue(client.ValidatingAdmissionPolicies().Create(ctx, &policy, metav1.CreateOptions{})),
		discardValue(client.ValidatingAdmissionPolicyBindings().Create(ctx, &binding, metav1.CreateOptions{})),
	} {
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return nil, fmt.Errorf("create the agents' admission policy: %w", err)
		}
	}
	return sb.NewAccount(ctx, namespace, "spotdrain-agent", Permissions{Manifest: "manifests/agents/rbac.yaml"})
}

// BindAccount returns account with a token that names a Node, or a pod and its Node.
func (sb *Sandbox) BindAccount(ctx context.Context, account *Account, kind, name string) (*Account, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: kind, Name: name}}}
	request, err := sb.Client.CoreV1().ServiceAccounts(account.Namespace).CreateToken(ctx, account.Name, request, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("create a token for %s %s: %w", kind, name, err)
	}
	config := rest.CopyConfig(sb.Config)
	config.BearerToken = request.Status.Token
	return &Account{Namespace: account.Namespace, Name: account.Name, Config: config}, nil
}

// NewAgent prepares a process that runs as in a DaemonSet's pod on a Node, and reads
// the metadata at metadataURL. The default of config.Binary is the result of BuildAgent.
func (sb *Sandbox) NewAgent(ctx context.Context, config DaemonConfig, nodeName, metadataURL string) (_ *Daemon, err error) {
	if metadataURL == "" {
		return nil, errors.New("an agent needs a metadata URL")
	}
	if config.Binary == "" {
		if config.Binary, err = BuildAgent(ctx, sb.progress); err != nil {
			return nil, err
		}
	}
	if config.Account, err = sb.BindAccount(ctx, config.Account, "Node", nodeName); err != nil {
		return nil, err
	}
	env := Env{"NODE_NAME": nodeName, "INSTANCE_METADATA_URL": metadataURL}
	maps.Copy(env, config.Env)
	config.Env, config.AWSEndpoint, config.InCluster = env, metadataURL, true
	return sb.NewDaemon(ctx, config)
}

// Agent is a Node's agent, and the metadata service that it reads.
type Agent struct {
	*Daemon
	Metadata *fakeaws.Metadata
}

// StartAgent starts an agent for the Node, and waits for its first condition.
// Unless config.Env sets INSTANCE_METADATA_URL, it reads a service of its own.
func (n *Node) StartAgent(config DaemonConfig) *Agent {
	s := n.s
	s.T.Helper()
	if err := CheckInClusterSupport(); err != nil {
		s.T.Skip(err)
	}
	a := &Agent{Metadata: fakeaws.NewMetadata(n.Instance)}
	s.T.Cleanup(a.Metadata.Close)
	config.Account = s.getAgentAccount()
	a.Daemon = s.Must(s.Sandbox.NewAgent(s.T.Context(), config, n.Name, a.Metadata.URL))
	s.killAtCleanup(a.Daemon)
	s.RequireNoError(a.Start())
	s.WaitUntil("the agent has written its condition", func() bool { return n.GetCondition(AgentCondition).Reason != "" })
	return a
}
