package cloud

import (
	"context"
	"errors"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

var errNoAccount = errors.New("the daemon makes no AWS call, since SOURCES is agents")

// NoAccount replaces Instances and Hooks in a daemon that has no AWS credentials.
// Its Nodes can still have hooks in their records, from an earlier daemon.
type NoAccount struct{}

func (NoAccount) DescribeAsync(_ notice.InstanceID, onResult func(Instance, error)) {
	go onResult(Instance{}, ErrDenied)
}

func (NoAccount) DescribeHooks(context.Context, string) ([]HookDefinition, error) {
	return nil, ErrDescribeHooksDenied
}

func (NoAccount) Complete(context.Context, Hook) error { return errNoAccount }

func (NoAccount) SendHeartbeat(context.Context, Hook) error { return errNoAccount }
