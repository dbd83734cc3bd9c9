package sandbox

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// AppLabel names the application that a pod belongs to. Deployments,
// DaemonSets and PDBs select on it.
const AppLabel = "app"

const containerName = "main"

// PodOption changes a pod or a workload's pod template.
type PodOption func(*corev1.PodTemplateSpec)

// WithReadyDelay sets how long a pod takes to become Ready once it is bound.
func WithReadyDelay(d time.Duration) PodOption {
	return WithAnnotation(ReadyDelayAnnotation, d.String())
}

// WithStopDelay sets how long a pod takes to stop once it is signalled.
func WithStopDelay(d time.Duration) PodOption { return WithAnnotation(StopDelayAnnotation, d.String()) }

// WithGracePeriod sets a pod's termination grace period. The default is 30 s.
func WithGracePeriod(d time.Duration) PodOption {
	return func(t *corev1.PodTemplateSpec) { t.Spec.TerminationGracePeriodSeconds = new(int64(d.Seconds())) }
}

// WithAnnotation annotates a pod.
func WithAnnotation(key, value string) PodOption {
	return func(t *corev1.PodTemplateSpec) { metav1.SetMetaDataAnnotation(&t.ObjectMeta, key, value) }
}

// WithLabel labels a pod.
func WithLabel(key, value string) PodOption {
	return func(t *corev1.PodTemplateSpec) { metav1.SetMetaDataLabel(&t.ObjectMeta, key, value) }
}

// NewPodTemplate returns a pod template for app, with enough variables, probes
// and volumes to match the size of a real Pod object. It requests 100m CPU and
// 128Mi.
func NewPodTemplate(app string, opts ...PodOption) corev1.PodTemplateSpec {
	newProbe := func(path string) *corev1.Probe {
		return &corev1.Probe{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromString("http")}}
	}
	container := corev1.Container{
		Name:  containerName,
		Image: formatImageDigest("server"),
		Args:  []string{"serve", "--config=/etc/server/config.yaml", "--log-format=json"},
		Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}, {Name: "metrics", ContainerPort: 9090}},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("128Mi")},
		},
		ReadinessProbe: newProbe("/readyz"),
		LivenessProbe:  newProbe("/healthz"),
		VolumeMounts: []corev1.VolumeMount{
			{Name: "config", MountPath: "/etc/server", ReadOnly: true},
			{Name: "kube-api-access", MountPath: ServiceAccountDir, ReadOnly: true},
		},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			RunAsNonRoot:             new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
	for _, service := range []string{"accounts", "billing", "cache", "catalog", "database", "search", "sessions", "tracing"} {
		container.Env = append(container.Env, corev1.EnvVar{
			Name:  strings.ToUpper(service) + "_URL",
			Value: fmt.Sprintf("https://%s.production.svc.cluster.local:8443", service),
		})
	}
	template := corev1.PodTemplateSpec{
		Labels:      map[string]string{AppLabel: app, "app.kubernetes.io/part-of": "shop", "app.kubernetes.io/version": "1.0.0"},
		Annotations: map[string]string{"prometheus.io/scrape": "true", "prometheus.io/port": "9090"},
		Spec: corev1.PodSpec{
			Containers: []corev1.Container{container},
			Volumes: []corev1.Volume{
				{Name: "config", ConfigMap: &corev1.ConfigMapVolumeSource{
					Name: "server-config",
				}},
				{Name: "kube-api-access", Projected: &corev1.ProjectedVolumeSource{
					Sources: []corev1.VolumeProjection{{ConfigMap: &corev1.ConfigMapProjection{
						Name: "kube-root-ca.crt",
					}}},
				}},
			},
		},
	}
	for _, opt := range opts {
		opt(&template)
	}
	return template
}

// newRunningStatus returns the status that a kubelet reports for a started pod.
func newRunningStatus(ready bool) corev1.PodStatus {
	now := metav1.Now()
	readiness := corev1.ConditionFalse
	if ready {
		readiness = corev1.ConditionTrue
	}
	return corev1.PodStatus{
		Phase:     corev1.PodRunning,
		HostIP:    "10.0.0.1",
		PodIP:     "10.128.0.1",
		StartTime: &now,
		Conditions: []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: now},
			{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionTrue, LastTransitionTime: now},
			{Type: corev1.PodInitialized, Status: corev1.ConditionTrue, LastTransitionTime: now},
			{Type: corev1.ContainersReady, Status: readiness, LastTransitionTime: now},
			{Type: corev1.PodReady, Status: readiness, LastTransitionTime: now},
		},
		ContainerStatuses: []corev1.ContainerStatus{{
			Name: containerName, Ready: ready, Started: new(true),
			Image: formatImageDigest("server"), ImageID: formatImageDigest("server"),
			ContainerID: "cri-o://" + strings.Repeat("0123456789abcdef", 4),
			State:       corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
		}},
	}
}
