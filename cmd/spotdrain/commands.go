package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cli"
	"github.com/spotdrain/spotdrain/pkg/config"
	"github.com/spotdrain/spotdrain/pkg/daemon"
)

var errNoQueue = errors.New("QUEUE_URL (--queue-url) is required, unless SOURCES is agents")

type runCommand struct{ config.Settings }

func (c *runCommand) Run(ctx context.Context, kongContext *kong.Context) error {
	cfg, err := c.ParseConfig()
	if cfg.Sources.Queue && c.QueueURL == "" {
		err = errors.Join(err, errNoQueue)
	}
	if err != nil {
		return err
	}
	cfg.SharedSettings = getSharedSettings(kongContext)
	return daemon.Run(ctx, cfg, getVersion())
}

type outputFlags struct {
	Output string `short:"o" env:"-" enum:"text,json" default:"text" help:"Output format: text or json."`
}

func (o outputFlags) newPrinter() cli.Printer {
	return cli.Printer{Out: os.Stdout, AsJSON: o.Output == "json"}
}

type checkCommand struct {
	outputFlags
	Namespace string `short:"n" env:"-" placeholder:"NAME" help:"Report only this namespace's workloads."`
	leaseFlags
	As           string `env:"-" placeholder:"USER" help:"Check the permissions of this user, and not the daemon's."`
	EvictionRate int    `env:"-" default:"150" help:"Evictions a second that the API server and the daemon's CPU limit allow, for the size of the largest storm."`
	config.Settings
}

func (c *checkCommand) Run(ctx context.Context, kongContext *kong.Context) error {
	if _, err := c.ParseConfig(); err != nil {
		return err
	}
	options := cli.CheckOptions{Namespace: strings.ToLower(c.Namespace), QueueNamed: c.QueueURL != "", EvictionRate: max(c.EvictionRate, 1)}
	var err error
	if options.Installation, err = c.findInstallation(ctx, kongContext, c.GetTarget(), c.LeaseName, c.QueueURL); err != nil {
		return err
	}
	cfg, err := c.ParseConfig()
	if err != nil {
		return err
	}
	cfg.Cluster.Impersonate = c.As
	result, err := cli.Check(ctx, cfg, options)
	if err != nil {
		return err
	}
	if err := c.newPrinter().Print(result); err != nil || !result.HasErrors() {
		return err
	}
	return errFindings
}

type statusCommand struct {
	Node string `arg:"" optional:"" help:"Show only this Node, in full."`
	outputFlags
	Watch   bool `short:"w" env:"-" help:"Keep running, and print each drain again when it changes."`
	History bool `env:"-" help:"Show only the last hour's interruptions, and all of them."`
	config.ClusterSettings
}

func (c *statusCommand) Run(ctx context.Context) error {
	printer := c.newPrinter()
	switch {
	case c.Watch && c.History:
		return errors.New("--watch and --history cannot be used together")
	case c.Watch:
		return cli.WatchDrains(ctx, c.GetTarget(), c.Node, printer)
	}
	status, err := cli.GetStatus(ctx, c.GetTarget(), cli.StatusOptions{Node: c.Node, Drains: !c.History, History: c.History || !printer.AsJSON || c.Node != ""})
	if err != nil {
		return err
	}
	return printer.Print(status)
}

type drillCommand struct {
	Nodes []string `arg:"" name:"node" help:"Nodes to drain."`
	outputFlags
	Yes       bool          `short:"y" env:"-" help:"Do not ask for confirmation."`
	Wait      bool          `env:"-" default:"true" help:"Wait for the drain, and report its cost. With --wait=false, only send the notice."`
	Timeout   time.Duration `env:"-" default:"12m" help:"How long to wait for the workloads to recover."`
	LeaseName string        `default:"spotdrain" help:"The daemon's Lease."`
	leaseFlags
	config.QueueSettings
	config.ClusterSettings
}

func (c *drillCommand) Run(ctx context.Context, kongContext *kong.Context) error {
	if c.Timeout <= 0 {
		return fmt.Errorf("--timeout must be above zero, not %s", c.Timeout)
	}
	installation, err := c.findInstallation(ctx, kongContext, c.GetTarget(), c.LeaseName, c.QueueURL)
	if err != nil {
		return err
	}
	account, accountErr := c.ParseAccount()
	sources, err := c.ParseSources()
	if sources.Queue && c.QueueURL == "" {
		err = errors.Join(err, errNoQueue)
	}
	if err = errors.Join(err, accountErr); err != nil {
		return err
	}
	drill, err := cli.PlanDrill(ctx, installation, sources, account, c.Nodes)
	if err == nil && c.Wait && installation.ReadsQueue(c.QueueURL) {
		err = installation.RequireLeader(ctx)
	}
	if err == nil && !c.Yes {
		err = drill.Confirm(ctx, os.Stdin, os.Stderr)
	}
	var result cli.DrillResult
	switch {
	case err != nil:
	case c.Wait:
		result, err = drill.Run(ctx, c.Timeout, os.Stderr)
	default:
		result, err = drill.Send(ctx)
	}
	if err != nil {
		return err
	}
	return c.newPrinter().Print(result)
}

type resetCommand struct {
	outputFlags
	All            bool   `env:"-" help:"Remove the marks even where a notice is live or cannot be read, and delete the Lease."`
	DryRun         bool   `env:"-" help:"Only say what would change."`
	LeaseName      string `default:"spotdrain" help:"The daemon's Lease. A reset is refused while it is held."`
	LeaseNamespace string `env:"-" placeholder:"NAME" help:"Its namespace. Without it, the context's and kube-system."`
	config.LifetimeSettings
	config.ClusterSettings
}

func (c *resetCommand) Run(ctx context.Context) error {
	policy, err := c.ParsePolicy()
	if err != nil {
		return err
	}
	result, err := cli.Reset(ctx, c.GetTarget(), cli.ResetOptions{Policy: policy, Lease: types.NamespacedName{Namespace: c.LeaseNamespace, Name: c.LeaseName}, All: c.All, DryRun: c.DryRun})
	if result == nil {
		return err
	}
	return errors.Join(err, c.newPrinter().Print(result))
}
