package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spotdrain/spotdrain/pkg/queue"
)

const visibilityTimeout = 20 * time.Second

type message struct {
	queue.Message
	events []*event
	// hiddenUntil is when the message may be delivered again.
	hiddenUntil time.Time
}

// send queues one message about events, or a copy of one.
func (m *model) send(events ...*event) {
	for _, e := range events {
		m.logf("sending the %s, with deadline %s", e, e.deadline.Format(time.Stamp))
		if e.sent.IsZero() {
			e.sent = time.Now()
		}
	}
	m.enqueue(formatBody(events), events...)
}

func (m *model) enqueue(body string, events ...*event) {
	m.messages = append(m.messages, &message{Message: queue.Message{ID: fmt.Sprint(m.nextSerial()), Body: body, SentAt: time.Now()}, events: events})
	m.deliver()
}

// deliver delivers the visible messages. A FIFO queue has one group, so it
// delivers nothing while a message is in flight.
func (m *model) deliver() {
	inFlight := func(msg *message) bool { return time.Now().Before(msg.hiddenUntil) }
	polling := slices.DeleteFunc(slices.Clone(m.replicas), func(r *replica) bool { return !r.isPolling() })
	if m.hasFault(queueDown) || len(polling) == 0 || m.fifo && slices.ContainsFunc(m.messages, inFlight) {
		return
	}
	var delivered bool
	for _, msg := range m.messages {
		if inFlight(msg) {
			continue
		}
		r := pick(m.jitter, polling...)
		msg.Redelivered, msg.Handle, msg.hiddenUntil = msg.Handle != "", queue.ReceiptHandle(fmt.Sprint(msg.ID, "/", m.nextSerial())), time.Now().Add(visibilityTimeout)
		if receipt := msg.Message; !m.hasFault(queueFlaky) || m.jitter.oneIn(2) {
			time.AfterFunc(m.jitter.between(time.Millisecond, 30*time.Millisecond), func() { r.controllers.Ingest.HandleMessage(receipt) })
		}
		delivered = true
	}
	if delivered {
		m.runAfter(visibilityTimeout, m.deliver)
	}
}

// isPolling reports whether the replica knows the Nodes and reaches the API server, which the daemon waits for.
func (r *replica) isPolling() bool {
	return r.cache.Nodes.HasSynced() && !r.hasDetectedOutage()
}

type queueClient struct{ *replica }

func (q queueClient) IsFIFO() bool { return q.m.fifo }

func (q queueClient) Delete(handle queue.ReceiptHandle) {
	if q.ctx.Err() != nil {
		return
	}
	m := q.m
	m.runAfter(10*time.Millisecond, func() {
		id, _, _ := strings.Cut(string(handle), "/")
		i := slices.IndexFunc(m.messages, func(msg *message) bool { return msg.ID == id })
		if i < 0 {
			return
		}
		msg := m.messages[i]
		for _, e := range msg.events {
			m.logf("replica %d deletes the %s", q.id, e)
			m.checkDeletion(msg, e)
		}
		// An old handle may succeed and delete nothing.
		if m.hasFault(queueDown) || (m.hasFault(queueFlaky) || handle != msg.Handle) && m.jitter.oneIn(2) {
			return
		}
		m.messages, m.deletedMessages[id] = slices.Delete(m.messages, i, i+1), msg
		if m.fifo {
			m.deliver()
		}
	})
}
