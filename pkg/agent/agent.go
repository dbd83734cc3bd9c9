// Package agent polls an instance's metadata, and reports the notices in a
// condition on its Node. It runs on every node, so it links no Kubernetes or AWS client.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

const (
	// PollInterval is how often the spot path is read. It bounds the delay of a notice, and decides the idle CPU.
	PollInterval = 1250 * time.Millisecond
	// unavailableDelay is how long a path fails before the condition reports it.
	unavailableDelay = 10 * time.Second
	// refreshInterval is how often a condition with a notice is written again, in case the Node has been recreated.
	refreshInterval = 30 * time.Second
	// rebalanceInterval is the least time between two recommendations that count as different.
	rebalanceInterval = 10 * time.Minute
)

// pollIntervals are longer for the kinds that leave more time.
var pollIntervals = map[notice.Kind]time.Duration{
	notice.Spot: PollInterval, notice.TerminateHook: 5 * time.Second, notice.Rebalance: 10 * time.Second, notice.Maintenance: 30 * time.Second,
}

// Agent reports one instance's notices.
type Agent struct {
	// Kinds are those of notice.MetadataPaths to poll.
	Kinds []notice.Kind
	// ReadMetadata returns ErrNotFound for a path that does not exist.
	ReadMetadata   func(ctx context.Context, path string) ([]byte, error)
	WriteCondition func(context.Context, Condition) error
	Log            *slog.Logger

	startedAt time.Time
	changed   chan struct{}

	mu       sync.Mutex // Guards the fields below.
	instance notice.InstanceID
	// notices has an entry for each kind that has been read.
	notices map[notice.Kind][]notice.MetadataNotice
	// failingPaths have failed for unavailableDelay.
	failingPaths map[string]bool
}

// Condition is what an agent reports on its Node. An empty Message leaves the Node's as it is.
type Condition struct {
	Reason    notice.AgentReason
	Message   string
	hasNotice bool
}

// Run polls and reports until ctx ends. Each path has its own goroutine, so that one that hangs delays no other.
func (a *Agent) Run(ctx context.Context) {
	a.changed, a.notices, a.failingPaths = make(chan struct{}, 1), map[notice.Kind][]notice.MetadataNotice{}, map[string]bool{}
	a.startedAt = time.Now()
	var wg sync.WaitGroup
	wg.Go(func() { a.pollPath(ctx, "instance-id", 0, a.readInstance) })
	for _, kind := range a.Kinds {
		wg.Go(func() {
			a.pollPath(ctx, notice.MetadataPaths[kind], pollIntervals[kind], func(ctx context.Context, path string) error { return a.readNotices(ctx, path, kind) })
		})
	}
	a.writeConditions(ctx)
	wg.Wait()
}

// pollPath calls read at each interval, or until it succeeds if interval is 0. It logs the first of consecutive errors.
func (a *Agent) pollPath(ctx context.Context, path string, interval time.Duration, read func(context.Context, string) error) {
	failing, expectedAt := false, time.Now()
	for {
		// The polls of all paths fall on the same ticks, since waking costs more CPU than a request.
		startedAt, delay := a.startedAt.Add(time.Since(a.startedAt).Truncate(PollInterval)), interval
		err := read(ctx, path)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil && failing:
			a.Log.Info("instance metadata is readable again", "path", path)
			a.setFailing(path, false)
		case err != nil && !failing:
			a.Log.Error("cannot read instance metadata; retrying", "path", path, "error", err)
		}
		if failing = err != nil; !failing {
			expectedAt = time.Now().Add(interval)
		} else if delay = PollInterval; time.Since(expectedAt) >= unavailableDelay {
			a.setFailing(path, true)
		}
		if delay == 0 || !sleepUntil(ctx, startedAt.Add(delay)) {
			return
		}
	}
}

// sleepUntil reports false if ctx ends first.
func sleepUntil(ctx context.Context, deadline time.Time) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(time.Until(deadline)):
		return true
	}
}

func (a *Agent) readInstance(ctx context.Context, path string) error {
	body, err := a.ReadMetadata(ctx, path)
	if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.instance = notice.ParseInstanceID(string(body)); a.instance == "" {
		return fmt.Errorf("the response is not an instance ID: %.64q", body)
	}
	a.signalChange()
	return nil
}

func (a *Agent) readNotices(ctx context.Context, path string, kind notice.Kind) error {
	var notices []notice.MetadataNotice
	body, err := a.ReadMetadata(ctx, path)
	now := time.Now().UTC().Truncate(time.Second)
	a.mu.Lock()
	defer a.mu.Unlock()
	previous, known := a.notices[kind]
	switch {
	case err == nil:
		notices, err = notice.ParseMetadata(kind, body, now)
	case errors.Is(err, ErrNotFound) && (kind != notice.Maintenance || len(previous) == 0):
		err = nil // Only a list without it ends maintenance.
	}
	if err != nil && len(notices) == 0 {
		return err
	}
	if notices = mergeNotices(previous, notices, now); !known || !slices.Equal(notices, previous) {
		a.notices[kind] = notices
		a.signalChange()
	}
	return err
}

// mergeNotices returns current, with each notice that previous already has as it was first read.
// A spot notice stays until its deadline, whatever the metadata says.
func mergeNotices(previous, current []notice.MetadataNotice, now time.Time) []notice.MetadataNotice {
	for _, old := range previous {
		if old.Kind == notice.Spot && now.Before(old.Deadline) && (len(current) == 0 || current[0].Deadline.After(old.Deadline)) {
			return previous
		}
		for i, n := range current {
			isNewRecommendation := n.Kind == notice.Rebalance && n.Time.Sub(old.Time) >= rebalanceInterval
			if n.Time = old.Time; n == old && !isNewRecommendation {
				current[i] = old
			}
		}
	}
	return current
}

func (a *Agent) setFailing(path string, failing bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.failingPaths[path] == failing {
		return
	}
	if delete(a.failingPaths, path); failing {
		a.failingPaths[path] = true
	}
	a.signalChange()
}

func (a *Agent) signalChange() {
	select {
	case a.changed <- struct{}{}:
	default:
	}
}

// getCondition returns the zero Condition while there is nothing to report. It has no message
// until there is a notice or every path has been read, so that a restart erases no notice.
func (a *Agent) getCondition() (c Condition) {
	a.mu.Lock()
	defer a.mu.Unlock()
	report := notice.AgentReport{Instance: a.instance, Complete: len(a.notices) == len(a.Kinds)}
	for _, kind := range slices.Sorted(maps.Keys(a.notices)) {
		report.Notices = append(report.Notices, a.notices[kind]...)
	}
	switch {
	case a.instance != "" && len(report.Notices) > 0:
		c = Condition{notice.AgentHasNotice, report.Encode(), true}
	case a.instance != "" && report.Complete:
		c = Condition{notice.AgentHasNoNotice, report.Encode(), false}
	}
	if len(a.failingPaths) > 0 {
		c.Reason = notice.AgentMetadataUnavailable
	}
	return c
}

// writeConditions writes each change until the API server has accepted it. It makes no other request while there is no notice.
func (a *Agent) writeConditions(ctx context.Context) {
	var written Condition
	var retry <-chan time.Time
	var changedAt time.Time
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-retry:
		case <-a.changed:
			if a.getCondition() == written {
				continue
			}
			changedAt = time.Now()
		}
		c := a.getCondition()
		if retry = nil; c == (Condition{}) {
			continue
		}
		err := a.WriteCondition(ctx, c)
		switch {
		case err != nil && !failing && ctx.Err() == nil:
			a.Log.Error("cannot write the Node's condition; retrying", "reason", c.Reason, "error", err)
		case err == nil && c != written:
			a.Log.Info("wrote the Node's condition", "reason", c.Reason, "message", c.Message)
		}
		// A write that failed may still have been applied, so written is unknown.
		switch failing, written = err != nil, c; {
		case failing && c.hasNotice && time.Since(changedAt) < notice.SpotNoticePeriod:
			written, retry = Condition{}, time.After(PollInterval/2)
		case failing:
			written, retry = Condition{}, time.After(unavailableDelay)
		case c.hasNotice:
			retry = time.After(refreshInterval)
		}
	}
}
