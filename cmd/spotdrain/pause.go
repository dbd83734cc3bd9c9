package main

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cli"
	"github.com/spotdrain/spotdrain/pkg/config"
)

type pauseFlags struct {
	outputFlags
	Namespace string `short:"n" env:"-" placeholder:"NAME" help:"Namespace of the daemon's Lease. Without it, the context's, else kube-system."`
	LeaseName string `default:"spotdrain" help:"Name of that Lease."`
	config.ClusterSettings
}

func (f *pauseFlags) setPaused(ctx context.Context, paused bool) error {
	result, err := cli.SetPaused(ctx, f.GetTarget(), types.NamespacedName{Namespace: f.Namespace, Name: f.LeaseName}, paused)
	if err != nil {
		return err
	}
	return f.newPrinter().Print(result)
}

type pauseCommand struct{ pauseFlags }

func (c *pauseCommand) Run(ctx context.Context) error { return c.setPaused(ctx, true) }

type resumeCommand struct{ pauseFlags }

func (c *resumeCommand) Run(ctx context.Context) error { return c.setPaused(ctx, false) }
