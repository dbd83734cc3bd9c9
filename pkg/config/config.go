package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap/zapcore"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/ingest"
	"github.com/spotdrain/spotdrain/pkg/lifecyclehook"
	"github.com/spotdrain/spotdrain/pkg/nodepatch"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/report"
	"github.com/spotdrain/spotdrain/pkg/setting"
	"github.com/spotdrain/spotdrain/pkg/termination"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const maxHeartbeatSeconds = 172800

// Config is the validated settings.
type Config struct {
	Cluster  cluster.Target
	Selector labels.Selector
	// QPS is 0 for no limit.
	QPS, Burst int
	// Identity is this replica's name in the Lease.
	Lease, Identity string

	Sources           Sources
	Account           cloud.Account
	Tags              cloud.Tags
	VisibilityTimeout time.Duration

	Ingest      ingest.Options
	Termination termination.Options
	Marks       nodepatch.Options
	Hooks       lifecyclehook.Options
	Events      report.EventOptions
	Webhook     report.WebhookOptions
	Servers     Servers

	LogLevel         zapcore.Level
	LogFormat        int
	JSONLogs, DryRun bool
	// IgnoredSwitches names the NTH settings that were turned off, to no effect.
	IgnoredSwitches []string
	// SharedSettings is for cluster.DaemonStatus. The command line sets it.
	SharedSettings map[string]string
}

// Servers says where to listen. An empty address is off, and the two may be equal.
type Servers struct {
	Metrics, Probes, LivenessPath string
	Profiling                     bool
}

// validator collects the errors in the settings.
type validator []error

func (v *validator) require(ok bool, name, format string, args ...any) {
	if !ok {
		flag := strings.ToLower(strings.ReplaceAll(name, "_", "-"))
		*v = append(*v, fmt.Errorf("%s (--%s) %s", name, flag, fmt.Sprintf(format, args...)))
	}
}

func (v *validator) requireRange(name string, value, minimum, maximum int) {
	v.require(value >= minimum && value <= maximum, name, "must be from %d to %d, not %d", minimum, maximum, value)
}

func toDuration(seconds int) time.Duration {
	return time.Duration(min(max(seconds, 0), maxHeartbeatSeconds)) * time.Second
}

func isURL(s string) bool {
	u, err := url.Parse(s)
	return err == nil && u.Host != "" && (u.Scheme == "https" || u.Scheme == "http") && !strings.Contains(s, " ")
}

// isHost reports whether s is an IP address or a host name, without a scheme or a port.
func isHost(s string) bool {
	_, err := netip.ParseAddr(s)
	return err == nil || len(validation.IsDNS1123Subdomain(strings.TrimSuffix(strings.ToLower(s), "."))) == 0
}

func (s ClusterSettings) GetTarget() cluster.Target {
	return cluster.Target{Kubeconfig: s.Kubeconfig, Context: s.Context, Host: s.KubernetesServiceHost, Port: s.KubernetesServicePort}
}

// ParseAccount validates the settings. An empty QueueURL is valid here.
func (s QueueSettings) ParseAccount() (cloud.Account, error) {
	var v validator
	v.require(s.QueueURL == "" || isURL(s.QueueURL), "QUEUE_URL", "must be a URL like https://sqs.us-east-1.amazonaws.com/123456789012/name, not %q", s.QueueURL)
	endpoint := s.AWSEndpoint
	if endpoint != "" && !strings.Contains(endpoint, "://") {
		endpoint = "https://" + endpoint
	}
	v.require(endpoint == "" || isURL(endpoint), "AWS_ENDPOINT", "must be a URL, not %q", s.AWSEndpoint)
	region, queueRegion := strings.ToLower(s.AWSRegion), cloud.ParseQueueRegion(s.QueueURL)
	if region != "" && queueRegion != "" && endpoint == "" {
		v.require(region == queueRegion, "AWS_REGION", "must be %s, the region in QUEUE_URL, not %q", queueRegion, s.AWSRegion)
	} else {
		v.require(region == "" || len(validation.IsDNS1123Label(region)) == 0, "AWS_REGION", "must be a region like us-east-1, not %q", s.AWSRegion)
	}
	return cloud.Account{QueueURL: strings.TrimSuffix(s.QueueURL, "/"), Region: s.AWSRegion, Endpoint: endpoint}, errors.Join(v...)
}

var rebalanceActions = map[string]record.RebalanceAction{"drain": record.DrainOnRebalance, "cordon": record.CordonOnRebalance, "ignore": record.IgnoreRebalance}

// ParsePolicy validates the settings.
func (s LifetimeSettings) ParsePolicy() (record.Policy, error) {
	var v validator
	v.require(s.RebalanceLapse > 0, "REBALANCE_LAPSE", "must be above zero, not %s", s.RebalanceLapse)
	v.require(s.MaintenanceLead >= 0, "MAINTENANCE_LEAD", "must be zero or more, not %s", s.MaintenanceLead)
	onRebalance, known := rebalanceActions[strings.ToLower(strings.TrimSpace(s.OnRebalance))]
	v.require(known, "ON_REBALANCE", "must be drain, cordon or ignore, not %q", s.OnRebalance)
	return record.Policy{OnRebalance: onRebalance, RebalanceLapse: s.RebalanceLapse, MaintenanceLead: s.MaintenanceLead, MaintenanceAtOnce: s.DrainMaintenanceAtOnce}, errors.Join(v...)
}

// ParseConfig validates the settings. Its error names every invalid one.
func (s *Settings) ParseConfig() (Config, error) {
	account, accountErr := s.ParseAccount()
	policy, policyErr := s.ParsePolicy()
	sources, sourcesErr := s.ParseSources()
	v := validator{accountErr, policyErr, sourcesErr}
	v.require(s.EnableSQSTerminationDraining || !sources.Queue, "ENABLE_SQS_TERMINATION_DRAINING",
		"is false, which asks for instance-metadata mode; the daemon does not run as a DaemonSet, so install spotdrain's Helm chart, which adds its agents (see docs/migrating.md)")
	v.require(!s.EnableOutOfServiceTaint || !sources.IsAgentsOnly(), "ENABLE_OUT_OF_SERVICE_TAINT", "needs EC2 to confirm that an instance is down, and so a queue in SOURCES")
	if sources.IsAgentsOnly() {
		account.QueueURL = ""
	}
	v.requireRange("SQS_MSG_VISIBILITY_TIMEOUT_SEC", s.SQSMsgVisibilityTimeoutSec, 1, 119)
	v.requireRange("KUBE_API_QPS", s.KubeAPIQPS, 0, 1_000_000)
	v.requireRange("KUBE_API_BURST", s.KubeAPIBurst, 1, 1_000_000)
	v.requireRange("WORKERS", s.Workers, 1, 1000)
	v.require(s.NodeWait >= 0, "NODE_WAIT", "must be zero or more, not %s", s.NodeWait)
	v.require(len(validation.IsDNS1123Subdomain(s.LeaseName)) == 0, "LEASE_NAME", "must be a Kubernetes object name, not %q", s.LeaseName)
	selector, err := labels.Parse(s.NodeSelector)
	v.require(err == nil, "NODE_SELECTOR", "must be a label selector, not %q: %v", s.NodeSelector, err)
	level, err := zapcore.ParseLevel(strings.ToLower(s.LogLevel))
	v.require(err == nil && level <= zapcore.ErrorLevel, "LOG_LEVEL", "must be debug, info, warn or error, not %q", s.LogLevel)
	v.require(s.KubernetesServiceHost == "" || isHost(s.KubernetesServiceHost), "KUBERNETES_SERVICE_HOST", "must be a host name or an IP address, not %q", s.KubernetesServiceHost)
	_, err = strconv.ParseUint(cmp.Or(s.KubernetesServicePort, "443"), 10, 16)
	v.require(err == nil, "KUBERNETES_SERVICE_PORT", "must be a port number, not %q", s.KubernetesServicePort)
	host, _ := os.Hostname()

	config := Config{
		Cluster: s.GetTarget(), Sources: sources, Account: account, Selector: selector,
		QPS: s.KubeAPIQPS, Burst: s.KubeAPIBurst, VisibilityTimeout: toDuration(s.SQSMsgVisibilityTimeoutSec),
		// A pod that keeps its name across a restart regains its lease at once.
		Lease: s.LeaseName, Identity: cmp.Or(s.PodName, host+"-"+rand.String(6)),
		Tags: s.parseTags(&v),
		Ingest: ingest.Options{
			Workers: s.Workers, Policy: policy, NodeWait: s.NodeWait, ReadAgents: sources.Agents,
			CheckTag: s.CheckTagBeforeDraining && sources.Queue, ClusterTag: s.ClusterTag != "", DedicatedQueue: s.DeleteSQSMsgIfNodeNotFound,
		},
		Termination: s.parseTermination(&v, policy), Hooks: s.parseHooks(&v), Servers: s.getServers(&v),
		Marks:    nodepatch.Options{TaintEffect: s.parseTaintEffect(&v)},
		Events:   report.EventOptions{Enabled: s.EmitKubernetesEvents && !s.DryRun, Host: s.NodeName, Annotations: s.parseAnnotations(&v)},
		Webhook:  report.WebhookOptions{URL: s.WebhookURL, Proxy: s.WebhookProxy, Headers: s.WebhookHeaders, Template: s.WebhookTemplate, TemplateFile: s.WebhookTemplateFile},
		LogLevel: level, JSONLogs: s.JSONLogging, LogFormat: s.LogFormatVersion, DryRun: s.DryRun, IgnoredSwitches: s.ListDisabledSwitches(),
	}
	return config, errors.Join(v...)
}

var voluntaryBudgetPattern = regexp.MustCompile(`^([1-9]\d{0,5}|([1-9]\d?|100)%)$`)

func (s *Settings) parseTermination(v *validator, policy record.Policy) termination.Options {
	budget := strings.ReplaceAll(s.VoluntaryBudget, " ", "")
	v.require(voluntaryBudgetPattern.MatchString(budget), "VOLUNTARY_BUDGET", "must be a number from 1 or a percentage from 1%% to 100%%, not %q", s.VoluntaryBudget)
	onDeadline := cluster.ParseOnDeadline(s.OnDeadline)
	v.require(onDeadline != cluster.Unset, "ON_DEADLINE", "must be wait or delete, not %q", s.OnDeadline)
	v.require(s.DeregistrationDelay >= 0, "DEREGISTRATION_DELAY", "must be zero or more, not %s", s.DeregistrationDelay)
	schedule, err := termination.ParseSchedule(s.VoluntarySchedule)
	v.require(err == nil, "VOLUNTARY_SCHEDULE", "must be a cron expression like * 9-16 * * MON-FRI, not %q: %v", s.VoluntarySchedule, err)
	maxInFlight := s.Workers * workers.RequestsPerWorker
	if s.KubeAPIQPS > 0 {
		maxInFlight = min(maxInFlight, s.KubeAPIQPS) // More would only wait in the rate limiter, ahead of cordons.
	}
	return termination.Options{
		Workers: s.Workers, MaxInFlight: maxInFlight, Policy: policy, VoluntaryBudget: intstr.Parse(budget), VoluntarySchedule: schedule,
		Drain: drain.Options{
			IgnoreDaemonSets: s.IgnoreDaemonSets, DeleteLocalData: s.DeleteLocalData, ReplaceFirst: s.ReplaceFirst,
			OnDeadline: onDeadline, GraceSeconds: int64(s.PodTerminationGracePeriod), WaitTimeout: toDuration(s.NodeTerminationGracePeriod),
			EvictionRate: min(maxInFlight, 100), OwnPod: types.NamespacedName{Namespace: s.PodNamespace, Name: s.PodName},
		},
		ExcludeFromLoadBalancers: s.ExcludeFromLoadBalancers && !s.CordonOnly, DeregistrationDelay: s.DeregistrationDelay,
		VolumeTimeout: toDuration(s.NodeTerminationGracePeriod), CordonOnly: s.CordonOnly, OutOfService: s.EnableOutOfServiceTaint, WebhookFollowUp: s.WebhookFollowUp,
	}
}

// hookNamePattern is what Auto Scaling allows in a LifecycleHookName.
var hookNamePattern = regexp.MustCompile(`^[A-Za-z0-9_/-]{1,255}$`)

func (s *Settings) parseHooks(v *validator) lifecyclehook.Options {
	if s.HeartbeatInterval != -1 {
		v.requireRange("HEARTBEAT_INTERVAL", s.HeartbeatInterval, 30, 3600)
	}
	until := maxHeartbeatSeconds
	if s.HeartbeatUntil != -1 {
		until = s.HeartbeatUntil
		v.requireRange("HEARTBEAT_UNTIL", until, 60, maxHeartbeatSeconds)
		v.require(s.HeartbeatInterval != -1 && s.HeartbeatInterval <= until, "HEARTBEAT_UNTIL", "is %d, and needs a HEARTBEAT_INTERVAL that is no larger", until)
	}
	names := setting.SplitList(s.HookNames)
	for _, name := range names {
		v.require(hookNamePattern.MatchString(name), "HOOK_NAMES", "must be lifecycle hook names separated by commas, and %q is not one", name)
	}
	return lifecyclehook.Options{
		Names: names, QueueURL: strings.TrimSuffix(s.QueueURL, "/"),
		CompletionDelay: toDuration(s.CompleteLifecycleActionDelaySeconds), DryRun: s.DryRun,
		HeartbeatInterval: toDuration(s.HeartbeatInterval), HeartbeatUntil: toDuration(until),
	}
}

// tagSyntaxPattern matches the syntax of a list, a map or a placeholder. A tag
// with any of it would silently match no instance.
var tagSyntaxPattern = regexp.MustCompile(`["',;{}<>]|:\s`)

func (s *Settings) parseTags(v *validator) cloud.Tags {
	isKey := s.ManagedTag != "" && !strings.Contains(s.ManagedTag, "=") && !tagSyntaxPattern.MatchString(s.ManagedTag)
	v.require(isKey || !s.CheckTagBeforeDraining, "MANAGED_TAG", "must be one tag key without a value, not %q", s.ManagedTag)
	v.require(!strings.HasPrefix(s.ClusterTag, "=") && !tagSyntaxPattern.MatchString(s.ClusterTag), "CLUSTER_TAG", "must be one key or key=value, not %q", s.ClusterTag)
	return cloud.Tags{Managed: s.ManagedTag, Cluster: s.ClusterTag}
}

// parseTaintEffect returns "" if Nodes are not to be tainted.
func (s *Settings) parseTaintEffect(v *validator) corev1.TaintEffect {
	for _, effect := range []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute} {
		if s.TaintNode && strings.EqualFold(s.TaintEffect, string(effect)) {
			return effect
		}
	}
	v.require(!s.TaintNode, "TAINT_EFFECT", "must be NoSchedule, PreferNoSchedule or NoExecute, not %q", s.TaintEffect)
	return ""
}

func (s *Settings) parseAnnotations(v *validator) map[string]string {
	annotations := map[string]string{}
	for pair := range strings.SplitSeq(s.KubernetesEventsExtraAnnotations, ",") {
		key, value, ok := strings.Cut(pair, "=")
		if key = strings.TrimSpace(key); key != "" || ok {
			v.require(ok && len(content.IsLabelKey(strings.ToLower(key))) == 0, "KUBERNETES_EVENTS_EXTRA_ANNOTATIONS", "must be key=value pairs, not %q", s.KubernetesEventsExtraAnnotations)
			annotations[key] = strings.TrimSpace(value)
		}
	}
	return annotations
}

func (s *Settings) getServers(v *validator) Servers {
	v.require(s.BindAddress == "" || isHost(s.BindAddress), "BIND_ADDRESS", "must be an IP address without a port, not %q", s.BindAddress)
	getAddress := func(enabled bool, name string, port int) string {
		if !enabled {
			return ""
		}
		v.requireRange(name, port, 0, 65535)
		return net.JoinHostPort(s.BindAddress, strconv.Itoa(port))
	}
	return Servers{
		Metrics: getAddress(s.EnablePrometheusServer, "PROMETHEUS_SERVER_PORT", s.PrometheusServerPort), Profiling: s.EnableProfiling,
		Probes: getAddress(s.EnableProbesServer, "PROBES_SERVER_PORT", s.ProbesServerPort), LivenessPath: "/" + strings.TrimPrefix(s.ProbesServerEndpoint, "/"),
	}
}
