package sandbox

import (
	"fmt"
	"os"
	"sync"
	"testing"
)

// shared is the Sandbox that the tests of one package share.
var shared struct {
	enabled bool // set by RunTests before any test starts

	once    sync.Once // guards the fields below
	sandbox *Sandbox
	err     error
}

// RunTests is the body of TestMain in a package that calls NewScope or
// GetShared. It runs the tests, then stops the shared Sandbox if one started it.
func RunTests(m *testing.M) {
	shared.enabled = true
	m.Run() // The test binary exits with this result when TestMain returns.
	if shared.sandbox == nil {
		return
	}
	if err := shared.sandbox.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, "stop the sandbox:", err)
		os.Exit(1)
	}
}

// GetShared returns the package's Sandbox, which runs controllers. The first
// call builds the daemon and starts the control plane. A test that disrupts or
// loads the whole cluster must not call t.Parallel.
func GetShared(t testing.TB) *Sandbox {
	t.Helper()
	if !shared.enabled {
		t.Fatal("TestMain must call sandbox.RunTests")
	}
	shared.once.Do(func() {
		// Build now, so that no test's deadline runs during the build.
		if _, shared.err = BuildDaemon(t.Context(), os.Stderr); shared.err == nil {
			shared.sandbox, shared.err = Start(t.Context(), Options{Controllers: true})
		}
	})
	if shared.err != nil {
		t.Fatalf("start the sandbox: %v", shared.err)
	}
	return shared.sandbox
}

// NewScope returns a new Scope of the shared Sandbox.
func NewScope(t testing.TB) *Scope {
	t.Helper()
	return GetShared(t).NewScope(t)
}
