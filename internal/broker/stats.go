package broker

import (
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/message"
	"github.com/heirmq/heirmq/internal/session"
)

// counts are a worker's own, so that counting a message touches no shared
// cache line. They are added to the broker's at each Flush.
type counts struct {
	received, sent            uint64
	bytesReceived, bytesSent  uint64
	connects, refusedConnects uint64
	inherited, setAside       uint64
	dropped                   [session.DropReasons]uint64
	anyDropped                bool
}

type stats struct {
	received, sent            atomic.Uint64
	bytesReceived, bytesSent  atomic.Uint64
	connects, refusedConnects atomic.Uint64
	inherited, setAside       atomic.Uint64
	handOvers                 atomic.Uint64
	retainedExpired           atomic.Uint64
	commits                   atomic.Uint64
	dropped                   [session.DropReasons]atomic.Uint64
	refused                   [refusalKinds]atomic.Uint64
	refusalLogged             [refusalKinds]atomic.Int64
}

func (s *stats) absorb(c *counts) {
	move := func(total *atomic.Uint64, count *uint64) {
		if *count > 0 {
			total.Add(*count)
			*count = 0
		}
	}
	move(&s.received, &c.received)
	move(&s.sent, &c.sent)
	move(&s.bytesReceived, &c.bytesReceived)
	move(&s.bytesSent, &c.bytesSent)
	move(&s.connects, &c.connects)
	move(&s.refusedConnects, &c.refusedConnects)
	move(&s.inherited, &c.inherited)
	move(&s.setAside, &c.setAside)
	if c.anyDropped {
		c.anyDropped = false
		for reason := range c.dropped {
			move(&s.dropped[reason], &c.dropped[reason])
		}
	}
}

func (s *stats) mayLogRefusal(why Refusal, now message.Time) bool {
	last := s.refusalLogged[why].Load()
	return message.Time(last).Add(time.Second) <= now && s.refusalLogged[why].CompareAndSwap(last, int64(now))
}

// Stats are the broker's totals since it started, and its present sizes.
type Stats struct {
	MessagesReceived, MessagesSent uint64
	BytesReceived, BytesSent       uint64
	Connects, RefusedConnects      uint64
	HandOvers, Inherited, SetAside uint64
	RetainedExpired, Commits       uint64
	// Dropped and Refused are by reason: messages that a subscriber did not get,
	// and messages not accepted from their publisher.
	Dropped, Refused map[string]uint64

	Online, Sessions, Subscriptions, Retained int
	// Covered and Uncovered count the sessions that need a successor.
	Covered, Uncovered int
	Uptime             time.Duration
}

// Stats costs the same however many clients there are.
func (b *Broker) Stats() Stats {
	s := &b.stats
	stats := Stats{
		MessagesReceived: s.received.Load(), MessagesSent: s.sent.Load(),
		BytesReceived: s.bytesReceived.Load(), BytesSent: s.bytesSent.Load(),
		Connects: s.connects.Load(), RefusedConnects: s.refusedConnects.Load(),
		HandOvers: s.handOvers.Load(), Inherited: s.inherited.Load(), SetAside: s.setAside.Load(),
		RetainedExpired: s.retainedExpired.Load(), Commits: s.commits.Load(),
		Dropped: make(map[string]uint64), Refused: make(map[string]uint64),
		Retained: b.retained.Len(), Uptime: time.Since(b.started),
	}
	for reason := range session.DropReasons {
		stats.Dropped[reason.String()] = s.dropped[reason].Load()
	}
	for why := accepted + 1; why < refusalKinds; why++ {
		stats.Refused[refusals[why].name] = s.refused[why].Load()
	}
	b.state.RLock()
	defer b.state.RUnlock()
	stats.Online, stats.Sessions, stats.Subscriptions = b.online, len(b.sessions), b.index.count
	stats.Covered, stats.Uncovered = b.estates.covered, b.estates.registry.Waiting()
	return stats
}
