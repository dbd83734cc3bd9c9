package simulation

import (
	"context"
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/pkg/noticestore"
)

// leasePollInterval is the longest time between two of the election's requests.
const leasePollInterval = 1760 * time.Millisecond

// lease holds the stored notices.
type lease struct {
	text    string
	entries []noticestore.Entry
}

func (r *replica) updateStore(ctx context.Context, edit func(string) string) error {
	m := r.m
	old, err := callRead(ctx, r, func() lease { return m.lease })
	if err != nil {
		return err
	}
	text := edit(old.text)
	if text == old.text {
		return nil
	}
	return m.call(ctx, r.getAPIOutcome, func() error {
		// A renewal changes the Lease too.
		if m.lease.text != old.text || m.jitter.oneIn(20) {
			return errConflict
		}
		entries, err := noticestore.Decode(text)
		m.logf("replica %d stores %d notices", r.id, len(entries))
		m.require(err == nil, noticeHandled, "the stored notices cannot be read: %v", err)
		m.lease = lease{text, entries}
		for _, entry := range old.entries {
			m.checkRemoval(entry)
		}
		for _, r := range m.replicas {
			r.scheduleLeaseRead()
		}
		return nil
	})
}

// scheduleLeaseRead stands for the election's next request that succeeds.
func (r *replica) scheduleLeaseRead() {
	m := r.m
	m.runAfter(max(m.getRemaining(apiDown), m.getRemaining(r.partition))+m.jitter.between(0, leasePollInterval), func() {
		if r.ctx.Err() == nil && r.cache.HasSynced() {
			go r.controllers.Ingest.Store.Observe(m.lease.text)
		}
	})
}

func (m *model) isStored(msg *message, e *event) bool {
	return slices.ContainsFunc(m.lease.entries, func(entry noticestore.Entry) bool {
		return entry.MessageID == msg.ID && entry.Notice.Instance == e.in.id
	})
}

// checkRemoval requires that an entry which has left the store was no longer needed.
func (m *model) checkRemoval(entry noticestore.Entry) {
	msg := m.deletedMessages[entry.MessageID]
	if msg == nil {
		return
	}
	for _, e := range msg.events {
		if e.in.id == entry.Notice.Instance && !m.isStored(msg, e) {
			m.checkDiscard(e, "stored copy")
		}
	}
}
