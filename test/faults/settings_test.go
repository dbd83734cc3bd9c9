package faults

import (
	"testing"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestSettingsFromAnEnvFileHaveTheirIntendedValues(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	d := s.StartLeader(sandbox.DaemonConfig{Env: env{"MANAGED_TAG": `"` + fakeaws.ManagedTag + `"`, "AWS_REGION": `"` + fakeaws.Region + `"`, "WORKERS": "010"}})

	node.Interrupt()

	s.WaitForCordon(node)
	s.WaitForMetric(d, 10, "spotdrain_workers")
}

func TestManagedTagWithAValueStopsStartUp(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	const tag = fakeaws.ManagedTag + "=true"
	s.AssertContains("the error", runUntilFatalError(s, sandbox.DaemonConfig{Env: env{"MANAGED_TAG": tag}}), "MANAGED_TAG", tag)
}
