package install

import (
	"cmp"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// podMonitor is the part of a PodMonitor that decides what is scraped.
type podMonitor struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Selector  metav1.LabelSelector `json:"selector"`
		Endpoints []struct {
			Relabelings []struct {
				Action       string   `json:"action"`
				SourceLabels []string `json:"sourceLabels"`
				Regex        string   `json:"regex"`
				TargetLabel  string   `json:"targetLabel"`
				Replacement  string   `json:"replacement"`
			} `json:"relabelings"`
		} `json:"podMetricsEndpoints"`
	} `json:"spec"`
}

func (m podMonitor) selectsPod(t *testing.T, pod labels.Set) bool {
	t.Helper()
	selector, err := metav1.LabelSelectorAsSelector(&m.Spec.Selector)
	requireNoError(t, err)
	return selector.Matches(pod)
}

type object = map[string]any

// target is a container that declares no port, in a pod on loopback.
type target struct {
	pod, image string
	labels     labels.Set
}

// buildScrapeConfig translates a PodMonitor as the Prometheus Operator does, with
// port in place of 9092. It lists the targets as pod discovery would, since
// Debian builds Prometheus without that.
func buildScrapeConfig(t *testing.T, monitor podMonitor, port string, targets []target) object {
	t.Helper()
	var discovered, relabel []object
	for _, target := range targets {
		if monitor.selectsPod(t, target.labels) {
			discovered = append(discovered, object{"targets": []string{"127.0.0.1"}, "labels": object{
				"namespace":                             "clusters-guest",
				"pod":                                   target.pod,
				"__meta_kubernetes_pod_ip":              "127.0.0.1",
				"__meta_kubernetes_pod_container_image": target.image,
			}})
		}
	}
	for _, r := range monitor.Spec.Endpoints[0].Relabelings {
		rule := object{"action": r.Action, "source_labels": r.SourceLabels, "regex": cmp.Or(r.Regex, "(.*)")}
		if r.TargetLabel != "" {
			rule["target_label"], rule["replacement"] = r.TargetLabel, strings.Replace(r.Replacement, ":9092", ":"+port, 1)
		}
		relabel = append(relabel, rule)
	}
	return object{"job_name": monitor.Metadata.Name, "static_configs": discovered, "relabel_configs": relabel}
}

type prometheus struct {
	promv1.API
	scope *sandbox.Scope
}

// startPrometheus runs a real server that scrapes targets as the PodMonitors specify.
func startPrometheus(t *testing.T, s *sandbox.Scope, metricsPort string, targets ...target) prometheus {
	t.Helper()
	dir, address := t.TempDir(), "127.0.0.1:"+findFreePort(t)
	config := filepath.Join(dir, "config.yaml")
	cmd := newCommand(t, "prometheus", "--config.file="+config, "--storage.tsdb.path="+dir, "--web.listen-address="+address)
	var jobs []object
	for _, monitor := range getObjects[podMonitor](t, renderKustomization(t, "monitoring"), "PodMonitor") {
		jobs = append(jobs, buildScrapeConfig(t, monitor, metricsPort, targets))
	}
	writeJSON(t, config, object{"global": object{"scrape_interval": "1s"}, "scrape_configs": jobs})
	startServer(s, cmd, "http://"+address+"/-/ready")
	client, err := api.NewClient(api.Config{Address: "http://" + address})
	requireNoError(t, err)
	return prometheus{promv1.NewAPI(client), s}
}

// waitForSamples waits until expr returns a number, and returns the whole result.
func (p prometheus) waitForSamples(t *testing.T, expr string) model.Vector {
	t.Helper()
	var samples model.Vector
	s := *p.scope
	s.T = t // A timeout must fail the calling subtest, not its parent.
	s.WaitUntil("Prometheus has data for "+expr, func() bool {
		value, _, _, err := p.Query(t.Context(), expr, time.Now())
		requireNoError(t, err)
		samples = value.(model.Vector)
		return slices.ContainsFunc(samples, func(sample *model.Sample) bool { return !math.IsNaN(float64(sample.Value)) })
	})
	return samples
}
