package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/lifecyclehook"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
)

// Hook is a lifecycle hook of one of the Nodes' Auto Scaling groups.
type Hook struct {
	Group string              `json:"group"`
	Name  string              `json:"name"`
	Kind  notice.Kind         `json:"kind"`
	Owner record.HookOwner    `json:"owner"`
	Why   lifecyclehook.Basis `json:"why"`
	// TimeoutSeconds includes the heartbeats that the daemon would send.
	TimeoutSeconds int `json:"timeoutSeconds"`
}

// checkHooks lists the hooks of each group, and reports those that would not protect its Nodes.
func (c *checker) checkHooks(ctx context.Context, api lifecyclehook.API, nodesByGroup map[string][]*cluster.Node, hasUnlisted bool) {
	delete(nodesByGroup, "")
	for _, group := range slices.Sorted(maps.Keys(nodesByGroup)) {
		hooks, err := api.DescribeHooks(ctx, group)
		if err != nil {
			c.addFinding(Warning, Access, "Auto Scaling", "The lifecycle hooks could not be read: "+err.Error(),
				"Allow autoscaling:DescribeLifecycleHooks. Without it the daemon knows no hook's timeout, and completes every hook unless HOOK_NAMES is set.")
			c.skipSteps("Auto Scaling could not be read.", "Allow autoscaling:DescribeLifecycleHooks.", LifecycleHook)
			return
		}
		for _, hook := range hooks {
			c.checkHook(group, hook, c.config.Hooks.DecideOwnership(hook.Name, hooks), nodesByGroup[group])
		}
	}
	for _, name := range c.config.Hooks.Names {
		if len(nodesByGroup) > 0 && !slices.ContainsFunc(c.Hooks, func(h Hook) bool { return h.Name == name }) {
			c.addFinding(Warning, LifecycleHook, "hook "+name, "HOOK_NAMES names it, but no group of these nodes has such a hook.", "Correct HOOK_NAMES; it is case-sensitive.")
		}
	}
	verdict := newPass("The nodes' groups have " + english.Plural(len(c.Hooks), "hook", "") + ".")
	if slices.ContainsFunc(c.Findings, func(f Finding) bool { return f.Topic == LifecycleHook }) {
		verdict.State = stateWarning
	} else if hasUnlisted {
		verdict = newUnverified("EC2 does not list every instance, so some groups are unknown.", "Use credentials and a queue of the nodes' account and region.")
	}
	c.recordStep(LifecycleHook, verdict)
}

func (c *checker) checkHook(group string, hook cloud.HookDefinition, basis lifecyclehook.Basis, nodes []*cluster.Node) {
	options, subject, timeout := c.config.Hooks, "hook "+group+"/"+hook.Name, hook.Timeout
	if basis == lifecyclehook.Ambiguous {
		c.addFinding(Warning, LifecycleHook, subject, fmt.Sprintf("It would not be completed, because %s.", basis), "Name spotdrain's hooks in HOOK_NAMES.")
	}
	if basis.GetOwner() == record.OwnerSelf && hook.Kind == notice.TerminateHook {
		timeout = options.GetExtendedTimeout(hook)
		if options.HeartbeatInterval >= hook.Timeout {
			c.addFinding(Warning, LifecycleHook, subject, fmt.Sprintf("It times out after %s, before the first heartbeat at %s.", hook.Timeout, options.HeartbeatInterval),
				"Lower HEARTBEAT_INTERVAL, or raise the hook's HeartbeatTimeout.")
		} else if grace := c.getLongestGracePeriod(nodes); grace+drain.SafetyMargin > timeout {
			c.addFinding(Warning, LifecycleHook, subject, fmt.Sprintf("It times out after %s, and a pod in its group has a grace period of %s.", timeout, grace),
				"Raise the hook's HeartbeatTimeout, or extend it with HEARTBEAT_INTERVAL and HEARTBEAT_UNTIL.")
		}
	}
	c.Hooks = append(c.Hooks, Hook{Group: group, Name: hook.Name, Kind: hook.Kind, Owner: basis.GetOwner(), Why: basis, TimeoutSeconds: int(timeout.Seconds())})
}

func (c *checker) getLongestGracePeriod(nodes []*cluster.Node) (longest time.Duration) {
	for _, node := range nodes {
		longest = max(longest, c.config.Termination.Drain.GetLongestGracePeriod(c.cache.ListPodsOnNode(node.Name)))
	}
	return longest
}

func writeHooks(t *text, hooks []Hook) {
	for _, h := range hooks {
		action := "completes it"
		if h.Owner != record.OwnerSelf {
			action = "leaves it"
		}
		t.addLine(fmt.Sprintf("%s %s/%s times out after %s.", h.Kind, h.Group, h.Name, time.Duration(h.TimeoutSeconds)*time.Second))
		t.addIndented(fmt.Sprintf("spotdrain %s, because %s.", action, h.Why))
		t.addLine("")
	}
}
