package cluster

import (
	"io"
	"time"

	"github.com/heirmq/heirmq/internal/backplane"
)

const maxReadEntries = 64

// readInbox hands each frame to its pipe until the node stops.
func (s *switchboard) readInbox() {
	inbox := s.redis.Inbox(s.self)
	count, block := 1, time.Duration(0)
	var pauses backoff
	warned := false
	for s.ctx.Err() == nil {
		drains, started := s.drainCount(), time.Now()
		entries, err := inbox.Read(s.ctx, count, block)
		if err != nil {
			s.health.report(s, err)
			// The next read does not wait, so that recovery shows at once.
			count, block = 1, 0
			_ = pauses.wait(s.ctx)
			continue
		}
		now := time.Now()
		wasDeaf := s.deaf()
		s.lastRead.Store(int64(now.Sub(s.opened)))
		if wasDeaf {
			s.renewNow.raise()
		}
		s.health.report(s, nil)
		for _, entry := range entries {
			if !s.dispatch(entry, now) && !warned {
				warned = true
				s.log.Warn("something other than HeirMQ writes to this node's inbox in Redis; its entries are ignored")
			}
		}
		if len(entries) < count {
			s.finishDrains(drains)
		} else if now.Sub(started) < commandTimeout(s.lease)/8 {
			// On a slow network, a read of many large entries would never be in time.
			count = min(2*count, maxReadEntries)
		}
		block, pauses = min(s.lease/4, time.Second), backoff{}
	}
}

// deaf reports whether the inbox has gone unread for a whole lease.
func (s *switchboard) deaf() bool {
	return time.Since(s.opened)-time.Duration(s.lastRead.Load()) > s.lease
}

// dispatch reports whether the entry is a frame.
func (s *switchboard) dispatch(entry backplane.Entry, now time.Time) bool {
	f, ok := parseFrame(entry.Header)
	if !ok {
		return false
	}
	if f.from == s.self {
		s.finishDrains(f.offset)
		return true
	}
	if p := s.pipeFrom(f.from); p != nil {
		p.accept(f, entry.Data, now)
	}
	if f.flags&flagNudge != 0 {
		s.renewNow.raise()
	}
	return true
}

// pipeFrom gives a stranger a pipe too, which holds its frames until the table
// of members says who it is.
func (s *switchboard) pipeFrom(peer backplane.Run) *pipe {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	p := s.pipes[peer]
	if p == nil && peer.Incarnation > s.dead[peer.Shard] && len(s.pipes) < 2*backplane.MaxMembers {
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

// markInbox puts a frame behind all that the peers who are down have sent. If it
// gets lost, the reader learns the same when it next finds the inbox's end.
func (s *switchboard) markInbox() {
	_ = s.redis.Inbox(s.self).Append(s.ctx, frame{from: s.self, offset: s.drainCount()}.header(), nil)
}

// finishDrains ends the pipes of the first so many peers that went down.
func (s *switchboard) finishDrains(count uint64) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if count <= s.drained || count > s.drains {
		return
	}
	for _, p := range s.pipes {
		if s.drained < p.drain && p.drain <= count {
			p.ended = time.Now()
			p.fail(io.EOF, nil)
		}
	}
	s.drained = count
}
