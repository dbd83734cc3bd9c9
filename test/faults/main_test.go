// Package faults tests the spotdrain binary under injected faults. It
// has a cluster of its own, because it restarts the API server. Most tests
// wait more than they work, so run them with -parallel 16, and with -count=1.
package faults

import (
	"testing"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.RunTests(m) }
