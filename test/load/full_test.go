package load

import (
	"encoding/xml"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestAutoscalerOrdersNodesOnlyForUncoveredPods(t *testing.T) {
	const capacity = 12
	for name, test := range map[string]struct {
		unschedulablePods int
		podsByNode        map[string]int // of the schedulable nodes
		expected          int
	}{
		"no unschedulable pods":      {0, map[string]int{"ordered": 0}, 0},
		"exactly two nodes of pods":  {24, map[string]int{"full": 12}, 2},
		"rounds up":                  {25, nil, 3},
		"an ordered node covers 12":  {24, map[string]int{"ordered": 0}, 1},
		"a joined node has capacity": {5, map[string]int{"joined": 7}, 0},
		"one pod does not fit":       {6, map[string]int{"joined": 7}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			pods := slices.Repeat([]sandbox.PodRecord{{Unschedulable: true}}, test.unschedulablePods)
			pods = append(pods, sandbox.PodRecord{}) // the scheduler has not seen this one
			for node, count := range test.podsByNode {
				pods = append(pods, slices.Repeat([]sandbox.PodRecord{{NodeName: node}}, count)...)
				pods = append(pods, sandbox.PodRecord{NodeName: node, RemovedAt: toTime(1)})
			}
			if actual := computeScaleUp(pods, slices.Collect(maps.Keys(test.podsByNode)), capacity); actual != test.expected {
				t.Errorf("computeScaleUp = %d, expected %d", actual, test.expected)
			}
		})
	}
}

func TestFull20HasTheDocumentedShape(t *testing.T) {
	opts := NewDefaultOptions(Full, 20)
	if deployments, nodes := opts.countDeployments(), opts.countNeededNodes(); deployments != 40 || nodes != 14 {
		t.Errorf("%d Deployments that need %d new nodes, expected 40 and 14", deployments, nodes)
	}
	pdbCounts := map[int32]int{}
	for _, maxUnavailable := range opts.computeMaxUnavailable() {
		pdbCounts[maxUnavailable]++
	}
	if expected := map[int32]int{0: 4, 1: 16}; !maps.Equal(pdbCounts, expected) {
		t.Errorf("PDBs by maxUnavailable = %v, expected %v", pdbCounts, expected)
	}
}

func TestPlacementIsEvenAndReproducible(t *testing.T) {
	nodes := strings.Fields("a b c d e f")
	placement := placePods(nodes, 10, 4)
	if len(placement) != 15 || !slices.EqualFunc(placement, placePods(nodes, 10, 4), slices.Equal) {
		t.Fatalf("placePods = %v, expected the same 15 Deployments from every call", placement)
	}
	if actual := slices.Sorted(slices.Values(slices.Concat(placement...))); !slices.Equal(actual, repeatEach(nodes, 10)) {
		t.Errorf("the pods' nodes are %v, expected each node 10 times", actual)
	}
}

func TestValidateNamesTheInvalidFlag(t *testing.T) {
	for expected, change := range map[string]func(*Options){
		"--replicas=7":      func(o *Options) { o.Replicas = 7 },
		"--replicas=0":      func(o *Options) { o.Replicas = 0 },
		"--capacity=9":      func(o *Options) { o.Capacity = 9 },
		"--join":            func(o *Options) { o.Join = -time.Second },
		"--timeout=2m30s":   func(o *Options) { o.Timeout, o.Spread = 150*time.Second, time.Minute },
		"is not NAME=VALUE": func(o *Options) { o.Variants = []string{"REPLACE_FIRST"} },
		"is given twice":    func(o *Options) { o.Variants = []string{"A=1", "A=1"} },
	} {
		opts := NewDefaultOptions(Full, 20)
		change(&opts)
		if err := opts.Validate(); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Validate() = %v, expected an error with %q", err, expected)
		}
	}
}

func TestVariantOverridesOnlyItsOwnEnvironment(t *testing.T) {
	opts := NewDefaultOptions(Full, 1)
	opts.Env, opts.Variants = map[string]string{"A": "1", "B": "1"}, []string{"B=2 C=2"}
	expected := []map[string]string{{"WORKERS": "20", "A": "1", "B": "1"}, {"WORKERS": "20", "A": "1", "B": "2", "C": "2"}}
	if handlers := opts.listHandlers(); !slices.EqualFunc(handlers, expected, func(h handler, env map[string]string) bool { return maps.Equal(h.env, env) }) {
		t.Errorf("handlers = %+v, expected the environments %v", handlers, expected)
	}
}

func newFullRun(readySecondsLost float64, lostPods int) Result {
	run := newRun(1, lostPods)
	run.Availability = &Availability{ReadySecondsLost: readySecondsLost, Curve: []ReadyPoint{{0, 20}, {1, 10}}}
	return run
}

func TestFullReportsTheMedianRunAndToleratesLostPods(t *testing.T) {
	runs := []Result{newFullRun(900, 4), newFullRun(100, 0), newFullRun(200, 0)}
	if summary := summarizeRuns(runs); summary.Availability.ReadySecondsLost != 200 || summary.Lost != 4 {
		t.Errorf("%g Ready-seconds and %d pods lost, expected 200 and 4", summary.Availability.ReadySecondsLost, summary.Lost)
	}
	if err := (&Report{Runs: runs}).CheckSpotdrain(); err != nil {
		t.Errorf("CheckSpotdrain() = %v, expected nil", err)
	}
}

func TestReadyChartIsWellFormedAndShowsTheFigure(t *testing.T) {
	report := Report{Options: NewDefaultOptions(Full, 1), Results: []Result{newFullRun(12034.4, 0)}}
	report.Options.Labels = map[string]string{SpotdrainName: "A & <B>"}
	svg, err := report.renderReadyChart()
	if err != nil {
		t.Fatal(err)
	}
	if err := xml.Unmarshal([]byte(svg), new(any)); err != nil {
		t.Errorf("parse the SVG: %v", err)
	}
	if !strings.Contains(svg, ">12,034<") {
		t.Errorf("the chart does not show 12,034:\n%s", svg)
	}
}
