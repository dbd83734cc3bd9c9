package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/pkg/availability"
	"github.com/spotdrain/spotdrain/pkg/capacity"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/delivery"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const (
	maxConcurrentReads = 50
	// maxGracePeriod is the longest that fits a spot notice.
	maxGracePeriod = notice.SpotNoticePeriod - drain.SafetyMargin
	capacityRemedy = "Run a node autoscaler, turn on Capacity Rebalancing in the Auto Scaling group, or keep a node's worth of spare capacity."
)

// placement is where a pod's replacement could run.
type placement uint8

const (
	placed placement = iota
	// placedAfterEviction needs the old pod to leave first, because of its anti-affinity.
	placedAfterEviction
	unplaced
	// pinned is unplaced on any Node that could be added.
	pinned
)

// podForecast is what the interruption of its Node alone would do with a pod.
type podForecast struct {
	drain.Forecast
	placement placement
}

// checkPods forecasts the drain of each Node. It returns the forecasts of the pods that would leave.
func (c *checker) checkPods(ctx context.Context, nodes []*cluster.Node) ([]drain.Forecast, error) {
	var pods []*cluster.Pod
	for _, n := range nodes {
		pods = append(pods, c.cache.ListPodsOnNode(n.Name)...)
	}
	scheduler := drain.NewScheduler(c.config.Termination.Drain, c.client, c.cache, workers.NewConcurrencyLimiter(maxConcurrentReads), logs.NewNop(), c.metrics)
	forecasts, err := scheduler.ForecastPods(ctx, slices.DeleteFunc(pods, func(p *cluster.Pod) bool { return p.Finished || p.IsTerminating() }))
	if err != nil {
		return nil, err
	}
	forecastsByNode := map[string][]podForecast{}
	for _, f := range forecasts {
		forecastsByNode[f.Pod.NodeName] = append(forecastsByNode[f.Pod.NodeName], podForecast{Forecast: f})
	}
	c.checkCapacity(nodes, forecastsByNode)

	findings, predictions := map[Finding]int{}, predictionSet{}
	for _, n := range nodes {
		for _, group := range groupByOwner(forecastsByNode[n.Name], c.options.Namespace) {
			c.Pods += len(group)
			predictions.addPrediction(c.predictOutcome(group))
			for _, finding := range c.listFindings(group) {
				findings[finding]++
			}
		}
	}
	for finding, podCount := range findings {
		finding.Pods = podCount
		c.Findings = append(c.Findings, finding)
	}
	if c.Workloads = predictions.toSortedList(); c.options.Namespace != "" && c.Pods == 0 {
		return nil, fmt.Errorf("namespace %q has no pod that a drain of the selected nodes would move", c.options.Namespace)
	}
	return forecasts, nil
}

// checkCapacity sets each pod's placement, and reports the Nodes whose pods would not fit on the others.
func (c *checker) checkCapacity(nodes []*cluster.Node, forecastsByNode map[string][]podForecast) {
	estimator := capacity.NewEstimator(c.cache)
	var examples []*cluster.Pod
	for _, node := range nodes {
		forecasts := forecastsByNode[node.Name]
		placePods(estimator, forecasts)
		if i := slices.IndexFunc(forecasts, func(f podForecast) bool { return f.placement == unplaced }); i >= 0 {
			examples = append(examples, forecasts[i].Pod)
		}
	}
	switch {
	case c.podsIncomplete:
		c.recordStep(Capacity, newUnverified("The pods of other namespaces could not be listed, so capacity is overestimated.", "Allow list on pods and PDBs in the cluster."))
	case len(nodes) == 0:
	case len(examples) == 0:
		c.recordStep(Capacity, newPass("The pods of any one node fit on the others."))
	default:
		c.recordStep(Capacity, delivery.Verdict{State: stateWarning, Detail: "Replacements would wait for a new node. Whether an autoscaler adds one is unverified."})
		c.addFinding(Warning, Capacity, "cluster", fmt.Sprintf("For %d of the %s, the others have no spare capacity for its pods, such as %s on %s. Their replacements would wait for a new node.",
			len(examples), formatNodeCount(len(nodes)), examples[0], examples[0].NodeName), capacityRemedy)
	}
}

// placePods finds other Nodes for one Node's pods.
func placePods(estimator *capacity.Estimator, forecasts []podForecast) {
	for i, f := range forecasts {
		if drain.GetDeparture(f.Pod) == drain.NoController {
			continue
		}
		volumes := estimator.AssumeZonalVolumes(f.Pod)
		target := estimator.FindNode(f.Pod, volumes)
		switch {
		case target == "" && estimator.IsPinned(f.Pod):
			forecasts[i].placement = pinned
		case target == "":
			forecasts[i].placement = unplaced
		default:
			if f.Pod.WideAntiAffinity && !estimator.FitsBesideOriginal(f.Pod, volumes) {
				forecasts[i].placement = placedAfterEviction
			}
			defer estimator.Reserve(f.Pod, target)()
		}
	}
}

// groupByOwner groups one Node's pods. Unless namespace is empty, it omits those of others.
func groupByOwner(forecasts []podForecast, namespace string) map[ownerName][]podForecast {
	groups := map[ownerName][]podForecast{}
	for _, f := range forecasts {
		if namespace == "" || f.Pod.Namespace == namespace {
			owner := getOwnerName(f.Pod)
			groups[owner] = append(groups[owner], f)
		}
	}
	return groups
}

// listFindings returns a finding for each problem of each pod that one owner has on one Node.
func (c *checker) listFindings(group []podForecast) (findings []Finding) {
	owner := getOwnerName(group[0].Pod)
	addFinding := func(severity Severity, topic Topic, problem, remedy string) {
		findings = append(findings, Finding{Severity: severity, Topic: topic, Subject: owner.namespace + "/" + owner.name, Problem: problem, Remedy: remedy})
	}
	for _, f := range group {
		switch problem := fmt.Sprintf("grace period of %s does not fit a two-minute notice, and leaves no time to start a replacement first.", f.GracePeriod); {
		case f.GracePeriod <= maxGracePeriod:
		case c.config.Termination.Drain.GraceSeconds >= 0:
			findings = append(findings, Finding{Severity: Warning, Topic: GracePeriod, Subject: "POD_TERMINATION_GRACE_PERIOD", Problem: "This setting's " + problem,
				Remedy: "Unset it, so that each pod gets its own grace period."})
		default:
			addFinding(Warning, GracePeriod, "Its "+problem, fmt.Sprintf("Lower terminationGracePeriodSeconds to what it needs, well below %.0f, or keep it off spot nodes.", maxGracePeriod.Seconds()))
		}
		if f.SkewsSpread {
			addFinding(Warning, TopologySpread, "Its hard topology spread would count the old pod against its replacement, so it is replaced first only as a last resort.", spreadRemedy)
		}
		if problem := explainSerialEviction(group); problem != "" {
			addFinding(Warning, SerialEviction, problem, serialRemedy)
		}
		if f.isStranded() {
			severity, topic := Warning, Stranded
			if !f.DeletedAtDeadline && f.Permanent {
				severity = Error
			}
			if f.Cause == drain.PDBOverlap {
				topic = OverlappingPDBs
			}
			problem, remedy := f.explainBlock()
			addFinding(severity, topic, problem, remedy)
		} else if f.placement == pinned {
			addFinding(Warning, Pinned, pinnedProblem, pinnedRemedy)
		}
	}
	return findings
}

// isStranded reports whether the pod is blocked, and no replacement would lift that.
func (f podForecast) isStranded() bool {
	return f.Cause != "" && (f.Cause != drain.PDBNeedsPods || !f.ReplacedFirst && f.IneligibleReason != "" || f.placement == pinned || f.placement == placedAfterEviction)
}

func (f podForecast) explainBlock() (problem, remedy string) {
	problem, remedy = "It cannot be evicted: "+f.Detail+".", f.Cause.GetRemedy()
	switch {
	case f.Cause != drain.PDBNeedsPods:
	case f.IneligibleReason != "":
		problem += " It is not replaced first: " + f.IneligibleReason + "."
	case f.placement == pinned:
		problem, remedy = problem+" "+pinnedProblem, pinnedRemedy
	default:
		problem += " Its anti-affinity keeps its replacement from being scheduled while it runs."
	}
	if f.DeletedAtDeadline {
		problem += " It would be deleted at its eviction deadline."
	}
	return problem, remedy
}

// explainSerialEviction returns "" unless a PDB lets the pods go in so many rounds that the last has no time to stop.
// Only a ReplicaSet creates a replacement before the old pod has stopped.
func explainSerialEviction(group []podForecast) string {
	f := group[0]
	if f.DisruptionsAllowed <= 0 || f.Pod.ReplicaSet != "" {
		return ""
	}
	roundCount := (len(group) + f.DisruptionsAllowed - 1) / f.DisruptionsAllowed
	if roundCount == 1 || time.Duration(roundCount)*f.GracePeriod <= maxGracePeriod {
		return ""
	}
	return fmt.Sprintf("%s share a node, and their PDB lets %d go at a time. If each takes its grace period of %s, the last is lost.",
		availability.FormatPodCount(len(group)), f.DisruptionsAllowed, f.GracePeriod)
}
