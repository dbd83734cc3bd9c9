package ingest

import (
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/noticestore"
	"github.com/spotdrain/spotdrain/pkg/record"
)

// maxBlockingTime is how long a notice that is on its way to a Node may block a FIFO queue.
const maxBlockingTime = time.Second

// syncStore stores a notice that stays in the inbox, and removes one that has
// finished. There are three reasons to store one: its message must leave a FIFO
// queue; its Node cannot be patched and the leader must still learn of it; or it is a
// terminate hook, which after its Node's deletion nothing else ties to this cluster.
func (in *instance) syncStore(p *pendingNotice, hasNode bool) {
	switch {
	case p.fromAgent:
	case p.done:
		if p.stored != nil {
			in.Store.Remove(*p.stored)
		}
	case p.stored != nil:
		if p.stored.NodeName == "" && in.nodeName != "" || p.delivery != nil && in.Queue.IsFIFO() {
			in.storeNotice(p, in.nodeName)
		}
	case in.patchFailure.persistent:
		in.storeNotice(p, in.nodeName)
	case in.nodeName != "" && p.Kind == notice.TerminateHook && p.outcome != "":
		if hasNode && in.Queue.IsFIFO() {
			p.acknowledge() // It is in the record.
		}
		in.storeNotice(p, in.nodeName)
	case !in.Queue.IsFIFO():
	case !hasNode || p.outcome != "" || time.Since(p.receivedAt) >= maxBlockingTime:
		in.storeNotice(p, in.nodeName)
	default:
		in.requeue(p.receivedAt.Add(maxBlockingTime))
	}
}

// storeNotice adds p to the store. On a FIFO queue, the store then acknowledges it.
func (c *Controller) storeNotice(p *pendingNotice, nodeName string) {
	p.stored = &noticestore.Entry{MessageID: p.messageID, SentAt: p.sentAt.UTC(), Notice: p.Notice, NodeName: nodeName, Expiry: c.getExpiry(p).UTC()}
	var acknowledge func()
	if p.delivery != nil && c.Queue.IsFIFO() {
		acknowledge, p.delivery = p.delivery.release, nil
	}
	c.Store.Add(*p.stored, acknowledge)
}

// adoptNotice handles a stored notice like one from the queue. One that is over
// the limit is adopted again when its Node appears.
func (c *Controller) adoptNotice(e noticestore.Entry) {
	now := time.Now()
	c.enqueueNotice(&pendingNotice{Notice: e.Notice, messageID: e.MessageID, sentAt: record.GetEarliest(e.SentAt, now), receivedAt: now, stored: &e})
}
