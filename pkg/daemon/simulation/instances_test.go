package simulation

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/notice"
)

// podGCDelay is how long pods outlive their Node.
const podGCDelay = 40 * time.Second

type state int

const (
	running state = iota
	stopped
	terminated
)

// instance is an EC2 instance and its Node.
type instance struct {
	id notice.InstanceID
	// name is empty if the instance is another cluster's.
	name     string
	state    state
	started  time.Time
	untagged bool
	// node is nil while there is none.
	node *cluster.Node
	// detached is when the last volume of a stopped pod is free.
	detached time.Time
	events   []*event

	// The rest is history that the checks need.

	// joined is when the Node was first Ready, and changed when it last came,
	// turned Ready or not, or began or ceased to be drained.
	joined, changed time.Time
	// lastPodExit is when a pod last left.
	lastPodExit time.Time
	// admitted is set while the Node certainly holds a slot in the voluntary budget.
	admitted       bool
	cordonedByUser bool
	// uncordoned is set once a user has uncordoned the Node, which may have postponed maintenance.
	uncordoned bool
	// wasTainted is set once the Node has had a taint during its current drain.
	wasTainted bool
	// nodeDeleted is set once a Node, and the record with it, has been deleted.
	nodeDeleted bool
	// describeFailed is set once an EC2 request for the instance has failed.
	describeFailed bool
}

func (in *instance) String() string { return fmt.Sprintf("%s (%s)", in.id, in.name) }

// launch starts an instance, whose Node will have the given name.
func (m *model) launch(name string) *instance {
	in := &instance{id: notice.InstanceID(fmt.Sprintf("i-%04d", m.nextSerial())), name: name, started: time.Now()}
	m.instances = append(m.instances, in)
	return in
}

func (m *model) newNodeName() string { return fmt.Sprint("node-", m.nextSerial()) }

// addNode launches an instance whose Node is Ready at once.
func (m *model) addNode() *instance {
	in := m.launch(m.newNodeName())
	m.register(in)
	m.setReady(in, true)
	return in
}

// register creates an instance's Node, which is not Ready yet.
func (m *model) register(in *instance) {
	if in.state == terminated {
		return
	}
	m.logf("%s registers", in)
	in.node = &cluster.Node{Meta: m.newMeta("", in.name), Instance: in.id, Created: time.Now(), ClusterAPI: m.clusterAPI, Allocatable: m.getAllocatable()}
	m.setReady(in, false)
	m.bind(m.createPod(daemonSet, nil), in)
}

func (m *model) setReady(in *instance, ready bool) {
	if in.node == nil {
		return
	}
	ready = ready && in.state == running
	in.changed, in.admitted = time.Now(), false
	if ready && in.joined.IsZero() {
		in.joined = time.Now()
	}
	m.updateNode(in, func(n *cluster.Node) {
		n.Ready, n.ReadyChangedAt, n.BootID = ready, time.Now().Unix(), in.started.Format(time.TimeOnly)
	})
	for _, p := range m.filterPods(func(p *pod) bool { return p.NodeName == in.name }) {
		m.updatePod(p, func(p *cluster.Pod) { p.Ready = false })
		m.syncPod(p)
	}
}

func (m *model) updateNode(in *instance, change func(*cluster.Node)) {
	next := *in.node
	change(&next)
	next.Version, in.node = m.nextSerial(), &next
	for _, r := range m.replicas {
		r.nodes.put(in.node)
	}
	m.scheduleSync()
}

func (m *model) deleteNode(in *instance) {
	if in.node == nil {
		return
	}
	m.logf("the Node of %s is deleted", in)
	for _, r := range m.replicas {
		r.nodes.remove(in.node.UID)
	}
	in.node, in.changed, in.nodeDeleted, in.admitted, in.cordonedByUser = nil, time.Now(), true, false, false
	in.exemptEvents(func(*event) bool { return true })
	m.runAfter(podGCDelay, func() {
		for _, p := range m.filterPods(func(p *pod) bool { return p.NodeName == in.name && m.getInstanceByNode(in.name) == nil }) {
			m.removePod(p)
		}
	})
}

// stopInstance stops or terminates an instance.
func (m *model) stopInstance(in *instance, to state) {
	m.logf("%s goes down", in)
	in.state = to
	m.setReady(in, false)
	if to == terminated {
		for _, e := range in.events {
			e.exempt, e.waiting = true, false
		}
	}
}

// startInstance starts an instance again, which ends its notices.
func (m *model) startInstance(in *instance) {
	m.logf("%s boots", in)
	in.state, in.started = running, time.Now()
	m.setReady(in, true)
	for _, e := range in.events {
		if e.kind != notice.Maintenance || !time.Now().Before(e.deadline) {
			e.exempt = true
			if e.recorded && !time.Now().Before(e.deadline) {
				e.end()
			}
		}
	}
}

func (m *model) filterInstances(matches func(*instance) bool) []*instance {
	return slices.DeleteFunc(slices.Clone(m.instances), func(in *instance) bool { return !matches(in) })
}

func (m *model) findInstance(matches func(*instance) bool) *instance {
	if i := slices.IndexFunc(m.instances, matches); i >= 0 {
		return m.instances[i]
	}
	return nil
}

// getInstanceByNode returns the instance whose Node has a name, or nil.
func (m *model) getInstanceByNode(node string) *instance {
	return m.findInstance(func(in *instance) bool { return in.name == node && in.node != nil })
}

func (m *model) getInstance(id notice.InstanceID) *instance {
	return m.findInstance(func(in *instance) bool { return in.id == id })
}

func (m *model) listNodes() (list []*cluster.Node) {
	for _, in := range m.instances {
		if in.node != nil {
			list = append(list, in.node)
		}
	}
	return list
}

func (r *replica) DescribeAsync(id notice.InstanceID, response func(cloud.Instance, error)) {
	m := r.m
	go func() {
		var found cloud.Instance
		err := m.call(r.ctx, func() outcome {
			if !m.hasFault(ec2Down) {
				return served
			}
			m.getInstance(id).describeFailed = true
			return pick(m.jitter, outages...)
		}, func() error {
			in := m.getInstance(id)
			found = cloud.Instance{Found: true, Stopped: in.state != running, LaunchTime: in.started, Managed: !in.untagged}
			return nil
		})
		response(found, err)
	}()
}

// callWithHook makes a call about a lifecycle action.
func (r *replica) callWithHook(ctx context.Context, h cloud.Hook, serve func(*event)) error {
	m := r.m
	return m.call(ctx, m.getHookCallOutcome, func() error {
		in := m.getInstance(h.Instance)
		i := slices.IndexFunc(in.events, func(e *event) bool { return e.waiting && e.ref == h.Name && h.Group == group })
		if i < 0 {
			return cloud.ErrHookInactive
		}
		serve(in.events[i])
		return nil
	})
}

func (r *replica) Complete(ctx context.Context, h cloud.Hook) error {
	return r.callWithHook(ctx, h, func(hook *event) {
		r.m.logf("replica %d completes the %s", r.id, hook)
		r.m.checkHookOwner(hook)
		r.m.checkCompletion(hook)
		hook.waiting = false
		if n := hook.in.node; n != nil && !n.Unschedulable {
			hook.exempt = true // From here on, a user's uncordon is kept.
		}
		if hook.onComplete != nil {
			hook.onComplete()
		}
	})
}

func (r *replica) SendHeartbeat(ctx context.Context, h cloud.Hook) error {
	return r.callWithHook(ctx, h, func(hook *event) { hook.heartbeats = append(hook.heartbeats, time.Now()) })
}
