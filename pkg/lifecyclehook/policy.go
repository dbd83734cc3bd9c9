package lifecyclehook

import (
	"slices"
	"strings"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/record"
)

// Basis is why a hook is or is not spotdrain's. Each value completes "because".
type Basis string

// The first four make a hook spotdrain's.
const (
	Named          Basis = "HOOK_NAMES names it"
	TargetsQueue   Basis = "its notification target is the queue"
	OnlyUntargeted Basis = "it is the group's only hook of its transition with no notification target"
	Undescribed    Basis = "HOOK_NAMES is not set and its definition cannot be read"

	NotNamed     Basis = "HOOK_NAMES does not name it"
	OtherTarget  Basis = "it has a notification target other than the queue"
	OtherIsOwned Basis = "another hook of its transition has the queue as its notification target"
	Ambiguous    Basis = "the group has several hooks of its transition with no notification target, and HOOK_NAMES is not set"
)

// GetOwner returns the owner that follows from b.
func (b Basis) GetOwner() record.HookOwner {
	if b == Named || b == TargetsQueue || b == OnlyUntargeted || b == Undescribed {
		return record.OwnerSelf
	}
	return record.OwnerOther
}

// DecideOwnership decides on a hook that came through EventBridge, which
// forwards the hooks of every owner. hooks is nil if the group's cannot be read.
func (o Options) DecideOwnership(name string, hooks []cloud.HookDefinition) Basis {
	hook, siblings := findHook(name, hooks)
	isUntargeted := func(h cloud.HookDefinition) bool { return h.Target == "" }
	switch {
	case slices.Contains(o.Names, name):
		return Named
	case o.targetsQueue(hook):
		return TargetsQueue
	case len(o.Names) > 0:
		return NotNamed
	case hook.Name == "":
		return Undescribed
	case !isUntargeted(hook):
		return OtherTarget
	case slices.ContainsFunc(siblings, o.targetsQueue):
		return OtherIsOwned
	case slices.ContainsFunc(siblings, isUntargeted):
		return Ambiguous
	default:
		return OnlyUntargeted
	}
}

// GetExtendedTimeout returns how long one of spotdrain's terminate hooks holds
// its instance, given the heartbeats that will be sent.
func (o Options) GetExtendedTimeout(hook cloud.HookDefinition) time.Duration {
	if o.HeartbeatInterval == 0 || o.HeartbeatInterval >= hook.Timeout {
		return hook.Timeout
	}
	// The last heartbeat is sent within one interval of HeartbeatUntil.
	return min(o.HeartbeatUntil-o.HeartbeatInterval+hook.Timeout, hook.GlobalTimeout)
}

// getHoldDuration returns how long the instance of a terminate hook is held, or
// 0 if hooks does not list it. For another owner's hook that is the longest of
// the group's timeouts, because spotdrain's own notice may be still to come.
func (o Options) getHoldDuration(name string, owner record.HookOwner, hooks []cloud.HookDefinition) time.Duration {
	hook, siblings := findHook(name, hooks)
	if owner == record.OwnerSelf {
		return o.GetExtendedTimeout(hook)
	}
	duration := hook.Timeout
	for _, sibling := range siblings {
		if o.DecideOwnership(sibling.Name, hooks).GetOwner() == record.OwnerSelf {
			sibling.Timeout = o.GetExtendedTimeout(sibling)
		}
		duration = max(duration, sibling.Timeout)
	}
	return duration
}

// targetsQueue compares arn:PARTITION:sqs:REGION:ACCOUNT:NAME with https://HOST/ACCOUNT/NAME.
func (o Options) targetsQueue(hook cloud.HookDefinition) bool {
	arn := strings.Split(hook.Target, ":")
	return len(arn) == 6 && arn[2] == "sqs" && strings.HasSuffix(o.QueueURL, "/"+arn[4]+"/"+arn[5])
}

// findHook returns the named hook and the others of its transition, or zero values.
func findHook(name string, hooks []cloud.HookDefinition) (hook cloud.HookDefinition, siblings []cloud.HookDefinition) {
	if i := slices.IndexFunc(hooks, func(h cloud.HookDefinition) bool { return h.Name == name }); i >= 0 {
		hook = hooks[i]
	}
	return hook, slices.DeleteFunc(slices.Clone(hooks), func(h cloud.HookDefinition) bool { return h.Name == name || h.Kind != hook.Kind })
}
