package load

import (
	"maps"
	"testing"
)

func newRun(seconds float64, lost int) Result {
	return Result{
		Name: SpotdrainName, Pods: 10, Lost: lost,
		Signalled: Milestone{LastSeconds: seconds}, Process: &Process{CPUSeconds: seconds},
	}
}

func TestSummaryHasMedianTimesAndTheWorstLoss(t *testing.T) {
	for name, test := range map[string]struct {
		runs            []Result
		expectedSeconds float64
		expectedLost    int
	}{
		"one run":           {[]Result{newRun(3, 0)}, 3, 0},
		"odd run count":     {[]Result{newRun(9, 0), newRun(1, 0), newRun(2, 0)}, 2, 0},
		"even run count":    {[]Result{newRun(9, 0), newRun(1, 0), newRun(2, 0), newRun(4, 0)}, 3, 0},
		"one run lost pods": {[]Result{newRun(1, 0), newRun(9, 4), newRun(2, 0)}, 2, 4},
	} {
		t.Run(name, func(t *testing.T) {
			summary := summarizeRuns(test.runs)
			if summary.Signalled.LastSeconds != test.expectedSeconds || summary.Process.CPUSeconds != test.expectedSeconds {
				t.Errorf("last signal = %g s and CPU = %g s, expected %g s", summary.Signalled.LastSeconds, summary.Process.CPUSeconds, test.expectedSeconds)
			}
			if summary.Lost != test.expectedLost {
				t.Errorf("Lost = %d, expected %d", summary.Lost, test.expectedLost)
			}
			if err := (&Report{Runs: test.runs}).CheckSpotdrain(); (err != nil) != (test.expectedLost > 0) {
				t.Errorf("CheckSpotdrain() = %v with %d lost pods", err, test.expectedLost)
			}
		})
	}
}

func TestBaselineHasTheSameLimitAndEnvironmentAsSpotdrain(t *testing.T) {
	opts := NewDefaultOptions(Storm, 1)
	opts.Baseline, opts.SkipFloor, opts.CPULimit, opts.Env = "released", true, 100, map[string]string{"GOMEMLIMIT": "83MiB"}
	handlers := opts.listHandlers()
	if len(handlers) != 2 || handlers[0].binary != "released" || handlers[1].binary != "" {
		t.Fatalf("handlers = %+v, expected the baseline and spotdrain", handlers)
	}
	expectedEnv := map[string]string{"GOMEMLIMIT": "83MiB", "WORKERS": "20"}
	for _, h := range handlers {
		if h.cpuLimit != opts.CPULimit || !maps.Equal(h.env, expectedEnv) {
			t.Errorf("%s has limit %d and environment %v, expected %d and %v", h.name, h.cpuLimit, h.env, opts.CPULimit, expectedEnv)
		}
	}
}
