package load

import (
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

const curveStep = 250 * time.Millisecond

// Result is the measurements of one handler.
type Result struct {
	Name string `json:"name"`
	// Run numbers a handler's runs from 1. It is 0 in a summary.
	Run int `json:"run,omitzero"`
	// Pods counts the ordinary pods on nodes with a notice.
	Pods int `json:"pods"`
	Lost int `json:"lost"`
	// NodesInTime counts the nodes with a notice that lost no pod.
	NodesInTime int `json:"nodesInTime"`

	Cordoned  Milestone `json:"cordoned"`
	Signalled Milestone `json:"signalled"`
	Gone      Milestone `json:"gone"`
	Hooks     Milestone `json:"hooksCompleted,omitzero"`

	Requests int        `json:"apiRequests"`
	Process  *Process   `json:"process,omitempty"` // nil for the floor
	PDBs     *PDBResult `json:"pdbs,omitempty"`    // nil outside budgets and full
	Curve    []Point    `json:"curve,omitempty"`   // nil in full

	IdleAgents   *IdleAgents   `json:"idleAgents,omitempty"`   // nil outside agents
	Availability *Availability `json:"availability,omitempty"` // nil outside full
}

// Milestone counts the nodes or pods that reached a state.
type Milestone struct {
	Reached int `json:"reached"`
	Total   int `json:"total"`
	// LastSeconds is the longest time to reach it, from its own node's notice.
	LastSeconds float64 `json:"lastSeconds"`
}

// IsComplete reports whether every node or pod reached the state.
func (m Milestone) IsComplete() bool { return m.Reached == m.Total }

func (m *Milestone) add(noticeTime, reached time.Time) {
	m.Total++
	if !reached.IsZero() {
		m.Reached++
		m.LastSeconds = max(m.LastSeconds, reached.Sub(noticeTime).Seconds())
	}
}

// Process is a daemon's resource usage. CPU and memory are zero outside Linux.
type Process struct {
	ReadySeconds      float64 `json:"readySeconds,omitempty"` // not known for a peer
	StartUpCPUSeconds float64 `json:"startUpCpuSeconds"`
	CPUSeconds        float64 `json:"cpuSeconds"`
	MeanMillicores    float64 `json:"meanMillicores"`
	PeakMiB           float64 `json:"peakMiB"`
	BinaryMiB         float64 `json:"binaryMiB"`        // the mapped files in it, which the kernel can reclaim
	Exited            bool    `json:"exited,omitempty"` // before the run was over
	Log               string  `json:"-"`
	// ReportedLoss is the daemon's own count of Ready-seconds lost, or nil if it has none.
	ReportedLoss   *float64           `json:"reportedReadySecondsLost,omitempty"`
	CommandSeconds map[string]float64 `json:"commandSeconds,omitempty"`
}

// Point is the state of the interrupted pods, some time after the first notice.
type Point struct {
	Seconds     float64 `json:"seconds"`
	Unsignalled int     `json:"unsignalled"`
	Remaining   int     `json:"remaining"`
}

// isFinished reports whether the workload has a drain and it is complete. The
// full workload must also have recovered.
func (r Result) isFinished() bool {
	if r.Availability != nil {
		return r.Availability.Recovered && r.Gone.IsComplete()
	}
	return r.Cordoned.Total > 0 && r.Cordoned.IsComplete() && r.Gone.IsComplete() && r.Hooks.IsComplete()
}

// getProgress returns the milestones so far.
func (t *trial) getProgress() Result {
	return t.computeMilestones(t.getAppPods())
}

// getAppPods returns the records of the applications' pods.
func (t *trial) getAppPods() []sandbox.PodRecord {
	if t.opts.Workload != Full {
		return t.sb.Recorder.GetPodRecords(appNamespace)
	}
	var pods []sandbox.PodRecord
	for _, namespace := range t.opts.listNamespaces() {
		pods = append(pods, t.sb.Recorder.GetPodRecords(namespace)...)
	}
	clearSignalsAfterDeadline(pods, t.indexDeadlines())
	return pods
}

func (t *trial) computeMilestones(pods []sandbox.PodRecord) Result {
	r := Result{Name: t.handler.name}
	for _, n := range t.interrupted {
		r.Cordoned.add(n.noticeTime, t.sb.Recorder.GetNodeRecord(n.node).CordonedAt)
		if n.hook != nil {
			r.Hooks.add(n.noticeTime, t.getHookCompletionTime(n))
		}
	}
	interrupted, nodesWithLoss := t.indexInterruptedNodes(), map[string]bool{}
	for _, pod := range pods {
		n := interrupted[pod.NodeName]
		if n == nil {
			continue
		}
		r.Pods++
		r.Signalled.add(n.noticeTime, pod.SignalledAt)
		r.Gone.add(n.noticeTime, pod.RemovedAt)
		if !isSaved(pod, t.opts.Shutdown, n.getDeadline()) {
			r.Lost++
			nodesWithLoss[n.node] = true
		}
	}
	r.NodesInTime = len(interrupted) - len(nodesWithLoss)
	if t.opts.Workload == Full {
		r.Availability = t.measureAvailability(pods)
	}
	return r
}

// computeResult returns the final result, without Requests and Process.
func (t *trial) computeResult() Result {
	pods := t.getAppPods()
	r := t.computeMilestones(pods)
	if t.opts.hasControllers() {
		r.PDBs = t.computePDBResult(pods)
	}
	if t.opts.Workload == Full {
		return r
	}
	interrupted := t.indexInterruptedNodes()
	pods = slices.DeleteFunc(pods, func(pod sandbox.PodRecord) bool { return interrupted[pod.NodeName] == nil })
	r.Curve = computeCurve(pods, t.start, time.Now())
	return r
}

// isSaved reports whether a pod had its whole shutdown time before the deadline.
func isSaved(pod sandbox.PodRecord, shutdown time.Duration, deadline time.Time) bool {
	return hasOccurredBy(pod.SignalledAt, deadline.Add(-shutdown)) && pod.GracePeriod >= shutdown
}

func computeCurve(pods []sandbox.PodRecord, start, end time.Time) []Point {
	if len(pods) == 0 {
		return nil
	}
	var points []Point
	for at := start; at.Before(end.Add(curveStep)); at = at.Add(curveStep) {
		p := Point{Seconds: at.Sub(start).Seconds()}
		for _, pod := range pods {
			p.Unsignalled += boolToInt(hasOccurredBy(pod.BoundAt, at) && !hasOccurredBy(pod.SignalledAt, at))
			p.Remaining += boolToInt(hasOccurredBy(pod.BoundAt, at) && !hasOccurredBy(pod.RemovedAt, at))
		}
		points = append(points, p)
	}
	return points
}

// hasOccurredBy reports whether the timestamp event is set and not after by.
func hasOccurredBy(event, by time.Time) bool {
	return !event.IsZero() && !event.After(by)
}

func boolToInt(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
