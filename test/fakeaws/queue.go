package fakeaws

import (
	"container/list"
	"context"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"
	"uuid"
)

// DefaultGroup is the message group that Queue.Send uses.
const DefaultGroup = "notices"

// Queue is an SQS queue. No operation on it costs more as it grows.
type Queue struct {
	// URL is the queue's address.
	URL string
	ARN string

	fifo bool

	mu          sync.Mutex // guards everything below, and the messages and groups
	attributes  map[string]string
	faults      QueueFaults
	groups      map[string]*group
	ready       list.List // of *group: those with messages, none of them in flight
	byHandle    map[string]*message
	readySignal chan struct{} // closed when a group becomes ready
	stats       QueueStats
}

// QueueStats counts a queue's messages.
type QueueStats struct {
	Sent     int
	Received int // deliveries, repeats included
	Deleted  int
	InFlight int
}

// QueueFaults simulates anomalies that SQS permits.
type QueueFaults struct {
	// Duplicate stores two copies of each message sent.
	Duplicate bool
	// Reorder delivers new and old messages in random order. The order within
	// a FIFO group holds.
	Reorder bool
	// FailDeletes fails this many of the next batch entries, inside responses
	// that otherwise succeed.
	FailDeletes int
}

// A group is delivered in order, and not at all while part of it is in flight.
// On a standard queue each message is a group of its own.
type group struct {
	id           string
	messages     list.List // of *message
	inFlight     int
	readyElement *list.Element
}

type message struct {
	id              string
	body            string
	sent            time.Time
	receiveCount    int
	handle          string      // of the latest delivery
	visibilityTimer *time.Timer // nil unless in flight
	group           *group
	groupElement    *list.Element
}

// CreateQueue adds a queue, which is FIFO if its name ends in ".fifo".
func (s *Server) CreateQueue(name string) *Queue {
	q := &Queue{
		URL:         s.URL + "/" + AccountID + "/" + name,
		ARN:         "arn:aws:sqs:" + Region + ":" + AccountID + ":" + name,
		fifo:        strings.HasSuffix(name, ".fifo"),
		groups:      map[string]*group{},
		byHandle:    map[string]*message{},
		readySignal: make(chan struct{}),
	}
	q.attributes = map[string]string{"QueueArn": q.ARN}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queues[name] = q
	return q
}

// Send adds messages, all at once. On a FIFO queue they join DefaultGroup.
func (q *Queue) Send(bodies ...string) {
	q.SendToGroup(DefaultGroup, bodies...)
}

// SendToGroup adds messages to a FIFO group. A standard queue ignores the group.
func (q *Queue) SendToGroup(groupID string, bodies ...string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, body := range bodies {
		q.add(groupID, body)
	}
}

// BackdateMessages makes every message in the queue look as if it had been sent that much earlier.
func (q *Queue) BackdateMessages(by time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, g := range q.groups {
		for e := g.messages.Front(); e != nil; e = e.Next() {
			m := e.Value.(*message)
			m.sent = m.sent.Add(-by)
		}
	}
}

// Len returns the number of messages not yet deleted, in flight or not.
func (q *Queue) Len() int {
	stats := q.GetStats()
	return stats.Sent - stats.Deleted
}

// GetStats returns the queue's counts.
func (q *Queue) GetStats() QueueStats {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.stats
}

// SetFaults replaces the queue's faults.
func (q *Queue) SetFaults(f QueueFaults) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.faults = f
}

func (q *Queue) add(groupID, body string) (messageID string) {
	messageID = uuid.New().String()
	q.store(groupID, &message{id: messageID, body: body})
	if q.faults.Duplicate {
		q.store(groupID, &message{id: messageID, body: body})
	}
	return messageID
}

func (q *Queue) store(groupID string, m *message) {
	q.stats.Sent++
	if !q.fifo {
		groupID = strconv.Itoa(q.stats.Sent)
	}
	g := q.groups[groupID]
	if g == nil {
		g = &group{id: groupID}
		q.groups[groupID] = g
	}
	m.sent, m.group, m.groupElement = time.Now(), g, g.messages.PushBack(m)
	q.updateReadyList(g)
}

// updateReadyList adds g to the ready list or removes it, after a change to g,
// and deletes g if it is empty.
func (q *Queue) updateReadyList(g *group) {
	ready := g.messages.Len() > 0 && g.inFlight == 0
	switch {
	case ready && g.readyElement == nil:
		g.readyElement = q.ready.PushBack(g)
		close(q.readySignal)
		q.readySignal = make(chan struct{})
	case !ready && g.readyElement != nil:
		q.ready.Remove(g.readyElement)
		g.readyElement = nil
	}
	if g.messages.Len() == 0 {
		delete(q.groups, g.id)
	}
}

// receive waits until it can deliver a message or ctx ends, and returns copies.
func (q *Queue) receive(ctx context.Context, limit int, visibility time.Duration) []message {
	for {
		q.mu.Lock()
		messages, readySignal := q.takeMessages(limit, visibility), q.readySignal
		q.mu.Unlock()
		if len(messages) > 0 {
			return messages
		}
		select {
		case <-readySignal:
		case <-ctx.Done():
			return nil
		}
	}
}

func (q *Queue) takeMessages(limit int, visibility time.Duration) []message {
	var messages []message
	for len(messages) < limit && q.ready.Len() > 0 {
		next := q.ready.Front()
		if q.faults.Reorder && rand.N(2) == 0 {
			next = q.ready.Back()
		}
		g := next.Value.(*group)
		for e := g.messages.Front(); e != nil && len(messages) < limit; e = e.Next() {
			m := e.Value.(*message)
			q.markInFlight(m, visibility)
			messages = append(messages, *m)
		}
		q.updateReadyList(g)
	}
	return messages
}

func (q *Queue) markInFlight(m *message, visibility time.Duration) {
	delete(q.byHandle, m.handle)
	m.receiveCount++
	m.handle = uuid.New().String()
	q.byHandle[m.handle] = m
	m.group.inFlight++
	q.stats.InFlight++
	q.stats.Received++
	m.visibilityTimer = time.AfterFunc(visibility, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if m.visibilityTimer != nil { // else it was deleted while this waited for the lock
			q.clearInFlight(m)
			q.updateReadyList(m.group)
		}
	})
}

func (q *Queue) clearInFlight(m *message) {
	m.visibilityTimer.Stop()
	m.visibilityTimer = nil
	m.group.inFlight--
	q.stats.InFlight--
}

// remove deletes a message. As in SQS, the handle of any delivery but the
// latest succeeds and deletes nothing.
func (q *Queue) remove(handle string) {
	m := q.byHandle[handle]
	if m == nil {
		return
	}
	if m.visibilityTimer != nil {
		q.clearInFlight(m)
	}
	delete(q.byHandle, handle)
	m.group.messages.Remove(m.groupElement)
	q.stats.Deleted++
	q.updateReadyList(m.group)
}
