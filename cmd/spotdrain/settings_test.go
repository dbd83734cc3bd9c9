package main

import (
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/pkg/config"
)

var daemonFlags = getDaemonFlags(newParser(&commandLine{}))

// decodeSettings parses words as a shell would: variables, then arguments.
func decodeSettings(t *testing.T, words ...string) (config.Settings, error) {
	t.Helper()
	for _, flag := range daemonFlags {
		for _, name := range flag.Envs {
			if os.Getenv(name) != "" {
				t.Setenv(name, "")
			}
		}
	}
	t.Setenv("POD_NAME", "pod")
	for len(words) > 0 && !strings.HasPrefix(words[0], "-") {
		name, value, _ := strings.Cut(words[0], "=")
		t.Setenv(name, value)
		words = words[1:]
	}
	var c commandLine
	_, err := parseCommandLine(&c, words)
	return c.Run.Settings, err
}

// parseSettings is decodeSettings followed by validation.
func parseSettings(t *testing.T, words ...string) (config.Config, error) {
	t.Helper()
	settings, err := decodeSettings(t, words...)
	if err != nil {
		return config.Config{}, err
	}
	return settings.ParseConfig()
}

func TestDefaults(t *testing.T) {
	c, err := parseSettings(t)
	o := c.Termination
	if err != nil || o.Workers != 20 || c.Ingest.Workers != 20 || o.MaxInFlight != 200 || c.QPS != 0 || c.VisibilityTimeout != 20*time.Second || !c.Ingest.CheckTag || c.Marks.TaintEffect != "" ||
		!o.Drain.ReplaceFirst || o.Drain.GraceSeconds != -1 || !c.Events.Enabled || c.Servers.Metrics != ":9092" || c.Servers.Probes != "" {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestSpellingsOfASettingAgree(t *testing.T) {
	defaults, _ := parseSettings(t)
	for _, spellings := range [][][]string{
		{{"WORKERS=5"}, {"WORKERS= 5\n"}, {"--workers=5"}, {"-workers", "5"}, {"WORKERS=7", "--workers=5"}},
		{{"TAINT_NODE=true"}, {"TAINT_NODE=T"}, {"TAINT_NODE=Yes"}, {"--taint-node"}, {"TAINT_NODE=1", "TAINT_EFFECT=noschedule"}},
		{{"REPLACE_FIRST=false"}, {"REPLACE_FIRST=OFF"}, {"REPLACE_FIRST=no"}, {"--replace-first=false"}},
		{{"ON_DEADLINE=delete"}, {"--on-deadline", "Delete"}},
		{{"LOG_LEVEL=debug"}, {"LOG_LEVEL=DeBuG"}},
		{{"NAMESPACE=ns"}, {"--pod-namespace=ns"}},
		{{"VOLUNTARY_BUDGET=25%"}, {"VOLUNTARY_BUDGET=25 %"}},
		{{"MANAGED_TAG=new"}, {"MANAGED_ASG_TAG=new"}, {"MANAGED_ASG_TAG=old", "MANAGED_TAG=new"}, {"--managed-asg-tag=new"}},
		{{"CHECK_TAG_BEFORE_DRAINING=false"}, {"CHECK_ASG_TAG_BEFORE_DRAINING=false"}, {"CHECK_ASG_TAG_BEFORE_DRAINING=true", "CHECK_TAG_BEFORE_DRAINING=false"}},
		{{"POD_TERMINATION_GRACE_PERIOD=9"}, {"GRACE_PERIOD=9"}, {"--grace-period=9", "--heartbeat-interval", "-1"}},
		{{"KUBERNETES_EVENTS_EXTRA_ANNOTATIONS=a=b,c=d"}, {"KUBERNETES_EVENTS_EXTRA_ANNOTATIONS=a = b, c=d,"}},
	} {
		expected, _ := parseSettings(t, spellings[0]...)
		for _, words := range spellings {
			if actual, err := parseSettings(t, words...); err != nil || !reflect.DeepEqual(actual, expected) || reflect.DeepEqual(actual, defaults) {
				t.Errorf("%q has no effect or not that of %q: %v", words, spellings[0], err)
			}
		}
	}
	if c, _ := parseSettings(t, "TAINT_NODE=true", "TAINT_EFFECT=noexecute"); c.Marks.TaintEffect != corev1.TaintEffectNoExecute {
		t.Errorf("got effect %q", c.Marks.TaintEffect)
	}
}

func TestInvalidSettingIsNamed(t *testing.T) {
	for _, setting := range []string{
		"WORKERS=many", "WORKERS=0", "DRY_RUN=maybe", "METADATA_TRIES=x", "QUEUE_URL=my-queue", "ENABLE_SQS_TERMINATION_DRAINING=false",
		"SQS_MSG_VISIBILITY_TIMEOUT_SEC=120", "HEARTBEAT_INTERVAL=29", "HEARTBEAT_UNTIL=600", "LOG_LEVEL=loud", "ON_DEADLINE=kill",
		"NODE_SELECTOR=a in", "VOLUNTARY_BUDGET=0", "VOLUNTARY_BUDGET=101%", "REBALANCE_LAPSE=30", "PROMETHEUS_SERVER_PORT=70000",
		"KUBERNETES_EVENTS_EXTRA_ANNOTATIONS=a", "LEASE_NAME=a b", "KUBE_API_QPS=-1",
	} {
		name, _, _ := strings.Cut(setting, "=")
		if _, err := parseSettings(t, setting); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", setting, err)
		}
	}
}

func TestEveryNTHVariableIsKnown(t *testing.T) {
	known := map[string]bool{}
	for _, flag := range daemonFlags {
		for _, name := range flag.Envs {
			known[name] = true
		}
	}
	for name := range strings.FieldsSeq(`AWS_ENDPOINT AWS_REGION CHECK_ASG_TAG_BEFORE_DRAINING CHECK_TAG_BEFORE_DRAINING
		COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS CORDON_ONLY DELETE_LOCAL_DATA DELETE_SQS_MSG_IF_NODE_NOT_FOUND DRY_RUN EMIT_KUBERNETES_EVENTS
		ENABLE_ASG_LIFECYCLE_DRAINING ENABLE_OUT_OF_SERVICE_TAINT ENABLE_PROBES_SERVER ENABLE_PROMETHEUS_SERVER ENABLE_REBALANCE_DRAINING
		ENABLE_REBALANCE_MONITORING ENABLE_SCHEDULED_EVENT_DRAINING ENABLE_SPOT_INTERRUPTION_DRAINING ENABLE_SQS_TERMINATION_DRAINING
		EXCLUDE_FROM_LOAD_BALANCERS GRACE_PERIOD HEARTBEAT_INTERVAL HEARTBEAT_UNTIL IGNORE_DAEMON_SETS INSTANCE_METADATA_URL JSON_LOGGING
		KUBERNETES_EVENTS_EXTRA_ANNOTATIONS KUBERNETES_SERVICE_HOST KUBERNETES_SERVICE_PORT KUBE_API_BURST KUBE_API_QPS LOG_FORMAT_VERSION LOG_LEVEL
		MANAGED_ASG_TAG MANAGED_TAG METADATA_TRIES NAMESPACE NODE_NAME NODE_TERMINATION_GRACE_PERIOD POD_NAME POD_TERMINATION_GRACE_PERIOD
		PROBES_SERVER_ENDPOINT PROBES_SERVER_PORT PROMETHEUS_SERVER_PORT QUEUE_URL SQS_MSG_VISIBILITY_TIMEOUT_SEC TAINT_EFFECT TAINT_NODE
		UPTIME_FROM_FILE USE_APISERVER_CACHE USE_PROVIDER_ID WEBHOOK_HEADERS WEBHOOK_PROXY WEBHOOK_TEMPLATE WEBHOOK_TEMPLATE_FILE WEBHOOK_URL WORKERS`) {
		if !known[name] {
			t.Errorf("%s is not read", name)
		}
	}
}
