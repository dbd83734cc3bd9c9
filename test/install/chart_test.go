package install

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestChartMatchesBase(t *testing.T) {
	base, rendered := renderKustomization(t, "base"), renderChart(t, "")
	assertSameObject[rbacv1.ClusterRole](t, base, rendered, "ClusterRole")
	assertSameObject[rbacv1.ClusterRoleBinding](t, base, rendered, "ClusterRoleBinding")
	assertSameObject[rbacv1.Role](t, base, rendered, "Role")
	assertSameObject[rbacv1.RoleBinding](t, base, rendered, "RoleBinding")
	assertSameObject[policyv1.PodDisruptionBudget](t, base, rendered, "PodDisruptionBudget")
	assertSameObject[appsv1.Deployment](t, base, rendered, "Deployment")
}

// assertSameObject compares the object of a kind in base and rendered. It
// ignores labels, which name the release, and the container's Env and EnvFrom.
func assertSameObject[T any](t *testing.T, base, rendered []*unstructured.Unstructured, kind string) {
	t.Helper()
	if diff := cmp.Diff(getOnlyObject[T](t, base, kind), getOnlyObject[T](t, rendered, kind),
		cmpopts.IgnoreFields(metav1.ObjectMeta{}, "Labels"),
		cmpopts.IgnoreFields(metav1.LabelSelector{}, "MatchLabels"),
		cmpopts.IgnoreFields(corev1.Container{}, "Env", "EnvFrom"),
	); diff != "" {
		t.Errorf("%s (-base +chart):\n%s", kind, diff)
	}
}

func TestChartSetsVariables(t *testing.T) {
	const unset = "<unset>"
	for name, tc := range map[string]struct {
		values   string
		expected map[string]string
	}{
		"defaults are the daemon's":                   {"", map[string]string{"QUEUE_URL": exampleQueue, "WORKERS": unset, "CHECK_TAG_BEFORE_DRAINING": "false"}},
		"false and zero are kept":                     {"replaceFirst: false\npodTerminationGracePeriod: 0", map[string]string{"REPLACE_FIRST": "false", "POD_TERMINATION_GRACE_PERIOD": "0"}},
		"managedTag enables the tag check":            {"managedTag: drain", map[string]string{"MANAGED_TAG": "drain", "CHECK_TAG_BEFORE_DRAINING": "true"}},
		"managedAsgTag enables the tag check":         {"managedAsgTag: drain", map[string]string{"MANAGED_TAG": "drain", "CHECK_TAG_BEFORE_DRAINING": "true"}},
		"checkTagBeforeDraining overrides managedTag": {"managedTag: drain\ncheckTagBeforeDraining: false", map[string]string{"CHECK_TAG_BEFORE_DRAINING": "false"}},
		"drainNodeSelector sets NODE_SELECTOR":        {"drainNodeSelector: pool=a\nnodeSelector: {pool: b}", map[string]string{"NODE_SELECTOR": "pool=a"}},
		"values for NTH keep its tag check":           {"enableSqsTerminationDraining: true", map[string]string{"CHECK_TAG_BEFORE_DRAINING": "true"}},
		"values for NTH can disable the tag check":    {"enableSqsTerminationDraining: true\ncheckASGTagBeforeDraining: false", map[string]string{"CHECK_TAG_BEFORE_DRAINING": "false"}},
		"a release has its own lease":                 {"fullnameOverride: canary", map[string]string{"LEASE_NAME": "canary"}},
		"extraEnv takes precedence":                   {"workers: 5\nextraEnv: [{name: WORKERS, value: '7'}]", map[string]string{"WORKERS": "7"}},
		"load balancer defaults are the daemon's":     {"", map[string]string{"EXCLUDE_FROM_LOAD_BALANCERS": unset, "DEREGISTRATION_DELAY": unset}},
		"the exclusion can be disabled":               {"excludeFromLoadBalancers: false", map[string]string{"EXCLUDE_FROM_LOAD_BALANCERS": "false"}},
		"hookNames may be a list":                     {"hookNames: [drain, join]", map[string]string{"HOOK_NAMES": "drain,join"}},
		"hookNames may be a string":                   {"hookNames: drain,join", map[string]string{"HOOK_NAMES": "drain,join"}},
		"hookNames is unset by default":               {"", map[string]string{"HOOK_NAMES": unset}},
		"deregistrationDelay is a duration":           {"deregistrationDelay: 1m30s", map[string]string{"DEREGISTRATION_DELAY": "1m30s"}},
		"a template is passed as text":                {`webhookTemplate: '{"text": "{{ .NodeName }}"}'`, map[string]string{"WEBHOOK_TEMPLATE": `{"text": "{{ .NodeName }}"}`}},
		"values written for NTH": {string(readFile(t, "testdata/nth-values.yaml")), map[string]string{
			"AWS_REGION": "us-east-1", "WORKERS": "30", "TAINT_NODE": "true", "HEARTBEAT_UNTIL": "172800",
			"WEBHOOK_TEMPLATE_FILE": "/etc/spotdrain/webhook/template", "USE_PROVIDER_ID": unset,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			env := resolveEnv(t, renderChart(t, tc.values))
			for name, expected := range tc.expected {
				actual, ok := env[name]
				if !ok {
					actual = unset
				}
				if actual != expected {
					t.Errorf("%s = %s, expected %s", name, actual, expected)
				}
			}
		})
	}
}

func TestChartRejectsInvalidValues(t *testing.T) {
	const queue = "queueURL: " + exampleQueue + "\n"
	for invalidKey, values := range map[string]string{
		"queueURL":                     "enableSqsTerminationDraining: true",
		"targetNodeOs":                 "targetNodeOs: linux windows",
		"enableOutOfServiceTaint":      "enableOutOfServiceTaint: true",
		"image.tag":                    "image: {repository: public.ecr.aws/aws-ec2/aws-node-termination-handler, tag: v1.25.6}",
		"envFrom":                      "envFrom: [{secretRef: {name: queue}}]",
		"sources":                      "sources: metadata",
		"probes":                       "probes: {tcpSocket: {port: 1}}",
		"taintNodes":                   queue + "taintNodes: true",
		"workers":                      queue + "workers: 0",
		"onDeadline":                   queue + "onDeadline: evict",
		"deregistrationDelay":          queue + "deregistrationDelay: 30",
		"enableSqsTerminationDraining": queue + "enableSqsTerminationDraining: never",
		"serviceMonitor":               queue + "serviceMonitor: {creat: true}",
		"webhookTemplateConfigMapKey":  queue + "webhookTemplateConfigMapName: webhook",
	} {
		out, err := newHelmTemplateCommand(t, values).CombinedOutput()
		if err == nil || !strings.Contains(string(out), invalidKey) {
			t.Errorf("expected an error that names %s, got %v:\n%s", invalidKey, err, out)
		}
	}
}

// The daemon ignores a variable that it does not know, so a misspelt one would
// go unnoticed.
func TestChartSetsOnlyVariablesThatTheDaemonReads(t *testing.T) {
	var values strings.Builder
	schema := string(readFile(t, manifestsDir+"/chart/values.schema.json"))
	for _, match := range regexp.MustCompile(`(?m)^- (\w+)$`).FindAllStringSubmatch(string(readFile(t, manifestsDir+"/chart/templates/_env.tpl")), -1) {
		if !strings.Contains(schema, `"`+match[1]+`"`) {
			t.Errorf("the schema lacks %s", match[1])
		}
		values.WriteString(match[1] + ": 1\n")
	}
	helm := newHelmTemplateCommand(t, values.String())
	helm.Args = append(helm.Args, "--skip-schema-validation")
	env := resolveEnv(t, decodeObjects(t, runCommand(t, helm)))

	binary, err := sandbox.BuildDaemon(t.Context(), os.Stderr)
	requireNoError(t, err)
	help := runCommand(t, newCommand(t, binary, "run", "--help"))
	for name := range env {
		if !regexp.MustCompile(`\$` + name + `\b`).Match(help) {
			t.Errorf("the daemon does not read %s", name)
		}
	}
}
