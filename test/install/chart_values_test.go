package install

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

func TestChartTreatsEveryBlankSettingAsUnset(t *testing.T) {
	values := "checkTagBeforeDraining:\nmanagedTag:\nwebhookURLSecretName:\n"
	for _, match := range regexp.MustCompile(`(?m)^- (\w+)$`).FindAllStringSubmatch(string(readFile(t, manifestsDir+"/chart/templates/_env.tpl")), -1) {
		if match[1] != "queueURL" {
			values += match[1] + ":\n"
		}
	}
	if diff := cmp.Diff(renderChart(t, ""), renderChart(t, values)); diff != "" {
		t.Errorf("(-absent +blank):\n%s", diff)
	}
}

func TestChartAcceptsQuotedNumbersAndBooleans(t *testing.T) {
	const quoted = `
workers: "10"
heartbeatInterval: "-1"
prometheusServerPort: "9100"
replicas: "3"
taintNode: "true"
enableSqsTerminationDraining: "true"
checkTagBeforeDraining: "false"
`
	if diff := cmp.Diff(renderChart(t, strings.ReplaceAll(quoted, `"`, "")), renderChart(t, quoted)); diff != "" {
		t.Errorf("(-unquoted +quoted):\n%s", diff)
	}
}

func TestChartAcceptsACopyOfNTHDefaults(t *testing.T) {
	objs := renderChartWithoutQueue(t, string(readFile(t, "testdata/nth-keys.yaml")))
	applyObjects(t, objs)
	assertSameObject[appsv1.DaemonSet](t, renderChartWithoutQueue(t, ""), objs, "DaemonSet")
}

func TestChartHonoursPodValues(t *testing.T) {
	objs := renderChart(t, `
enabled: true
nameOverride: drainer
dnsPolicy: Default
envFrom: [{secretRef: {name: keys}}]
extraVolumes: [{name: ca, secret: {secretName: ca}}]
extraVolumeMounts: [{name: ca, mountPath: /ca}]
probes: {httpGet: {path: /live, port: 8081}, periodSeconds: 7}`)
	pod := getOnlyObject[appsv1.Deployment](t, objs, "Deployment").Spec.Template
	c := pod.Spec.Containers[0]
	actual := fmt.Sprintln(pod.Spec.DNSPolicy, c.EnvFrom[0].SecretRef.Name, pod.Spec.Volumes[0].Name, c.VolumeMounts[0].MountPath, c.LivenessProbe.HTTPGet.Path, c.LivenessProbe.PeriodSeconds, c.Ports[1].ContainerPort)
	if expected := "Default keys ca /ca /live 7 8081\n"; actual != expected || !slices.Contains(c.Env, corev1.EnvVar{Name: "PROBES_SERVER_PORT", Value: "8081"}) {
		t.Errorf("got %q and the variables %v, expected %q and the probes' port", actual, c.Env, expected)
	}
	monitors := getObjects[podMonitor](t, renderKustomization(t, "monitoring"), "PodMonitor")
	if monitors = slices.DeleteFunc(monitors, func(m podMonitor) bool { return !m.selectsPod(t, pod.Labels) }); len(monitors) != 1 {
		t.Errorf("%d PodMonitors select labels %v, expected 1", len(monitors), pod.Labels)
	}
}

func TestChartCreatesOneMonitor(t *testing.T) {
	const pod, service = "podMonitor: {create: true}\n", "serviceMonitor: {create: true, interval: 30s}\n"
	for values, expected := range map[string][]string{
		"": nil, pod: {"PodMonitor"}, service: {"Service", "ServiceMonitor"}, pod + service: {"Service", "ServiceMonitor"}, pod + "enablePrometheusServer: false": nil,
	} {
		var kinds []string
		for _, obj := range renderChart(t, values) {
			if kind := obj.GetKind(); kind == "Service" || strings.HasSuffix(kind, "Monitor") {
				kinds = append(kinds, kind)
			}
		}
		if !slices.Equal(kinds, expected) {
			t.Errorf("%q: got %q, expected %q", values, kinds, expected)
		}
	}
}
