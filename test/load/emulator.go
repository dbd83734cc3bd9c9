package load

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/spotdrain/spotdrain/test/fakeaws"
)

const (
	instancesPerCall = 100
	messagesPerCall  = 10
	concurrentSends  = 8
)

// emulatorBackend is an awsBackend at an endpoint, such as LocalStack's or
// moto's. Its credentials are fake, so it cannot launch anything in a real account.
type emulatorBackend struct {
	url, queue  string
	sqs         *sqs.Client
	ec2         *ec2.Client
	instanceIDs []string
}

func newEmulatorBackend(ctx context.Context, endpoint, queueName string) (*emulatorBackend, error) {
	config := aws.Config{
		Region:       fakeaws.Region,
		BaseEndpoint: &endpoint,
		Credentials:  credentials.NewStaticCredentialsProvider("sandbox", "sandbox", ""),
		HTTPClient:   awshttp.NewBuildableClient().WithTimeout(2 * time.Minute),
	}
	e := &emulatorBackend{url: endpoint, sqs: sqs.NewFromConfig(config), ec2: ec2.NewFromConfig(config)}
	input := &sqs.CreateQueueInput{QueueName: &queueName}
	if isFIFO(queueName) {
		input.Attributes = map[string]string{"FifoQueue": "true", "ContentBasedDeduplication": "true"}
	}
	queue, err := e.sqs.CreateQueue(ctx, input)
	if err != nil {
		return nil, fmt.Errorf("create a queue at %s: %w", endpoint, err)
	}
	e.queue = aws.ToString(queue.QueueUrl)
	return e, nil
}

func isFIFO(queue string) bool { return strings.HasSuffix(queue, ".fifo") }

func (e *emulatorBackend) getEndpoint() string { return e.url }

func (e *emulatorBackend) getQueueURL() string { return e.queue }

func (e *emulatorBackend) launchInstances(ctx context.Context, count int) ([]fakeaws.Instance, error) {
	var instances []fakeaws.Instance
	for left := count; left > 0; left -= instancesPerCall {
		n := int32(min(left, instancesPerCall)) //nolint:gosec // At most instancesPerCall.
		launched, err := e.ec2.RunInstances(ctx, &ec2.RunInstancesInput{
			ImageId: new("ami-12c6146b"), InstanceType: ec2types.InstanceTypeM5Large, MinCount: &n, MaxCount: &n,
			TagSpecifications: []ec2types.TagSpecification{{
				ResourceType: ec2types.ResourceTypeInstance,
				Tags:         []ec2types.Tag{{Key: new(fakeaws.ManagedTag), Value: new("")}},
			}},
		})
		if err != nil {
			return nil, err
		}
		for _, in := range launched.Instances {
			e.instanceIDs = append(e.instanceIDs, aws.ToString(in.InstanceId))
			instances = append(instances, fakeaws.Instance{
				ID: aws.ToString(in.InstanceId), Zone: aws.ToString(in.Placement.AvailabilityZone),
				PrivateIP: aws.ToString(in.PrivateIpAddress), PrivateDNSName: aws.ToString(in.PrivateDnsName),
			})
		}
	}
	return instances, nil
}

func (e *emulatorBackend) sendMessages(ctx context.Context, bodies []string) error {
	var group *string
	if isFIFO(e.queue) {
		group = new(fakeaws.DefaultGroup)
	}
	batches := slices.Collect(slices.Chunk(bodies, messagesPerCall))
	return forEach(ctx, len(batches), concurrentSends, func(ctx context.Context, i int) error {
		input := &sqs.SendMessageBatchInput{QueueUrl: &e.queue}
		for j, body := range batches[i] {
			input.Entries = append(input.Entries, sqstypes.SendMessageBatchRequestEntry{Id: new(strconv.Itoa(j)), MessageBody: &body, MessageGroupId: group})
		}
		sent, err := e.sqs.SendMessageBatch(ctx, input)
		if err == nil && len(sent.Failed) > 0 {
			return fmt.Errorf("the queue refused a message: %s", aws.ToString(sent.Failed[0].Code))
		}
		return err
	})
}

func (e *emulatorBackend) close(ctx context.Context) error {
	_, err := e.sqs.DeleteQueue(ctx, &sqs.DeleteQueueInput{QueueUrl: &e.queue})
	for ids := range slices.Chunk(e.instanceIDs, instancesPerCall) {
		_, terminateErr := e.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: ids})
		err = errors.Join(err, terminateErr)
	}
	return err
}
