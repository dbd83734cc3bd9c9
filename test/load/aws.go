package load

import (
	"context"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/spotdrain/spotdrain/test/fakeaws"
)

// awsBackend is the AWS account of one trial, with one queue.
type awsBackend interface {
	getEndpoint() string
	getQueueURL() string
	// launchInstances starts instances that carry the managed tag.
	launchInstances(ctx context.Context, count int) ([]fakeaws.Instance, error)
	// sendMessages puts messages in the queue; on a FIFO queue, in one group.
	sendMessages(ctx context.Context, bodies []string) error
	close(ctx context.Context) error
}

func newAWSBackend(ctx context.Context, opts Options) (awsBackend, error) {
	queueName := "spotdrain-load-" + rand.String(5)
	if opts.Workload == FIFO {
		queueName += ".fifo"
	}
	if opts.AWSEndpoint != "" {
		return newEmulatorBackend(ctx, opts.AWSEndpoint, queueName)
	}
	server := fakeaws.Start()
	return &fakeBackend{server, server.CreateQueue(queueName)}, nil
}

// fakeBackend is the in-process awsBackend.
type fakeBackend struct {
	*fakeaws.Server
	queue *fakeaws.Queue
}

func (s *fakeBackend) getEndpoint() string { return s.URL }

func (s *fakeBackend) getQueueURL() string { return s.queue.URL }

func (s *fakeBackend) launchInstances(_ context.Context, count int) ([]fakeaws.Instance, error) {
	instances := newInstances(count)
	for _, instance := range instances {
		s.PutInstance(instance)
	}
	return instances, nil
}

func (s *fakeBackend) sendMessages(_ context.Context, bodies []string) error {
	s.queue.Send(bodies...)
	return nil
}

func (s *fakeBackend) close(context.Context) error {
	s.Close()
	return nil
}

func newInstances(count int) []fakeaws.Instance {
	instances := make([]fakeaws.Instance, count)
	for i := range instances {
		instances[i] = fakeaws.NewInstance()
	}
	return instances
}
