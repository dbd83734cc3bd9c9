package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// releaseOutcome is a label of spotdrain_replacements_total.
type releaseOutcome string

const (
	outcomeReleased releaseOutcome = "released"
	outcomeEvicted  releaseOutcome = "evicted"
	outcomeRestored releaseOutcome = "restored"
)

const releaseRetryInterval = 30 * time.Second

var errStillServing = errors.New("it serves until its workload has recovered")

func (s *Session) startRelease(st *podState, in *input) {
	pod, key, skewed := st.pod, getWorkloadGroupKey(st.pod), in.skewsSpread()
	options := cluster.ReleaseOptions{Workload: in.surge.workload.Ref, ReadyCount: in.replicas.Ready, KeepHashLabel: in.surge.keepHashLabel, ClusterAPI: s.goal.ClusterAPI}
	st.phase = phasePatching
	s.scheduler.window.addRequest(key.name, in.now)
	s.startRequest(st, workers.High, s.scheduler.getGroup(key), func() error {
		return s.scheduler.recordPatch(s.ctx, pod, outcomeReleased, s.scheduler.api.Release(s.ctx, pod, options))
	}, func(err error) {
		switch cause := classifyError(err).Cause; {
		case err == nil && skewed:
			s.addWarning(pod, "SpreadSkewed", "was released so that it is not lost or its workload left without a Ready pod. It still counts in its topology spread, "+
				"so its replacement may start in another zone. Add "+cluster.HashLabel+" to the constraint's matchLabelKeys.")
		case cause == Refused || cause == NamespaceTerminating:
			st.ineligibleReason = "the API server refused to release it"
		case err != nil:
			st.patchRetryAt = time.Now().Add(time.Second)
		}
		if err != nil && s.scheduler.window.removeRequest(key.name) {
			s.scheduler.pool.Enqueue(releaseQueueKey)
		}
	})
}

// startRestore restores a pod in mid-drain. It is released again only by a
// voluntary drain, after releaseRetryInterval or once that turns urgent.
func (s *Session) startRestore(st *podState) {
	pod, key, workload := st.pod, getWorkloadGroupKey(st.pod), st.surge.workload
	st.phase, st.ineligibleReason, st.replacementFailed = phasePatching, explainNoReplacement(workload), workload.Failure != ""
	s.startRequest(st, workers.High, s.scheduler.getGroup(key), func() error {
		return s.scheduler.recordPatch(s.ctx, pod, outcomeRestored, s.scheduler.api.Restore(s.ctx, pod))
	}, func(err error) {
		if err != nil {
			st.patchRetryAt = time.Now().Add(recheckInterval)
		} else if s.scheduler.window.removeRequest(key.name); workload.Failure != "" {
			st.patchRetryAt = time.Now().Add(releaseRetryInterval)
			s.addWarning(pod, "ReplacementFailed", "is not replaced first: "+st.ineligibleReason+".")
			s.setBlock(st, Block{}) // Any block is reported again, with the new note.
		}
	})
}

// CleanUpReleasedPods restores or evicts the released pods of a Node that is
// not being drained; see decideAfterDrain. It blocks on its requests, and
// returns an error while any of the pods is left. It does nothing once node is stale.
func (s *Scheduler) CleanUpReleasedPods(ctx context.Context, node *cluster.Node, warn func(Warning)) error {
	var errs []error
	for _, pod := range s.cache.ListPodsOnInstance(&node.Meta) {
		// A new drain may have begun, and released the pod, since this call was queued.
		if !pod.IsReleased() || s.cache.Nodes.Get(node.UID) != node {
			continue
		}
		if pod.Release.Corrupt {
			warn(newCorruptReleaseWarning(pod))
		}
		if cleanup, err := s.CleanUpPod(ctx, pod, false); err != nil || cleanup == CleanupWait {
			errs = append(errs, fmt.Errorf("released pod %s: %w", pod, cmp.Or(err, errStillServing)))
		}
	}
	return errors.Join(errs...)
}

// Cleanup is what happens to a released pod after its drain.
type Cleanup action

// The results of decideAfterDrain.
const (
	CleanupWait    = Cleanup(actionWait)
	CleanupRestore = Cleanup(actionRestore)
	CleanupEvict   = Cleanup(actionEvict)
)

// CleanUpPod applies decideAfterDrain to a released pod, or with dryRun only decides.
func (s *Scheduler) CleanUpPod(ctx context.Context, pod *cluster.Pod, dryRun bool) (_ Cleanup, err error) {
	// A restore deletes the pod if its ReplicaSet has no replicas, so the cache is not trusted to permit one.
	workload, cached := s.cache.GetWorkload(pod)
	key, _ := pod.GetWorkloadKey()
	if !cached || decideAfterDrain(pod, workload, s.cache.GetReplicaCounts(key), false) != actionWait {
		if workload, err = s.api.GetWorkload(ctx, pod.GetReplicaSetRef()); err != nil && !apierrors.IsForbidden(err) {
			return CleanupWait, err
		}
	}
	action := decideAfterDrain(pod, workload, s.cache.GetReplicaCounts(key), false)
	if action == actionRestore && !dryRun {
		if err = s.recordPatch(ctx, pod, outcomeRestored, s.api.Restore(ctx, pod)); classifyError(err).Cause != Refused {
			return CleanupRestore, err
		}
		action = decideAfterDrain(pod, workload, s.cache.GetReplicaCounts(key), true)
	}
	if action == actionWait || dryRun {
		return Cleanup(action), nil
	}
	if err = s.api.Evict(ctx, pod, int64(s.options.getGracePeriod(pod).Seconds())); err == nil {
		s.metrics.Replacements.WithLabelValues(string(outcomeEvicted)).Inc()
		s.log.Info("evicted a released pod that cannot be restored", zap.String("node", pod.NodeName), zap.Stringer("pod", pod))
	}
	return CleanupEvict, err
}

var patchMessages = map[releaseOutcome]string{
	outcomeReleased: "released a pod, so that its replacement starts first",
	outcomeRestored: "restored a released pod to its ReplicaSet",
}

// recordPatch logs and counts the result of a release or a restore, and returns err.
func (s *Scheduler) recordPatch(ctx context.Context, pod *cluster.Pod, outcome releaseOutcome, err error) error {
	if err == nil {
		s.metrics.Replacements.WithLabelValues(string(outcome)).Inc()
		s.log.Info(patchMessages[outcome], zap.String("node", pod.NodeName), zap.Stringer("pod", pod))
	} else if ctx.Err() == nil {
		s.log.RateLimited.Warn("cannot release or restore a pod", zap.Stringer("pod", pod), zap.Error(err))
	}
	return err
}
