package roaming

import (
	"slices"
	"strconv"
	"time"
)

var (
	filters = []string{"a/1", "a/2", "a/+", "a/#", "b/1", "b/2", "+/2", "b/1/x", "c"}
	topics  = []string{"a", "a/1", "a/2", "b/1", "b/2", "b/1/x", "c"}
)

type clients struct {
	w    *world
	ids  []string
	sent int
	// pace is the longest time between two things that clients do, and 0 while they rest.
	pace time.Duration
	// timed, if set, says whose CONNACK and SUBACK must come within a second. An id of "" is for a SUBACK.
	timed func(p *process, id string) bool
	// avoided is a shard to which no client connects.
	avoided *shard
}

func (c *clients) init(w *world, count int) {
	c.w, c.ids = w, nil
	for i := range count {
		c.ids = append(c.ids, "c"+strconv.Itoa(i))
	}
}

func (c *clients) begin(pace time.Duration) {
	c.pace = pace
	c.act()
}

func (c *clients) act() {
	w := c.w
	if c.pace == 0 {
		return
	}
	w.after(w.upTo(c.pace), c.act)
	id := pick(w, c.ids...)
	switch draw := w.random.IntN(20); {
	case draw < 2:
		c.connect(id)
		for w.oneIn(3) { // the same id elsewhere at once
			c.connect(id)
		}
	case draw < 3:
		c.at(pick(w, w.shards...), c.handOver)
	case draw < 9:
		c.change(id)
	default:
		c.at(pick(w, w.shards...), c.publish)
	}
}

// at has a shard's process do something for a client, if it serves.
func (c *clients) at(s *shard, do func(*process)) {
	if p := s.process; p.serves() {
		p.after(c.w.upTo(c.w.latency), func() { do(p) })
	}
}

// expect returns what to call once a client has its answer.
func (c *clients) expect(p *process, id, what string) (answered func()) {
	done := false
	if c.timed != nil && c.timed(p, id) {
		// Claims to one id take turns, and each may wait for two flushes.
		patience := time.Second
		for _, other := range c.w.running() {
			if other.claims[id] != nil {
				patience += 2 * flushPatience
			}
		}
		c.w.after(patience, func() {
			if !done {
				c.w.fail("wait", "%v has not sent a %s within %v %s", p, what, patience, id)
			}
		})
	}
	return func() { done = true }
}

func (c *clients) connect(id string) {
	w := c.w
	c.at(pick(w, w.shards...), func(p *process) {
		if p.claims[id] != nil || p.shard.draining || p.shard == c.avoided {
			return
		}
		w.note("%s connects to %v", id, p)
		answered := c.expect(p, id, "CONNACK")
		p.claim(&claim{id: id, clean: w.oneIn(8), durable: !w.oneIn(3), done: func(accepted bool) {
			if accepted {
				answered()
			}
		}})
	})
}

// handOver moves a session that has no connection to a shard that has not claimed it, as for a successor.
func (c *clients) handOver(p *process) {
	for _, id := range sortedKeys(p.shard.locals) {
		if l := p.shard.locals[id]; !l.online && l.accepted && len(p.peers) > 0 {
			if to := pick(c.w, p.peers...); to.conn != nil && !p.keepsWaiting(to) && to.runs.shard != c.avoided && !to.runs.shard.draining {
				p.sendAway(l, to)
			}
			return
		}
	}
}

// change has a client that is connected subscribe, unsubscribe or disconnect.
func (c *clients) change(id string) {
	w := c.w
	at := slices.IndexFunc(w.shards, func(s *shard) bool { return s.locals[id] != nil })
	if at < 0 {
		return
	}
	c.at(w.shards[at], func(p *process) {
		l, filter := p.shard.locals[id], pick(w, filters...)
		switch {
		case l == nil || !l.online || !l.accepted:
		case w.oneIn(10):
			if l.online = false; !l.durable {
				p.endSession(l)
			}
		case len(l.filters) > 1 && w.oneIn(2):
			w.ledger.of(l.SessionID).unsubscribe(l.filters[0])
			p.setFilters(l, l.filters[1:])
		case !slices.Contains(l.filters, filter):
			c.subscribe(p, l, filter)
		}
	})
}

func (c *clients) subscribe(p *process, l *local, filter string) {
	w, a := c.w, c.w.ledger.of(l.SessionID)
	epoch, answered := a.epochs[filter], c.expect(p, "", "SUBACK")
	p.nextVersion()
	p.setFilters(l, append(slices.Clip(l.filters), filter))
	p.afterAnswers(func() {
		if answered(); p.shard.locals[l.ClientID] == l && a.epochs[filter] == epoch {
			w.note("%v confirms %s to %s", p, filter, l.ClientID)
			a.confirmed = append(a.confirmed, filter)
			w.ledger.confirmed++
		}
	})
}

func (c *clients) publish(p *process) {
	if p.knowsRoutes() {
		c.w.ledger.published++
		c.sent++
		p.publish(publication{c.sent, pick(c.w, topics...)})
	}
}
