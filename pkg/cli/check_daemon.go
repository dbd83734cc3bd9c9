package cli

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/spotdrain/spotdrain/pkg/cluster"
)

// checkLeader verifies that a replica leads, and that it receives from the queue.
func (c *checker) checkLeader(ctx context.Context) {
	lease, status := c.options.Installation.Lease, c.options.Installation.Status
	holder, err := c.options.Installation.getLeader(ctx)
	switch {
	case err != nil:
		c.addStep(Leader, newUnverified(fmt.Sprintf("Lease %s could not be read: %v", lease, err), "Name it with --lease-namespace and --lease-name, and allow get on it."))
	case apierrors.IsNotFound(c.options.Installation.readErr):
		c.addStep(Leader, newFailure(fmt.Sprintf("There is no Lease %s, so no daemon is known to run.", lease),
			"Install spotdrain, or name its Lease with --lease-namespace and --lease-name. A daemon that may not write Leases cannot be verified."))
	case holder == "":
		c.addStep(Leader, newFailure(fmt.Sprintf("No replica is renewing Lease %s, so no pod would be moved.", lease), "Start spotdrain, or read its log for why it has stopped."))
	case c.config.Termination.CordonOnly:
		c.addStep(Leader, newFailure(holder+" leads, but with CORDON_ONLY it moves no pod.", "Unset CORDON_ONLY, unless something else drains the nodes."))
	default:
		c.addStep(Leader, newPass(fmt.Sprintf("%s holds Lease %s.", holder, lease)))
	}
	if holder != "" && status != nil && status.EventsDisabled {
		c.addFinding(Warning, Events, "cluster", "The daemon writes no Events, so status has no history, and workloads get no report.",
			"Set EMIT_KUBERNETES_EVENTS=true, which is emitKubernetesEvents in a Helm chart, and allow create on events.")
	}
	if c.config.Sources.Queue {
		c.checkReceiving(holder, status)
	}
}

func (c *checker) checkReceiving(holder string, status *cluster.DaemonStatus) {
	switch {
	case holder == "" || status == nil:
		c.addStep(Receiving, newUnverified("No leader reports whether it can read the queue.", "Run a current release of the daemon."))
	case !c.options.Installation.ReadsQueue(c.config.Account.QueueURL):
		c.addStep(Receiving, newFailure("The leader reads another queue: "+c.options.Installation.getQueueURL(), "Correct the daemon's QUEUE_URL, or that of this check."))
	case status.QueueError != "":
		c.addStep(Receiving, newFailure("The leader cannot receive from its queue: "+status.QueueError, "Correct the daemon's AWS role, or its network's access to SQS."))
	case !status.QueueResponded:
		c.addStep(Receiving, newUnverified("The leader's first poll of the queue has not returned.", "Run check again."))
	default:
		c.addStep(Receiving, newPass("The leader's last poll of the queue succeeded."))
	}
	c.addStep(AWSRole, newUnverified("Only sqs:ReceiveMessage can be seen to work.", "Compare the daemon's role with manifests/aws/iam-policy.json."))
}

// checkPermissions asks the API server what the daemon may do now. If its identity
// is unknown or --as is set, it asks about the caller.
func (c *checker) checkPermissions(ctx context.Context) error {
	var user *cluster.User
	identity := "This identity"
	if status := c.options.Installation.Status; status != nil && c.config.Cluster.Impersonate == "" {
		user, identity = &status.User, "The daemon"
	}
	missing, err := c.client.ListMissingPermissions(ctx, c.options.Installation.Lease, user)
	if user != nil && apierrors.IsForbidden(err) {
		c.recordStep(Permissions, newUnverified("You may not review the permissions of "+user.Name+".", "Allow create on subjectaccessreviews.authorization.k8s.io."))
		return nil
	} else if err != nil {
		return err
	}
	verdict := newPass(identity + " has every required permission.")
	for _, p := range missing {
		severity, effect := Warning, p.EffectIfMissing
		if effect == "" {
			severity, effect = Error, "it would not start"
			verdict = newFailure(identity+" lacks a required permission.", "")
		}
		c.addFinding(severity, Access, p.String(), identity+" lacks the permission, so as the daemon: "+effect+".",
			"Apply manifests/base/rbac.yaml. To check another identity, pass --as.")
	}
	if user == nil && c.config.Cluster.Impersonate == "" {
		verdict = newUnverified("Your permissions were checked, not the daemon's.", "Pass --as with the daemon's service account.")
	}
	c.recordStep(Permissions, verdict)
	return nil
}
