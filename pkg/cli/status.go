package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spotdrain/spotdrain/pkg/availability"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// stateEnded is the state of a watched drain whose notice has ended or whose Node is gone.
const stateEnded cluster.Reason = "Ended"

// Drain is one Node with a notice.
type Drain struct {
	Node     string            `json:"node"`
	Instance notice.InstanceID `json:"instance"`
	Kind     notice.Kind       `json:"kind"`
	// State is the reason of the SpotDrain condition, which a storm writes last.
	State       cluster.Reason `json:"state"`
	Deadline    time.Time      `json:"deadline,omitzero"`
	SecondsLeft *int           `json:"secondsLeft,omitempty"`
	// Pods are still to leave. ReleasedPods of them serve until they are replaced, and StoppingPods have been signalled.
	Pods         int    `json:"pods"`
	ReleasedPods int    `json:"releasedPods,omitempty"`
	StoppingPods int    `json:"stoppingPods,omitempty"`
	Blocked      string `json:"blocked,omitempty"`
	// Message says why a drain has not started.
	Message string `json:"message,omitempty"`
}

// StatusOptions say what GetStatus reads.
type StatusOptions struct {
	// Node, unless empty, selects one Node by its name, the first label of that, or its instance.
	Node string
	// Drains and History select the current drains and the last hour's interruptions.
	Drains, History bool
}

// Status is the current drains, nearest deadline first, and the past ones, latest first.
type Status struct {
	options StatusOptions
	drains  []Drain
	history history
	// pods are those still to leave, if one Node is selected.
	pods []*cluster.Pod
	// continued is set for a watch's later output, which has no header.
	continued bool
}

// MarshalJSON gives one array: the drains or, if they were not asked for, the history.
func (s *Status) MarshalJSON() ([]byte, error) {
	if s.options.Drains {
		return json.Marshal(append([]Drain{}, s.drains...))
	}
	return json.Marshal(append([]availability.Record{}, s.history.records...))
}

func (o StatusOptions) selectsNode(name string, instance notice.InstanceID) bool {
	host, _, _ := strings.Cut(name, ".")
	return o.Node == "" || slices.Contains([]string{name, host, string(instance)}, normalizeNodeName(o.Node))
}

func normalizeNodeName(name string) string {
	return strings.TrimPrefix(strings.ToLower(strings.TrimSpace(name)), "node/")
}

// GetStatus reads the drains from the Nodes and the history from their Events, so it works while the daemon is down.
func GetStatus(ctx context.Context, target cluster.Target, o StatusOptions) (*Status, error) {
	v, err := newClusterView(target, labels.Everything())
	if err != nil {
		return nil, err
	}
	s := &Status{options: o}
	group, ctx := errgroup.WithContext(ctx)
	if o.History {
		group.Go(func() error {
			if s.history = v.readHistory(ctx, o); !o.Drains {
				return s.history.err
			}
			return nil
		})
	}
	group.Go(func() error {
		if err := v.client.LoadNodes(ctx); err != nil || !o.Drains {
			return err
		}
		var names []string
		for _, d := range v.listDrains(o, time.Now()) {
			names = append(names, d.Node)
		}
		if len(names) == 0 {
			return nil
		}
		return v.client.LoadPodsOnNodes(ctx, names)
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if s.drains = v.listDrains(o, time.Now()); o.Node != "" && len(s.drains) > 0 {
		s.pods = v.listMovablePods(s.drains[0].Node)
	}
	if o.Node != "" && len(s.history.records) == 0 && !slices.ContainsFunc(v.cache.Nodes.List(), func(n *cluster.Node) bool { return o.selectsNode(n.Name, n.Instance) }) {
		return nil, fmt.Errorf("node %q not found", o.Node)
	}
	return s, nil
}

// WatchDrains prints the current drains, and then each that changes, until ctx ends.
func WatchDrains(ctx context.Context, target cluster.Target, nodeName string, p Printer) error {
	v, err := connect(ctx, target, labels.Everything())
	if err == nil {
		err = v.client.LoadPods(ctx, "") // A failure here is reported; the watch would only retry.
	}
	if err != nil {
		return err
	}
	go v.client.Watch(ctx, cluster.Permissions) // Treats the optional watches as not permitted.
	var previous map[string]Drain
	s := &Status{options: StatusOptions{Node: nodeName, Drains: true}}
	for ; ctx.Err() == nil; workers.Sleep(ctx, time.Second) {
		current := map[string]Drain{}
		s.drains = nil
		for _, d := range v.listDrains(s.options, time.Now()) {
			withoutCountdown := d
			withoutCountdown.SecondsLeft = nil
			if current[d.Node] = withoutCountdown; previous[d.Node] != withoutCountdown {
				s.drains = append(s.drains, d)
			}
		}
		for node, d := range previous {
			if _, ok := current[node]; !ok {
				s.drains = append(s.drains, Drain{Node: node, Instance: d.Instance, Kind: d.Kind, State: stateEnded})
			}
		}
		if previous == nil || len(s.drains) > 0 {
			if err := p.Print(s); err != nil {
				return err
			}
		}
		previous, s.continued = current, s.continued || len(s.drains) > 0
	}
	return nil
}

func (v *clusterView) listMovablePods(nodeName string) []*cluster.Pod {
	pods := slices.DeleteFunc(v.cache.ListPodsOnNode(nodeName), func(pod *cluster.Pod) bool { return !drain.IsMovable(pod) })
	slices.SortFunc(pods, func(a, b *cluster.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return pods
}

func (v *clusterView) listDrains(o StatusOptions, now time.Time) (drains []Drain) {
	for _, n := range v.listNodes() {
		if rec, _ := record.Decode(n.Record, n.Instance, now); (rec.IsLive() || n.IsDraining()) && o.selectsNode(n.Name, n.Instance) {
			drains = append(drains, v.describeDrain(n, rec, now))
		}
	}
	slices.SortStableFunc(drains, func(a, b Drain) int { return workers.CompareDeadlines(a.Deadline, b.Deadline) })
	return drains
}

func (v *clusterView) describeDrain(n *cluster.Node, rec record.Record, now time.Time) Drain {
	plan := rec.GetPlan(record.Policy{MaintenanceLead: record.UrgentMaintenanceLead}, now)
	d := Drain{
		Node: n.Name, Instance: n.Instance, Kind: cmp.Or(plan.Primary.Kind, "unreadable"), State: n.Condition.Reason,
		Deadline: cmp.Or(record.GetEarliest(plan.Deadline, rec.GetHookDeadline()), plan.Primary.Deadline),
	}
	if !d.Deadline.IsZero() {
		d.SecondsLeft = new(int(max(d.Deadline.Sub(now), 0).Seconds()))
	}
	var blocked []drain.BlockedPod
	for _, pod := range v.listMovablePods(n.Name) {
		switch d.Pods++; {
		case pod.IsTerminating():
			d.StoppingPods++
		case pod.Release != nil:
			d.ReleasedPods++
		case n.IsDraining():
			if block := drain.PredictBlock(v.cache, pod); block.Cause != "" {
				blocked = append(blocked, drain.BlockedPod{Pod: pod, Block: block})
			}
		}
	}
	switch d.Blocked = drain.Summarize(blocked); {
	case d.State == cluster.Blocked || d.State == cluster.Overdue:
		d.Blocked = n.Condition.Message // The daemon also knows of refusals that no PDB explains.
	case d.State == cluster.Waiting || d.State == cluster.Scheduled:
		d.Message = n.Condition.Message
	case d.State == "" && n.IsDraining():
		d.State = cluster.Draining
	case d.State == "":
		d.State = cluster.Waiting
	}
	return d
}
