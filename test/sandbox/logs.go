package sandbox

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// LogEntry holds the fields of a JSON log line that tests assert on.
type LogEntry struct {
	Message, Node, Instance, Pod, PDB, Cause, Detail, Took, Margin, Why, Cost string
	Saved, Lost, NotRecreated, JobsCutOff, DeletedPastPDB                     int
}

// FindLogLines returns the log lines that contain every substring.
func (d *Daemon) FindLogLines(substrings ...string) []string {
	return slices.DeleteFunc(slices.Collect(strings.Lines(d.GetLogs())), func(line string) bool { return !ContainsAll(line, substrings...) })
}

// WaitForLogLine waits until d has logged a line that contains every substring.
func (s *Scope) WaitForLogLine(d *Daemon, substrings ...string) {
	s.T.Helper()
	s.WaitUntil(fmt.Sprintf("a log line contains %q", substrings), func() bool { return len(d.FindLogLines(substrings...)) > 0 })
}

// FindLogEntries returns the entries that d has logged with message. It requires
// DaemonConfig.JSONLogging, so that an empty result means that there are none.
func (s *Scope) FindLogEntries(d *Daemon, message string) (entries []LogEntry) {
	s.T.Helper()
	if !d.config.JSONLogging {
		s.T.Fatal("FindLogEntries requires DaemonConfig.JSONLogging")
	}
	for line := range strings.Lines(d.GetLogs()) {
		var entry LogEntry
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Message == message {
			entries = append(entries, entry)
		}
	}
	return entries
}

// WaitForDrainSummary waits until d logs the end of a drain, and asserts that it
// does so once, with departedCount pods gone in time, whether or not they are saved, and lostCount pods lost.
func (s *Scope) WaitForDrainSummary(d *Daemon, departedCount, lostCount int) LogEntry {
	s.T.Helper()
	const message = "drain ended"
	s.WaitUntil("the drain summary is logged", func() bool { return len(s.FindLogEntries(d, message)) > 0 })
	entries := s.FindLogEntries(d, message)
	if e := entries[0]; len(entries) != 1 || e.Saved+e.NotRecreated+e.JobsCutOff+e.DeletedPastPDB != departedCount || e.Lost != lostCount {
		s.T.Errorf("the drain summaries are %+v, expected one with %d gone in time and %d lost", entries, departedCount, lostCount)
	}
	return entries[0]
}
