// Package report writes Events and posts the webhook. Both are sent in the
// background, after cordons and evictions, and neither can delay a drain.
package report

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/nthcompat"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const (
	maxQueuedEvents  = 10_000
	maxMessageSize   = 1024
	maxEventAttempts = 4
)

type EventOptions struct {
	Enabled bool
	// Host and Annotations are set on every Event.
	Host        string
	Annotations map[string]string
}

// EventRecorder writes Events. Unlike client-go's, it shares Limiter with the
// evictions, so that it yields to them, and it names Events deterministically.
type EventRecorder struct {
	EventOptions
	CreateEvent func(context.Context, *corev1.Event) error
	Limiter     *workers.ConcurrencyLimiter
	Log         logs.Logger

	queuedCount atomic.Int64
}

type Event struct {
	Warning         bool
	Reason, Message string
	// Key distinguishes it from other Events of the same object and reason. One that
	// is sent again with the same key, as after a restart, is not duplicated.
	Key string
	// GetAnnotations, unless nil, returns annotations to add.
	GetAnnotations func() map[string]string
}

// RecordNodeEvent queues an Event about a Node.
func (r *EventRecorder) RecordNodeEvent(ctx context.Context, node *cluster.Node, e Event) {
	r.recordEvent(ctx, "v1", "Node", &node.Meta, e, func() map[string]string { return nthcompat.GetEventAnnotations(node) })
}

// RecordPodEvent queues an Event about a pod.
func (r *EventRecorder) RecordPodEvent(ctx context.Context, pod *cluster.Pod, e Event) {
	r.recordEvent(ctx, "v1", "Pod", &pod.Meta, e, func() map[string]string { return map[string]string{"node": pod.NodeName} })
}

// RecordOwnerEvent queues an Event about a workload.
func (r *EventRecorder) RecordOwnerEvent(ctx context.Context, owner corev1.ObjectReference, e Event) {
	r.recordEvent(ctx, owner.APIVersion, owner.Kind, &cluster.Meta{Namespace: owner.Namespace, Name: owner.Name, UID: owner.UID}, e, func() map[string]string { return map[string]string{} })
}

// recordEvent builds the API object only when it is sent, because a storm queues thousands.
func (r *EventRecorder) recordEvent(ctx context.Context, apiVersion, kind string, object *cluster.Meta, e Event, getAnnotations func() map[string]string) {
	if !r.Enabled {
		return
	}
	if r.queuedCount.Load() >= maxQueuedEvents {
		r.Log.RateLimited.Warn("dropping Events because too many are waiting")
		return
	}
	r.queuedCount.Add(1)
	now, attemptCount, priority := metav1.Now(), 0, workers.Priority{Class: workers.Background}
	var sendEvent func()
	sendEvent = func() {
		event := &corev1.Event{
			Namespace: cmp.Or(object.Namespace, metav1.NamespaceDefault), Name: e.getName(object), Annotations: getAnnotations(),
			InvolvedObject: corev1.ObjectReference{APIVersion: apiVersion, Kind: kind, Namespace: object.Namespace, Name: object.Name, UID: object.UID},
			Type:           corev1.EventTypeNormal, Reason: e.Reason, Message: strings.ToValidUTF8(e.Message[:min(len(e.Message), maxMessageSize)], ""),
			Source:         corev1.EventSource{Component: nthcompat.Component, Host: r.Host},
			FirstTimestamp: now, LastTimestamp: now, Count: 1,
		}
		if e.GetAnnotations != nil {
			maps.Copy(event.Annotations, e.GetAnnotations())
		}
		if maps.Copy(event.Annotations, r.Annotations); e.Warning {
			event.Type = corev1.EventTypeWarning
		}
		if err := r.CreateEvent(ctx, event); err != nil && ctx.Err() == nil && !apierrors.IsNotFound(err) && !apierrors.IsAlreadyExists(err) {
			r.Log.RateLimited.Warn("cannot write an Event", zap.Error(err))
			if attemptCount++; attemptCount < maxEventAttempts {
				time.AfterFunc(workers.GetBackoff(attemptCount, time.Minute), func() { r.Limiter.Go(priority, sendEvent) })
				return
			}
		}
		r.queuedCount.Add(-1)
	}
	r.Limiter.Go(priority, sendEvent)
}

func (e Event) getName(object *cluster.Meta) string {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(string(object.UID) + e.Reason + e.Key))
	return fmt.Sprintf("%s.%x", strings.TrimRight(object.Name[:min(len(object.Name), 200)], ".-"), hash.Sum64())
}
