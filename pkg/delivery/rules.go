package delivery

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
	"golang.org/x/sync/errgroup"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

const (
	ruleActions = "events:ListRuleNamesByTarget, events:DescribeRule, events:ListTargetsByRule and events:TestEventPattern"
	// maxConcurrentRules keeps within EventBridge's default quota of 50 calls a second.
	maxConcurrentRules = 5
)

// sampleEvents has an event of each kind that a cluster needs. INSTANCE and GROUP stand for the fields of a Sample.
var sampleEvents = []struct {
	kind                       notice.Kind
	source, detailType, detail string
}{
	{notice.Spot, "aws.ec2", "EC2 Spot Instance Interruption Warning", `{"instance-id":"INSTANCE","instance-action":"terminate"}`},
	{notice.Rebalance, "aws.ec2", "EC2 Instance Rebalance Recommendation", `{"instance-id":"INSTANCE"}`},
	{notice.Stop, "aws.ec2", "EC2 Instance State-change Notification", `{"instance-id":"INSTANCE","state":"shutting-down"}`},
	{notice.TerminateHook, "aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", `{"EC2InstanceId":"INSTANCE","AutoScalingGroupName":"GROUP","LifecycleTransition":"autoscaling:EC2_INSTANCE_TERMINATING"}`},
	{notice.Maintenance, "aws.health", "AWS Health Event", `{"service":"EC2","eventTypeCategory":"scheduledChange","affectedEntities":[{"entityValue":"INSTANCE"}]}`},
}

// rule is an EventBridge rule that targets the queue.
type rule struct {
	name, arn string
	// defect says why the rule forwards nothing usable, and otherwise kinds is what it forwards.
	defect string
	kinds  []notice.Kind
	// hasRole is set if it sends under a role of its own, and not as EventBridge.
	hasRole bool
}

// listRules returns the rules on the default bus that target the queue, by name.
func listRules(ctx context.Context, config aws.Config, queueARN string, subject Sample) ([]rule, error) {
	client := eventbridge.NewFromConfig(config)
	var names []string
	for input := (&eventbridge.ListRuleNamesByTargetInput{TargetArn: &queueARN}); ; {
		page, err := client.ListRuleNamesByTarget(ctx, input)
		if err != nil {
			return nil, err
		}
		if names, input.NextToken = append(names, page.RuleNames...), page.NextToken; page.NextToken == nil {
			break
		}
	}
	slices.Sort(names)
	rules := make([]rule, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentRules)
	for i, name := range names {
		group.Go(func() (err error) {
			rules[i], err = readRule(ctx, client, name, queueARN, subject)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return rules, nil
}

func readRule(ctx context.Context, client *eventbridge.Client, name, queueARN string, subject Sample) (rule, error) {
	described, err := client.DescribeRule(ctx, &eventbridge.DescribeRuleInput{Name: &name})
	if err != nil {
		return rule{}, err
	}
	r := rule{name: name, arn: aws.ToString(described.Arn)}
	if described.State == types.RuleStateDisabled {
		r.defect = "is disabled"
		return r, nil
	}
	targets, err := client.ListTargetsByRule(ctx, &eventbridge.ListTargetsByRuleInput{Rule: &name})
	if err != nil {
		return rule{}, err
	}
	for _, target := range targets.Targets {
		if aws.ToString(target.Arn) != queueARN {
			continue
		}
		if r.hasRole = target.RoleArn != nil; target.Input != nil || target.InputPath != nil || target.InputTransformer != nil {
			r.defect = "changes the event before it sends it"
		}
	}
	if r.defect != "" || described.EventPattern == nil {
		return r, nil
	}
	source, _ := arn.Parse(r.arn)
	replacer := strings.NewReplacer(`INSTANCE"`, string(subject.Instance)+`"`, `"GROUP"`, strconv.Quote(subject.Group))
	for _, sample := range sampleEvents {
		event := replacer.Replace(fmt.Sprintf(
			`{"version":"0","id":"00000000-0000-0000-0000-000000000000","source":%q,"detail-type":%q,"account":%q,"region":%q,"time":"2027-01-01T00:00:00Z","resources":["arn:%s:ec2:%[4]s:%[3]s:instance/INSTANCE"],"detail":%[6]s}`,
			sample.source, sample.detailType, source.AccountID, source.Region, source.Partition, sample.detail))
		tested, err := client.TestEventPattern(ctx, &eventbridge.TestEventPatternInput{EventPattern: described.EventPattern, Event: &event})
		if err != nil {
			return rule{}, err
		}
		if tested.Result {
			r.kinds = append(r.kinds, sample.kind)
		}
	}
	return r, nil
}

// verifyRules fails unless a rule forwards spot interruptions. lacksDeduplication
// says that the queue is FIFO, and needs an ID that EventBridge does not send.
func verifyRules(rules []rule, lacksDeduplication bool) (_ Verdict, missing []notice.Kind) {
	var defects []string
	var forwarded []notice.Kind
	for _, r := range rules {
		if forwarded = append(forwarded, r.kinds...); r.defect != "" {
			defects = append(defects, " Rule "+r.name+" "+r.defect+".")
		}
	}
	for _, sample := range sampleEvents {
		if !slices.Contains(forwarded, sample.kind) || lacksDeduplication {
			missing = append(missing, sample.kind)
		}
	}
	switch {
	case lacksDeduplication:
		return Verdict{Failed, "The FIFO queue has no content-based deduplication, so it refuses EventBridge's messages.", "Set the queue's ContentBasedDeduplication."}, missing
	case slices.Contains(missing, notice.Spot):
		return Verdict{Failed, "No enabled EventBridge rule sends spot interruption warnings to the queue." + strings.Join(defects, ""),
			"Enable the rules, or create them with manifests/aws/cloudformation.yaml."}, missing
	default:
		return Verdict{State: Passed, Detail: "An enabled rule forwards spot interruptions." + strings.Join(defects, "")}, missing
	}
}
