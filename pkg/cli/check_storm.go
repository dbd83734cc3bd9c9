package cli

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/pkg/drain"
)

// The constants of the sizing formula in docs/sizing.md.
const (
	// evictionServerDelay is the time in seconds that an eviction spends idle in the API
	// server, waiting for a consistent read of the PDBs.
	evictionServerDelay = 0.1
	// stormSafetyFactor covers the variation between runs.
	stormSafetyFactor = 0.7
	// replacementRate is the pods that the ReplicaSet controller creates in a second, at its default request rate.
	replacementRate = 10
	// replacementStartupTime is what a replacement is allowed to become Ready.
	replacementStartupTime = 30 * time.Second
)

// Storm is the sizing formula, with its inputs.
type Storm struct {
	PodsPerNode float64 `json:"podsPerNode"`
	// PDBPodsPerNode have a PDB, which lets them go only as their replacements become Ready.
	PDBPodsPerNode float64 `json:"pdbPodsPerNode"`
	// GraceSeconds is the grace period that limits the storm.
	GraceSeconds   int     `json:"graceSeconds"`
	LatencySeconds float64 `json:"latencySeconds"`
	Rate           float64 `json:"evictionsPerSecond"`
	// Largest is the most Nodes whose pods all get their grace period.
	Largest int `json:"largest"`
}

func (s Storm) String() string {
	return fmt.Sprintf("The largest storm that fits is about %s, given capacity for the replacements, at %.1f pods a node (%.1f with a PDB), %s to stop, %s of API latency and %.0f evictions a second.",
		formatNodeCount(s.Largest), s.PodsPerNode, s.PDBPodsPerNode, time.Duration(s.GraceSeconds)*time.Second, time.Duration(s.LatencySeconds*float64(time.Second)).Round(100*time.Microsecond), s.Rate)
}

// checkStorm estimates how many Nodes can be drained at once.
func (c *checker) checkStorm(ctx context.Context, forecasts []drain.Forecast) error {
	if len(forecasts) == 0 || c.podsIncomplete {
		return nil
	}
	startedAt := time.Now()
	if _, err := c.client.RefreshNodes(ctx, metav1.ListOptions{FieldSelector: "metadata.name=none", ResourceVersion: "0"}); err != nil {
		return err
	}
	s := &c.Storm
	s.LatencySeconds, s.PodsPerNode = time.Since(startedAt).Seconds(), float64(len(forecasts))/float64(c.Nodes)
	maxRequestRate := float64(min(c.options.EvictionRate, cmp.Or(c.config.QPS, c.options.EvictionRate)))
	s.Rate = min(float64(c.config.Termination.MaxInFlight)/(s.LatencySeconds+evictionServerDelay), maxRequestRate)
	largest := s.applyFormula(forecasts, c.Nodes, min(float64(c.config.Ingest.Workers)/s.LatencySeconds, maxRequestRate))
	if s.Largest = int(stormSafetyFactor * largest); s.Largest < c.Nodes {
		c.addFinding(Warning, StormSize, "cluster", fmt.Sprintf("Only about %d of the %s could be drained at once.", s.Largest, formatNodeCount(c.Nodes)),
			"Spread the nodes over more spot pools, raise WORKERS, unset KUBE_API_QPS or shorten the grace periods; see docs/sizing.md.")
	}
	return nil
}

// applyFormula returns the least storm size over the grace periods, and sets the fields that
// depend on them. Pods with a longer grace period leave first, so each waits only for those.
// A grace period that fits no notice has a finding of its own, and counts only if all are such.
func (s *Storm) applyFormula(forecasts []drain.Forecast, nodeCount int, cordonRate float64) float64 {
	slices.SortFunc(forecasts, func(a, b drain.Forecast) int { return cmp.Compare(b.GracePeriod, a.GracePeriod) })
	largest := math.Inf(1)
	for i, f := range forecasts {
		if f.DesiredHealthy > 0 {
			s.PDBPodsPerNode += 1 / float64(nodeCount)
		}
		if f.GracePeriod >= maxGracePeriod && i < len(forecasts)-1 {
			continue
		}
		timeLeft := maxGracePeriod - f.GracePeriod
		size := timeLeft.Seconds() / (float64(i+1)/float64(nodeCount)/s.Rate + 1/cordonRate)
		if f.DesiredHealthy > 0 {
			size = min(size, (timeLeft-replacementStartupTime).Seconds()*replacementRate/s.PDBPodsPerNode)
		}
		if size < largest {
			largest, s.GraceSeconds = size, int(f.GracePeriod.Seconds())
		}
	}
	return max(largest, 0)
}
