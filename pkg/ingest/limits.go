package ingest

import (
	"sync/atomic"
	"time"

	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/notice"
)

// Limits on the notices in memory. This cluster's are limited by kind, so that
// neither other clusters' notices nor copies of one can displace a spot notice.
const (
	maxUnmatchedNotices = 5000
	maxNoticesPerKind   = 10_000
)

// noticeCounts counts the notices in memory.
type noticeCounts struct {
	unmatched atomic.Int64
	byKind    map[notice.Kind]*atomic.Int64
}

func newNoticeCounts() *noticeCounts {
	counts := &noticeCounts{byKind: map[notice.Kind]*atomic.Int64{}}
	for _, kind := range notice.Kinds {
		counts.byKind[kind] = new(atomic.Int64)
	}
	return counts
}

// tryAdd counts p, unless that would exceed its limit. matched says that its
// instance has or had a Node. The caller holds Controller.mu.
func (c *noticeCounts) tryAdd(p *pendingNotice, matched bool) bool {
	count, limit := &c.unmatched, int64(maxUnmatchedNotices)
	if matched {
		count, limit = c.byKind[p.Kind], maxNoticesPerKind
	}
	if count.Load() >= limit {
		return false
	}
	p.count = count
	count.Add(1)
	return true
}

// handleNoticeOverLimit deals with a notice that does not fit in memory. Its message is
// delivered again, unless the instance has no Node and the message cannot wait for one.
func (c *Controller) handleNoticeOverLimit(p *pendingNotice) {
	c.Log.RateLimited.Warn("too many notices are waiting; not remembering more", logs.NewInstanceField(p.Instance, ""))
	switch {
	case c.Cache.GetNodeByInstance(p.Instance) != nil:
	case time.Now().After(c.getExpiry(p)):
		p.finish(c.Metrics, outcomeNoNode)
	case c.Queue.IsFIFO():
		p.setOutcome(c.Metrics, outcomeNoNode)
		c.storeNotice(p, "")
		if c.Cache.GetNodeByInstance(p.Instance) != nil {
			c.adoptNotice(*p.stored) // The Node appeared too early to find it in the store.
		}
	}
}
