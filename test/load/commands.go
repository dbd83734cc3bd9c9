package load

import (
	"context"
	"fmt"
	"os/exec"
	"time"

	"github.com/spotdrain/spotdrain/test/fakeaws"
)

// timedCommands are the commands that --time-commands runs.
var timedCommands = []string{"check", "status"}

// timeCommands runs each of timedCommands as an administrator would, and returns its duration in seconds.
func (t *trial) timeCommands(ctx context.Context) (map[string]float64, error) {
	seconds := map[string]float64{}
	for _, name := range timedCommands {
		cmd := exec.CommandContext(ctx, t.binary, name) //nolint:gosec // It is the binary under test.
		cmd.Env = []string{
			"KUBECONFIG=" + t.sb.Kubeconfig, "QUEUE_URL=" + t.aws.getQueueURL(), "AWS_ENDPOINT=" + t.aws.getEndpoint(), "AWS_REGION=" + fakeaws.Region,
			"AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test", "AWS_EC2_METADATA_DISABLED=true",
		}
		start := time.Now()
		// check exits with 2 for its findings.
		if output, err := cmd.CombinedOutput(); err != nil && cmd.ProcessState.ExitCode() != 2 {
			return nil, fmt.Errorf("spotdrain %s: %w: %s", name, err, output)
		}
		seconds[name] = time.Since(start).Seconds()
	}
	return seconds, nil
}
