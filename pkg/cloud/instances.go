package cloud

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"go.uber.org/zap"

	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// EC2 takes 200 values in a filter and refills its request bucket at 20 a second.
const (
	MaxBatchSize  = 200
	batchInterval = 50 * time.Millisecond
)

// ErrDenied means that the credentials lack ec2:DescribeInstances.
var ErrDenied = errors.New("missing permission; allow ec2:DescribeInstances")

// Instance is EC2's description of an instance. The zero value means that EC2 does
// not list it, which is also the case for a while after a launch.
type Instance struct {
	Found bool
	// Stopped is false while the instance is still stopping or shutting down.
	Stopped bool
	// LaunchTime is the instance's latest start.
	LaunchTime time.Time
	// Managed and InCluster say which of the Tags it carries.
	Managed, InCluster bool
	Spot               bool
	Type, Group        string
	Zone, AccountID    string
}

// Tags are the instance tags that spotdrain checks.
type Tags struct {
	// Managed is a key, with any value.
	Managed string
	// Cluster is a key, or key=value.
	Cluster string
}

// Instances looks instances up in batches.
type Instances struct {
	describe operation[ec2.DescribeInstancesInput, ec2.DescribeInstancesOutput, ec2.Options]
	tags     Tags
	log      logs.Logger
	metrics  *metrics.Metrics
	batcher  *workers.Batcher[describeRequest]
}

type describeRequest struct {
	id       notice.InstanceID
	onResult func(Instance, error)
}

// NewInstances returns a client whose DescribeAsync works once Run is running.
func NewInstances(config aws.Config, tags Tags, log logs.Logger, m *metrics.Metrics) *Instances {
	c := &Instances{describe: ec2.NewFromConfig(config).DescribeInstances, tags: tags, log: log, metrics: m}
	c.batcher = workers.NewBatcher(MaxBatchSize, batchInterval, c.sendBatch)
	m.AWSErrors.WithLabelValues("DescribeInstances")
	return c
}

// Run sends the batched requests until ctx ends.
func (c *Instances) Run(ctx context.Context) { c.batcher.Run(ctx) }

// DescribeAsync looks an instance up along with others, and calls onResult exactly once.
func (c *Instances) DescribeAsync(id notice.InstanceID, onResult func(Instance, error)) {
	if !c.batcher.Add(describeRequest{id, onResult}) {
		onResult(Instance{}, errors.New("too many instances are waiting to be looked up"))
	}
}

func (c *Instances) sendBatch(ctx context.Context, batch []describeRequest) {
	ids := make([]notice.InstanceID, len(batch))
	for i, request := range batch {
		ids[i] = request.id
	}
	found, err := c.Describe(ctx, ids)
	if err != nil && ctx.Err() == nil {
		c.metrics.AWSErrors.WithLabelValues("DescribeInstances").Inc()
		message := "cannot reach EC2; hooks and notices with a deadline proceed without the tag check, and others wait"
		if errors.Is(err, ErrDenied) {
			message = "cannot use EC2; draining without the tag check and the out-of-service taint"
		}
		c.log.RateLimited.Warn(message, zap.Error(err))
	}
	for _, request := range batch {
		request.onResult(found[request.id], err)
	}
}

// Describe looks up at most MaxBatchSize instances. It uses a filter, because one
// unknown ID would fail a request by ID for them all.
func (c *Instances) Describe(ctx context.Context, ids []notice.InstanceID) (map[notice.InstanceID]Instance, error) {
	values := make([]string, len(ids))
	for i, id := range ids {
		values[i] = string(id)
	}
	found := make(map[notice.InstanceID]Instance, len(ids))
	err := c.describeByFilter(ctx, "instance-id", values, func(reservation types.Reservation, in types.Instance) {
		instance := c.convertInstance(in)
		instance.AccountID = aws.ToString(reservation.OwnerId)
		found[notice.InstanceID(aws.ToString(in.InstanceId))] = instance
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

// AddressedInstance is an instance with its primary private address, which is unique only in its VPC.
type AddressedInstance struct {
	ID           notice.InstanceID
	Address, VPC string
	// InCluster is set if it carries the cluster tag.
	InCluster bool
}

// ListByAddress returns the instances that have any of at most MaxBatchSize private IPv4 addresses.
func (c *Instances) ListByAddress(ctx context.Context, addresses []string) (found []AddressedInstance, _ error) {
	err := c.describeByFilter(ctx, "private-ip-address", addresses, func(_ types.Reservation, in types.Instance) {
		found = append(found, AddressedInstance{
			ID: notice.InstanceID(aws.ToString(in.InstanceId)), Address: aws.ToString(in.PrivateIpAddress), VPC: aws.ToString(in.VpcId), InCluster: c.convertInstance(in).InCluster,
		})
	})
	return found, err
}

// describeByFilter calls visit for each instance, on every page, that matches a filter.
func (c *Instances) describeByFilter(ctx context.Context, name string, values []string, visit func(types.Reservation, types.Instance)) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	input := &ec2.DescribeInstancesInput{Filters: []types.Filter{{Name: &name, Values: values}}}
	for {
		page, err := c.describe(ctx, input)
		if code := GetErrorCode(err); code == "UnauthorizedOperation" || code == "AccessDenied" {
			return fmt.Errorf("%w: %w", ErrDenied, err)
		} else if err != nil {
			return err
		}
		for _, reservation := range page.Reservations {
			for _, in := range reservation.Instances {
				visit(reservation, in)
			}
		}
		if input.NextToken = page.NextToken; aws.ToString(input.NextToken) == "" {
			return nil
		}
	}
}

func (c *Instances) convertInstance(in types.Instance) Instance {
	out := Instance{Found: true, LaunchTime: aws.ToTime(in.LaunchTime), Type: string(in.InstanceType), Spot: in.InstanceLifecycle == types.InstanceLifecycleTypeSpot}
	if in.State != nil {
		out.Stopped = in.State.Name == types.InstanceStateNameStopped || in.State.Name == types.InstanceStateNameTerminated
	}
	if in.Placement != nil {
		out.Zone = aws.ToString(in.Placement.AvailabilityZone)
	}
	clusterKey, clusterValue, byValue := strings.Cut(c.tags.Cluster, "=")
	for _, tag := range in.Tags {
		key, value := aws.ToString(tag.Key), aws.ToString(tag.Value)
		out.Managed = out.Managed || key == c.tags.Managed
		out.InCluster = out.InCluster || key == strings.TrimSpace(clusterKey) && (!byValue || value == strings.TrimSpace(clusterValue))
		if key == "aws:autoscaling:groupName" {
			out.Group = value
		}
	}
	return out
}
