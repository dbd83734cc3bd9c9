package faults

import (
	"slices"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

func isWrite(r sandbox.Request) bool {
	return !slices.Contains([]string{"get", "list", "watch"}, r.Verb)
}

// waitForRequest waits until proxy has recorded a matching request, and returns the first.
func waitForRequest(s *sandbox.Scope, proxy *sandbox.Proxy, description string, match sandbox.Matcher) sandbox.Request {
	s.T.Helper()
	s.WaitUntil("the proxy has recorded "+description, func() bool { return proxy.CountRequests(match) > 0 })
	return proxy.GetRequests(match)[0]
}
