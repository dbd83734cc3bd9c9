// Package lifecyclehook decides which Auto Scaling lifecycle hooks are
// spotdrain's and when they time out, and sends their heartbeats and completions.
// It knows nothing of Kubernetes: its callers decide when an instance may proceed.
package lifecyclehook

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/utils/lru"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// API is the calls to Auto Scaling.
type API interface {
	DescribeHooks(ctx context.Context, group string) ([]cloud.HookDefinition, error)
	Complete(context.Context, cloud.Hook) error
	SendHeartbeat(context.Context, cloud.Hook) error
}

// Options are the settings of lifecycle hooks.
type Options struct {
	// Names are the hooks that are spotdrain's, besides those sent directly. If
	// it is empty, ownership is inferred; see DecideOwnership.
	Names    []string
	QueueURL string
	// CompletionDelay passes between an instance being ready and its hook's completion.
	CompletionDelay time.Duration
	// HeartbeatInterval is zero for no heartbeats. They stop HeartbeatUntil after a hook began.
	HeartbeatInterval, HeartbeatUntil time.Duration
	DryRun                            bool
}

// Client acts on the hooks of every instance.
type Client struct {
	Options
	API API
	// Limiter is separate from that of evictions, so that neither can starve the other.
	Limiter *workers.ConcurrencyLimiter
	Log     logs.Logger
	Metrics *metrics.Metrics

	definitions   *workers.Cache[hookKey, []cloud.HookDefinition]
	logDenialOnce sync.Once

	mu sync.Mutex // Guards the fields below.
	// waiters holds the enqueue function of each instance that awaits a load of definitions.
	waiters     map[hookKey]map[notice.InstanceID]func()
	loggedHooks *lru.Cache
}

// NewClient returns a client with at most maxInFlight requests in flight.
func NewClient(options Options, api API, maxInFlight int, log logs.Logger, m *metrics.Metrics) *Client {
	c := &Client{
		Options: options, API: api, Limiter: workers.NewConcurrencyLimiter(maxInFlight), Log: log, Metrics: m,
		waiters: map[hookKey]map[notice.InstanceID]func(){}, loggedHooks: lru.New(maxLoggedHooks),
	}
	c.definitions = workers.NewCache(c.Limiter, definitionsTTL, c.loadDefinitions, c.enqueueWaiters)
	return c
}

// NewRunner returns the runner for the tasks of one instance's hooks.
func (c *Client) NewRunner(class workers.Class, enqueue func()) workers.Runner {
	return workers.Runner{Limiter: c.Limiter, Class: class, MaxBackoff: 15 * time.Second, Enqueue: enqueue}
}

// Complete completes a hook and blocks until Auto Scaling responds. A hook
// that is no longer active is not an error.
func (c *Client) Complete(ctx context.Context, hook cloud.Hook) error {
	fields := []zap.Field{logs.NewInstanceField(hook.Instance, ""), zap.String("hook", hook.Name)}
	if c.DryRun {
		c.Log.Sampled.Info("dry run: would complete a lifecycle hook", fields...)
		return nil
	}
	err := c.API.Complete(ctx, hook)
	switch {
	case err == nil:
		c.Metrics.Hooks.Inc()
		c.Log.Info("completed a lifecycle hook", fields...)
	case errors.Is(err, cloud.ErrHookInactive):
		c.Log.Info("a lifecycle hook was no longer active", append(fields, zap.Error(err))...)
		return nil
	case ctx.Err() == nil:
		c.Log.RateLimited.Error("cannot complete a lifecycle hook; retrying", append(fields, zap.Error(err))...)
	}
	return err
}

// Heartbeats is the heartbeat state of one instance.
type Heartbeats struct {
	task   workers.Task[heartbeatResult]
	sentAt time.Time
}

type heartbeatResult struct {
	sentAt   time.Time
	inactive []record.Entry
}

// ReconcileHeartbeats sends the heartbeats that are due for the pending
// terminate hooks in rec. It does not block. It returns the hooks that Auto
// Scaling reported as inactive, and when to call it again.
func (c *Client) ReconcileHeartbeats(ctx context.Context, h *Heartbeats, id notice.InstanceID, rec record.Record, now time.Time, enqueue func()) (inactive []record.Entry, requeueAt time.Time) {
	hooks := slices.DeleteFunc(slices.Clone(rec), func(e record.Entry) bool { return !e.IsPendingHook() || now.Sub(e.Time) > c.HeartbeatUntil })
	if c.HeartbeatInterval == 0 || c.DryRun || len(hooks) == 0 {
		return nil, time.Time{}
	}
	// The first heartbeat is due one interval after the hook began, which after a restart may be now.
	if startedAt := record.GetEarliest(hooks[0].Time, now); h.sentAt.Before(startedAt) {
		h.sentAt = startedAt
	}
	if dueAt := h.sentAt.Add(c.HeartbeatInterval); now.Before(dueAt) {
		return nil, dueAt
	}
	sent, result := h.task.StartOrCollect(c.NewRunner(workers.High, enqueue), now, func() (sent heartbeatResult, failure error) {
		sent.sentAt = now
		for _, hook := range hooks {
			if err := c.API.SendHeartbeat(ctx, cloud.Hook{Instance: id, Group: hook.Group, Name: hook.Ref}); errors.Is(err, cloud.ErrHookInactive) {
				sent.inactive = append(sent.inactive, hook)
			} else if err != nil && ctx.Err() == nil {
				c.Log.RateLimited.Error("cannot send a lifecycle heartbeat; retrying", logs.NewInstanceField(id, ""), zap.Error(err))
				failure = err
			}
		}
		return sent, failure
	})
	if result.Done {
		h.sentAt = sent.sentAt
	}
	return sent.inactive, result.RequeueAt
}
