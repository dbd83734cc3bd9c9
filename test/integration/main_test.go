// Package integration tests the spotdrain binary as a black box, on a real
// control plane. Each test takes a Scope of one shared cluster; see package
// sandbox. Run with -count=1, because the test cache does not know that these
// tests depend on the daemon's source.
package integration

import (
	"testing"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.RunTests(m) }
