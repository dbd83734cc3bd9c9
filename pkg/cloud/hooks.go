package cloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/notice"
)

// ErrHookInactive means that the lifecycle action has been completed already, has
// timed out, or belongs to a group or hook that no longer exists.
var ErrHookInactive = errors.New("no active lifecycle action")

// ErrDescribeHooksDenied means that the credentials lack an optional permission.
var ErrDescribeHooksDenied = errors.New("missing permission; allow autoscaling:DescribeLifecycleHooks")

// maxGlobalTimeout is the longest that Auto Scaling holds an instance.
const maxGlobalTimeout = 48 * time.Hour

// HookDefinition is a lifecycle hook as its group defines it.
type HookDefinition struct {
	Name string
	// Kind is notice.TerminateHook or notice.LaunchHook.
	Kind notice.Kind
	// Target is the ARN of the queue or topic that the hook notifies, if any.
	Target string
	// A heartbeat restarts Timeout, but not GlobalTimeout.
	Timeout, GlobalTimeout time.Duration
}

// Hook names one lifecycle action.
type Hook struct {
	Instance    notice.InstanceID
	Group, Name string
}

// Hooks acts on Auto Scaling lifecycle actions.
type Hooks struct {
	describe  operation[autoscaling.DescribeLifecycleHooksInput, autoscaling.DescribeLifecycleHooksOutput, autoscaling.Options]
	complete  operation[autoscaling.CompleteLifecycleActionInput, autoscaling.CompleteLifecycleActionOutput, autoscaling.Options]
	heartbeat operation[autoscaling.RecordLifecycleActionHeartbeatInput, autoscaling.RecordLifecycleActionHeartbeatOutput, autoscaling.Options]
	metrics   *metrics.Metrics
}

func NewHooks(config aws.Config, m *metrics.Metrics) *Hooks {
	metrics.InitSeries(m.AWSErrors, "DescribeLifecycleHooks", "CompleteLifecycleAction", "RecordLifecycleActionHeartbeat")
	api := autoscaling.NewFromConfig(config)
	return &Hooks{api.DescribeLifecycleHooks, api.CompleteLifecycleAction, api.RecordLifecycleActionHeartbeat, m}
}

// DescribeHooks returns a group's hooks. A group that does not exist has none.
func (c *Hooks) DescribeHooks(ctx context.Context, group string) (hooks []HookDefinition, _ error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	out, err := c.describe(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &group})
	switch code := GetErrorCode(err); {
	case code == "ValidationError":
		return nil, nil
	case code == "AccessDenied" && !IsCredentialError(err):
		return nil, fmt.Errorf("%w: %w", ErrDescribeHooksDenied, err)
	case err != nil:
		c.metrics.AWSErrors.WithLabelValues("DescribeLifecycleHooks").Inc()
		return nil, err
	}
	for _, h := range out.LifecycleHooks {
		hook := HookDefinition{
			Name: aws.ToString(h.LifecycleHookName), Kind: notice.TerminateHook, Target: aws.ToString(h.NotificationTargetARN),
			Timeout:       time.Duration(aws.ToInt32(h.HeartbeatTimeout)) * time.Second,
			GlobalTimeout: cmp.Or(time.Duration(aws.ToInt32(h.GlobalTimeout))*time.Second, maxGlobalTimeout),
		}
		if aws.ToString(h.LifecycleTransition) == "autoscaling:EC2_INSTANCE_LAUNCHING" {
			hook.Kind = notice.LaunchHook
		}
		hooks = append(hooks, hook)
	}
	return hooks, nil
}

// Complete completes the lifecycle action with the result CONTINUE.
func (c *Hooks) Complete(ctx context.Context, h Hook) error {
	return c.sendRequest(ctx, "CompleteLifecycleAction", c.complete, &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: &h.Group, LifecycleHookName: &h.Name, InstanceId: new(string(h.Instance)),
		LifecycleActionResult: new("CONTINUE"),
	})
}

// SendHeartbeat restarts the hook's timeout.
func (c *Hooks) SendHeartbeat(ctx context.Context, h Hook) error {
	return c.sendRequest(ctx, "RecordLifecycleActionHeartbeat", c.heartbeat, &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: &h.Group, LifecycleHookName: &h.Name, InstanceId: new(string(h.Instance)),
	})
}

func (c *Hooks) sendRequest[In, Out any](ctx context.Context, name string, send operation[In, Out, autoscaling.Options], input *In) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := send(ctx, input)
	switch code := GetErrorCode(err); {
	case err == nil:
		return nil
	case code == "ValidationError":
		return fmt.Errorf("%w: %w", ErrHookInactive, err)
	case code == "AccessDenied":
		err = fmt.Errorf("missing permission; allow autoscaling:%s: %w", name, err)
	}
	c.metrics.AWSErrors.WithLabelValues(name).Inc()
	return err
}
