// Package install tests what a user applies or imports: the Kustomize
// directories, the chart, the CloudFormation template, alerts and dashboards.
package install

import (
	"testing"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// Installations have fixed names and run on any Node, so tests that use the
// shared Sandbox do not run in parallel.
func TestMain(m *testing.M) { sandbox.RunTests(m) }
