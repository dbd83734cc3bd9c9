package config

import (
	"errors"
	"strings"

	"github.com/spotdrain/spotdrain/pkg/setting"
)

// Sources says where notices come from.
type Sources struct{ Queue, Agents bool }

// IsAgentsOnly reports whether the daemon runs without AWS credentials.
func (s Sources) IsAgentsOnly() bool { return s.Agents && !s.Queue }

// ParseSources validates SOURCES.
func (s QueueSettings) ParseSources() (sources Sources, _ error) {
	known := true
	for _, word := range setting.SplitList(strings.ToLower(s.Sources)) {
		isQueue, isAgents := word == "queue" || word == "both", word == "agents" || word == "both"
		sources, known = Sources{sources.Queue || isQueue, sources.Agents || isAgents}, known && (isQueue || isAgents)
	}
	var v validator
	v.require(known && sources != Sources{}, "SOURCES", "must be queue, agents or both, not %q", s.Sources)
	return sources, errors.Join(v...)
}
