package install

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestPrometheusScrapesStormMetrics(t *testing.T) {
	s := sandbox.NewScope(t)
	port := findFreePort(t)
	hyperShift := labels.Set{"app": "aws-node-termination-handler"}
	prom := startPrometheus(t, s, port,
		target{"swapped", "ghcr.io/spotdrain/spotdrain:v0.1.0", hyperShift},
		target{"swapped", "token-minter", hyperShift},
		target{"not-swapped", "aws-node-termination-handler", hyperShift},
	)

	first := s.AddNode()
	s.AddDeployment(sandbox.NewDeployment("single", 1, sandbox.WithReadyDelay(3*time.Second), sandbox.WithStopDelay(0), sandbox.WithAnnotation("spotdrain/replace-first", "false")))
	nodes, controller := append(s.AddNodes(11), first), s.WithUnscalableController()
	s.AddNode()
	for _, node := range nodes[2:] {
		s.AddPods(node, "web", 3, sandbox.WithStopDelay(time.Second), controller)
	}
	s.AddPods(nodes[0], "stuck", 1)
	s.AddPods(nodes[1], "stuck", 1)
	s.AddPDB(sandbox.NewMinAvailablePDB("stuck", 2))
	s.StartDaemon(sandbox.DaemonConfig{Env: map[string]string{"PROMETHEUS_SERVER_PORT": port}})
	prom.waitForSamples(t, "spotdrain_leader == 1")

	nodes[0].InterruptIn(4 * time.Second)
	for _, node := range nodes[1:] {
		node.Interrupt()
	}
	prom.waitForSamples(t, "spotdrain_pods_saved_total == 31")
	prom.waitForSamples(t, "sum(spotdrain_pods_lost_total) == 1")

	t.Run("only spotdrain's container is scraped", func(t *testing.T) {
		if up := prom.waitForSamples(t, "up"); len(up) != 1 {
			t.Errorf("targets: %v", up)
		}
	})

	t.Run("every panel has data", func(t *testing.T) {
		variables := strings.NewReplacer("$cluster", ".*", "$namespace", "clusters-guest", "$__range", "1h", "$__rate_interval", "1m")
		for _, expr := range readPanelQueries(t) {
			prom.waitForSamples(t, variables.Replace(expr))
		}
	})

	t.Run("every alert reads a series that exists", func(t *testing.T) {
		selector := regexp.MustCompile(`\b(spotdrain_\w+|up\b)(\{.*?\})?`)
		for _, rule := range loadAlertRules(t) {
			prom.waitForSamples(t, selector.FindString(rule.Expr))
		}
	})

	t.Run("every series is documented", func(t *testing.T) {
		page := string(readFile(t, repositoryDir+"/docs/monitoring.md"))
		for _, sample := range prom.waitForSamples(t, `{__name__=~"spotdrain_.*", __name__!~".*_(sum|count)"}`) {
			name := strings.TrimSuffix(string(sample.Metric[model.MetricNameLabel]), "_bucket")
			if !strings.Contains(page, "`"+name+"`") {
				t.Fatalf("docs/monitoring.md lacks %s", name)
			}
		}
	})
}

func readPanelQueries(t *testing.T) []string {
	t.Helper()
	files, err := filepath.Glob(manifestsDir + "/dashboards/*.json")
	requireNoError(t, err)
	var queries []string
	for _, file := range files {
		var board struct {
			Panels []struct{ Targets []struct{ Expr string } }
		}
		requireNoError(t, json.Unmarshal(readFile(t, file), &board))
		for _, panel := range board.Panels {
			for _, target := range panel.Targets {
				queries = append(queries, target.Expr)
			}
		}
	}
	if len(queries) == 0 {
		t.Fatal("found no queries")
	}
	return queries
}

func TestAPodMonitorSelectsTheBasePods(t *testing.T) {
	pod := getOnlyObject[appsv1.Deployment](t, renderKustomization(t, "base"), "Deployment").Spec.Template
	if !slices.ContainsFunc(getObjects[podMonitor](t, renderKustomization(t, "monitoring"), "PodMonitor"), func(m podMonitor) bool { return m.selectsPod(t, pod.Labels) }) {
		t.Errorf("no PodMonitor selects labels %v", pod.Labels)
	}
}
