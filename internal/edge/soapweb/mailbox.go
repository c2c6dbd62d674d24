package soapweb

import (
	"crypto/rand"
	"net/http"
	"sync"

	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/edge/soap"
)

// A mailbox takes the acknowledgements that a consumer posts to the broker. A
// consumer has no login, so the random name in the address stands for one.
type mailbox struct {
	name    string
	arrived chan struct{}

	mu sync.Mutex
	// id is the sequence in use, and highest the most that has been sent in it.
	id      string
	highest uint64
	ranges  sequence.Ranges
}

// mailboxes are those of the senders that run on this node.
type mailboxes struct {
	mu     sync.Mutex
	byName map[string]*mailbox
}

func (all *mailboxes) open() *mailbox {
	m := &mailbox{name: rand.Text(), arrived: make(chan struct{}, 1)}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byName == nil {
		all.byName = map[string]*mailbox{}
	}
	all.byName[m.name] = m
	return m
}

func (all *mailboxes) find(name string) *mailbox {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byName[name]
}

func (all *mailboxes) close(m *mailbox) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byName, m.name)
}

// expect comes before a message is sent, since its acknowledgement may beat the response.
func (m *mailbox) expect(id string, number uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.id != id {
		m.id, m.highest, m.ranges = id, 0, nil
	}
	m.highest = max(m.highest, number)
}

func (m *mailbox) put(ack soap.Acknowledgement) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case ack.ID != m.id:
		return nil // that of an earlier sequence, which has come late
	case len(ack.Ranges) > 0 && ack.Ranges[len(ack.Ranges)-1].Upper > m.highest:
		return ack.Fault()
	}
	m.ranges = sequence.Normalize(append(m.ranges, ack.Ranges...)...)
	select {
	case m.arrived <- struct{}{}:
	default:
	}
	return nil
}

func (m *mailbox) take(id string) sequence.Ranges {
	m.mu.Lock()
	defer m.mu.Unlock()
	ranges := m.ranges
	if m.ranges = nil; m.id != id {
		return nil
	}
	return ranges
}

// takeAcknowledgements has no fault for a mailbox that is gone, or on another node.
// The consumer would end the sequence, whose sender can still get them by closing it.
func (x *exchange) takeAcknowledgements() error {
	if m := x.mailboxes.find(x.query.mailbox); m != nil {
		if err := x.read(); err != nil {
			return err
		}
		for _, ack := range x.request.Acknowledgements {
			if err := m.put(ack); err != nil {
				return err
			}
		}
	}
	x.w.WriteHeader(http.StatusAccepted)
	return nil
}
