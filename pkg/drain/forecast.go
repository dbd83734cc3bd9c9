package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// forecastBatchSize keeps a batch's lookups from expiring before they are read.
const forecastBatchSize = 200

// Forecast is what a spot notice would do now with a pod that has to leave.
type Forecast struct {
	BlockedPod
	// Permanent is set if the block would remain with every replica healthy.
	Permanent bool
	// ReplacedFirst is set if the pod would be released.
	ReplacedFirst bool
	// DisruptionsAllowed and DesiredHealthy are those of its PDB, or zero.
	DisruptionsAllowed, DesiredHealthy int
	// IneligibleReason is why the pod cannot be replaced first.
	IneligibleReason string
	// DeletedAtDeadline is set if a blocked pod would be deleted at its eviction deadline.
	DeletedAtDeadline bool
	// SkewsSpread is set if a hard topology spread keeps the pod from being replaced first.
	SkewsSpread bool
	GracePeriod time.Duration
}

// ForecastPods calls decide for each pod that a drain would move, and takes no
// action. Unlike a reconcile, it waits for the lookups that it needs.
func (s *Scheduler) ForecastPods(ctx context.Context, pods []*cluster.Pod) (forecasts []Forecast, _ error) {
	for batch := range slices.Chunk(pods, forecastBatchSize) {
		for ; len(batch) > 0; s.limiter.WaitUntilIdle() {
			var pending []*cluster.Pod
			for _, pod := range batch {
				switch f, err := s.forecastPod(ctx, pod); {
				case errors.Is(err, workers.ErrPending):
					pending = append(pending, pod)
				case err != nil:
					return nil, fmt.Errorf("examining pod %s: %w", pod, err)
				case f != nil:
					forecasts = append(forecasts, *f)
				}
			}
			batch = pending
		}
	}
	return forecasts, nil
}

// GetLongestGracePeriod returns the longest grace period that a drain would give one of pods.
func (o *Options) GetLongestGracePeriod(pods []*cluster.Pod) (longest time.Duration) {
	for _, pod := range pods {
		if IsMovable(pod) {
			longest = max(longest, o.getGracePeriod(pod))
		}
	}
	return longest
}

func (s *Scheduler) forecastPod(ctx context.Context, pod *cluster.Pod) (_ *Forecast, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	in := input{progress: s.newProgress(pod, 0, now), Deadline: now.Add(notice.SpotNoticePeriod), Enforced: true, now: now, isReleaseAdmitted: true}
	if in.filter, err = s.filterPod(ctx, pod); err != nil || in.filter == filterSkip {
		return nil, err
	}
	s.gatherInput(ctx, &in)
	// A drain reports a PDB's block only once it knows whether a replacement will lift it.
	d := s.decideWithLookups(ctx, &in)
	block := cmp.Or(d.block, predictBlock(pod, in.pdbs))
	f := &Forecast{Pod: pod, Block: block, GracePeriod: s.options.getGracePeriod(pod), DeletedAtDeadline: block.Cause.isPDB() && s.options.deletesAtDeadline(pod)}
	f.Permanent = block.Cause == Excluded || block.Cause == PDBOverlap || block.Cause == PDBSyncFailed
	f.SkewsSpread = in.skewsSpread() && in.ineligibleReason == ""
	if f.ReplacedFirst, f.IneligibleReason = d.action == actionRelease || pod.Release != nil, in.ineligibleReason; !pod.Ready {
		f.IneligibleReason = ineligibleNotReady
	}
	if len(in.pdbs) == 1 {
		pdb := in.pdbs[0]
		f.DisruptionsAllowed, f.DesiredHealthy = int(pdb.DisruptionsAllowed), int(pdb.DesiredHealthy)
		f.Permanent = f.Permanent || block.Cause == PDBNeedsPods && pdb.ExpectedPods <= pdb.DesiredHealthy
	}
	if in.surge != nil {
		err = in.surge.err
	}
	return f, err
}
