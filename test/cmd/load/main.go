// Command load runs a workload against spotdrain on the sandbox, prints the
// figures and saves them. It fails if spotdrain loses a pod, except in the full
// workload. See --help.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/spotdrain/spotdrain/test/load"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

type command struct {
	load.Options
	Out string `placeholder:"PREFIX" help:"Where to write PREFIX.json, PREFIX.svg and the logs. The default is results/WORKLOAD-N in the repository."`
}

func main() {
	var c command
	cli := kong.Parse(&c, kong.Name("load"),
		kong.Description("Measure spotdrain on a real control plane with simulated kubelets. It fails if spotdrain loses a pod, except in full.\n\n"+load.Help))
	cli.FatalIfErrorf(c.run())
}

func (c command) run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if c.Out == "" {
		root, err := sandbox.FindRepositoryRoot()
		if err != nil {
			return err
		}
		c.Out = filepath.Join(root, "results", fmt.Sprintf("%s-%d", c.Workload, c.Nodes))
	}
	report, err := load.Run(ctx, c.Options, os.Stderr)
	if err != nil {
		return err
	}
	fmt.Printf("\n%s\n", report.FormatTable())
	if err := report.Save(c.Out); err != nil {
		return fmt.Errorf("save the results: %w", err)
	}
	fmt.Printf("Saved as %s.*\n", c.Out)
	return report.CheckSpotdrain()
}
