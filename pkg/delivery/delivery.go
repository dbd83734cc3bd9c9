// Package delivery verifies that AWS can deliver notices to a queue: that
// EventBridge rules target it, and that its policy and key admit them. It only reads.
package delivery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	kmstypes "github.com/aws/aws-sdk-go-v2/service/kms/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

const (
	eventBridgeService = "events.amazonaws.com"
	snsService         = "sns.amazonaws.com"
)

// State is the result of one verification.
type State string

// Unverified means that something needed to decide could not be read.
const (
	Passed     State = "passed"
	Failed     State = "failed"
	Unverified State = "unverified"
)

// Verdict is a State and its reason. Remedy is empty if it is Passed.
type Verdict struct {
	State          State
	Detail, Remedy string
}

func newUnreadVerdict(subject, actions string, err error) Verdict {
	return Verdict{Unverified, subject + " could not be read: " + err.Error(), "Allow " + actions + "."}
}

// Result is the state of the rules, the policy and the key on the path to a queue.
type Result struct {
	Rules, Policy, Key Verdict
	// MissingKinds are the kinds of notice that no rule forwards. It is set only if Rules is not Unverified.
	MissingKinds []notice.Kind
	// DelaySeconds is how long the queue hides each new message.
	DelaySeconds string
}

// Sample is one of the cluster's instances and its Auto Scaling group, which the sample events name.
type Sample struct {
	Instance notice.InstanceID
	Group    string
}

// Inspect examines the path to the queue at url. It returns an error if the queue cannot be read.
func Inspect(ctx context.Context, config aws.Config, url string, subject Sample) (*Result, error) {
	output, err := sqs.NewFromConfig(config).GetQueueAttributes(ctx, &sqs.GetQueueAttributesInput{QueueUrl: &url, AttributeNames: []sqstypes.QueueAttributeName{sqstypes.QueueAttributeNameAll}})
	if err != nil {
		return nil, err
	}
	attributes := output.Attributes
	queueARN, result := attributes["QueueArn"], &Result{DelaySeconds: attributes["DelaySeconds"]}
	queuePolicy, policyErr := parsePolicy(attributes["Policy"])
	rules, err := listRules(ctx, config, queueARN, subject)
	if err != nil {
		result.Rules = newUnreadVerdict("The EventBridge rules", ruleActions, err)
	} else {
		result.Rules, result.MissingKinds = verifyRules(rules, attributes["FifoQueue"] == "true" && attributes["ContentBasedDeduplication"] != "true")
	}
	if sender := findOtherSender(queuePolicy, queueARN); result.Rules.State == Failed && len(rules) == 0 && sender != "" {
		result.MissingKinds, result.Rules = nil, Verdict{Unverified, "No rule on the default bus targets the queue, but its policy admits " + sender + ".", "Check the rules that feed that sender."}
	}
	if result.Policy = verifyQueuePolicy(queuePolicy, queueARN, rules); policyErr != nil {
		result.Policy = Verdict{Unverified, "The queue's policy cannot be parsed: " + policyErr.Error(), "Check that it lets " + eventBridgeService + " send."}
	}
	result.Key = verifyKey(ctx, config, attributes["KmsMasterKeyId"], rules)
	return result, nil
}

func getAccountID(resourceARN string) string {
	parsed, _ := arn.Parse(resourceARN)
	return parsed.AccountID
}

// findOtherSender returns a source that the policy admits and whose rules listRules cannot see, or "".
func findOtherSender(p policy, queueARN string) string {
	for _, source := range p.listSourceARNs() {
		parsed, _ := arn.Parse(source)
		if parsed.Service == "sns" || parsed.Service == "events" && (strings.Count(parsed.Resource, "/") > 1 || parsed.AccountID != getAccountID(queueARN)) {
			return source
		}
	}
	if slices.ContainsFunc(p.Statement, func(s statement) bool { return slices.Contains(s.Principal.Service, snsService) }) {
		return "SNS"
	}
	return ""
}

// evaluateForRules returns the worst result of a request over the rules that
// forward a notice, and that rule. Without any, the request may come from any rule.
func evaluateForRules(p policy, r request, rules []rule) (worst match, ruleName string) {
	rules = slices.DeleteFunc(slices.Clone(rules), func(r rule) bool { return len(r.kinds) == 0 })
	if len(rules) == 0 {
		return p.evaluate(r), "EventBridge"
	}
	worst = fullMatch
	for _, rule := range rules {
		r.sourceARN = rule.arn
		result := p.evaluate(r)
		if rule.hasRole {
			result = max(result, maybeMatch) // The role's own policy may allow it.
		}
		if result < worst {
			worst, ruleName = result, "rule "+rule.name
		}
	}
	return worst, ruleName
}

func verifyQueuePolicy(p policy, queueARN string, rules []rule) Verdict {
	remedy := "Allow sqs:SendMessage to " + eventBridgeService + " in the queue's policy, with each rule as aws:SourceArn."
	switch result, sender := evaluateForRules(p, request{service: eventBridgeService, action: "sqs:SendMessage", resource: queueARN}, rules); {
	case result == fullMatch:
		return Verdict{State: Passed, Detail: "It lets EventBridge send."}
	case result == maybeMatch:
		return Verdict{Unverified, "Whether " + sender + " may send depends on a role or a condition that was not evaluated.", "Check the rule's FailedInvocations metric."}
	case len(rules) == 0 && findOtherSender(p, queueARN) != "":
		return Verdict{Unverified, "It admits " + findOtherSender(p, queueARN) + ", and not EventBridge.", "Check the rules that feed that sender."}
	default:
		return Verdict{Failed, "The queue's policy does not let " + sender + " send to it.", remedy}
	}
}

func verifyKey(ctx context.Context, config aws.Config, keyID string, rules []rule) Verdict {
	const remedy = "Use SQS's own encryption, or a key of yours whose policy allows kms:GenerateDataKey and kms:Decrypt to " + eventBridgeService + "."
	switch keyID {
	case "":
		return Verdict{State: Passed, Detail: "The queue uses no KMS key."}
	case "alias/aws/sqs":
		return Verdict{Failed, "The queue is encrypted with alias/aws/sqs, which EventBridge cannot use.", remedy}
	}
	client := kms.NewFromConfig(config)
	described, err := client.DescribeKey(ctx, &kms.DescribeKeyInput{KeyId: &keyID})
	if _, notFound := errors.AsType[*kmstypes.NotFoundException](err); notFound {
		return Verdict{Failed, "The queue's key " + keyID + " does not exist.", remedy}
	} else if err != nil {
		return newUnreadVerdict("The queue's key", "kms:DescribeKey and kms:GetKeyPolicy", err)
	}
	key := described.KeyMetadata
	if key.KeyState != kmstypes.KeyStateEnabled {
		return Verdict{Failed, fmt.Sprintf("The queue's key %s is %s.", keyID, key.KeyState), "Enable the key."}
	}
	var keyPolicy policy
	output, err := client.GetKeyPolicy(ctx, &kms.GetKeyPolicyInput{KeyId: key.Arn, PolicyName: new("default")})
	if err == nil {
		keyPolicy, err = parsePolicy(aws.ToString(output.Policy))
	}
	if err != nil {
		return newUnreadVerdict("The policy of the queue's key", "kms:GetKeyPolicy", err)
	}
	verdict := Verdict{State: Passed, Detail: "Its policy lets EventBridge use it."}
	for _, action := range []string{"kms:GenerateDataKey", "kms:Decrypt"} {
		switch result, sender := evaluateForRules(keyPolicy, request{service: eventBridgeService, action: action, resource: aws.ToString(key.Arn)}, rules); {
		case result == noMatch && len(rules) > 0:
			return Verdict{Failed, fmt.Sprintf("The policy of the queue's key %s does not allow %s to %s.", keyID, action, sender), remedy}
		case result != fullMatch:
			verdict = Verdict{Unverified, "Whether the queue's senders may use key " + keyID + " was not evaluated.", "Check the rule's FailedInvocations metric."}
		}
	}
	return verdict
}
