package nthcompat

import (
	"cmp"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/pkg/availability"
	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
)

// DefaultWebhookTemplate gives NTH's default text, escaped as a whole.
const DefaultWebhookTemplate = `{"text":{{ printf "[NTH][Instance Interruption] EventID: %s - Kind: %s - Instance: %s - Node: %s - Description: %s - Start Time: %s" .EventID .Kind .InstanceID .NodeName .Description .StartTime | toJson }}}`

// WebhookPayload is what a webhook template can use. The fields are NTH's. Those
// that it leaves empty in queue mode have the meaning of its instance-metadata mode.
type WebhookPayload struct {
	EventID, Kind, Monitor, Description, State string
	AutoScalingGroupName, NodeName             string
	NodeLabels                                 map[string]string
	Pods                                       []string
	InstanceID, InstanceType, ProviderID       string
	IsManaged, InProgress, NodeProcessed       bool
	StartTime, EndTime                         time.Time

	AccountId, InstanceLifeCycle                     string
	PublicHostname, PublicIP, LocalHostname, LocalIP string
	AvailabilityZone, Region                         string

	// Availability is spotdrain's own.
	Availability availability.Report
}

// TimeUntilEvent is for templates.
func (p WebhookPayload) TimeUntilEvent() time.Duration { return time.Until(p.StartTime) }

// IsRebalanceRecommendation is for templates.
func (p WebhookPayload) IsRebalanceRecommendation() bool { return p.Kind == "REBALANCE_RECOMMENDATION" }

// DrainSummary is the result of one drain.
type DrainSummary struct {
	Node        *cluster.Node
	Notice      record.Entry
	Description string
	PodNames    []string
	// Complete is set if every pod left the Node.
	Complete     bool
	Availability availability.Report
}

// NewWebhookPayload returns the template fields for a drain in region. instance
// is zero if EC2 has not described it.
func NewWebhookPayload(s DrainSummary, instance cloud.Instance, region string) WebhookPayload {
	node := s.Node
	p := WebhookPayload{
		EventID: FormatEventID(s.Notice.Kind, s.Notice.ID), Kind: GetNames(s.Notice.Kind).Kind, Monitor: getMonitor(s.Notice.Kind, s.Notice.ID), Description: s.Description,
		AutoScalingGroupName: cmp.Or(s.Notice.Group, instance.Group), NodeName: node.Name, NodeLabels: maps.Collect(node.Labels.All), Pods: s.PodNames,
		InstanceID: string(node.Instance), InstanceType: cmp.Or(s.Notice.InstanceType, instance.Type, node.Labels.Get(corev1.LabelInstanceTypeStable)),
		ProviderID: node.ProviderID, IsManaged: true, InProgress: true, NodeProcessed: s.Complete, StartTime: s.Notice.Time, EndTime: s.Notice.WindowEnd,
		AccountId: instance.AccountID, PublicHostname: node.ExternalDNS, PublicIP: node.ExternalIP, LocalHostname: node.Name, LocalIP: node.InternalIP,
		AvailabilityZone: cmp.Or(instance.Zone, node.Labels.Get(corev1.LabelTopologyZone)), Region: region, Availability: s.Availability,
	}
	if s.Notice.Kind == notice.Maintenance {
		p.State = "active"
	}
	if instance.Spot || s.Notice.Kind == notice.Spot || s.Notice.Kind == notice.Rebalance {
		p.InstanceLifeCycle = "spot"
	} else if instance.Found {
		p.InstanceLifeCycle = "on-demand"
	}
	return p
}

func GetEventAnnotations(node *cluster.Node) map[string]string {
	return map[string]string{
		"account-id":        "",
		"availability-zone": node.Labels.Get(corev1.LabelTopologyZone),
		"instance-id":       string(node.Instance),
		"instance-type":     node.Labels.Get(corev1.LabelInstanceTypeStable),
		"region":            node.Labels.Get(corev1.LabelTopologyRegion),
		"local-hostname":    node.Name,
		"local-ipv4":        node.InternalIP,
		"public-hostname":   node.ExternalDNS,
		"public-ipv4":       node.ExternalIP,
	}
}
