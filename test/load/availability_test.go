package load

import (
	"slices"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// The measurement runs from 0 to 200 s, and the node "interrupted" has its
// deadline at 120 s.
const (
	endSeconds          = 200
	beforeNotice        = -60
	never               = 1 << 20
	interruptedNodeName = "interrupted"
)

var testDeadlines = map[string]time.Time{interruptedNodeName: toTime(120)}

func newPodRecord(app, node string, readySeconds, signalledSeconds int64) sandbox.PodRecord {
	pod := sandbox.PodRecord{App: app, NodeName: node}
	if readySeconds != never {
		pod.ReadyAt = toTime(readySeconds)
	}
	if signalledSeconds != never {
		pod.SignalledAt = toTime(signalledSeconds)
	}
	return pod
}

func newInterruptedPod(app string, signalledSeconds int64) sandbox.PodRecord {
	return newPodRecord(app, interruptedNodeName, beforeNotice, signalledSeconds)
}

func newReplacementPod(app string, readySeconds int64) sandbox.PodRecord {
	return newPodRecord(app, "other", readySeconds, never)
}

func TestAvailabilityIntegratesTheMissingPodsOfEachDeployment(t *testing.T) {
	type pods = []sandbox.PodRecord
	type figures struct {
		readySecondsLost float64
		maxMissingPods   int
		recoverySeconds  float64 // never if it has not recovered
	}
	podInOtherNamespace := newReplacementPod("a", beforeNotice)
	podInOtherNamespace.Namespace = "other"
	for name, test := range map[string]struct {
		replicas int
		pods     pods
		expected figures
	}{
		"unaffected": {1, pods{newReplacementPod("a", beforeNotice)}, figures{0, 0, 0}},
		"evicted before its replacement is Ready": {1, pods{newInterruptedPod("a", 10), newReplacementPod("a", 80)}, figures{70, 1, 80}},
		"evicted after its replacement is Ready":  {1, pods{newInterruptedPod("a", 90), newReplacementPod("a", 80)}, figures{0, 0, 80}},
		"evicted as its replacement becomes Ready": {
			1, pods{newInterruptedPod("a", 80), newReplacementPod("a", 80)}, figures{0, 0, 80},
		},
		"not Ready from its node's deadline": {1, pods{newInterruptedPod("a", never), newReplacementPod("a", 150)}, figures{30, 1, 150}},
		"deleted after its node's deadline":  {1, pods{newInterruptedPod("a", 130), newReplacementPod("a", 150)}, figures{30, 1, 150}},
		"replacement never Ready":            {1, pods{newInterruptedPod("a", 10), newReplacementPod("a", never)}, figures{190, 1, never}},
		"replacement Ready after the end":    {1, pods{newInterruptedPod("a", 10), newReplacementPod("a", 210)}, figures{190, 1, never}},
		"replacement on an interrupted node": {
			1, pods{newInterruptedPod("a", 10), newPodRecord("a", interruptedNodeName, 30, never)}, figures{100, 1, never},
		},
		"replacement Ready after its signal": {
			1, pods{newInterruptedPod("a", 10), newPodRecord("a", "other", 50, 40)}, figures{190, 1, never},
		},
		"recovery counts from the last deficit": {
			1, pods{newInterruptedPod("a", 10), newPodRecord("a", "other", 30, 40), newReplacementPod("a", 70)}, figures{50, 1, 70},
		},
		"overlapping deficits": {
			2, pods{newInterruptedPod("a", 10), newInterruptedPod("a", 20), newReplacementPod("a", 30), newReplacementPod("a", 60)}, figures{60, 2, 60},
		},
		"a surplus does not offset another Deployment": {
			1, pods{newInterruptedPod("a", 100), newReplacementPod("a", 5), newInterruptedPod("b", 10), newReplacementPod("b", 50)}, figures{40, 1, 50},
		},
		"a Deployment of the same name in another namespace": {
			1, pods{newInterruptedPod("a", 10), newReplacementPod("a", 50), podInOtherNamespace}, figures{40, 1, 50},
		},
	} {
		t.Run(name, func(t *testing.T) {
			a := computeAvailability(test.pods, test.replicas, testDeadlines, toTime(0), toTime(endSeconds))
			actual := figures{a.ReadySecondsLost, a.MaxMissingPods, a.RecoverySeconds}
			if !a.Recovered {
				actual.recoverySeconds = never
			}
			if actual != test.expected {
				t.Errorf("computeAvailability = %+v, expected %+v", actual, test.expected)
			}
		})
	}
}

func TestReadyCurveSamplesEveryStepAndOmitsSurplusPods(t *testing.T) {
	pods := []sandbox.PodRecord{newInterruptedPod("a", 1), newInterruptedPod("b", 2), newReplacementPod("b", 0), newReplacementPod("a", 2)}
	actual := computeAvailability(pods, 1, testDeadlines, toTime(0), toTime(2)).Curve
	expected := []ReadyPoint{{0, 2}, {0.25, 2}, {0.5, 2}, {0.75, 2}, {1, 1}, {1.25, 1}, {1.5, 1}, {1.75, 1}, {2, 2}}
	if !slices.Equal(actual, expected) {
		t.Errorf("Curve = %v, expected %v", actual, expected)
	}
}

func TestFullCountsAPDBBypassOnlyUnderAPDBAndBeforeTheDeadline(t *testing.T) {
	// app-0 has maxUnavailable 0, app-1 no PDB, and app-2 maxUnavailable 1.
	opts := NewDefaultOptions(Full, 1)
	opts.Replicas = 2
	trial := &trial{opts: opts, start: toTime(0), interrupted: []*interruptedNode{{node: interruptedNodeName, noticeTime: toTime(0)}}}
	for name, test := range map[string]struct {
		app              string
		signalledSeconds int64
		evicted          bool
		expected         int
	}{
		"evicted under maxUnavailable 0": {"app-0", 10, true, 1},
		"evicted under maxUnavailable 1": {"app-2", 10, true, 0},
		"deleted under maxUnavailable 1": {"app-2", 10, false, 1},
		"deleted with no PDB":            {"app-1", 10, false, 0},
		"deleted with its node":          {"app-0", 121, false, 0},
	} {
		t.Run(name, func(t *testing.T) {
			pods := []sandbox.PodRecord{newInterruptedPod(test.app, test.signalledSeconds), newReplacementPod(test.app, beforeNotice)}
			pods[0].Evicted = test.evicted
			clearSignalsAfterDeadline(pods, trial.indexDeadlines())
			if actual := trial.computePDBResult(pods).Bypassed; actual != test.expected {
				t.Errorf("Bypassed = %d, expected %d", actual, test.expected)
			}
		})
	}
}
