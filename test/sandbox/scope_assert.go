package sandbox

import (
	"slices"
	"strings"
)

// RequireNoError fails the test if err is not nil.
func (s *Scope) RequireNoError(err error) {
	s.T.Helper()
	if err != nil {
		s.T.Fatal(err)
	}
}

// Must returns value, or fails the test if err is not nil. It wraps a call that
// returns both: pod := s.Must(pods.Get(ctx, name, options)).
func (s *Scope) Must[V any](value V, err error) V {
	s.T.Helper()
	s.RequireNoError(err)
	return value
}

// AssertContains reports an error for each substring that text lacks. subject
// names text in the error.
func (s *Scope) AssertContains(subject, text string, substrings ...string) {
	s.T.Helper()
	for _, substring := range substrings {
		if !strings.Contains(text, substring) {
			s.T.Errorf("%s does not contain %q: %s", subject, substring, text)
		}
	}
}

// ContainsAll reports whether text contains every substring.
func ContainsAll(text string, substrings ...string) bool {
	return !slices.ContainsFunc(substrings, func(substring string) bool { return !strings.Contains(text, substring) })
}
