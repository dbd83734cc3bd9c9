package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/cert"
)

const serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount/"

// ErrNoToken means that the service account's files are missing or empty. In a
// hosted control plane a sidecar writes them after spotdrain has started.
var ErrNoToken = errors.New("the service account's files are not ready")

// Target says how to reach the cluster.
type Target struct {
	Kubeconfig, Context string
	// Host and Port are the in-cluster address, used unless a kubeconfig is named.
	Host, Port string
	// Impersonate is a user to impersonate.
	Impersonate string
}

// LoadConfig returns the connection settings, and spotdrain's namespace: the
// service account's or the context's, else kube-system.
func (t Target) LoadConfig() (*rest.Config, string, error) {
	load := t.loadInCluster
	if t.Host == "" || t.Kubeconfig != "" || t.Context != "" || os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "" {
		load = t.loadKubeconfig
	}
	config, namespace, err := load()
	if err == nil && t.Impersonate != "" {
		config.Impersonate.UserName = t.Impersonate
	}
	return config, namespace, err
}

func (t Target) loadInCluster() (*rest.Config, string, error) {
	tokens := transport.NewCachedFileTokenSource(serviceAccountDir + "token")
	if _, err := tokens.Token(); err != nil {
		return nil, "", fmt.Errorf("%w: %w", ErrNoToken, err)
	}
	if _, err := cert.NewPool(serviceAccountDir + "ca.crt"); err != nil {
		return nil, "", fmt.Errorf("%w: %w", ErrNoToken, err)
	}
	namespace, _ := os.ReadFile(serviceAccountDir + "namespace") // HyperShift writes none.
	return &rest.Config{
		Host:   "https://" + net.JoinHostPort(t.Host, cmp.Or(t.Port, "443")),
		CAFile: serviceAccountDir + "ca.crt",
		// Unlike BearerTokenFile, this reads the token again as soon as it is refused.
		WrapTransport: transport.ResettableTokenSourceWrapTransport(tokens),
	}, cmp.Or(strings.TrimSpace(string(namespace)), metav1.NamespaceSystem), nil
}

func (t Target) loadKubeconfig() (*rest.Config, string, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = t.Kubeconfig
	file, err := rules.Load()
	if err != nil {
		return nil, "", fmt.Errorf("reading the kubeconfig: %w", err)
	}
	name := cmp.Or(t.Context, file.CurrentContext)
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, name, &clientcmd.ConfigOverrides{}, rules).ClientConfig()
	if clientcmd.IsEmptyConfig(err) || err == nil && file.Contexts[name] == nil {
		return nil, "", errors.New("no cluster is configured: run in a pod, or set KUBECONFIG or --kubeconfig")
	} else if err != nil {
		return nil, "", fmt.Errorf("reading the kubeconfig: %w", err)
	}
	return config, cmp.Or(file.Contexts[name].Namespace, metav1.NamespaceSystem), nil
}
