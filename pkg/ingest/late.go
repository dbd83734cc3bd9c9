package ingest

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
)

const (
	// minRestartDuration is less than an instance needs to stop and start again.
	minRestartDuration = 15 * time.Second
	// maxStartTimes limits the instances whose latest Start notice is remembered.
	maxStartTimes = 5000
)

// validateEventTime reports whether a notice applies to the instance's current
// run. If not, it has been finished as stale or is waiting for EC2. node is nil
// if the instance has none.
func (in *instance) validateEventTime(p *pendingNotice, node *cluster.Node) bool {
	value, _ := in.startTimes.Get(in.id)
	startedAt, _ := value.(time.Time)
	if p.Kind == notice.Start && p.Time.After(startedAt) {
		in.startTimes.Add(in.id, p.Time)
	}
	if p.outcome != "" || node == nil {
		return true
	}
	if !record.IsSuperseded(p.Notice, startedAt) && in.mayPrecedeRestart(p, node) {
		p.validatingSince = cmp.Or(p.validatingSince, in.now)
		switch ec2, err := in.describeInstance(p.validatingSince); {
		case err == nil:
			startedAt = ec2.LaunchTime.Truncate(time.Second) // Event times are whole seconds.
		case !errors.Is(err, cloud.ErrDenied) && !errors.Is(err, cloud.ErrNotFound) && !in.requeueUnlessReached(p.validatingSince.Add(ec2Timeout)):
			return false
		case p.Kind.IsEnforced() && node.Ready:
			// A Node that turned Ready after its instance was taken has been started again.
			startedAt = time.Unix(node.ReadyChangedAt, 0)
		}
	}
	if record.IsSuperseded(p.Notice, startedAt) {
		p.finish(in.Metrics, outcomeStale)
	}
	return !p.done
}

// mayPrecedeRestart reports whether a notice is late enough to be worth a
// request for the instance's launch time.
func (in *instance) mayPrecedeRestart(p *pendingNotice, node *cluster.Node) bool {
	if !p.Kind.IsEnforced() {
		return record.IsSuperseded(p.Notice, in.now.Add(-minRestartDuration)) && !in.record.Current.HasPendingHook(p.Ref)
	}
	// The state changes that follow an interruption need no request: the same reboot ends both.
	return record.IsSuperseded(p.Notice, in.now) && !slices.ContainsFunc(in.record.Current, func(e record.Entry) bool {
		return e.IsLive() && e.Kind.EndsInstance() && e.BootID == node.BootID
	})
}
