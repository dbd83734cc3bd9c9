package simulation

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/lifecyclehook"
	"github.com/spotdrain/spotdrain/pkg/notice"
)

const (
	ownHooksOnly invariant = "no hook of another owner is completed"

	queueURL = "https://sqs.us-east-1.amazonaws.com/123456789012/spotdrain"
	queueARN = "arn:aws:sqs:us-east-1:123456789012:spotdrain"
	topicARN = "arn:aws:sns:us-east-1:123456789012:logs"
	// hookCompletionLead is how long before its timeout a hook stops waiting for volumes.
	hookCompletionLead = 3 * time.Second
)

var otherHookNames = map[notice.Kind]string{notice.TerminateHook: "ship-logs", notice.LaunchHook: "warm-cache"}

// hookScenario is the group's lifecycle hooks. The zero value has only spotdrain's.
type hookScenario struct {
	// hasOtherOwner adds a hook of each transition that is not spotdrain's.
	hasOtherOwner bool
	// ownTarget and otherTarget are the hooks' notification targets.
	ownTarget, otherTarget string
	describeDenied         bool
	// hasShortTimeout applies to spotdrain's terminate hook.
	hasShortTimeout bool
}

// randomizeHooks picks one of the configurations in which ownership can be known.
func (c *scenario) randomizeHooks(rng random) {
	c.options.Hooks.QueueURL, c.hooks.hasShortTimeout = queueURL, rng.oneIn(3)
	switch choice := rng.IntN(4); {
	case choice == 0:
		c.hooks.describeDenied = rng.oneIn(2)
	case choice == 1:
		c.hooks.hasOtherOwner, c.hooks.describeDenied = true, rng.oneIn(2)
		c.options.Hooks.Names = []string{hookNames[notice.TerminateHook], hookNames[notice.LaunchHook]}
	case choice == 2 && !c.fifo: // Auto Scaling cannot notify a FIFO queue.
		c.hooks.hasOtherOwner, c.hooks.ownTarget = true, queueARN
	default:
		c.hooks.hasOtherOwner, c.hooks.otherTarget = true, topicARN
	}
}

// getTimeout returns the timeout of spotdrain's hook of a kind. It is also the global timeout.
func (h hookScenario) getTimeout(kind notice.Kind) time.Duration {
	if h.hasShortTimeout && kind == notice.TerminateHook {
		return 3 * time.Minute
	}
	return hookTimeout
}

func (h hookScenario) listDefinitions() (hooks []cloud.HookDefinition) {
	for kind, name := range hookNames {
		hooks = append(hooks, cloud.HookDefinition{Name: name, Kind: kind, Target: h.ownTarget, Timeout: h.getTimeout(kind), GlobalTimeout: h.getTimeout(kind)})
		if h.hasOtherOwner {
			hooks = append(hooks, cloud.HookDefinition{Name: otherHookNames[kind], Kind: kind, Target: h.otherTarget, Timeout: 30 * time.Second, GlobalTimeout: time.Hour})
		}
	}
	return hooks
}

func (r *replica) DescribeHooks(ctx context.Context, _ string) (hooks []cloud.HookDefinition, err error) {
	m := r.m
	err = m.call(ctx, m.getHookCallOutcome, func() error {
		if m.hooks.describeDenied {
			return cloud.ErrDescribeHooksDenied
		}
		hooks = m.hooks.listDefinitions()
		return nil
	})
	return hooks, err
}

func (m *model) getHookCallOutcome() outcome {
	if m.hasFault(hooksFlaky) {
		return pick(m.jitter, failures...)
	}
	return served
}

// sendSiblingMessages sends, in any order with the event of spotdrain's hook,
// that hook's direct notification and the event of the other owner's hook.
func (g generator) sendSiblingMessages(own *event) {
	if g.hooks.ownTarget == queueARN {
		transition := map[notice.Kind]string{notice.TerminateHook: "TERMINATING", notice.LaunchHook: "LAUNCHING"}[own.kind]
		body := fmt.Sprintf(`{"RequestId":"r","Time":%q,"LifecycleTransition":"autoscaling:EC2_INSTANCE_%s","EC2InstanceId":%q,"AutoScalingGroupName":%q,"LifecycleHookName":%q}`,
			own.at.UTC().Format(time.RFC3339Nano), transition, own.in.id, group, own.ref)
		g.runAfter(g.between(0, 10*time.Second), func() {
			if g.logf("sending the %s directly", own); own.sent.IsZero() {
				own.sent = time.Now()
			}
			g.enqueue(body, own)
		})
	}
	if g.hooks.hasOtherOwner {
		other := g.newEvent(own.kind, own.in, otherHookNames[own.kind], time.Time{})
		other.exempt = true // It permits a drain, and spotdrain's own hook requires one.
		g.sendUnreliably(other)
	}
}

// getHookDeadline returns when the terminate hook e releases its instance.
func (m *model) getHookDeadline(e *event) time.Time { return e.at.Add(m.hooks.getTimeout(e.kind)) }

// isHookDeadlineWithin reports whether the instance has a terminate hook that times out within d.
func (m *model) isHookDeadlineWithin(in *instance, d time.Duration) bool {
	return !m.hooks.describeDenied && in.hasEvent(func(e *event) bool { return e.kind == notice.TerminateHook && time.Until(m.getHookDeadline(e)) <= d })
}

func (m *model) checkHookOwner(hook *event) {
	m.require(hook.ref == hookNames[hook.kind], ownHooksOnly, "the %s, named %s, is another owner's", hook, hook.ref)
}

// checkDeletedByTimeout requires that a terminate hook that times out leaves no
// pod unsignalled that has asked to be deleted in time.
func (m *model) checkDeletedByTimeout(hook *event) {
	in := hook.in
	if hook.kind != notice.TerminateHook || m.hooks.describeDenied || in.node == nil || !m.requiresAction(hook) || !m.isStableFor(convergenceTimeout, hook.sent, in.changed) {
		return
	}
	for _, p := range m.listPodsOn(in.name) {
		m.require(p.IsTerminating() || p.OnDeadline != cluster.Delete, noticeHandled, "%s is not signalled at the timeout of the %s", p, hook)
	}
}

// seesOneHook hides the other hooks of a group, and every notification target.
type seesOneHook struct{ lifecyclehook.API }

func (seesOneHook) DescribeHooks(context.Context, string) ([]cloud.HookDefinition, error) {
	return []cloud.HookDefinition{{Name: otherHookNames[notice.TerminateHook], Kind: notice.TerminateHook}}, nil
}

func TestHookOwnerAndDeadlineSurviveARestartWithoutAutoScaling(t *testing.T) {
	c, a := newDefaultScenario(), newBlockedApp()
	c.hooks, a.onDeadline = hookScenario{hasOtherOwner: true, otherTarget: topicARN, hasShortTimeout: true}, cluster.Delete
	runFixture(t, c, 1, []*app{a}, func(f *fixture) {
		in := f.nodes[0]
		var own, other *event
		f.runAt(0, func() {
			other = f.newEvent(notice.TerminateHook, in, otherHookNames[notice.TerminateHook], time.Time{})
			other.exempt = true
			f.send(other)
		})
		// The other hook's 30 s timeout must not count while this notice is late.
		f.runAt(40*time.Second, func() {
			own = f.newEvent(notice.TerminateHook, in, hookNames[notice.TerminateHook], time.Time{})
			own.at = other.at
			f.send(own)
		})
		f.runAt(time.Minute, func() {
			f.hooks.describeDenied = true // Only the record now tells the owners and the deadline.
			f.killReplica(f.leader, time.Second)
		})
		deleteAt := 3*time.Minute - time.Duration(a.grace)*time.Second - drain.SafetyMargin
		f.runAt(deleteAt-2*time.Second, func() { f.hooks.describeDenied = false })
		f.expectTransition(deleteAt, "the pod is deleted", func() bool { return slices.ContainsFunc(f.listPodsOn(in.name), (*pod).IsTerminating) })
		f.expect(3*time.Minute, "only spotdrain's hook is completed", func() bool { return !own.waiting && other.waiting && f.isQueueEmpty() })
	})
}
