// Package config declares the settings, validates them, and converts them to the
// options of the other packages.
package config

import (
	"time"

	"github.com/spotdrain/spotdrain/pkg/nthcompat"
)

// Each setting is declared once, here. Its flag, variable, help and row in
// docs/settings.md all follow from the declaration. No error repeats the value
// of one that is tagged secret. One that is tagged freeform may hold any text.
// The daemon publishes those tagged shared on its Lease, as defaults for check and drill.

// ClusterSettings say how to reach the API server.
type ClusterSettings struct {
	Kubeconfig            string `env:"-" placeholder:"FILE" help:"Kubeconfig to use. Without it: the KUBECONFIG variable, the pod's service account, then ~/.kube/config."`
	Context               string `env:"-" placeholder:"NAME" help:"Kubeconfig context to use."`
	KubernetesServiceHost string `placeholder:"HOST" help:"Address of the API server from inside a pod."`
	KubernetesServicePort string `placeholder:"PORT" help:"Its port."`
}

// QueueSettings say where notices come from.
type QueueSettings struct {
	Sources     string `default:"queue" shared:"" help:"Where notices come from: queue, agents or both. With agents alone the daemon makes no AWS call."`
	QueueURL    string `placeholder:"URL" shared:"" help:"SQS queue that receives the notices, standard or FIFO. Required, unless SOURCES is agents."`
	AWSRegion   string `placeholder:"REGION" shared:"" help:"The queue's AWS region. Without it, the one in its URL."`
	AWSEndpoint string `placeholder:"URL" help:"One endpoint for every AWS call, such as LocalStack's."`
}

// LifetimeSettings say when notices start and end.
type LifetimeSettings struct {
	OnRebalance            string        `default:"drain" help:"What a rebalance recommendation leads to: drain, cordon or ignore."`
	RebalanceLapse         time.Duration `default:"30m" help:"How long after a rebalance recommendation its marks are undone, if no interruption follows."`
	MaintenanceLead        time.Duration `default:"24h" help:"How long before a maintenance window the drain may start."`
	DrainMaintenanceAtOnce bool          `help:"Drain when maintenance is announced, however far off it is."`
}

// Settings are the daemon's flags and variables.
type Settings struct {
	QueueSettings   `group:"Queue"`
	ClusterSettings `group:"Cluster"`

	SQSMsgVisibilityTimeoutSec int           `group:"Queue" default:"20" help:"Seconds for which a received message is hidden, 1 to 119."`
	NodeWait                   time.Duration `group:"Queue" default:"3m" help:"How long a notice waits for its Node to appear. Hooks wait an hour."`
	DeleteSQSMsgIfNodeNotFound bool          `group:"Queue" help:"The queue is this cluster's alone: if an instance has no Node, delete its message at once, and complete a hook that was sent straight to the queue."`

	Workers      int    `group:"Cluster" default:"20" shared:"" help:"Size of the worker pool, 1 to 1000. Each worker allows 10 requests in flight."`
	KubeAPIQPS   int    `group:"Cluster" name:"kube-api-qps" shared:"" help:"Limit on requests a second to the API server. 0 means none."`
	KubeAPIBurst int    `group:"Cluster" default:"10" help:"Burst allowed above that limit."`
	LeaseName    string `group:"Cluster" default:"spotdrain" help:"Lease for leader election, in the service account's or context's namespace, else kube-system."`
	PodName      string `group:"Cluster" placeholder:"NAME" help:"spotdrain's own pod, which leaves its node last. Also its name in the election."`
	PodNamespace string `group:"Cluster" env:"NAMESPACE" placeholder:"NAME" help:"That pod's namespace. Empty matches any."`
	NodeName     string `group:"Cluster" placeholder:"NAME" help:"Host to name as the source of Events."`

	NodeSelector           string `group:"Which nodes" placeholder:"SELECTOR" shared:"" help:"Act only on Nodes that match this label selector."`
	CheckTagBeforeDraining bool   `group:"Which nodes" default:"true" env:"CHECK_TAG_BEFORE_DRAINING,CHECK_ASG_TAG_BEFORE_DRAINING" aliases:"check-asg-tag-before-draining" shared:"" help:"Skip instances that lack the managed tag."`
	ManagedTag             string `group:"Which nodes" default:"aws-node-termination-handler/managed" env:"MANAGED_TAG,MANAGED_ASG_TAG" aliases:"managed-asg-tag" shared:"" help:"Key of the managed tag, without a value: any value counts."`
	ClusterTag             string `group:"Which nodes" placeholder:"KEY[=VALUE]" shared:"" help:"Tag that only this cluster's instances have. Their terminate hooks are completed even if they never had a Node."`

	TaintNode                bool   `group:"Marks" help:"Taint the Node as well as cordoning it."`
	TaintEffect              string `group:"Marks" default:"NoSchedule" help:"NoSchedule, PreferNoSchedule or NoExecute. NoExecute makes Kubernetes delete the pods, whatever their PDBs say."`
	ExcludeFromLoadBalancers bool   `group:"Marks" default:"true" help:"Label the Node so that load balancers stop using it, once none of its pods depends on it for traffic."`
	EnableOutOfServiceTaint  bool   `group:"Marks" help:"Free a Node's pods and volumes once EC2 confirms that its instance is down."`
	CordonOnly               bool   `group:"Marks" shared:"" help:"Mark Nodes but evict nothing."`
	DryRun                   bool   `group:"Marks" help:"Only log what would happen. Needs a queue of its own, since receiving hides messages from others."`

	ReplaceFirst               bool   `group:"Pods" default:"true" shared:"" help:"Request each pod's replacement first, and let the pod serve until that is Ready or its eviction deadline comes."`
	OnDeadline                 string `group:"Pods" default:"wait" shared:"" help:"What happens to a pod that is still blocked at its eviction deadline: wait, or delete it past its PDB."`
	PodTerminationGracePeriod  int    `group:"Pods" default:"-1" env:"POD_TERMINATION_GRACE_PERIOD,GRACE_PERIOD" aliases:"grace-period" shared:"" help:"Seconds of grace for every pod. Negative means each pod's own."`
	NodeTerminationGracePeriod int    `group:"Pods" default:"120" help:"Seconds that bound a wait with no deadline: of critical pods for the others, and under a hook for a replacement and for volumes."`
	IgnoreDaemonSets           bool   `group:"Pods" default:"true" shared:"" help:"Leave DaemonSet pods alone. If false they block the drain."`
	DeleteLocalData            bool   `group:"Pods" default:"true" shared:"" help:"Evict pods that have an emptyDir volume. If false they block the drain."`

	VoluntaryBudget   string `group:"Rebalance and maintenance" default:"10%" help:"How many Nodes may be in a voluntary drain at once: a number or a percentage, and at least one."`
	VoluntarySchedule string `group:"Rebalance and maintenance" placeholder:"CRON" help:"Start voluntary drains only in the minutes that this cron expression matches, such as * 9-16 * * MON-FRI. In UTC, unless it starts with CRON_TZ=ZONE."`
	LifetimeSettings  `group:"Rebalance and maintenance"`

	HookNames                           string        `group:"Lifecycle hooks" placeholder:"NAME,..." shared:"" help:"Hooks to complete, besides those sent straight to the queue or its topic. Without it, a group's only hook of a transition that has no notification target."`
	CompleteLifecycleActionDelaySeconds int           `group:"Lifecycle hooks" default:"-1" help:"Seconds to wait before completing a hook."`
	DeregistrationDelay                 time.Duration `group:"Lifecycle hooks" default:"30s" help:"How long a terminate hook waits after its Node is excluded from load balancers."`
	HeartbeatInterval                   int           `group:"Lifecycle hooks" default:"-1" shared:"" help:"Seconds between heartbeats for a terminate hook, 30 to 3600. -1 means none."`
	HeartbeatUntil                      int           `group:"Lifecycle hooks" default:"-1" shared:"" help:"Seconds after which heartbeats stop, 60 to 172800. -1 means 172800."`

	WebhookURL          string `group:"Webhook" secret:"" placeholder:"URL" help:"Where to post when a drain ends."`
	WebhookProxy        string `group:"Webhook" secret:"" placeholder:"URL" help:"Proxy for those posts. No other proxy is used for them."`
	WebhookHeaders      string `group:"Webhook" secret:"" freeform:"" default:"{\"Content-type\":\"application/json\"}" help:"Headers, as a JSON object."`
	WebhookTemplate     string `group:"Webhook" freeform:"" placeholder:"TEXT" help:"Go template for the body, with Sprig's functions. Values inside a JSON string are escaped."`
	WebhookTemplateFile string `group:"Webhook" placeholder:"FILE" help:"File that holds the template. It wins, and is read for each post."`
	WebhookFollowUp     bool   `group:"Webhook" help:"If workloads are still recovering when a drain ends, post again with their final result."`

	EmitKubernetesEvents             bool   `group:"Reporting" default:"true" help:"Write Events on Nodes, on affected workloads, and on pods that are blocked or lost. The history in status comes from them."`
	KubernetesEventsExtraAnnotations string `group:"Reporting" placeholder:"K=V,..." help:"Annotations to add to every Event."`
	EnablePrometheusServer           bool   `group:"Reporting" default:"true" help:"Serve /metrics."`
	PrometheusServerPort             int    `group:"Reporting" default:"9092" help:"Its port."`
	EnableProfiling                  bool   `group:"Reporting" help:"Serve /debug/pprof/ on that port too."`
	EnableProbesServer               bool   `group:"Reporting" help:"Serve the liveness probe and /readyz."`
	ProbesServerPort                 int    `group:"Reporting" default:"8080" help:"Their port."`
	ProbesServerEndpoint             string `group:"Reporting" default:"/healthz" help:"Path of the liveness probe."`
	BindAddress                      string `group:"Reporting" placeholder:"IP" help:"Address for both ports. Without it, every address."`
	LogLevel                         string `group:"Reporting" default:"info" help:"debug, info, warn or error."`
	JSONLogging                      bool   `group:"Reporting" help:"Log JSON."`
	LogFormatVersion                 int    `group:"Reporting" default:"1" help:"1 puts event_type on the queue's log lines; 2 puts monitor_type and monitor."`

	EnableSQSTerminationDraining bool `group:"Accepted from NTH" hidden:"" default:"true" help:"False is refused unless SOURCES is agents: the daemon does not run as a DaemonSet."`
	nthcompat.IgnoredSettings    `group:"Accepted from NTH" hidden:""`
}
