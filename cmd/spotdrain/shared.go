package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/alecthomas/kong"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cli"
	"github.com/spotdrain/spotdrain/pkg/cluster"
)

// sharedTag marks a setting that the daemon publishes on its Lease, for check and drill.
const sharedTag = "shared"

// getSharedSettings returns the shared settings that are not at their default, by flag name.
func getSharedSettings(kongContext *kong.Context) map[string]string {
	settings := map[string]string{}
	for _, flag := range kongContext.Flags() {
		if value := fmt.Sprint(flag.Target.Interface()); flag.Tag.Has(sharedTag) && value != flag.Default && (flag.Default != "" || !flag.Target.IsZero()) {
			settings[flag.Name] = value
		}
	}
	return settings
}

// adoptSharedSettings gives each shared flag that the user has not set the daemon's value.
func adoptSharedSettings(kongContext *kong.Context, settings map[string]string) error {
	for _, flag := range kongContext.Flags() {
		value, published := settings[flag.Name]
		isSet := slices.ContainsFunc(kongContext.Path, func(p *kong.Path) bool { return p.Flag == flag }) ||
			slices.ContainsFunc(flag.Envs, func(name string) bool { return os.Getenv(name) != "" })
		if !published || isSet || !flag.Tag.Has(sharedTag) {
			continue
		}
		if err := flag.Parse(kong.ScanFromTokens(kong.Token{Type: kong.FlagValueToken, Value: value}), flag.Target); err != nil {
			return fmt.Errorf("reading the daemon's settings from its Lease: %w", err)
		}
	}
	return nil
}

type leaseFlags struct {
	LeaseNamespace string `env:"-" placeholder:"NAME" help:"Namespace of the daemon's Lease. Without it, the context's is tried, and then the cluster is searched."`
}

// findInstallation finds the daemon, and adopts its settings unless it reads another queue than queueURL.
func (f leaseFlags) findInstallation(ctx context.Context, kongContext *kong.Context, target cluster.Target, leaseName, queueURL string) (*cli.Installation, error) {
	installation, err := cli.FindInstallation(ctx, target, types.NamespacedName{Namespace: f.LeaseNamespace, Name: leaseName}, queueURL)
	if err == nil && installation.Status != nil && installation.ReadsQueue(queueURL) {
		err = adoptSharedSettings(kongContext, installation.Status.Settings)
	}
	return installation, err
}
