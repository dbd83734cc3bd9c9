package sandbox

import (
	"time"
	"uuid"

	"github.com/spotdrain/spotdrain/test/fakeaws"
)

// Interrupt sends a spot notice and returns its deadline.
func (n *Node) Interrupt() (deadline time.Time) {
	return n.InterruptIn(fakeaws.SpotNoticePeriod)
}

// InterruptIn sends a spot notice that is backdated so that its deadline is
// timeLeft from now, rounded down to the second, and returns that deadline.
func (n *Node) InterruptIn(timeLeft time.Duration) (deadline time.Time) {
	deadline = time.Now().Add(timeLeft).Truncate(time.Second)
	n.s.Queue.Send(fakeaws.NewSpotInterruptionEvent(n.Instance.ID, deadline.Add(-fakeaws.SpotNoticePeriod)))
	return deadline
}

// RecommendRebalance sends a rebalance recommendation.
func (n *Node) RecommendRebalance() {
	n.s.Queue.Send(fakeaws.NewRebalanceEvent(n.Instance.ID, time.Now()))
}

// ChangeState sets the instance's state and sends the state-change notice.
func (n *Node) ChangeState(state fakeaws.State) {
	n.UpdateInstance(func(instance *fakeaws.Instance) {
		if state == fakeaws.Pending || state == fakeaws.Running && instance.State == fakeaws.Stopped {
			instance.LaunchTime = time.Now()
		}
		instance.State = state
	})
	n.s.Queue.Send(fakeaws.NewStateChangeEvent(n.Instance.ID, state, time.Now()))
}

// ScheduleMaintenance sends a maintenance notice. To move or cancel the window,
// change the result and send its FormatEvent.
func (n *Node) ScheduleMaintenance(start time.Time) fakeaws.Maintenance {
	maintenance := fakeaws.Maintenance{ID: uuid.New().String(), Entities: []string{n.Instance.ID}, Start: start}
	n.s.Queue.Send(maintenance.FormatEvent(time.Now()))
	return maintenance
}

// ScheduleNetworkMaintenance is ScheduleMaintenance for work that does not take the instance down.
func (n *Node) ScheduleNetworkMaintenance(start time.Time) {
	n.s.Queue.Send(fakeaws.Maintenance{Code: "AWS_EC2_INSTANCE_NETWORK_MAINTENANCE_SCHEDULED", Entities: []string{n.Instance.ID}, Start: start}.FormatEvent(time.Now()))
}

// StartHook begins a lifecycle action on the instance and sends its event. The
// zero Hook is a terminate hook. Scope.AWS.GetHookStatus returns its result.
func (n *Node) StartHook(hook fakeaws.Hook) fakeaws.Hook {
	hook.InstanceID = n.Instance.ID
	hook = n.s.AWS.StartHook(hook)
	n.s.Queue.Send(hook.FormatEvent())
	return hook
}
