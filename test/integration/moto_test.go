package integration

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestSQSAndEC2CallsWorkAgainstMoto(t *testing.T) {
	t.Parallel()
	s, ctx := sandbox.NewScope(t), t.Context()
	endpoint := sandbox.StartMoto(t)
	account := aws.Config{Region: fakeaws.Region, BaseEndpoint: &endpoint, Credentials: credentials.NewStaticCredentialsProvider("test", "test", "")}
	queues, instances := sqs.NewFromConfig(account), ec2.NewFromConfig(account)
	queue := s.Must(queues.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: new("notices")}))
	sendMessage := func(body string) {
		s.Must(queues.SendMessage(ctx, &sqs.SendMessageInput{QueueUrl: queue.QueueUrl, MessageBody: &body}))
	}
	launchSpotNode := func(tag string) *sandbox.Node {
		out := s.Must(instances.RunInstances(ctx, &ec2.RunInstancesInput{
			ImageId: new("ami-12345678"), MinCount: new(int32(1)), MaxCount: new(int32(1)),
			InstanceMarketOptions: &ec2types.InstanceMarketOptionsRequest{MarketType: ec2types.MarketTypeSpot},
			TagSpecifications:     []ec2types.TagSpecification{{ResourceType: ec2types.ResourceTypeInstance, Tags: []ec2types.Tag{{Key: &tag, Value: new("")}}}},
		}))
		node := s.LaunchInstance()
		node.Instance.ID = *out.Instances[0].InstanceId
		node.Register()
		return node
	}
	managed, untagged, drilled := launchSpotNode(fakeaws.ManagedTag), launchSpotNode("unrelated"), launchSpotNode(fakeaws.ManagedTag)
	pod := addMovablePod(s, managed)
	d := s.StartDaemon(sandbox.DaemonConfig{AWSEndpoint: endpoint, QueueURL: *queue.QueueUrl, Env: sandbox.Env{"ENABLE_OUT_OF_SERVICE_TAINT": "true"}})
	motoFlags := []string{"--aws-endpoint", endpoint, "--queue-url", *queue.QueueUrl}

	sendMessage(fakeaws.NewRebalanceEvent(untagged.Instance.ID, time.Now()))
	sendMessage(fakeaws.NewRebalanceEvent(managed.Instance.ID, time.Now()))
	sendMessage(fakeaws.NewTestNotification())
	s.WaitForEviction(pod)
	s.WaitForEvent(untagged.Get(), "NotManaged")

	s.Must(instances.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{managed.Instance.ID}}))
	sendMessage(fakeaws.NewStateChangeEvent(managed.Instance.ID, fakeaws.Terminated, time.Now()))
	s.WaitUntil("the terminated instance is out of service", func() bool { return managed.HasTaint(corev1.TaintNodeOutOfService) })

	newCommand(s, append([]string{"drill", "--yes", drilled.Name}, motoFlags...)...).requireExitCode(0)
	s.WaitForCordon(drilled)
	assertFindings(s, newCommand(s, append([]string{"check", "-o", "json"}, motoFlags...)...), 2, "error EventRules cluster", "error QueuePolicy cluster", "error Untagged node "+untagged.Name)

	s.WaitUntil("every message is deleted", func() bool {
		out := s.Must(queues.GetQueueAttributes(ctx, &sqs.GetQueueAttributesInput{QueueUrl: queue.QueueUrl, AttributeNames: []sqstypes.QueueAttributeName{"All"}}))
		return out.Attributes["ApproximateNumberOfMessages"] == "0" && out.Attributes["ApproximateNumberOfMessagesNotVisible"] == "0"
	})
	if actual := s.GetMetric(d, "spotdrain_aws_errors_total"); actual != 0 {
		t.Errorf("spotdrain_aws_errors_total is %v, expected 0", actual)
	}
}
