package roaming

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/directory"
)

// claimPatience is how long a client waits for its CONNACK.
const claimPatience = 5 * time.Second

// flushPatience is how long the answer to a claim waits for a third shard.
const flushPatience = 100 * ms

// A claim is one CONNECT. A process takes one at a time for each client id.
type claim struct {
	p              *process
	id             string
	clean, durable bool
	attempt        int
	listing        directory.Listing
	answers        []func()
	// done is called with the outcome.
	done func(accepted bool)
}

func (p *process) claim(c *claim) {
	c.p, p.claims[c.id] = p, c
	c.begin()
	p.after(claimPatience, func() {
		if p.claims[c.id] == c {
			c.end()
			c.done(false)
		}
	})
}

func (c *claim) begin() {
	c.void()
	c.p.directory.Claim(c.id)
	c.p.wake()
}

func (c *claim) void() { c.attempt++ }

func (p *process) restartClaim(id string) {
	if c := p.claims[id]; c != nil {
		c.begin()
	}
}

func (p *process) onListing(listing directory.Listing) {
	if c := p.claims[listing.ID]; c != nil {
		p.w.note("%v has the listing %v", p, listing)
		c.listing = listing
		c.answerDue()
		c.ask()
	}
}

// unlessVoid has then called only if the claim has not been started again by then.
func (c *claim) unlessVoid(then func()) func() {
	attempt := c.attempt
	return func() {
		if c.attempt == attempt {
			then()
		}
	}
}

func (c *claim) ask() {
	p := c.p
	c.attempt++
	var asked []*conn
	for _, shard := range c.listing.Others {
		switch l := p.byShard[shard]; {
		case l == nil:
		case p.keepsWaiting(l):
			p.parked = append(p.parked, c.unlessVoid(c.ask))
			return
		case l.conn != nil:
			asked = append(asked, l.conn)
		}
	}
	answered := c.unlessVoid(func() {
		if slices.ContainsFunc(asked, func(x *conn) bool { return x.peer.conn != x }) {
			c.ask()
		} else { // The connection goes on in another goroutine.
			p.after(p.w.upTo(pick(p.w, ms, 20*ms)), c.unlessVoid(c.resume))
		}
	})
	id, number := c.id, c.listing.Number
	p.later(func() {
		p.pingNow(func(x *conn) bool { return slices.Contains(asked, x) }, func(p *process, _ *conn, pong func()) { p.yield(id, number, pong) }, answered)
	})
}

func (p *process) resumeParked() {
	parked := p.parked
	p.parked = nil
	for _, ask := range parked {
		ask()
	}
}

func (p *process) yield(id string, number uint64, pong func()) {
	if c := p.claims[id]; c != nil && p.directory.Precedes(id, number) {
		c.answers = append(c.answers, func() { p.yield(id, number, pong) })
		return
	}
	p.reveal(id)
	p.later(func() {
		flushed := false
		end := func() {
			if !flushed {
				flushed = true
				pong()
			}
		}
		p.pingNow(func(x *conn) bool { return len(x.peer.queue) > 0 }, atOnce, end)
		p.after(flushPatience, end)
	})
}

func (c *claim) answerDue() {
	answers := c.answers
	c.answers = nil
	for _, answer := range answers {
		answer()
	}
}

// resume is the broker's part: it fetches a session that is elsewhere, or accepts the connection.
func (c *claim) resume() {
	p := c.p
	for _, base := range sortedIDs(p.shard.remotes) {
		if r := p.shard.remotes[base]; r.ClientID == c.id {
			c.fetch(r)
			return
		}
	}
	l := p.shard.locals[c.id]
	if l != nil && (c.clean || !l.durable) {
		p.endSession(l)
		l = nil
	}
	if l == nil {
		l = p.beginSession(c.id, c.durable)
	}
	p.w.checkConnection(p, l)
	l.online = true
	accept := func() {
		l.accepted = true
		c.done(true)
	}
	if c.end(); l.accepted || l.Plain() {
		accept()
	} else {
		p.afterAnswers(accept)
	}
}

func (c *claim) fetch(r *remote) {
	p, id := c.p, r.SessionID
	home := p.byShard[r.home]
	if !slices.Contains(c.listing.Others, r.home) {
		c.listing.Others = append(slices.Clip(c.listing.Others), r.home)
	}
	if home.conn == nil && !p.keepsWaiting(home) {
		c.end()
		c.done(false)
		return
	}
	if !p.keepsWaiting(home) {
		home.tell(func(p *process, x *conn) { p.onEvict(x.peer, c.id, id, c.clean) })
	}
	c.ask()
}

func (p *process) onEvict(to *peer, client string, id session.ID, clean bool) {
	switch l := p.shard.locals[client]; {
	case l == nil || l.SessionID.Base() != id.Base() || p.stage != serving:
	case clean || !l.durable:
		p.endSession(l)
	default:
		p.sendAway(l, to)
	}
}

func (c *claim) end() {
	p := c.p
	c.attempt++
	p.directory.End(c.id)
	delete(p.claims, c.id)
	if p.shard.locals[c.id] == nil {
		p.ended[c.id] = true
	}
	c.answerDue()
}
