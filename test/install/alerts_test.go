package install

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// alertRules is the part of a PrometheusRule that the tests read.
type alertRules struct {
	Spec struct {
		Groups []struct {
			Rules []alertRule `json:"rules"`
		} `json:"groups"`
	} `json:"spec"`
}

type alertRule struct {
	Alert       string            `json:"alert"`
	Expr        string            `json:"expr"`
	Annotations map[string]string `json:"annotations"`
}

func loadAlertRules(t *testing.T) []alertRule {
	t.Helper()
	var rules []alertRule
	for _, group := range getOnlyObject[alertRules](t, renderKustomization(t, "monitoring"), "PrometheusRule").Spec.Groups {
		rules = append(rules, group.Rules...)
	}
	return rules
}

// writeJSON writes a file that Prometheus reads as YAML.
func writeJSON(t *testing.T, path string, value any) {
	t.Helper()
	data, err := json.Marshal(value)
	requireNoError(t, err)
	requireNoError(t, os.WriteFile(path, data, 0o600))
}

func TestAlertRulesPassPromtool(t *testing.T) {
	dir := t.TempDir()
	rules, cases := filepath.Join(dir, "rules.yaml"), filepath.Join(dir, "cases.yaml")
	writeJSON(t, rules, getOnlyObject[map[string]any](t, renderKustomization(t, "monitoring"), "PrometheusRule")["spec"])
	requireNoError(t, os.WriteFile(cases, readFile(t, "testdata/alerts.yaml"), 0o600))
	runCommand(t, newCommand(t, "promtool", "check", "rules", rules))
	runCommand(t, newCommand(t, "promtool", "test", "rules", cases))
}

func TestEveryAlertHasARunbookEntryAndATestCase(t *testing.T) {
	runbook, cases := string(readFile(t, repositoryDir+"/docs/runbook.md")), string(readFile(t, "testdata/alerts.yaml"))
	for _, rule := range loadAlertRules(t) {
		if !strings.Contains(runbook, "\n## "+rule.Alert+"\n") {
			t.Errorf("docs/runbook.md has no entry for %s", rule.Alert)
		}
		if url := rule.Annotations["runbook_url"]; !strings.HasSuffix(url, "/docs/runbook.md#"+strings.ToLower(rule.Alert)) {
			t.Errorf("%s links to %q", rule.Alert, url)
		}
		if !strings.Contains(cases, `alertname="`+rule.Alert+`"`) {
			t.Errorf("testdata/alerts.yaml never expects %s", rule.Alert)
		}
	}
}
