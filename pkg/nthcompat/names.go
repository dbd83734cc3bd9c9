// Package nthcompat holds the names that aws-node-termination-handler (NTH)
// made public and that users' automation depends on: taints, Event reasons,
// webhook template fields and the settings that have no effect here.
package nthcompat

import (
	"cmp"
	"encoding/hex"
	"slices"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

const (
	// Component is the source of Events and the prefix of taint keys.
	Component = "aws-node-termination-handler"
	// Monitor names the queue in logs and webhook payloads.
	Monitor = "SQS_MONITOR"
)

// Names is what NTH calls one kind of notice. Taint is empty if it has none.
type Names struct{ Kind, Reason, IDPrefix, Taint string }

// Taints lists every value of Names.Taint.
var Taints = []string{"spot-itn", "rebalance-recommendation", "asg-lifecycle-termination", "scheduled-maintenance"}

var namesByKind = map[notice.Kind]Names{
	notice.Spot:          {"SPOT_ITN", "SpotInterruption", "spot-itn-event-", "spot-itn"},
	notice.Reservation:   {"SPOT_ITN", "SpotInterruption", "spot-itn-event-", "spot-itn"},
	notice.Rebalance:     {"REBALANCE_RECOMMENDATION", "RebalanceRecommendation", "rebalance-recommendation-event-", "rebalance-recommendation"},
	notice.TerminateHook: {"ASG_LIFECYCLE", "ASGLifecycle", "asg-lifecycle-term-", "asg-lifecycle-termination"},
	notice.Maintenance:   {"SCHEDULED_EVENT", "ScheduledEvent", "aws-health-scheduled-change-event-", "scheduled-maintenance"},
	notice.Stop:          {"STATE_CHANGE", "StateChange", "ec2-state-change-event-", ""},
	// A drill has no taint, because HyperShift would delete the Machine.
	notice.Drill: {"DRILL", "Drill", "drill-", ""},
}

func GetNames(kind notice.Kind) Names {
	return cmp.Or(namesByKind[kind], Names{Kind: "UNKNOWN", Reason: "UnknownInterruption"})
}

// getMonitor returns NTH's name for the source of a notice.
func getMonitor(kind notice.Kind, id string) string {
	if notice.IsFromMetadata(id) {
		return GetNames(kind).Kind + "_MONITOR"
	}
	return Monitor
}

// FormatEventID returns a notice's ID as taints and webhook payloads spell it.
func FormatEventID(kind notice.Kind, id string) string {
	return namesByKind[kind].IDPrefix + hex.EncodeToString([]byte(id))
}

// IgnoredSettings have no effect, but a bad value is refused as NTH refuses it.
type IgnoredSettings struct {
	UseProviderID                  bool   `hidden:"" help:"No effect: Nodes are matched by providerID, or by address if it names no instance."`
	UseApiserverCache              bool   `hidden:"" help:"No effect: pods come from a watch."`
	EnableSpotInterruptionDraining bool   `hidden:"" default:"true" help:"No effect, as in NTH's queue mode: the event rules choose the kinds. False logs a warning."`
	EnableScheduledEventDraining   bool   `hidden:"" default:"true" help:"No effect, likewise."`
	EnableRebalanceMonitoring      bool   `hidden:"" default:"true" help:"No effect, likewise."`
	EnableRebalanceDraining        bool   `hidden:"" default:"true" help:"No effect, likewise."`
	EnableASGLifecycleDraining     bool   `hidden:"" default:"true" help:"No effect, likewise."`
	MetadataURL                    string `hidden:"" env:"INSTANCE_METADATA_URL" help:"No effect: only an agent reads instance metadata."`
	MetadataTries                  int    `hidden:"" help:"No effect, likewise."`
	UptimeFromFile                 string `hidden:"" help:"No effect, likewise."`
}

// ListDisabledSwitches returns the variables that ask for a kind of notice to be ignored.
func (s IgnoredSettings) ListDisabledSwitches() (names []string) {
	for name, enabled := range map[string]bool{
		"ENABLE_SPOT_INTERRUPTION_DRAINING": s.EnableSpotInterruptionDraining, "ENABLE_SCHEDULED_EVENT_DRAINING": s.EnableScheduledEventDraining,
		"ENABLE_REBALANCE_MONITORING": s.EnableRebalanceMonitoring, "ENABLE_REBALANCE_DRAINING": s.EnableRebalanceDraining, "ENABLE_ASG_LIFECYCLE_DRAINING": s.EnableASGLifecycleDraining,
	} {
		if !enabled {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
