package ingest

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/report"
)

// ec2Timeout is how long an urgent notice waits for EC2.
const ec2Timeout = 2 * time.Second

// validateNotice reports whether a notice may be recorded now. If not, it has
// been finished or is waiting for EC2. node is nil if the instance has none.
func (in *instance) validateNotice(ctx context.Context, p *pendingNotice, node *cluster.Node) bool {
	if !in.validateEventTime(p, node) {
		return false
	}
	checkTag := in.options.CheckTag && !p.fromAgent && !slices.ContainsFunc(in.record.Current, func(e record.Entry) bool { return e.IsLive() && !notice.IsFromMetadata(e.ID) })
	if p.outcome != "" || p.Kind == notice.Start || !checkTag {
		return true
	}
	// A hook has no known deadline, but its timeout may be as short as 30 s.
	urgent := p.Kind.IsEnforced() || p.Kind.IsHook() && in.nodeName != "" || !p.Deadline.IsZero() && p.Deadline.Sub(in.now) <= record.UrgentMaintenanceLead
	p.validatingSince = cmp.Or(p.validatingSince, in.now)
	ec2, err := in.describeInstance(p.validatingSince)
	switch {
	case errors.Is(err, cloud.ErrDenied), urgent && errors.Is(err, cloud.ErrNotFound):
		return true
	case err == nil && ec2.Managed:
		return true
	case err == nil, errors.Is(err, cloud.ErrNotFound) && in.requeueUnlessReached(p.validatingSince.Add(in.options.NodeWait)):
		in.skipUnmanaged(ctx, p, node)
	case !in.requeueUnlessReached(p.validatingSince.Add(ec2Timeout)):
	case ec2.Found && !ec2.Managed:
		in.skipUnmanaged(ctx, p, node) // An earlier response is better than none.
	case urgent:
		return true
	}
	return false
}

func (in *instance) describeInstance(since time.Time) (cloud.Instance, error) {
	instance, retryAt, err := in.ec2.Get(in.EC2, in.id, since, in.enqueue)
	in.requeue(retryAt)
	return instance, err
}

func (in *instance) skipUnmanaged(ctx context.Context, p *pendingNotice, node *cluster.Node) {
	if p.finish(in.Metrics, outcomeUnmanaged); node == nil {
		return
	}
	in.Log.Warn("skipping a notice for an instance without the managed tag", logs.NewInstanceField(in.id, node.Name), zap.String("kind", string(p.Kind)))
	in.Events.RecordNodeEvent(ctx, node, report.Event{
		Warning: true, Reason: "NotManaged", Key: string(p.Kind),
		Message: "Ignored a " + string(p.Kind) + " notice because the instance lacks the tag in MANAGED_TAG. Tag it, or set CHECK_TAG_BEFORE_DRAINING=false.",
	})
}
