package nodepatch

import (
	"sync"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/notice"
)

const (
	// MaxBarrierDelay bounds both a drain's wait at the barrier and the time
	// for which one outstanding cordon keeps it closed.
	MaxBarrierDelay = 5 * time.Second
	// The barrier opens this long after the last cordon. A single cordon
	// waits less than a burst, because most notices arrive alone.
	singleQuietPeriod = 100 * time.Millisecond
	burstQuietPeriod  = 250 * time.Millisecond
)

// CordonBarrier delays drains while cordons are outstanding or still arriving,
// so that no replacement is scheduled to a Node that is about to be cordoned.
// The zero value is open.
type CordonBarrier struct {
	// MinQuietPeriod is for a source that delivers simultaneous notices further apart than a queue does.
	MinQuietPeriod time.Duration

	mu sync.Mutex // Guards the fields below.
	// outstanding holds when each outstanding cordon stops closing the barrier.
	outstanding           map[notice.InstanceID]time.Time
	lastCordonAt, opensAt time.Time
}

// SetOutstanding records whether this replica is about to cordon an instance's Node.
func (b *CordonBarrier) SetOutstanding(id notice.InstanceID, outstanding bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.outstanding == nil {
		b.outstanding = map[notice.InstanceID]time.Time{}
	}
	if !outstanding {
		delete(b.outstanding, id)
	} else if b.outstanding[id].IsZero() {
		b.outstanding[id] = time.Now().Add(MaxBarrierDelay)
	}
}

// HandleNodeChange observes the cordons of every replica.
func (b *CordonBarrier) HandleNodeChange(old, node *cluster.Node) {
	if old == nil || node == nil || old.HasDrainLabel() || !node.HasDrainLabel() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now, quietPeriod := time.Now(), singleQuietPeriod
	if now.Sub(b.lastCordonAt) < burstQuietPeriod {
		quietPeriod = burstQuietPeriod
	}
	b.lastCordonAt, b.opensAt = now, now.Add(max(quietPeriod, b.MinQuietPeriod))
}

// GetDelay returns how long the barrier stays closed at least, or zero if it is open.
func (b *CordonBarrier) GetDelay() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	for id, expiry := range b.outstanding {
		if time.Now().Before(expiry) {
			return singleQuietPeriod
		}
		delete(b.outstanding, id)
	}
	return max(time.Until(b.opensAt), 0)
}

// CountOutstanding returns how many cordons this replica has yet to write.
func (b *CordonBarrier) CountOutstanding() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.outstanding)
}
