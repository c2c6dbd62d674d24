package roaming

import (
	"slices"
	"time"
)

const suspectAfter = 100 * ms

type barrier struct {
	unanswered int
	then       func()
}

type ping struct {
	*barrier
	news uint64
}

// A pingHandler calls pong once the receiver may answer.
type pingHandler func(p *process, x *conn, pong func())

func everyConn(*conn) bool { return true }

func atOnce(p *process, _ *conn, pong func()) { p.later(pong) }

func spreadNews(p *process, except *conn, pong func()) {
	p.later(func() {
		p.announceDue()
		if slices.ContainsFunc(p.peers, func(l *peer) bool {
			return l.conn != nil && l.conn != except && l.conn.counted && l.conn.news != l.conn.known
		}) {
			p.afterRound(pong)
		} else {
			pong()
		}
	})
}

// barrier is a deep one.
func (p *process) barrier(then func()) {
	p.later(func() {
		p.announceDue()
		p.pingNow(everyConn, spreadNews, then)
	})
}

func (p *process) pingNow(chosen func(*conn) bool, handle pingHandler, then func()) uint64 {
	p.lastPing++
	number, b := p.lastPing, &barrier{then: then}
	onPong := func(p *process, x *conn) { p.answered(x, number) }
	onPing := func(p *process, x *conn) {
		handle(p, x, func() {
			if x.peer.conn == x {
				x.peer.tell(onPong)
			}
		})
	}
	for _, l := range p.peers {
		if x := l.conn; x != nil && x.counted && chosen(x) {
			b.unanswered++
			x.pings[number] = ping{b, x.news}
			l.tell(onPing)
		}
	}
	if b.unanswered == 0 {
		p.later(then)
	}
	return number
}

func (p *process) answered(x *conn, number uint64) {
	sent := x.pings[number]
	delete(x.pings, number)
	x.known = max(x.known, sent.news)
	if sent.unanswered--; sent.unanswered == 0 {
		p.later(sent.then)
	}
	if len(x.pings) == 0 {
		p.directory.Suspect(x.peer.Shard, false)
	}
	p.reviewRound()
}

type round struct {
	answered, complete []func()
	number             uint64
	began              time.Duration
}

type rounds struct {
	current, next *round
	excusing      bool
}

func (p *process) wantRound() *round {
	if p.next == nil {
		if p.next = new(round); p.current == nil {
			p.later(p.beginRound)
		}
	}
	return p.next
}

func (p *process) afterRound(then func()) {
	next := p.wantRound()
	next.complete = append(next.complete, then)
}

func (p *process) afterAnswers(then func()) {
	next := p.wantRound()
	if next.answered = append(next.answered, then); p.current != nil {
		p.after(max(p.current.began+suspectAfter-p.w.now, 0), p.suspectSilent)
	}
}

func (p *process) beginRound() {
	if p.current != nil || p.next == nil {
		return
	}
	current := p.next
	p.current, p.next, current.began = current, nil, p.w.now
	p.announceDue()
	current.number = p.pingNow(everyConn, atOnce, func() {
		if p.current == current {
			p.excusing = false
			p.endRound()
		}
		for _, then := range current.complete {
			then()
		}
	})
	if len(current.answered) > 0 {
		p.after(suspectAfter, p.suspectSilent)
	}
	p.reviewRound()
}

func (p *process) endRound() {
	p.afterAll = append(append(p.afterAll, p.current.answered...), p.beginRound)
	p.current = nil
}

func (p *process) waitsFor(l *peer) bool {
	return l.conn != nil && l.conn.pings[p.current.number].barrier != nil
}

func (p *process) reviewRound() {
	if !p.excusing || p.current == nil || !slices.ContainsFunc(p.peers, p.waitsFor) {
		return
	}
	if !slices.ContainsFunc(p.peers, func(l *peer) bool { return p.waitsFor(l) && !p.directory.Excused(l.Shard) }) {
		p.w.ledger.excusedRounds++
		p.endRound()
	}
}

func (p *process) suspectSilent() {
	if p.current == nil || !p.shard.sparse || len(p.current.answered) == 0 && (p.next == nil || len(p.next.answered) == 0) {
		return
	}
	if wait := p.current.began + suspectAfter - p.w.now; wait > 0 {
		p.after(wait, p.suspectSilent)
		return
	}
	p.excusing = true
	for _, l := range p.peers {
		if l.conn != nil {
			p.directory.Suspect(l.Shard, p.waitsFor(l))
		}
	}
	p.wake()
	p.reviewRound()
}
