package drain

import (
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/workers"
)

const (
	// autoscalerTimeout is how long the cluster autoscaler, which scans every
	// 10 s, gets to order a node for an unschedulable pod.
	autoscalerTimeout = 20 * time.Second
	// scaleUpPeriod is how long an ordered node may still be on its way.
	scaleUpPeriod = 5 * time.Minute
	// lookupPollInterval is for lookups that no single pod waits on.
	lookupPollInterval = 200 * time.Millisecond
)

// needsNodeTraffic reports whether load balancers must keep using the Node for
// a serving pod: it is its workload's last, or a Service routes to it only
// through this Node. requeueAt is set while that is not known yet.
func (s *Session) needsNodeTraffic(now time.Time) (needed bool, requeueAt time.Time) {
	for _, st := range s.pods {
		if !st.mustLeave() || !st.pod.Ready || st.pod.IsTerminating() {
			continue
		}
		if key, ok := st.pod.GetWorkloadKey(); ok && s.scheduler.cache.GetReplicaCounts(key).ReadyElsewhere == 0 {
			return true, now.Add(slowRecheckInterval)
		}
		namespace, err := s.scheduler.namespaces.Get(s.ctx, types.NamespacedName{Name: st.pod.Namespace})
		if err != nil && !apierrors.IsForbidden(err) {
			needed, requeueAt = true, now.Add(lookupPollInterval)
		} else if namespace.ServesLocalTraffic(st.pod) {
			return true, time.Time{}
		}
	}
	return needed, requeueAt
}

// updateFixedCapacity detects that waiting only delays the next node. A Cluster
// API pool counts a Machine that is being deleted, so unless an autoscaler
// enlarges the pool, the next Machine is created only when this Node is empty.
// That cannot happen early while a PDB constrains one of its pods.
func (s *Session) updateFixedCapacity(awaitsCapacity, constrained bool, now time.Time) (requeueAt time.Time) {
	if !s.goal.MachineDeleting || !awaitsCapacity || s.fixedCapacity {
		s.unschedulableSince = time.Time{}
		return requeueAt
	}
	if s.unschedulableSince.IsZero() {
		s.unschedulableSince = now
	}
	if result := workers.WaitUntil(s.unschedulableSince.Add(autoscalerTimeout), now); !result.Done || constrained {
		return result.RequeueAt
	}
	scalingUp, err := s.scheduler.scaleUps.Get(s.ctx, scaleUpPeriod)
	if errors.Is(err, workers.ErrPending) {
		return now.Add(lookupPollInterval)
	}
	if s.fixedCapacity = err == nil && !scalingUp; s.fixedCapacity {
		return now
	}
	return requeueAt
}
