package lifecyclehook

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const (
	definitionsTTL = time.Minute
	// describeRetryInterval is how often an instance asks again while its group's hooks cannot be read.
	describeRetryInterval = 5 * time.Second
	maxLoggedHooks        = 1000
)

// hookKey includes the hook's name, so that no hook is judged by a response
// that predates its creation.
type hookKey struct{ group, name string }

// Resolution is what is known of one lifecycle action.
type Resolution struct {
	Owner record.HookOwner
	// HoldDuration is how long a terminate hook holds the instance. It is 0 if unknown.
	HoldDuration time.Duration
	// RequeueAt is when to ask again after a failed request.
	RequeueAt time.Time
}

// Resolve returns a hook's owner and timeout as far as they are known. It does
// not block, and calls enqueue when a pending request has its response.
// knownOwner is what was decided before, or record.OwnerSelf for a hook that
// was sent directly. It only ever changes towards record.OwnerSelf.
func (c *Client) Resolve(ctx context.Context, hook cloud.Hook, knownOwner record.HookOwner, enqueue func()) Resolution {
	key, result := hookKey{hook.Group, hook.Name}, Resolution{Owner: knownOwner}
	if slices.Contains(c.Names, hook.Name) {
		result.Owner = record.OwnerSelf
	}
	hooks, err := c.getDefinitions(ctx, key, hook.Instance, enqueue)
	if errors.Is(err, workers.ErrPending) {
		return result
	} else if err != nil {
		result.RequeueAt = time.Now().Add(describeRetryInterval)
		return result
	}
	if result.Owner == record.OwnerUnknown {
		basis := c.DecideOwnership(hook.Name, hooks)
		if result.Owner = basis.GetOwner(); result.Owner == record.OwnerOther {
			c.logOtherOwner(key, basis)
		}
	}
	result.HoldDuration = c.getHoldDuration(hook.Name, result.Owner, hooks)
	return result
}

// ResolveRecord returns rec with the owner and timeout of each terminate hook
// filled in as far as they are known, and when to call it again.
func (c *Client) ResolveRecord(ctx context.Context, id notice.InstanceID, rec record.Record, enqueue func()) (_ record.Record, requeueAt time.Time) {
	for i, e := range rec {
		isNewlyNamed := e.Owner == record.OwnerOther && slices.Contains(c.Names, e.Ref)
		isUnresolved := e.IsPendingHook() && (e.Owner == record.OwnerUnknown || e.TimeoutAt.IsZero())
		if !isUnresolved && (!isNewlyNamed || !e.IsTerminateHook()) {
			continue
		}
		result := c.Resolve(ctx, cloud.Hook{Instance: id, Group: e.Group, Name: e.Ref}, e.Owner, enqueue)
		if e.Owner, e.TimeoutAt = result.Owner, (time.Time{}); result.HoldDuration > 0 {
			e.TimeoutAt = e.Time.Add(result.HoldDuration)
		}
		rec = slices.Clone(rec)
		rec[i], requeueAt = e, record.GetEarliest(requeueAt, result.RequeueAt)
	}
	return rec, requeueAt
}

func (c *Client) getDefinitions(ctx context.Context, key hookKey, id notice.InstanceID, enqueue func()) ([]cloud.HookDefinition, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	hooks, err := c.definitions.Get(ctx, key)
	if errors.Is(err, workers.ErrPending) {
		if c.waiters[key] == nil {
			c.waiters[key] = map[notice.InstanceID]func(){}
		}
		c.waiters[key][id] = enqueue
	}
	return hooks, err
}

// loadDefinitions returns no hooks and no error if the permission is missing, so that the denial is cached.
func (c *Client) loadDefinitions(ctx context.Context, key hookKey) ([]cloud.HookDefinition, error) {
	hooks, err := c.API.DescribeHooks(ctx, key.group)
	switch {
	case errors.Is(err, cloud.ErrDescribeHooksDenied):
		c.logDenialOnce.Do(func() {
			c.Log.Warn("cannot read lifecycle hooks; their timeouts are unknown, and without HOOK_NAMES every hook is completed", zap.Error(err))
		})
		return nil, nil
	case err != nil && ctx.Err() == nil:
		c.Log.RateLimited.Error("cannot read a group's lifecycle hooks; retrying", zap.String("group", key.group), zap.Error(err))
	}
	return hooks, err
}

func (c *Client) enqueueWaiters(key hookKey) {
	c.mu.Lock()
	waiters := c.waiters[key]
	delete(c.waiters, key)
	c.mu.Unlock()
	for _, enqueue := range waiters {
		enqueue()
	}
}

// logOtherOwner logs once for each hook of a group, however many instances it holds.
func (c *Client) logOtherOwner(key hookKey, basis Basis) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, logged := c.loggedHooks.Get(key); !logged {
		c.loggedHooks.Add(key, nil)
		c.Log.Sampled.Warn("leaving a lifecycle hook to its owner; if it is spotdrain's, add it to HOOK_NAMES",
			zap.String("group", key.group), zap.String("hook", key.name), zap.String("why", string(basis)))
	}
}
