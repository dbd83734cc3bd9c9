// Command spotdrain drains Kubernetes nodes when AWS announces that it will
// take them. With no arguments it runs the daemon.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/spotdrain/spotdrain/pkg/cli"
)

// version is set by the release build.
var version string

type commandLine struct {
	Run    runCommand    `cmd:"" default:"withargs" help:"Run the daemon. This is the default."`
	Check  checkCommand  `cmd:"" help:"Verify that a notice would start a drain, and predict its effect on each workload. Changes nothing."`
	Status statusCommand `cmd:"" help:"Show the current drains, and what the last hour's cost."`
	Drill  drillCommand  `cmd:"" help:"Rehearse a notice, and report its cost. Pods are really evicted."`
	Pause  pauseCommand  `cmd:"" help:"Start no more voluntary drains, as for a change freeze. Urgent drains continue."`
	Resume resumeCommand `cmd:"" help:"Undo pause."`
	Reset  resetCommand  `cmd:"" help:"Restore released pods and remove spotdrain's marks, before uninstalling."`

	Version kong.VersionFlag `env:"-" help:"Print the version."`
}

// errFindings ends `check` with a status of its own, so that scripts can tell
// a cluster with problems from a check that did not run.
var errFindings = errors.New("some findings are errors")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	command, err := parseCommandLine(&commandLine{}, os.Args[1:])
	if err == nil {
		command.BindTo(ctx, (*context.Context)(nil))
		err = command.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "spotdrain:", cli.Sanitize(err.Error()))
		if errors.Is(err, errFindings) {
			os.Exit(2)
		}
		os.Exit(1)
	}
}

func getVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
