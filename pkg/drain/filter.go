package drain

import (
	"context"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	appsv1client "k8s.io/client-go/kubernetes/typed/apps/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	kubectl "k8s.io/kubectl/pkg/drain"

	"github.com/spotdrain/spotdrain/pkg/cluster"
)

// filterResult is what `kubectl drain --force` would do with a pod.
type filterResult uint8

const (
	// filterPending means that the pod's DaemonSet has not been read yet.
	filterPending filterResult = iota
	filterSkip
	filterEvict
	// filterExclude pods would make kubectl fail. They stay, and block the drain.
	filterExclude
)

// filterInput is everything that kubectl's filters read of a pod and of the settings.
type filterInput struct {
	daemonSet, orphaned, controlled, mirror, emptyDir, finished bool
	ignoreDaemonSets, deleteLocalData                           bool
}

// filterResults memoises applyFilters: it maps a filterInput to its filterResult.
var filterResults sync.Map

func getDaemonSetName(pod *cluster.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.DaemonSet}
}

// IsMovable reports whether pod is still running and a drain with the default
// settings would evict it. It assumes that a DaemonSet's pod is not an orphan.
func IsMovable(pod *cluster.Pod) bool {
	return !pod.Finished && !pod.IsTerminated(time.Now()) && applyFilters(pod, &Options{IgnoreDaemonSets: true, DeleteLocalData: true}, false) == filterEvict
}

func (s *Scheduler) filterPod(ctx context.Context, pod *cluster.Pod) (_ filterResult, err error) {
	if pod.ToleratesCordon && s.isOwnPod(pod) {
		return filterSkip, nil // Its replacement could return to the Node and evict itself in turn.
	}
	ownerExists := true
	if pod.DaemonSet != "" && !pod.Finished {
		if ownerExists, err = s.daemonSets.Get(ctx, getDaemonSetName(pod)); err != nil {
			return filterPending, err
		}
	}
	return applyFilters(pod, &s.options, !ownerExists), nil
}

// applyFilters is the only pod selection. It runs kubectl's filters once for each distinct input.
func applyFilters(pod *cluster.Pod, o *Options, orphaned bool) (result filterResult) {
	in := filterInput{pod.DaemonSet != "", orphaned, pod.Controlled, pod.Mirror, pod.EmptyDir, pod.Finished, o.IgnoreDaemonSets, o.DeleteLocalData}
	if cached, ok := filterResults.Load(in); ok {
		return cached.(filterResult)
	}
	helper := kubectl.Helper{Client: stubClient{in: in}, Force: true, IgnoreAllDaemonSets: in.ignoreDaemonSets, DeleteEmptyDirData: in.deleteLocalData}
	switch list, errs := helper.GetPodsForDeletion(""); {
	case len(errs) > 0:
		result = filterExclude
	case len(list.Pods()) > 0:
		result = filterEvict
	default:
		result = filterSkip
	}
	filterResults.Store(in, result)
	return result
}

// kubectl exports its filters only behind two requests, a list of pods and a
// get of a DaemonSet. These stubs serve them from a filterInput.
type (
	stubClient struct {
		kubernetes.Interface
		in filterInput
	}
	stubCore struct {
		corev1client.CoreV1Interface
		in filterInput
	}
	stubApps struct {
		appsv1client.AppsV1Interface
		in filterInput
	}
	stubPods struct {
		corev1client.PodInterface
		in filterInput
	}
	stubDaemonSets struct {
		appsv1client.DaemonSetInterface
		in filterInput
	}
)

func (c stubClient) CoreV1() corev1client.CoreV1Interface            { return stubCore{in: c.in} }
func (c stubClient) AppsV1() appsv1client.AppsV1Interface            { return stubApps{in: c.in} }
func (c stubCore) Pods(string) corev1client.PodInterface             { return stubPods{in: c.in} }
func (c stubApps) DaemonSets(string) appsv1client.DaemonSetInterface { return stubDaemonSets{in: c.in} }

func (c stubDaemonSets) Get(_ context.Context, name string, _ metav1.GetOptions) (*appsv1.DaemonSet, error) {
	if c.in.orphaned {
		return nil, apierrors.NewNotFound(appsv1.Resource("daemonsets"), name)
	}
	return &appsv1.DaemonSet{}, nil
}

func (c stubPods) List(context.Context, metav1.ListOptions) (*corev1.PodList, error) {
	pod := corev1.Pod{OwnerReferences: []metav1.OwnerReference{{Controller: &c.in.controlled}}}
	if c.in.daemonSet {
		pod.OwnerReferences[0].APIVersion, pod.OwnerReferences[0].Kind = "apps/v1", "DaemonSet"
	}
	if c.in.mirror {
		pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: ""}
	}
	if c.in.emptyDir {
		pod.Spec.Volumes = []corev1.Volume{{EmptyDir: &corev1.EmptyDirVolumeSource{}}}
	}
	if c.in.finished {
		pod.Status.Phase = corev1.PodSucceeded
	}
	return &corev1.PodList{Items: []corev1.Pod{pod}}, nil
}
