package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/dustin/go-humanize/english"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/delivery"
	"github.com/spotdrain/spotdrain/pkg/lifecyclehook"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/queue"
)

// awsState is what check reads from AWS while it lists the pods.
type awsState struct {
	account      aws.Config
	path         *delivery.Result
	instances    map[notice.InstanceID]cloud.Instance
	pathErr      error
	instancesErr error
	// hasUnlisted is set if EC2 did not describe some Node's instance.
	hasSpot, hasUnlisted bool
}

func (c *checker) readAWS(ctx context.Context, nodes []*cluster.Node) (state awsState, err error) {
	if state.account, err = c.config.Account.LoadConfig(ctx); err != nil {
		return state, err
	}
	ctx, cancel := context.WithTimeout(ctx, awsTimeout)
	defer cancel()
	ids := make([]notice.InstanceID, len(nodes))
	for i, n := range nodes {
		ids[i] = n.Instance
	}
	instances := cloud.NewInstances(state.account, c.config.Tags, logs.NewNop(), c.metrics)
	state.instances = map[notice.InstanceID]cloud.Instance{}
	for batch := range slices.Chunk(ids, cloud.MaxBatchSize) {
		found, err := instances.Describe(ctx, batch)
		if maps.Copy(state.instances, found); err != nil {
			state.instancesErr = err
			break
		}
	}
	sample := delivery.Sample{Instance: "i-0"}
	for _, id := range ids {
		instance := state.instances[id]
		state.hasUnlisted, state.hasSpot = state.hasUnlisted || !instance.Found, state.hasSpot || instance.Spot
		if sample.Group == "" {
			sample = delivery.Sample{Instance: id, Group: instance.Group}
		}
	}
	state.path, state.pathErr = delivery.Inspect(ctx, state.account, c.config.Account.QueueURL, sample)
	return state, nil
}

// skipAWS marks every step that needs AWS as unverified.
func (c *checker) skipAWS() {
	c.addFinding(Warning, Access, "queue", "No queue was named, so neither it nor the instances' tags were checked.", "Pass --queue-url.")
	c.skipSteps("No queue was named.", "Pass --queue-url.", EventRules, QueuePolicy, QueueKey, Instances, LifecycleHook)
}

func (c *checker) skipSteps(detail, remedy string, topics ...Topic) {
	for _, topic := range topics {
		c.recordStep(topic, newUnverified(detail, remedy))
	}
}

// checkInstances verifies the managed tag, and then the hooks of the instances' groups.
func (c *checker) checkInstances(ctx context.Context, state awsState, nodes []*cluster.Node) {
	if state.instancesErr != nil {
		c.addFinding(Warning, Access, "EC2", "The instances' tags could not be read: "+state.instancesErr.Error(), "Allow ec2:DescribeInstances. Without it, neither the managed tag nor the groups' hooks are checked.")
		c.skipSteps("EC2 could not be read.", "Allow ec2:DescribeInstances.", Instances, LifecycleHook)
		return
	}
	nodesByGroup, verdict := map[string][]*cluster.Node{}, newPass("The tag check is off.")
	if c.config.Ingest.CheckTag {
		verdict = newPass("Every spot instance has the managed tag.")
	}
	for _, n := range nodes {
		instance := state.instances[n.Instance]
		nodesByGroup[instance.Group] = append(nodesByGroup[instance.Group], n)
		switch {
		case !instance.Found && verdict.State == delivery.Passed:
			verdict = newUnverified(fmt.Sprintf("EC2 does not list instance %s of node %s.", n.Instance, n.Name), "Use credentials and a queue of the nodes' account and region.")
		case c.config.Ingest.CheckTag && instance.Spot && !instance.Managed:
			verdict = newFailure("A spot instance lacks the managed tag.", "")
			c.addFinding(Error, Untagged, "node "+n.Name, fmt.Sprintf("Spot instance %s lacks the tag %s, so its notices would be ignored.", n.Instance, c.config.Tags.Managed),
				"Add the tag to its launch template, or set CHECK_TAG_BEFORE_DRAINING=false.")
		}
	}
	c.recordStep(Instances, verdict)
	c.checkHooks(ctx, cloud.NewHooks(state.account, c.metrics), nodesByGroup, state.hasUnlisted)
}

// checkDelivery verifies the rules, and the queue's policy and key. It follows checkInstances.
func (c *checker) checkDelivery(state awsState) {
	if state.pathErr != nil {
		// The daemon's queue may be one that this user has no access to.
		_, absent := errors.AsType[*sqstypes.QueueDoesNotExist](state.pathErr)
		_, err := queue.ExplainError(state.pathErr, c.config.Account.QueueURL, "sqs:GetQueueAttributes")
		severity := Error
		if !absent && !c.options.QueueNamed {
			severity = Warning
		}
		c.addFinding(severity, Access, "queue", err.Error(), "Fix the URL or these credentials. The daemon itself needs only sqs:ReceiveMessage and sqs:DeleteMessage.")
		c.skipSteps("The queue could not be read.", "Allow sqs:GetQueueAttributes.", EventRules, QueuePolicy, QueueKey)
		return
	}
	path := state.path
	if slices.ContainsFunc(c.Hooks, func(h Hook) bool { return h.Kind == notice.TerminateHook && h.Why == lifecyclehook.TargetsQueue }) {
		path.MissingKinds = slices.DeleteFunc(path.MissingKinds, func(kind notice.Kind) bool { return kind == notice.TerminateHook })
	}
	if path.Rules.State == delivery.Failed && !state.hasSpot && !state.hasUnlisted && !slices.Contains(path.MissingKinds, notice.TerminateHook) {
		path.Rules = newPass("No node is a spot instance, and terminate hooks reach the queue.")
	}
	c.addStep(EventRules, path.Rules)
	c.addStep(QueuePolicy, path.Policy)
	c.addStep(QueueKey, path.Key)
	if path.Rules.State == delivery.Passed && len(path.MissingKinds) > 0 {
		var kinds []string
		for _, kind := range path.MissingKinds {
			kinds = append(kinds, string(kind))
		}
		c.addFinding(Warning, EventRules, "queue", "No enabled rule sends "+english.WordSeries(kinds, "or")+" notices to the queue.", "Create the rules with manifests/aws/cloudformation.yaml, unless you left them out on purpose.")
	}
	if path.DelaySeconds != "" && path.DelaySeconds != "0" {
		c.addFinding(Warning, QueueDelay, "queue", "It hides each notice for "+path.DelaySeconds+" of its 120 seconds.", "Set the queue's DelaySeconds to 0.")
	}
}
