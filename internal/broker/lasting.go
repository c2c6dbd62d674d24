package broker

import (
	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/rules"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// This file weighs the state that outlasts traffic, and refuses more of it than its share of max-memory.

// These include a place in each index.
const (
	sessionBytes = 1100
	connBytes    = 500
	tagRowBytes  = 400
	// portConnBytes is for the goroutines and the HTTP connection of an in-process subscriber.
	portConnBytes = 48 << 10
)

func (s *Subscriber) lastingBytes(b *Broker) int64 {
	bytes := sessionBytes + int64(len(s.ClientID)+len(s.User)) + willBytes(s.Will) + b.filterBytes(s.subscriptions.Memory())
	if e := s.Endpoint; e != nil {
		bytes += int64(len(e.URL) + len(e.Secret) + len(e.Terms) + len(e.Login))
	}
	return bytes
}

func willBytes(will *session.Will) int64 {
	if will == nil {
		return 0
	}
	return int64(128 + len(will.Topic) + len(will.Payload) + len(will.Properties))
}

func (c *Conn) lastingBytes() int64 {
	if c.inProcess {
		return portConnBytes
	}
	return connBytes + c.buffers().Fixed
}

// filterBytes adds, in a cluster, what a node keeps to tell the others of its routes.
func (b *Broker) filterBytes(inRouting int64) int64 {
	if b.cluster != nil {
		return inRouting * 5 / 4
	}
	return inRouting
}

// retainedBytes adds, in a cluster, the stamp that each topic has under its name.
func (b *Broker) retainedBytes(inIndex int64) int64 {
	if b.cluster != nil {
		return 2 * inIndex
	}
	return inIndex
}

// CountRouteBytes adds to the memory of other nodes' routes. It needs no lock.
func (b *Broker) CountRouteBytes(bytes int64) {
	b.routeBytes.Add(bytes)
	b.memory.Change(memory.Sessions, bytes)
}

// keepSessions notes a change to their memory. What is added counts as traffic too, which brings the next census nearer.
func (w *Worker) keepSessions(bytes int64) {
	if w.broker.memory.Change(memory.Sessions, bytes); bytes > 0 {
		w.Grow(bytes / 2)
	}
}

// admits reports whether a share has room, and counts a refusal.
func (b *Broker) admits(share memory.Share, bytes int64) bool {
	// However much lasting state a restart or a takeover has brought, some clients can come.
	if b.memory.Admits(share, bytes) || share == memory.ForConnection && b.online < b.memory.Limit().SureConnections() {
		return true
	}
	b.memory.Count(memory.Refused, 1)
	return false
}

func errNoMemory(what string) *packet.Error {
	return packet.Errorf(packet.QuotaExceeded, "the broker is near max-memory, and has no room for %s", what)
}

var errNoMemoryForFilter = errNoMemory("the subscription")

// checkMemory says why there is no room for a connection and its session, if there is none.
func (c *Conn) checkMemory(w *Worker, request *packet.Connect, old *Subscriber) *packet.Error {
	b, durable := w.broker, rules.RequestedExpiry(request) > 0
	fresh := Subscriber{Record: &session.Record{ClientID: c.login.clientID, User: c.login.identity.User, Will: (*session.Will)(request.Will)}}
	bytes := fresh.lastingBytes(b)
	added := bytes
	if old != nil && (!durable || old.stored()) {
		added = willBytes(fresh.Will) - willBytes(old.Will)
	}
	switch {
	case bytes > memory.ModestBytes && !b.admits(memory.ForLargeSession, added):
		return errNoMemory("so large a will or client id")
	case durable && (old == nil || !old.stored()) && !b.admits(memory.ForDurableSession, added):
		return errNoMemory("another persistent session")
	case (old == nil || !old.Online()) && !b.admits(memory.ForConnection, added+c.lastingBytes()):
		return errNoMemory("another connection")
	}
	return nil
}

// hasMemoryFor reports whether there is room for a new subscription. The subscriber may be a trial, with no session.
func (s *Subscriber) hasMemoryFor(w *Worker, held *Subscription) bool {
	b, share := w.broker, memory.ForConnection
	bytes := b.filterBytes(held.Memory())
	switch {
	case s.subscriptions.Memory()+bytes > memory.ModestBytes:
		share = memory.ForLargeSession
	case s.local != nil && s.local.durable || held.Request != nil:
		share = memory.ForDurableState
	}
	if s.local == nil {
		bytes += b.filterBytes(s.subscriptions.Memory()) // none of them has been noted
	}
	return b.admits(share, bytes)
}

// hasMemoryToRetain reports whether there is room for a message in place of its topic's last.
func (b *Broker) hasMemoryToRetain(m *message.Message) bool {
	if b.RetainedFor(m.Topic) != b.retained || b.memory.Admits(memory.ForRetained, b.retainedBytes(memory.MessageBytes(m))) {
		return true
	}
	growth := b.retainedBytes(b.retained.Growth(m))
	return b.memory.Admits(memory.ForRetained, growth) ||
		memory.MessageBytes(m) <= memory.SmallRetainedBytes && b.memory.Admits(memory.ForSmallRetained, growth)
}
