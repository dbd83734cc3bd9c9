package simulation

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/notice"
)

const (
	// scriptDuration is the span in which scripted events begin.
	scriptDuration = 8 * time.Minute
	hookTimeout    = 15 * time.Minute
	// auditDuration is long enough for all their effects to end.
	auditDuration = 45 * time.Minute
	// repairDelay is how long a workload may be left unable to recover.
	repairDelay = 30 * time.Minute
)

// runSeed runs the model that a seed describes.
func runSeed(t *testing.T, seed uint64, mutation mutation) *model {
	t.Helper()
	rng := newRandom(seed, 1)
	c := newRandomScenario(rng)
	c.randomizeHooks(newRandom(seed, 2))
	c.mutation, c.optionalWatches = mutation, seed%2 == 0
	return simulate(t, c, seed, func(_ *testing.T, m *model) {
		m.runLocked(func() {
			m.logf("fifo=%t capacity=%d optionalWatches=%t createInterval=%v clusterAPI=%t autoscaler=%t %+v",
				c.fifo, c.capacity, c.optionalWatches, c.createInterval, c.clusterAPI, c.autoscaler, c.options)
			populateCluster(m, rng)
			scheduleScript(m, rng)
			scheduleLateEvents(m, newRandom(seed, 2))
		})
		for elapsed := time.Duration(0); elapsed < auditDuration; elapsed += convergenceTimeout {
			time.Sleep(convergenceTimeout)
			if m.runLocked(m.audit); elapsed >= repairDelay {
				m.runLocked(m.repairWorkloads)
			}
		}
		time.Sleep(time.Hour) // For the messages of hooks that have no Node.
		m.checkQuiescence()
	})
}

// repairWorkloads adds capacity and a working revision for each workload that
// still depends on a released pod, so that the system can become quiescent.
func (m *model) repairWorkloads() {
	for _, p := range m.filterPods(func(p *pod) bool { return p.IsReleased() && p.mayOutliveDrain.value }) {
		if m.addNode(); p.app.getCurrentReplicaSet().neverReady {
			m.startRollout(p.app)
		}
	}
}

func newRandomScenario(rng random) scenario {
	c := newDefaultScenario()
	c.fifo, c.capacity = rng.oneIn(4), pick(rng, 2, 3, 10)
	o := &c.options
	o.Ingest.Workers = pick(rng, 1, 2, 4)
	o.Termination.Workers, o.Termination.MaxInFlight = o.Ingest.Workers, 10*o.Ingest.Workers
	o.Ingest.Policy.RebalanceLapse, o.Ingest.Policy.MaintenanceLead = pick(rng, 3*time.Minute, 10*time.Minute), 2*time.Hour
	o.Termination.Policy = o.Ingest.Policy
	o.Termination.VoluntaryBudget = pick(rng, o.Termination.VoluntaryBudget, intstr.FromInt32(2))
	o.Marks.TaintEffect = pick(rng, "", corev1.TaintEffectNoSchedule)
	o.Ingest.CheckTag, o.Termination.OutOfService, o.Termination.Drain.ReplaceFirst = rng.oneIn(2), rng.oneIn(4), !rng.oneIn(8)
	o.Hooks.HeartbeatInterval, o.Hooks.HeartbeatUntil, o.Hooks.CompletionDelay = pick(rng, 0, 30*time.Second), time.Hour, pick(rng, 0, 5*time.Second)
	o.Termination.ExcludeFromLoadBalancers, o.Termination.DeregistrationDelay = rng.oneIn(2), pick(rng, 0, 30*time.Second)
	c.createInterval, c.clusterAPI, c.autoscaler = pick(rng, 0, 0, 100*time.Millisecond, 3*time.Second), rng.oneIn(4), rng.oneIn(2)
	return c
}

func populateCluster(m *model, rng random) {
	for range 5 + rng.IntN(4) {
		m.addNode().untagged = rng.oneIn(8)
	}
	for i := range 3 + rng.IntN(3) {
		m.deploy(&app{
			name: fmt.Sprint("app", i), replicas: 1 + rng.IntN(4), surge: pick(rng, 0, 1, 1, 2),
			rolloutUnavailable: rng.IntN(2), prunesHistory: rng.oneIn(4), startDuration: pick(rng, 0, 0, 20*time.Second, rng.between(0, 150*time.Second)),
			grace: pick[int64](rng, 10, 30, 30, 70, 150), stopDuration: rng.between(time.Second, 40*time.Second),
			critical: rng.oneIn(6), volume: rng.oneIn(5), maxUnavailable: pick(rng, nil, new(0), new(1), new(1)),
			onDeadline: pick(rng, cluster.Unset, cluster.Unset, cluster.Unset, cluster.Wait, cluster.Delete),
		})
	}
	for range 1 + rng.IntN(2) {
		m.startReplica()
	}
}

// scheduleScript schedules bursts of notices with faults among them, since faults
// matter only while there is work. Each action has its own random source.
func scheduleScript(m *model, rng random) {
	scheduleAction := func(at time.Duration, action func(generator)) {
		g := generator{m, newRandom(rng.Uint64(), 0)}
		m.runAfter(at, func() { action(g) })
	}
	maxFaultCount, maxChangeCount := pick(rng, 0, 0, 2, 4, 6), pick(rng, 0, 2, 4, 6)
	for range 2 + rng.IntN(3) {
		burst, span := rng.between(time.Minute, scriptDuration), pick(rng, time.Second, 10*time.Second, time.Minute)
		for range 1 + rng.IntN(4) {
			scheduleAction(burst+rng.between(0, span), pick(rng, noticeActions...))
		}
		for range rng.IntN(maxFaultCount + 1) {
			scheduleAction(burst+rng.between(-5*time.Second, span), pick(rng, faultActions...))
		}
		// A drain that waits for replacements lasts minutes, so these reach beyond the burst.
		for range rng.IntN(maxChangeCount + 1) {
			scheduleAction(burst+rng.between(-10*time.Second, span+pick(rng, 0, 20*time.Second, 3*time.Minute)), pick(rng, midDrainActions...))
		}
		if maxFaultCount > 0 && rng.oneIn(2) {
			scheduleAction(burst+rng.between(0, span+2*time.Minute), pick(rng, generator.crashReplica, generator.loseLease))
		}
	}
}

// generator produces the actions of AWS and of users, and the faults.
type generator struct {
	*model
	random
}

var (
	noticeActions = []func(generator){
		generator.interrupt, generator.interrupt, generator.scaleIn, generator.scaleIn, generator.recommendRebalance, generator.recommendRebalance,
		generator.scheduleMaintenance, generator.sendDrill, generator.stopUnannounced, generator.scaleOut, generator.sendUnrelated,
	}
	faultActions = []func(generator){
		generator.injectFault, generator.injectFault, generator.injectFault, generator.injectFault, generator.injectOutage, generator.crashReplica, generator.crashReplica, generator.loseLease,
		generator.partitionReplica, generator.partitionReplica, generator.toggleCordon, generator.recreateNode, generator.flapReadiness,
	}
	midDrainActions = []func(generator){
		generator.rollOut, generator.rollOut, generator.rollOut, generator.rollBack, generator.scaleApp, generator.scaleApp, generator.scaleAppToZero, generator.deleteApp,
		generator.exhaustQuota, generator.cancelDrain,
	}
)

// pickInstances returns up to n of the cluster's running instances, with a Node or not.
func (g generator) pickInstances(n int) []*instance {
	all := g.filterInstances(func(in *instance) bool { return in.name != "" && in.state == running })
	g.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all[:min(1+g.IntN(n), len(all))]
}

// sendUnreliably sends a message, sometimes late and sometimes twice.
func (g generator) sendUnreliably(events ...*event) {
	send := func() { g.send(events...) }
	g.runAfter(pick(g.random, 0, 0, 0, g.between(0, 40*time.Second)), send)
	if g.oneIn(3) {
		g.runAfter(g.between(0, pick(g.random, time.Second, 10*time.Minute)), send)
	}
}

func (g generator) notify(kind notice.Kind, in *instance) *event {
	e := g.newEvent(kind, in, hookNames[kind], time.Time{})
	g.sendUnreliably(e)
	return e
}

// startHook begins a lifecycle action. onComplete runs when it is completed or times out.
func (g generator) startHook(kind notice.Kind, in *instance, onComplete func()) {
	e := g.notify(kind, in)
	e.onComplete = onComplete
	g.sendSiblingMessages(e)
	g.runAfter(g.hooks.getTimeout(kind), func() {
		if e.waiting {
			g.checkDeletedByTimeout(e)
			g.checkHookTimeout(e)
			e.waiting, e.exempt = false, true
			onComplete()
		}
	})
}

func (in *instance) isScaledIn() bool {
	return in.hasEvent(func(e *event) bool { return e.kind == notice.TerminateHook })
}

func (g generator) interrupt() {
	for _, in := range g.pickInstances(3) {
		e := g.notify(pick(g.random, notice.Spot, notice.Spot, notice.Reservation), in)
		g.runAfter(time.Until(e.deadline), func() {
			g.audit()
			g.shutDown(in)
		})
	}
}

func (g generator) stopUnannounced() {
	for _, in := range g.pickInstances(1) {
		g.shutDown(in)
	}
}

// shutDown terminates an instance, or stops it for a while.
func (g generator) shutDown(in *instance) {
	switch {
	case in.state != running:
	case in.isScaledIn() || in.joined.IsZero() || g.oneIn(2):
		g.replaceInstance(in)
	default:
		g.stopInstance(in, stopped)
		g.notify(notice.Stop, in)
		g.runAfter(g.between(20*time.Second, 4*time.Minute), func() {
			g.startInstance(in)
			g.notify(notice.Start, in)
		})
	}
}

// replaceInstance terminates an instance and launches another, which may get its name.
func (g generator) replaceInstance(in *instance) {
	if in.state == terminated {
		return
	}
	g.stopInstance(in, terminated)
	g.notify(notice.Stop, in)
	g.runAfter(g.between(5*time.Second, time.Minute), func() {
		g.deleteNode(in)
		g.joinCluster(g.launch(pick(g.random, g.newNodeName(), g.newNodeName(), in.name)))
	})
}

func (g generator) joinCluster(in *instance) {
	g.notify(notice.Start, in)
	if g.oneIn(2) {
		g.startHook(notice.LaunchHook, in, func() {})
	}
	g.runAfter(g.between(5*time.Second, time.Minute), func() {
		g.register(in)
		g.runAfter(g.between(time.Second, 20*time.Second), func() { g.setReady(in, true) })
	})
}

func (g generator) scaleOut() { g.joinCluster(g.launch(g.newNodeName())) }

func (g generator) scaleIn() {
	for _, in := range slices.DeleteFunc(g.pickInstances(2), (*instance).isScaledIn) {
		g.startHook(notice.TerminateHook, in, func() { g.runAfter(g.between(0, 10*time.Second), func() { g.replaceInstance(in) }) })
	}
}

func (g generator) recommendRebalance() {
	for _, in := range g.pickInstances(4) {
		g.notify(notice.Rebalance, in)
	}
}

func (g generator) sendDrill() {
	for _, in := range g.pickInstances(1) {
		g.notify(notice.Drill, in)
	}
}

// scheduleMaintenance announces a window, perhaps moves it, and in the end closes it.
func (g generator) scheduleMaintenance() {
	affected, arn := g.pickInstances(3), fmt.Sprint("arn:aws:health:::event/", g.nextSerial())
	sendUpdate := func(window time.Time) {
		var events []*event
		for _, in := range affected {
			events = append(events, g.newEvent(notice.Maintenance, in, arn, window))
		}
		if len(events) > 0 {
			g.sendUnreliably(events...)
		}
	}
	moveWindow := func() {
		sendUpdate(time.Now().Add(pick(g.random, 20*time.Minute, 63*time.Minute, 123*time.Minute, 20*day)))
	}
	moveWindow()
	if g.oneIn(2) {
		g.runAfter(g.between(time.Second, 2*time.Minute), moveWindow)
	}
	g.runAfter(g.between(2*time.Minute, 10*time.Minute), func() { sendUpdate(time.Time{}) })
}

// sendUnrelated sends an invalid message, and a notice for another cluster.
func (g generator) sendUnrelated() {
	g.enqueue(pick(g.random, "junk", `{"Event":"autoscaling:TEST_NOTIFICATION"}`))
	g.notify(pick(g.random, notice.Spot, notice.Rebalance, notice.TerminateHook, notice.LaunchHook), g.launch(""))
}

func (g generator) injectFault() {
	g.inject(pick(g.random, apiFlaky, apiFlaky, patchesDenied, watchStalled, watchStalled, watchBroken, queueFlaky, queueDown, ec2Down, hooksFlaky, quotaFull), g.between(2*time.Second, 40*time.Second))
}

func (g generator) injectOutage() {
	d := g.between(time.Second, 40*time.Second)
	g.inject(apiDown, d)
	g.inject(watchBroken, d)
	if d > renewDeadline+leaseHandoverDelay {
		g.runAfter(renewDeadline, func() { g.revokeLease(d - renewDeadline) })
	}
}

func (g generator) crashReplica() {
	if len(g.replicas) > 0 {
		g.killReplica(pick(g.random, g.replicas...), g.between(0, 20*time.Second))
	}
}

func (g generator) loseLease() { g.revokeLease(g.between(leaseHandoverDelay, 12*time.Second)) }

// pickReadyNode returns one running instance that has a Node, if it finds one.
func (g generator) pickReadyNode() []*instance {
	return slices.DeleteFunc(g.pickInstances(1), func(in *instance) bool { return in.node == nil || !in.node.Ready })
}

func (g generator) toggleCordon() {
	for _, in := range g.pickReadyNode() {
		g.setCordon(in, !in.node.Unschedulable && !in.node.IsDraining())
	}
}

// cancelDrain uncordons the Node of a released pod.
func (g generator) cancelDrain() {
	if released := g.filterPods((*pod).IsReleased); len(released) > 0 {
		if in := g.getInstanceByNode(pick(g.random, released...).NodeName); in != nil && in.node.Ready {
			g.setCordon(in, false)
		}
	}
}

// setCordon cordons or uncordons as a user would. An uncordon postpones maintenance,
// and cancels every other notice but a hook and one that AWS enforces.
func (m *model) setCordon(in *instance, cordon bool) {
	m.logf("a user sets cordon=%t on %s", cordon, in)
	in.cordonedByUser, in.changed = cordon, time.Now()
	m.updateNode(in, func(n *cluster.Node) { n.Unschedulable = cordon })
	if !cordon {
		in.exemptEvents(func(e *event) bool {
			return !e.waiting && e.kind != notice.Maintenance && (!e.kind.IsEnforced() || time.Until(e.deadline) < convergenceTimeout)
		})
		in.uncordoned = true
	}
}

func (g generator) recreateNode() {
	for _, in := range g.pickReadyNode() {
		g.deleteNode(in)
		g.runAfter(g.between(0, 30*time.Second), func() {
			g.register(in)
			g.setReady(in, true)
		})
	}
}

func (g generator) flapReadiness() {
	for _, in := range g.pickReadyNode() {
		g.logf("%s is not Ready for a while", in)
		g.setReady(in, false)
		g.runAfter(g.between(time.Second, time.Minute), func() { g.setReady(in, true) })
	}
}

// pickApp returns up to one Deployment, and prefers those that have a released pod.
func (g generator) pickApp() []*app {
	a := pick(g.random, g.apps...)
	if released := g.filterPods((*pod).IsReleased); len(released) > 0 && !g.oneIn(4) {
		a = pick(g.random, released...).app
	}
	return slices.DeleteFunc([]*app{a}, (*app).isDeleted)
}

func (g generator) rollOut() {
	for _, a := range g.pickApp() {
		if rs := g.startRollout(a); g.oneIn(3) {
			g.logf("the pods of %s never become Ready", rs.name)
			rs.neverReady = true
		}
	}
}

func (g generator) rollBack() {
	for _, a := range g.pickApp() {
		g.undoRollout(a)
	}
}

func (g generator) scaleApp() {
	for _, a := range g.pickApp() {
		g.scaleDeployment(a, 1+g.IntN(6))
	}
}

// scaleAppToZero sometimes scales the Deployment up again.
func (g generator) scaleAppToZero() {
	for _, a := range g.pickApp() {
		replicas := a.replicas
		if g.scaleDeployment(a, 0); g.oneIn(2) {
			g.runAfter(g.between(0, pick(g.random, 5*time.Second, time.Minute)), func() {
				if !a.isDeleted() {
					g.scaleDeployment(a, replicas)
				}
			})
		}
	}
}

func (g generator) deleteApp() {
	for _, a := range g.pickApp() {
		g.deleteDeployment(a)
	}
}

func (g generator) exhaustQuota() { g.inject(quotaFull, g.between(2*time.Second, time.Minute)) }
