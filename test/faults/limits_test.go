package faults

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// The limits that docs/failures.md states.
const (
	maxMessageSize        = 512 << 10
	maxEnvelopes          = 3
	maxEntities           = 5000
	maxUnmatchedInstances = 5000
)

// formatUnmatchedInstanceID returns the ID of an instance that has no Node.
func formatUnmatchedInstanceID(n int) string { return fmt.Sprintf("i-f%016x", n) }

func newSpotNotice(instanceID string) string {
	return fakeaws.NewSpotInterruptionEvent(instanceID, time.Now())
}

func TestMessageAtALimitIsAcceptedAndOneOverItIsDiscarded(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name       string
		limit      int
		newMessage func(instanceID string, n int) string
	}{
		{"size", maxMessageSize, func(instanceID string, n int) string {
			body := newSpotNotice(instanceID)
			return body + strings.Repeat(" ", n-len(body))
		}},
		{"envelopes", maxEnvelopes, func(instanceID string, n int) string {
			body := newSpotNotice(instanceID)
			for range n {
				body = fakeaws.WrapInSNS(body)
			}
			return body
		}},
		{"entities", maxEntities, func(instanceID string, n int) string {
			entities := append(slices.Repeat([]string{"vol-0a1"}, n-1), instanceID)
			return fakeaws.Maintenance{ID: "many", Entities: entities, Start: time.Now().Add(time.Minute)}.FormatEvent(time.Now())
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			atLimitNode, overLimitNode := s.AddNode(), s.AddNode()
			d := s.StartLeader(sandbox.DaemonConfig{})

			s.Queue.Send(test.newMessage(overLimitNode.Instance.ID, test.limit+1), test.newMessage(atLimitNode.Instance.ID, test.limit))

			s.WaitForCordon(atLimitNode)
			s.WaitForEmptyQueue()
			if junkCount := s.GetMetric(d, "spotdrain_notices_total", "outcome=junk"); junkCount != 1 || overLimitNode.IsCordoned() {
				t.Errorf("%v messages count as junk, expected only the one beyond the limit", junkCount)
			}
			if len(d.FindLogLines("discarding", fmt.Sprintf(" %d", test.limit))) != 1 {
				t.Error("no log line states the limit")
			}
		})
	}
}

func TestDeepJSONIsJunk(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	d := s.StartLeader(sandbox.DaemonConfig{})

	s.Queue.Send(`{"detail":` + strings.Repeat("[", 200_000) + strings.Repeat("]", 200_000) + `,"source":"aws.ec2"}`)

	s.WaitForPositiveMetric(d, "spotdrain_notices_total", "outcome=junk")
	s.WaitForEmptyQueue()
}

func TestNoticesSurviveTooManyInstancesWithoutANode(t *testing.T) {
	s := sandbox.NewScope(t)
	registeredNode, lateNode := s.AddNode(), s.LaunchInstance()
	d := s.StartLeader(sandbox.DaemonConfig{Env: env{"SQS_MSG_VISIBILITY_TIMEOUT_SEC": "4"}})
	for i := range maxUnmatchedInstances + 100 {
		s.Queue.Send(newSpotNotice(formatUnmatchedInstanceID(i)))
	}
	s.WaitForLogLine(d, "too many notices")

	lateNode.Interrupt()
	registeredNode.Interrupt()

	s.WaitForCordon(registeredNode)
	lateNode.Register()
	s.WaitForCordon(lateNode)
}

// usageSamples holds a daemon's resource usage after each of several equal rounds of work.
type usageSamples struct{ heap, goroutines, series []float64 }

func (u *usageSamples) addSample(s *sandbox.Scope, d *sandbox.Daemon) {
	s.T.Helper()
	metrics := s.Must(d.ScrapeMetrics(s.T.Context()))
	// The collector's goal is twice the live heap, whenever it is read.
	u.heap = append(u.heap, metrics.Sum("go_memstats_next_gc_bytes")/2)
	u.goroutines = append(u.goroutines, metrics.Sum("go_goroutines"))
	u.series = append(u.series, float64(len(metrics)))
}

// assertNoGrowth compares the last three rounds with the first three. Noise is
// transient, but a leak raises even the minimum of the last three.
func (u *usageSamples) assertNoGrowth(t *testing.T, heapTolerance float64) {
	t.Helper()
	for _, measure := range []struct {
		name      string
		samples   []float64
		tolerance float64
	}{
		{"live heap", u.heap, heapTolerance},
		{"goroutines", u.goroutines, 20},
		{"series", u.series, 5}, // A status code or an outcome may first appear late.
	} {
		t.Logf("%s: %.0f", measure.name, measure.samples)
		if first, last := measure.samples[:3], measure.samples[len(measure.samples)-3:]; slices.Min(last) > slices.Max(first)+measure.tolerance {
			t.Errorf("%s grew from %.0f to %.0f, expected at most %.0f more", measure.name, first, last, measure.tolerance)
		}
	}
}

func TestResourceUsageIsBoundedOver100000Messages(t *testing.T) {
	const roundCount, roundSize = 20, 5000
	s := sandbox.NewScope(t)
	nodes := s.AddNodes(10)
	d := s.StartLeader(sandbox.DaemonConfig{Env: env{"NODE_WAIT": "200ms"}})
	getMatchedInstanceID := func(n int) string { return nodes[n/10%len(nodes)].Instance.ID }
	generators := []func(n int) string{
		func(n int) string { return fmt.Sprintf("junk %d", n) },
		func(n int) string { return fmt.Sprintf(`{"source":"source-%d","detail-type":"type-%d"}`, n, n) },
		func(int) string { return fakeaws.NewTestNotification() },
		func(n int) string { return newSpotNotice(formatUnmatchedInstanceID(n)) },
		func(n int) string {
			return fakeaws.WrapInSNS(fakeaws.NewRebalanceEvent(formatUnmatchedInstanceID(n), time.Now()))
		},
		func(n int) string {
			return fakeaws.NewStateChangeEvent(formatUnmatchedInstanceID(n), fakeaws.Running, time.Now())
		},
		func(n int) string {
			return fakeaws.NewStateChangeEvent(formatUnmatchedInstanceID(n), fakeaws.Terminated, time.Now())
		},
		func(n int) string {
			return fakeaws.Maintenance{ID: formatUnmatchedInstanceID(n), Entities: []string{formatUnmatchedInstanceID(n), formatUnmatchedInstanceID(n - 1)}, Start: time.Now().Add(time.Hour)}.FormatEvent(time.Now())
		},
		// These two repeat one notice per Node, as a real queue would.
		func(n int) string {
			return fakeaws.NewRebalanceEvent(getMatchedInstanceID(n), time.Now().Truncate(time.Minute))
		},
		func(n int) string {
			return fakeaws.NewSpotInterruptionEvent(getMatchedInstanceID(n), time.Now().Truncate(time.Minute))
		},
	}

	var usage usageSamples
	for round := range roundCount {
		for i := range roundSize {
			s.Queue.Send(generators[i%len(generators)](round*roundSize + i))
		}
		s.WaitForEmptyQueue()
		usage.addSample(s, d)
	}

	s.WaitForCordon(nodes...)
	usage.assertNoGrowth(t, 2<<20)
	if lineCount := len(d.FindLogLines()); lineCount > roundCount*roundSize/50 {
		t.Errorf("the daemon logged %d lines, expected at most one per 50 messages", lineCount)
	}
}

func TestResourceUsageIsBoundedOver1000Nodes(t *testing.T) {
	const roundCount, roundSize = 10, 100
	s := sandbox.NewScope(t)
	d := s.StartLeader(sandbox.DaemonConfig{})

	var usage usageSamples
	for round := range roundCount {
		var nodes []*sandbox.Node
		for range roundSize {
			nodes = append(nodes, s.AddNode(func(n *corev1.Node) { n.Status.Images = nil }))
		}
		interruptAll(s, nodes)
		s.WaitUntil("the round's drains have ended", func() bool {
			return s.GetMetric(d, "spotdrain_drain_duration_seconds_count") >= float64((round+1)*roundSize)
		})
		s.RequireNoError(s.Client.CoreV1().Nodes().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: s.GetNodeSelector()}))
		s.WaitForMetric(d, 0, "spotdrain_nodes")
		usage.addSample(s, d)
	}

	// A deleted Node stays in memory for an hour, in case its hook arrives later.
	usage.assertNoGrowth(t, roundCount*roundSize*(4<<10))
}
