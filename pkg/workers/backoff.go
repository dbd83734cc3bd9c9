package workers

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// GetBackoff returns the delay after failureCount consecutive failures: 250 ms,
// doubling up to maxDelay, less up to a quarter of jitter.
func GetBackoff(failureCount int, maxDelay time.Duration) (delay time.Duration) {
	backoff := wait.Backoff{Duration: 250 * time.Millisecond * 3 / 4, Factor: 2, Jitter: 1.0 / 3, Steps: 16, Cap: maxDelay * 3 / 4}
	for range min(failureCount, backoff.Steps) {
		delay = backoff.Step()
	}
	return delay
}

// Sleep returns after duration, or as soon as ctx ends.
func Sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
