package load

import (
	"context"
	"fmt"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

const (
	flowSchema      = "load-handler"
	agentFlowSchema = "load-agent"
)

// createFlowSchema makes the API server's per-schema metrics count the account's
// requests, at no extra cost. The schema is a copy of the one that the account
// would otherwise match, so its priority is unchanged.
func (t *trial) createFlowSchema(ctx context.Context, name string, account *sandbox.Account) error {
	schemas := t.sb.Client.FlowcontrolV1().FlowSchemas()
	defaultSchema, err := schemas.Get(ctx, "service-accounts", metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read the service accounts' flow schema: %w", err)
	}
	schema := &flowcontrolv1.FlowSchema{Name: name, Spec: defaultSchema.Spec}
	schema.Spec.MatchingPrecedence--
	schema.Spec.Rules[0].Subjects = []flowcontrolv1.Subject{{Kind: flowcontrolv1.SubjectKindUser, User: &flowcontrolv1.UserSubject{Name: account.GetUsername()}}}
	if _, err := schemas.Create(ctx, schema, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("create a flow schema: %w", err)
	}
	return waitUntil(ctx, "the flow schema to take effect", func(ctx context.Context) (bool, error) {
		schema, err := schemas.Get(ctx, name, metav1.GetOptions{})
		return err == nil && len(schema.Status.Conditions) > 0, err
	})
}

// countRequests returns how many requests a flow schema's account has made, served or not.
func (t *trial) countRequests(ctx context.Context, schemaName string) (int, error) {
	text, err := t.sb.Client.CoreV1().RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
	if err != nil {
		return 0, fmt.Errorf("scrape the API server: %w", err)
	}
	metrics, err := sandbox.ParseMetrics(text)
	label := "flow_schema=" + schemaName
	return int(metrics.Sum("apiserver_flowcontrol_dispatched_requests_total", label) +
		metrics.Sum("apiserver_flowcontrol_rejected_requests_total", label)), err
}

// countFinalRequests waits up to 15 s for the handler to become idle, so that
// the count includes the reports written after a drain. In full it does not
// wait, because a peer keeps retrying on the deleted nodes.
func (t *trial) countFinalRequests(ctx context.Context) (int, error) {
	const leaseRenewalRequests = 2 // at most
	count, err := t.countRequests(ctx, flowSchema)
	if err != nil || t.daemon == nil || t.opts.Workload == Full || len(t.interrupted) == 0 || !t.getProgress().isFinished() {
		return count, err
	}
	for range 15 {
		previous := count
		if err := sleep(ctx, time.Second); err != nil {
			return 0, err
		}
		if count, err = t.countRequests(ctx, flowSchema); err != nil || count-previous <= leaseRenewalRequests {
			break
		}
	}
	return count, err
}
