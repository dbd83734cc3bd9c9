package ingest

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/noticestore"
	"github.com/spotdrain/spotdrain/pkg/queue"
)

// outcome is what became of a notice. It is a label of spotdrain_notices_total.
type outcome string

const (
	outcomeAccepted   outcome = "accepted"
	outcomeDuplicate  outcome = "duplicate"
	outcomeStale      outcome = "stale"
	outcomeUnmanaged  outcome = "unmanaged"
	outcomeUnselected outcome = "unselected"
	outcomeNoNode     outcome = "no-node"
	outcomeIgnored    outcome = "ignored"
	outcomeInvalid    outcome = "junk"

	// noKind is the kind label of a message that holds no notice.
	noKind = "none"
)

func initNoticeCounters(m *metrics.Metrics) {
	metrics.InitSeries(m.Notices.MustCurryWith(map[string]string{"kind": noKind}), outcomeIgnored, outcomeInvalid)
	for _, kind := range notice.Kinds {
		metrics.InitSeries(m.Notices.MustCurryWith(map[string]string{"kind": string(kind)}),
			outcomeAccepted, outcomeDuplicate, outcomeStale, outcomeUnmanaged, outcomeUnselected, outcomeNoNode, outcomeIgnored)
	}
}

// delivery is one receipt of a message. The message is deleted when all of its
// notices have been acknowledged.
type delivery struct {
	queue          Queue
	handle         queue.ReceiptHandle
	referenceCount atomic.Int64
}

// release acknowledges one of the message's notices.
func (d *delivery) release() {
	if d.referenceCount.Add(-1) == 0 {
		d.queue.Delete(d.handle)
	}
}

// pendingNotice is a notice in an instance's inbox.
type pendingNotice struct {
	notice.Notice
	messageID string
	// fromAgent is set if the notice comes from its Node's condition, and not from a message.
	fromAgent bool
	// validatingSince is when EC2 was first asked about it.
	sentAt, receivedAt, validatingSince time.Time
	// delivery is nil unless this notice has to acknowledge a message.
	delivery *delivery
	// stored is its entry in the store, if it has one.
	stored *noticestore.Entry
	// count is the one of noticeCounts that includes it. It is nil if fromAgent is set.
	count *atomic.Int64
	// outcome is set once the notice has been counted. A hook then stays in
	// the inbox, and in the queue or the store, until the hook is completed.
	outcome outcome
	// validated is set once it may be recorded, so that EC2 cannot delay a retry.
	validated, done bool
}

// needsRecording reports whether to add the notice to the record. A terminate
// hook is added on every reconcile, so that no rewrite of the record loses it.
func (p *pendingNotice) needsRecording() bool {
	return !p.done && (p.outcome == "" || p.Kind == notice.TerminateHook)
}

func (p *pendingNotice) acknowledge() {
	if p.delivery != nil {
		p.delivery.release()
	}
	p.delivery = nil
}

// setOutcome counts the notice, once.
func (p *pendingNotice) setOutcome(m *metrics.Metrics, result outcome) {
	if p.outcome == "" {
		p.outcome = result
		m.Notices.WithLabelValues(string(p.Kind), string(result)).Inc()
	}
}

// finish counts and acknowledges the notice, and marks it for removal from the inbox.
func (p *pendingNotice) finish(m *metrics.Metrics, result outcome) {
	p.setOutcome(m, result)
	p.acknowledge()
	p.done = true
}

// addToInbox adds a received notice. One that is already there only gets the new
// receipt handle, because an old handle may delete nothing, or the new entry.
func (in *instance) addToInbox(p *pendingNotice) {
	i := slices.IndexFunc(in.inbox, func(old *pendingNotice) bool {
		return !old.fromAgent && old.messageID == p.messageID && (old.delivery != p.delivery || p.delivery == nil || old.Notice == p.Notice)
	})
	if p.stored != nil && p.Kind == notice.TerminateHook {
		in.nodeName = cmp.Or(in.nodeName, p.stored.NodeName) // The Node may have been deleted since.
	}
	if i < 0 {
		in.inbox = append(in.inbox, p)
		return
	}
	p.count.Add(-1)
	switch old := in.inbox[i]; {
	case p.stored != nil:
		if old.stored == nil || old.stored.NodeName == "" {
			old.stored = p.stored
		}
	case old.delivery == p.delivery:
		p.acknowledge() // The message names the instance twice.
	default:
		old.delivery = p.delivery
	}
}

// removeFinished removes the notices that are done from the inbox.
func (in *instance) removeFinished() {
	in.inbox = slices.DeleteFunc(in.inbox, func(p *pendingNotice) bool {
		if p.done && !p.fromAgent {
			p.count.Add(-1)
		}
		return p.done
	})
}
