// Command demo shows spotdrain draining a storm of interrupted nodes, and then
// keeping the applications of a nearly full cluster Ready. It needs only Go, and
// leaves nothing running.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"k8s.io/klog/v2"

	"github.com/spotdrain/spotdrain/test/load"
)

const (
	fullNodeCount = 5
	// joinDelay is shorter than the full workload's default, to shorten the demo.
	joinDelay         = 30 * time.Second
	evictFirstVariant = "REPLACE_FIRST=false"
)

type command struct {
	Nodes int `arg:"" default:"200" help:"How many nodes the storm interrupts."`
}

func main() {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler)) // client-go reports each watch that it renews
	var c command
	cli := kong.Parse(&c, kong.Name("demo"), kong.Description("Watch spotdrain handle spot interruptions on a local control plane."))
	cli.FatalIfErrorf(c.run())
}

func (c command) run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Println("This runs the real binary against a real etcd and API server, all on loopback.")
	fmt.Println("Kubelets and AWS are simulated. Ctrl-C stops it and cleans up.")
	if err := runStormDemo(ctx, c.Nodes); err != nil {
		return err
	}
	return runFullDemo(ctx)
}

func runStormDemo(ctx context.Context, nodes int) error {
	opts := load.NewDefaultOptions(load.Storm, nodes)
	opts.SkipFloor = true
	fmt.Printf("\n1. A storm: AWS reclaims %d nodes in 120 s. Each runs %d pods that need %s\n", opts.Nodes, opts.Pods, opts.Shutdown)
	fmt.Printf("   to stop. spotdrain has %d workers.\n\n", opts.Workers)
	report, err := runWorkload(ctx, opts)
	if err != nil {
		return err
	}
	result, _ := report.GetResult(load.SpotdrainName)
	fmt.Printf("\nspotdrain saved all %d pods. The last was signalled after %s\nand was gone after %s of the 120.\n",
		result.Pods, result.Signalled, result.Gone)
	return nil
}

func runFullDemo(ctx context.Context) error {
	opts := load.NewDefaultOptions(load.Full, fullNodeCount)
	opts.Variants, opts.Parallel, opts.Join = []string{evictFirstVariant}, true, joinDelay
	// With blocking PDBs the variant would run past the deadline, for over three minutes.
	opts.MaxUnavailable = load.NoPDBs
	fmt.Printf("\n2. A nearly full cluster: %d of %d nodes are interrupted. A new node takes %s\n", opts.Nodes, 2*opts.Nodes, opts.Join)
	fmt.Printf("   to join, and a pod %s to start. Two such clusters run at once. In one,\n", opts.Startup)
	fmt.Println("   spotdrain keeps each pod serving until its replacement is Ready. In the")
	fmt.Printf("   other, %s makes it evict at once.\n\n", evictFirstVariant)
	report, err := runWorkload(ctx, opts)
	if err != nil {
		return err
	}
	replaceFirst, _ := report.GetResult(load.SpotdrainName)
	evictFirst, _ := report.GetResult(evictFirstVariant)
	fmt.Printf("\n%s\n", report.FormatOutcomeTable())
	fmt.Printf("Applications lost %.0f Ready-seconds with spotdrain, and %.0f with %s.\n",
		replaceFirst.Availability.ReadySecondsLost, evictFirst.Availability.ReadySecondsLost, evictFirstVariant)
	fmt.Println("One Ready-second is one missing Ready pod for one second.")
	return nil
}

// runWorkload runs a workload, and returns an error if spotdrain failed.
func runWorkload(ctx context.Context, opts load.Options) (*load.Report, error) {
	report, err := load.Run(ctx, opts, os.Stdout)
	if err != nil {
		return nil, err
	}
	return report, report.CheckSpotdrain()
}
