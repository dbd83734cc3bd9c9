// Command spotdrain-agent reads its instance's metadata, and reports the
// notices in a condition on its Node for the spotdrain daemon.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/spotdrain/spotdrain/pkg/agent"
)

// version is set by the release build.
var version string

// gcPercent keeps the heap near 1 MiB, where the default would let it reach 4.
const gcPercent = 25

func main() {
	s, err := readSettings(os.Getenv)
	if len(os.Args) > 1 {
		err = fmt.Errorf("it takes no arguments, only the variables in docs/agents.md; this is version %q", version)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "spotdrain-agent:", err)
		os.Exit(1)
	}
	// A second processor would only spin each time that a poll wakes the first.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(gcPercent)

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	log := slog.New(slog.NewJSONHandler(os.Stderr, nil))
	log.Info("starting", "version", version, "node", s.nodeName, "kinds", s.kinds)
	// The transport has no proxy, since a proxy would read its own instance's metadata.
	metadata := &agent.MetadataClient{URL: s.metadataURL, Transport: &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: len(s.kinds)}}
	node := &agent.NodeClient{Host: s.apiHost, NodeName: s.nodeName}
	(&agent.Agent{Kinds: s.kinds, ReadMetadata: metadata.Read, WriteCondition: node.WriteCondition, Log: log}).Run(ctx)
}
