package fakeaws_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"

	"github.com/spotdrain/spotdrain/test/fakeaws"
)

func startServer(t *testing.T) (*fakeaws.Server, aws.Config) {
	t.Parallel()
	server := fakeaws.Start()
	t.Cleanup(server.Close)
	return server, aws.Config{
		Region:           fakeaws.Region,
		BaseEndpoint:     &server.URL,
		Credentials:      credentials.NewStaticCredentialsProvider("key", "secret", ""),
		RetryMaxAttempts: 1,
	}
}

func requireErrorCode(t *testing.T, err error, code string) {
	t.Helper()
	apiErr, ok := errors.AsType[smithy.APIError](err)
	if code == "" && err != nil || code != "" && (!ok || apiErr.ErrorCode() != code) {
		t.Fatalf("got error %v, expected code %q", err, code)
	}
}

// receiveMessages checks the bodies of one receive, which hides them for a second.
func receiveMessages(t *testing.T, client *sqs.Client, q *fakeaws.Queue, limit, waitSeconds int32, expected ...string) []sqstypes.Message {
	t.Helper()
	out, err := client.ReceiveMessage(t.Context(), &sqs.ReceiveMessageInput{
		QueueUrl: &q.URL, MaxNumberOfMessages: limit, WaitTimeSeconds: waitSeconds, VisibilityTimeout: 1,
		MessageSystemAttributeNames: []sqstypes.MessageSystemAttributeName{"ApproximateReceiveCount"},
	})
	requireErrorCode(t, err, "")
	var actual []string
	for _, m := range out.Messages {
		actual = append(actual, *m.Body)
	}
	if !slices.Equal(actual, expected) {
		t.Fatalf("received %q, expected %q", actual, expected)
	}
	return out.Messages
}

func deleteMessages(t *testing.T, client *sqs.Client, q *fakeaws.Queue, messages []sqstypes.Message) (failed int) {
	t.Helper()
	in := &sqs.DeleteMessageBatchInput{QueueUrl: &q.URL}
	for _, m := range messages {
		in.Entries = append(in.Entries, sqstypes.DeleteMessageBatchRequestEntry{Id: m.MessageId, ReceiptHandle: m.ReceiptHandle})
	}
	out, err := client.DeleteMessageBatch(t.Context(), in)
	requireErrorCode(t, err, "")
	return len(out.Failed)
}

func TestOnlyTheLatestHandleDeletesARedeliveredMessage(t *testing.T) {
	server, config := startServer(t)
	client, q := sqs.NewFromConfig(config), server.CreateQueue("notices")
	_, err := client.SendMessageBatch(t.Context(), &sqs.SendMessageBatchInput{
		QueueUrl: &q.URL, Entries: []sqstypes.SendMessageBatchRequestEntry{{Id: new("1"), MessageBody: new("a")}},
	})
	requireErrorCode(t, err, "")

	first := receiveMessages(t, client, q, 10, 0, "a")
	receiveMessages(t, client, q, 10, 0)
	second := receiveMessages(t, client, q, 10, 20, "a")
	if actual := second[0].Attributes; len(actual) != 1 || actual["ApproximateReceiveCount"] != "2" {
		t.Errorf("attributes: %v", actual)
	}
	if deleteMessages(t, client, q, first); q.Len() != 1 {
		t.Error("the old handle deleted the message")
	}
	if deleteMessages(t, client, q, second); q.Len() != 0 {
		t.Error("the new handle did not delete the message")
	}
}

func TestAMessageInFlightBlocksItsFIFOGroup(t *testing.T) {
	server, config := startServer(t)
	client, q := sqs.NewFromConfig(config), server.CreateQueue("notices.fifo")
	q.SendToGroup("a", "a1", "a2", "a3")
	q.SendToGroup("b", "b1")

	first := receiveMessages(t, client, q, 2, 0, "a1", "a2")
	receiveMessages(t, client, q, 10, 0, "b1")
	deleteMessages(t, client, q, first)
	receiveMessages(t, client, q, 10, 0, "a3")
}

func TestQueueFaults(t *testing.T) {
	server, config := startServer(t)
	client, q := sqs.NewFromConfig(config), server.CreateQueue("notices")
	q.SetFaults(fakeaws.QueueFaults{Duplicate: true, FailDeletes: 1})
	q.Send("a")
	messages := receiveMessages(t, client, q, 10, 0, "a", "a")
	if failed := deleteMessages(t, client, q, messages[:1]) + deleteMessages(t, client, q, messages[1:]); failed != 1 || q.Len() != 1 {
		t.Errorf("%d deletes failed and %d messages are left, expected 1 and 1", failed, q.Len())
	}

	_, err := client.ReceiveMessage(t.Context(), &sqs.ReceiveMessageInput{QueueUrl: new(q.URL + "-missing")})
	if _, ok := errors.AsType[*sqstypes.QueueDoesNotExist](err); !ok {
		t.Errorf("got %v, expected QueueDoesNotExist", err)
	}
}

func TestDescribeInstancesFiltersAndPages(t *testing.T) {
	server, config := startServer(t)
	client := ec2.NewFromConfig(config)
	ids := []string{"i-0unknown"}
	for range 199 {
		instance := fakeaws.NewInstance()
		server.PutInstance(instance)
		ids = append(ids, instance.ID)
	}
	filter := func(ids ...string) *ec2.DescribeInstancesInput {
		return &ec2.DescribeInstancesInput{Filters: []ec2types.Filter{{Name: new("instance-id"), Values: ids}}}
	}

	var actual []string
	for pages := ec2.NewDescribeInstancesPaginator(client, filter(ids...)); pages.HasMorePages(); {
		page, err := pages.NextPage(t.Context())
		requireErrorCode(t, err, "")
		for _, reservation := range page.Reservations {
			in := reservation.Instances[0]
			if in.State.Name != "running" || *in.Tags[0].Key != fakeaws.ManagedTag || *in.PrivateDnsName == "" || in.LaunchTime.IsZero() {
				t.Fatalf("instance: %+v", in)
			}
			actual = append(actual, *in.InstanceId)
		}
	}
	if calls := len(server.GetCalls(fakeaws.DescribeInstances)); !slices.Equal(actual, ids[1:]) || calls != 2 {
		t.Errorf("got %d instances in %d calls, expected 199 in 2", len(actual), calls)
	}

	_, err := client.DescribeInstances(t.Context(), filter(append(ids, "i-0more")...))
	requireErrorCode(t, err, "FilterLimitExceeded")
	_, err = client.DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{InstanceIds: ids})
	requireErrorCode(t, err, "InvalidInstanceID.NotFound")
}

func TestAHookEndsOnceByCompletionOrTimeout(t *testing.T) {
	server, config := startServer(t)
	client := autoscaling.NewFromConfig(config)
	complete := func(h fakeaws.Hook) error {
		_, err := client.CompleteLifecycleAction(t.Context(), &autoscaling.CompleteLifecycleActionInput{
			AutoScalingGroupName: &h.Group, LifecycleHookName: &h.Name, InstanceId: &h.InstanceID, LifecycleActionResult: new("CONTINUE"),
		})
		return err
	}
	hook := server.StartHook(fakeaws.Hook{InstanceID: "i-01"})
	expired := server.StartHook(fakeaws.Hook{InstanceID: "i-02", HeartbeatTimeout: time.Nanosecond})

	_, err := client.RecordLifecycleActionHeartbeat(t.Context(), &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: &hook.Group, LifecycleHookName: &hook.Name, LifecycleActionToken: &hook.Token,
	})
	requireErrorCode(t, err, "")
	requireErrorCode(t, complete(hook), "")
	if status := server.GetHookStatus(hook); status.Result != "CONTINUE" || status.HeartbeatCount != 1 || !server.GetHookStatus(expired).TimedOut {
		t.Errorf("completed: %+v, expired: %+v", status, server.GetHookStatus(expired))
	}
	for _, h := range []fakeaws.Hook{hook, expired} {
		if err := complete(h); err == nil || !strings.Contains(err.Error(), "No active Lifecycle Action found") {
			t.Errorf("completing %s after its end: %v", h.InstanceID, err)
		}
	}
}

func TestFaultsAndPermissions(t *testing.T) {
	server, config := startServer(t)
	describe := func(ctx context.Context) error {
		_, err := ec2.NewFromConfig(config).DescribeInstances(ctx, nil)
		return err
	}
	server.InjectFault(fakeaws.Fault{Action: fakeaws.DescribeInstances, Times: 1, Error: fakeaws.ErrEC2Throttled})
	requireErrorCode(t, describe(t.Context()), "RequestLimitExceeded")
	requireErrorCode(t, describe(t.Context()), "")

	remove := server.InjectFault(fakeaws.Fault{Delay: fakeaws.Forever})
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := describe(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, expected a timeout", err)
	}
	remove()

	server.AllowOnly(fakeaws.ReceiveMessage)
	requireErrorCode(t, describe(t.Context()), "UnauthorizedOperation")
	role, err := sts.NewFromConfig(config).AssumeRoleWithWebIdentity(t.Context(), &sts.AssumeRoleWithWebIdentityInput{
		RoleArn: new("arn:aws:iam::123456789012:role/test"), RoleSessionName: new("test"), WebIdentityToken: new("token"),
	})
	requireErrorCode(t, err, "")
	if *role.Credentials.AccessKeyId != fakeaws.AssumedAccessKey {
		t.Errorf("credentials: %+v", role.Credentials)
	}
}
