package agent

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

const (
	serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount/"
	apiTimeout        = 5 * time.Second
)

var conditionStatuses = map[notice.AgentReason]string{notice.AgentHasNotice: "True", notice.AgentHasNoNotice: "False", notice.AgentMetadataUnavailable: "Unknown"}

// NodeClient writes the condition of one Node, as the pod's service account.
type NodeClient struct {
	// Host is the API server's address and port.
	Host, NodeName string

	reason    notice.AgentReason
	changedAt time.Time
}

type conditionPatch struct {
	Type               string             `json:"type"`
	Status             string             `json:"status"`
	Reason             notice.AgentReason `json:"reason"`
	Message            string             `json:"message,omitempty"`
	LastTransitionTime string             `json:"lastTransitionTime"`
}

// WriteCondition makes one attempt. Writes are rare, so each reads the
// credentials again and uses a new connection.
func (c *NodeClient) WriteCondition(ctx context.Context, condition Condition) error {
	token, tokenErr := os.ReadFile(serviceAccountDir + "token")
	certificates, certificatesErr := os.ReadFile(serviceAccountDir + "ca.crt")
	if err := errors.Join(tokenErr, certificatesErr); err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificates)
	if condition.Reason != c.reason {
		c.reason, c.changedAt = condition.Reason, time.Now()
	}
	change, _ := json.Marshal(conditionPatch{ // The type cannot fail to encode.
		notice.AgentConditionType, conditionStatuses[condition.Reason], condition.Reason, condition.Message, c.changedAt.UTC().Format(time.RFC3339),
	})
	request, err := http.NewRequestWithContext(ctx, http.MethodPatch, "https://"+c.Host+"/api/v1/nodes/"+url.PathEscape(c.NodeName)+"/status",
		bytes.NewReader(fmt.Appendf(nil, `{"status":{"conditions":[%s]}}`, change)))
	if err != nil {
		return err
	}
	request.Header = http.Header{
		"Authorization": {"Bearer " + string(bytes.TrimSpace(token))}, "Content-Type": {"application/strategic-merge-patch+json"}, "User-Agent": {"spotdrain-agent"},
	}
	client := http.Client{Timeout: apiTimeout, Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
	}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close() //nolint:errcheck // The status is all that matters.
	if response.StatusCode == http.StatusOK {
		return nil
	}
	var status struct{ Message string }
	_ = json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&status) // The message only adds to the status.
	return fmt.Errorf("the API server's status is %d: %.512s", response.StatusCode, status.Message)
}
