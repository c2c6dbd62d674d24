package roaming

import (
	"maps"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/directory"
)

type listing struct {
	directory         *directory.Directory
	exchanging, woken bool
	timer             uint64
	// leaseToken is the last that Redis has given for the partition with the leases.
	leaseToken string

	ended, flushing map[string]bool
	inRound         bool
}

func (p *process) beginListing() {
	p.directory, p.ended = directory.New(len(p.w.redis.sides[0]), controlLease), make(map[string]bool)
	p.wake()
}

func (p *process) reviewPeer(l *peer) {
	// Only its roster says whether a shard that is down may have plain sessions.
	told := directory.Peer{Awaited: p.awaited(l) || !l.rosterKnown}
	if l.conn != nil {
		told.Incarnation = l.conn.to.member.Incarnation
	}
	p.directory.SetPeer(l.Shard, told)
	p.guessRoutes(l, p.awaited(l))
	p.followDirectory()
	p.wake()
}

func (p *process) forgetPeer(l *peer) {
	p.peers = slices.DeleteFunc(p.peers, func(other *peer) bool { return other == l })
	delete(p.byShard, l.Shard)
	p.forgetShard(l.Shard)
	p.table.Retire(l.routes)
	if p.directory.RemovePeer(l.Shard); p.stage == serving && p.isSenior() {
		p.sweepDirectory()
	}
	p.followDirectory()
	p.wake()
}

func (p *process) wake() {
	if !p.woken && !p.exchanging {
		p.woken = true
		p.after(p.w.upTo(ms), func() {
			p.woken = false
			p.runDirectory()
		})
	}
}

func (p *process) runDirectory() {
	if p.exchanging {
		return
	}
	p.directory.Withhold(p.w.now < p.hungUntil)
	requests, again := p.directory.Next(p.clock())
	p.followDirectory()
	p.timer++
	if timer := p.timer; len(requests) == 0 {
		p.after(time.Duration(float64(again.Sub(p.clock()))/p.rate)+time.Microsecond, func() {
			if p.timer == timer {
				p.runDirectory()
			}
		})
		return
	}
	p.exchanging = true
	p.w.redis.exchange(p, requests, func(replies []directory.Reply) {
		if p.exchanging = false; replies != nil && requests[0].Partition == 0 {
			p.leaseToken = replies[0].Token
		}
		p.directory.Done(p.clock(), replies)
		p.followDirectory()
		p.runDirectory()
	})
}

func (p *process) followDirectory() {
	out := p.directory.Take()
	if out.Refill {
		p.w.ledger.refills++
		p.directory.Refill(p.heldIDs())
	}
	for _, id := range out.Restarted {
		p.claims[id].void()
	}
	for _, id := range out.Shared {
		p.reveal(id)
	}
	for _, listing := range out.Listings {
		p.onListing(listing)
	}
	for _, q := range out.Questions {
		if l := p.byShard[q.To]; l != nil && l.conn != nil {
			l.conn.say(func(p *process, x *conn) { p.onQuestion(x, q) })
		}
	}
	if out.Excused {
		p.reviewRound()
	}
}

func (p *process) onQuestion(x *conn, q directory.Question) {
	answer := p.directory.Asked(x.peer.Shard, q)
	p.announceDue()
	x.say(func(p *process, x *conn) {
		p.directory.Answered(p.clock(), x.peer.Shard, answer)
		p.followDirectory()
		p.wake()
	})
	p.wake()
}

func (p *process) knowsRoutes() bool { return p.clock().Before(p.directory.RoutesEnd()) }

func (p *process) releaseIDs() {
	if p.flushing != nil && !p.inRound && !slices.ContainsFunc(p.peers, p.lags) {
		for id := range p.flushing {
			if !p.holds(id) {
				p.directory.Remove(id)
			}
		}
		p.flushing = nil
		p.wake()
	}
	if p.flushing == nil && len(p.ended) > 0 {
		p.flushing, p.ended, p.inRound = p.ended, make(map[string]bool), true
		p.afterRound(func() { p.inRound = false })
	}
}

func (p *process) lags(l *peer) bool {
	return len(l.queue) > 0 && (l.conn == nil && p.awaited(l) || l.conn != nil && !l.conn.counted)
}

func (p *process) holds(id string) bool {
	for _, s := range p.shard.stubs {
		if s.ClientID == id {
			return true
		}
	}
	return p.ended[id] || p.claims[id] != nil || p.shard.locals[id] != nil
}

func (p *process) heldIDs() []string {
	ids := slices.Concat(sortedKeys(p.shard.locals), sortedKeys(p.ended), sortedKeys(p.flushing), sortedKeys(p.claims))
	for s := range maps.Values(p.shard.stubs) {
		ids = append(ids, s.ClientID)
	}
	slices.Sort(ids)
	return ids
}

func (p *process) sweepDirectory() {
	p.directory.Sweep(slices.Clone(p.removed))
	p.wake()
}
