// Package stats owns the counts of what a broker has done, and of the messages that it has lost.
package stats

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// Counts are a worker's own, so that counting a message touches no shared
// cache line. They are added to the broker's at each Flush.
type Counts struct {
	Received, Sent               uint64
	payloadReceived, payloadSent uint64
	ControlReceived, ControlSent uint64
	BytesReceived, BytesSent     uint64
	Connects, RefusedConnects    uint64
	Inherited, SetAside          uint64
	// AckTimes are those from publish to a consumer's acknowledgement.
	AckTimes   Histogram
	dropped    [session.DropReasons]uint64
	anyDropped bool
}

// Stats are a broker's counts. They need no lock.
type Stats struct {
	Received, Sent               atomic.Uint64
	payloadReceived, payloadSent atomic.Uint64
	ControlReceived, ControlSent atomic.Uint64
	TagMisses                    atomic.Uint64
	BytesReceived, BytesSent     atomic.Uint64
	Connects, RefusedConnects    atomic.Uint64
	Inherited, SetAside          atomic.Uint64
	HandOvers                    atomic.Uint64
	RetainedExpired              atomic.Uint64
	Sockets, SessionsExpired     atomic.Uint64
	Parked, FailedDeliveries     atomic.Uint64
	ackTimes                     sharedHistogram
	refusalLogged                [refuse.Reasons]logPace
	parkingLogged                logPace
	// Losses is where they are counted, and own what this broker reports.
	*Losses
	own Losses
}

// Losses counts the messages that have reached nobody. A promoted replica counts its
// losses as its host's, since they must outlast it.
type Losses struct {
	dropped [session.DropReasons]atomic.Uint64
	refused [refuse.Reasons]atomic.Uint64
	// Missing counts the numbers that had not come when a publisher's sequence ended.
	Missing atomic.Uint64
}

func move(total *atomic.Uint64, count *uint64) {
	if *count > 0 {
		total.Add(*count)
		*count = 0
	}
}

// Absorb moves counts into the totals.
func (s *Stats) Absorb(c *Counts) {
	move(&s.Received, &c.Received)
	move(&s.Sent, &c.Sent)
	move(&s.payloadReceived, &c.payloadReceived)
	move(&s.payloadSent, &c.payloadSent)
	move(&s.ControlReceived, &c.ControlReceived)
	move(&s.ControlSent, &c.ControlSent)
	move(&s.BytesReceived, &c.BytesReceived)
	move(&s.BytesSent, &c.BytesSent)
	move(&s.Connects, &c.Connects)
	move(&s.RefusedConnects, &c.RefusedConnects)
	move(&s.Inherited, &c.Inherited)
	move(&s.SetAside, &c.SetAside)
	s.ackTimes.absorb(&c.AckTimes)
	if c.anyDropped {
		c.anyDropped = false
		for reason := range c.dropped {
			move(&s.dropped[reason], &c.dropped[reason])
		}
	}
}

// A logPace lets one kind of line into the log once a second.
type logPace struct{ last atomic.Int64 }

func (p *logPace) allows(now message.Time) bool {
	last := p.last.Load()
	return message.Time(last).Add(time.Second) <= now && p.last.CompareAndSwap(last, int64(now))
}

// Totals are the node's counts and sizes that cost the same however many clients there are.
type Totals struct {
	ControlReceived, ControlSent               uint64
	MostOnline                                 int
	Uptime                                     time.Duration
	Online, Sessions, Subscriptions            int
	SharedSubscriptions                        int
	Retained, TaggedClients                    int
	Covered, Waiting                           int
	WillsAwaited                               int
	MessagesReceived, MessagesSent             uint64
	BytesReceived, BytesSent                   uint64
	PayloadReceived, PayloadSent               uint64
	Sockets, SessionsExpired                   uint64
	Connects, RefusedConnects                  uint64
	HandOvers, Inherited, SetAside             uint64
	RetainedExpired, TagMisses, MissingNumbers uint64
	Parked, FailedDeliveries                   uint64
	AckTimes                                   Histogram
	RetainedBytes                              int64
	Backlog                                    Backlog
	// MemoryBytes is what the broker holds against max-memory, and MemorySteps what it has done about that.
	MemoryBytes, MaxMemoryBytes int64
	MemorySteps                 map[string]uint64
	// Dropped and Refused are by reason.
	Dropped, Refused map[string]uint64
}

// A Backlog is what waits in all queues, windows and outboxes. Keeping it exact would cost
// every delivery, so it is what the last census of memory saw.
type Backlog struct {
	// Messages are those at QoS 1 and 2, once for each receiver, and Bytes their size.
	Messages, Bytes int64
	// Unsent is the bytes of packets that are ready to be written.
	Unsent int64
}

// Receive counts messages that are accepted.
func (c *Counts) Receive(messages, payloadBytes int) {
	c.Received += uint64(messages)
	c.payloadReceived += uint64(payloadBytes)
}

// Send counts deliveries.
func (c *Counts) Send(messages, payloadBytes int) {
	c.Sent += uint64(messages)
	c.payloadSent += uint64(payloadBytes)
}

// Lose counts dropped messages.
func (c *Counts) Lose(reason session.DropReason, count int) {
	c.dropped[reason] += uint64(count)
	c.anyDropped = true
}

// CountIn has the losses counted as another broker's, or with nil as this one's. It comes first.
func (s *Stats) CountIn(host *Losses) { s.Losses = cmp.Or(host, &s.own) }

// Refuse counts a refusal, and reports whether to log it: one of each kind a second.
func (s *Stats) Refuse(why refuse.Reason, now message.Time) (log bool) {
	s.refused[why].Add(1)
	return s.refusalLogged[why].allows(now)
}

// Park counts a dead letter, and reports whether to log it: one a second.
func (s *Stats) Park(now message.Time) (log bool) {
	s.Parked.Add(1)
	return s.parkingLogged.allows(now)
}

// Totals gives the counts. The sizes are the caller's to add.
func (s *Stats) Totals() Totals {
	t := Totals{
		MessagesReceived: s.Received.Load(), MessagesSent: s.Sent.Load(),
		ControlReceived: s.ControlReceived.Load(), ControlSent: s.ControlSent.Load(),
		BytesReceived: s.BytesReceived.Load(), BytesSent: s.BytesSent.Load(),
		PayloadReceived: s.payloadReceived.Load(), PayloadSent: s.payloadSent.Load(),
		Sockets: s.Sockets.Load(), SessionsExpired: s.SessionsExpired.Load(),
		Connects: s.Connects.Load(), RefusedConnects: s.RefusedConnects.Load(),
		HandOvers: s.HandOvers.Load(), Inherited: s.Inherited.Load(), SetAside: s.SetAside.Load(),
		RetainedExpired: s.RetainedExpired.Load(), TagMisses: s.TagMisses.Load(), MissingNumbers: s.own.Missing.Load(),
		Parked: s.Parked.Load(), FailedDeliveries: s.FailedDeliveries.Load(), AckTimes: s.ackTimes.load(),
		Dropped: make(map[string]uint64), Refused: make(map[string]uint64),
	}
	for reason := range session.DropReasons {
		t.Dropped[reason.String()] = s.own.dropped[reason].Load()
	}
	for why := refuse.None + 1; why < refuse.Reasons; why++ {
		t.Refused[why.Name()] = s.own.refused[why].Load()
	}
	return t
}
