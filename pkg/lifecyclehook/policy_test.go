package lifecyclehook

import (
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
)

const (
	queueURL = "https://sqs.us-east-1.amazonaws.com/123456789012/notices"
	queueARN = "arn:aws:sqs:us-east-1:123456789012:notices"
	topicARN = "arn:aws:sns:us-east-1:123456789012:notices"
)

func newTerminateHook(name, target string, timeout time.Duration) cloud.HookDefinition {
	return cloud.HookDefinition{Name: name, Kind: notice.TerminateHook, Target: target, Timeout: timeout, GlobalTimeout: 100 * timeout}
}

func TestDecideOwnership(t *testing.T) {
	type hooks = []cloud.HookDefinition
	newHook := func(name, target string) cloud.HookDefinition { return newTerminateHook(name, target, time.Minute) }
	drain := newHook("drain", "")
	for _, test := range []struct {
		name     string
		names    []string
		hooks    hooks
		expected Basis
	}{
		{"the only hook", nil, hooks{drain}, OnlyUntargeted},
		{"beside a launch hook", nil, hooks{drain, {Name: "join", Kind: notice.LaunchHook}}, OnlyUntargeted},
		{"beside a hook that notifies a topic", nil, hooks{drain, newHook("logs", topicARN)}, OnlyUntargeted},
		{"beside another with no target", nil, hooks{drain, newHook("logs", "")}, Ambiguous},
		{"beside one that notifies the queue", nil, hooks{drain, newHook("ours", queueARN)}, OtherIsOwned},
		{"it notifies the queue", []string{"other"}, hooks{newHook("drain", queueARN)}, TargetsQueue},
		{"it notifies a topic of the queue's name", nil, hooks{newHook("drain", topicARN)}, OtherTarget},
		{"it notifies another account's queue", nil, hooks{newHook("drain", "arn:aws:sqs:us-east-1:210987654321:notices")}, OtherTarget},
		{"named", []string{"join", "drain"}, hooks{newHook("drain", topicARN), newHook("logs", "")}, Named},
		{"the only hook, not named", []string{"other"}, hooks{drain}, NotNamed},
		{"no permission", nil, nil, Undescribed},
		{"no permission, named", []string{"drain"}, nil, Named},
		{"no permission, not named", []string{"other"}, nil, NotNamed},
	} {
		if actual := (Options{Names: test.names, QueueURL: queueURL}).DecideOwnership("drain", test.hooks); actual != test.expected {
			t.Errorf("%s: got %q, expected %q", test.name, actual, test.expected)
		}
	}
}

func TestGetHoldDuration(t *testing.T) {
	hooks := []cloud.HookDefinition{newTerminateHook("drain", "", time.Minute), newTerminateHook("logs", topicARN, 30*time.Second)}
	for _, test := range []struct {
		name, hook      string
		owner           record.HookOwner
		interval, until time.Duration
		expected        time.Duration
	}{
		{"no heartbeats", "drain", record.OwnerSelf, 0, 48 * time.Hour, time.Minute},
		{"heartbeats that come too late", "drain", record.OwnerSelf, time.Minute, time.Hour, time.Minute},
		{"heartbeats up to HeartbeatUntil", "drain", record.OwnerSelf, 30 * time.Second, 10 * time.Minute, 630 * time.Second},
		{"heartbeats up to the global timeout", "drain", record.OwnerSelf, 30 * time.Second, 48 * time.Hour, 100 * time.Minute},
		{"another owner's takes the group's longest", "logs", record.OwnerOther, 30 * time.Second, 10 * time.Minute, 630 * time.Second},
		{"a hook that is not listed", "absent", record.OwnerSelf, 30 * time.Second, time.Hour, 0},
	} {
		options := Options{HeartbeatInterval: test.interval, HeartbeatUntil: test.until}
		if actual := options.getHoldDuration(test.hook, test.owner, hooks); actual != test.expected {
			t.Errorf("%s: got %v, expected %v", test.name, actual, test.expected)
		}
	}
}
