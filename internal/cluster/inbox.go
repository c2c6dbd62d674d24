package cluster

import (
	"context"
	"io"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

const maxReadEntries = 64

// An exchange is a Redis in which the node has an inbox.
type exchange struct {
	redis *backplane.Client
	// site is nil for the cluster's.
	site    *site
	health  *health
	courier *courier
	// drained is the switchboard's, for this inbox alone. It needs that mutex.
	drained uint64
}

func (s *switchboard) addExchange(redis *backplane.Client, site *site) {
	x := &exchange{redis: redis, site: site, health: s.health}
	if site != nil {
		x.health = site.health
	}
	x.courier = newCourier(x.deliver, commandTimeout(s.lease), s.counters)
	s.exchanges = append(s.exchanges, x)
}

func (x *exchange) deliver(ctx context.Context, deliveries []backplane.Delivery) error {
	err := x.redis.Deliver(ctx, deliveries)
	x.abandonAfter(ctx, err)
	return err
}

// abandonAfter takes the group's Redis out of use if a write to it has failed.
func (x *exchange) abandonAfter(ctx context.Context, err error) {
	if err != nil && x.site != nil && ctx.Err() == nil {
		x.health.report(x.site, err)
	}
}

// abandoned is for the group's Redis while it fails. The node keeps its lease
// without that, so nothing may wait for it.
func (x *exchange) abandoned() bool { return x.site != nil && x.health.ailing.Load() }

func (s *switchboard) exchange(way route) *exchange {
	if way.local {
		return s.exchanges[len(s.exchanges)-1]
	}
	return s.exchanges[0]
}

// readInbox hands each frame to its pipe until the node stops.
func (s *switchboard) readInbox(x *exchange) {
	inbox := x.redis.Inbox(s.self)
	count, block := 1, time.Duration(0)
	var pauses backoff
	warned := false
	for s.ctx.Err() == nil {
		drains, started := s.drainCount(), time.Now()
		entries, err := inbox.Read(s.ctx, count, block)
		if err != nil {
			if x.health.report(x, err); x.abandoned() {
				s.finishDrains(x, s.drainCount())
			}
			// The next read does not wait, so that recovery shows at once.
			count, block = 1, 0
			_ = pauses.wait(s.ctx)
			continue
		}
		now := time.Now()
		if x.site == nil {
			s.hear(now)
		}
		x.health.report(x, nil)
		for _, entry := range entries {
			if !s.dispatch(x, entry, now) && !warned {
				warned = true
				s.log.Warn("something other than HeirMQ writes to this node's inbox in Redis; its entries are ignored")
			}
		}
		if len(entries) < count {
			s.finishDrains(x, drains)
		} else if now.Sub(started) < commandTimeout(s.lease)/8 {
			// On a slow network, a read of many large entries would never be in time.
			count = min(2*count, maxReadEntries)
		}
		block, pauses = min(s.lease/4, time.Second), backoff{}
	}
}

func (s *switchboard) hear(now time.Time) {
	wasDeaf := s.deaf()
	s.lastRead.Store(int64(now.Sub(s.opened)))
	if wasDeaf {
		s.renewNow.raise()
	}
}

// deaf reports whether the inbox in the cluster's Redis has gone unread for a whole lease.
func (s *switchboard) deaf() bool {
	return time.Since(s.opened)-time.Duration(s.lastRead.Load()) > s.lease
}

// dispatch reports whether the entry is a frame.
func (s *switchboard) dispatch(x *exchange, entry backplane.Entry, now time.Time) bool {
	f, ok := parseFrame(entry.Header[:min(len(entry.Header), headerBytes)])
	switch {
	case !ok:
	case len(entry.Header) > headerBytes:
		var bill waybill
		if bill, ok = parseWaybill(entry.Header[headerBytes:]); ok {
			s.transit(f, bill, entry, now)
		}
	case f.from == s.self:
		s.finishDrains(x, f.offset)
	default:
		s.receive(f, entry.Data, now)
	}
	return ok
}

func (s *switchboard) receive(f frame, data string, now time.Time) {
	if p := s.pipeFrom(line{f.from, f.lane.opposite()}); p != nil {
		p.accept(f, data, now)
	}
	if f.flags&flagNudge != 0 {
		s.renewNow.raise()
	}
}

// pipeFrom gives a stranger a pipe too, which holds its frames until the table
// of members says who it is.
func (s *switchboard) pipeFrom(peer line) *pipe {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	p := s.pipes[peer]
	if p == nil && peer.Incarnation > s.dead[peer.Shard] && len(s.pipes) < 2*int(lanes)*backplane.MaxMembers {
		p = newPipe(s.counters)
		s.pipes[peer] = p
		s.renewNow.raise()
	}
	return p
}

func (s *switchboard) drainCount() uint64 {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.drains
}

// markInboxes puts a frame behind all that the peers who are down have sent. If it
// gets lost, the reader learns the same when it next finds the inbox's end.
func (s *switchboard) markInboxes() {
	for _, x := range s.exchanges {
		_ = x.redis.Inbox(s.self).Append(s.ctx, frame{from: s.self, offset: s.drainCount()}.header(), nil)
	}
}

// finishDrains notes that an inbox has no more for the first so many pipes whose
// peers went down, and ends those for which none has.
func (s *switchboard) finishDrains(x *exchange, count uint64) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if count <= x.drained || count > s.drains {
		return
	}
	x.drained = count
	for _, other := range s.exchanges {
		if !other.abandoned() {
			count = min(count, other.drained)
		}
	}
	for _, p := range s.pipes {
		if s.drained < p.drain && p.drain <= count {
			p.ended = time.Now()
			p.fail(io.EOF, nil)
		}
	}
	s.drained = max(s.drained, count)
}
