package peering

import (
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// suspectAfter is how long clients wait for a peer's answer before its routing lease is looked at.
const suspectAfter = 100 * time.Millisecond

// A round is one barrier for all who have asked for one while the last was under way. The changes
// to the routes go out with it. So the busier a node is, the less each SUBSCRIBE costs the others.
type round struct {
	// answered are called once each peer has answered or is excused, and complete once each has answered.
	answered, complete []func(*worker)
	number             uint64
	began              message.Time
}

// rounds changes only under the exclusive state lock.
type rounds struct {
	// current is nil unless a round has yet to be answered, and next unless another is wanted.
	current, next *round
	timer         *broker.Timer
	// excusing is set once a peer has been suspected, until a round is complete without that.
	excusing bool
	// notBefore is when the next may begin, and delayed is set while it waits for that.
	notBefore message.Time
	delayed   bool
	crowd     crowd
}

func (r *rounds) holdsClients() bool {
	return r.current != nil && (len(r.current.answered) > 0 || r.next != nil && len(r.next.answered) > 0)
}

// wantRound returns the next round, which begins as soon as it can.
func (w *worker) wantRound() *round {
	r := &w.p.rounds
	if r.next == nil {
		if r.next = new(round); r.current == nil {
			w.later((*worker).beginRound)
		}
	}
	return r.next
}

// afterRound has then called, under the exclusive state lock, once a barrier is complete.
func (w *worker) afterRound(then func(*worker)) {
	next := w.wantRound()
	next.complete = append(next.complete, then)
}

// afterAnswers is afterRound for a client, who does not wait for a peer that has been excused.
func (w *worker) afterAnswers(then func(*worker)) {
	next := w.wantRound()
	next.answered = append(next.answered, then)
	if r := &w.p.rounds; r.current != nil {
		w.p.broker.Timers().Advance(r.timer, r.current.began.Add(suspectAfter))
	}
}

func (w *worker) Barrier(then func(*broker.Worker)) {
	w.afterAnswers(func(w *worker) { then(w.Worker) })
}

func (w *worker) beginRound() {
	r := &w.p.rounds
	if r.current != nil || r.next == nil || r.delayed {
		return
	}
	if wait := time.Duration(r.notBefore - w.Now()); wait > 0 {
		r.delayed = true
		p := w.p
		time.AfterFunc(wait, func() { // The broker's timers are too coarse.
			p.exclusively(func(w *worker) {
				r.delayed, r.notBefore = false, 0
				w.later((*worker).beginRound)
			})
		})
		return
	}
	current := r.next
	pause := r.crowd.pause(len(current.answered), len(w.p.peers))
	r.notBefore = w.Now().Add(inStep(time.Now(), pause, pause/2))
	r.current, r.next, current.began = current, nil, w.Now()
	w.announceDue()
	current.number = w.pingNow(everyConn, wire.Ping{}, func(w *worker) {
		if r.current == current {
			r.excusing = false
			w.endRound()
		}
		for _, then := range current.complete {
			then(w)
		}
	})
	if len(current.answered) > 0 {
		w.p.broker.Timers().Advance(r.timer, w.Now().Add(suspectAfter))
	}
	w.reviewRound()
}

func (w *worker) endRound() {
	r := &w.p.rounds
	current := r.current
	r.current = nil
	for _, then := range current.answered {
		w.later(then)
	}
	w.later((*worker).beginRound)
}

// heardInRound follows a peer's answer to any ping.
func (w *worker) heardInRound(x *Conn) {
	if len(x.pings) == 0 {
		w.p.listing.directory.Suspect(x.member.Shard, false)
	}
	w.reviewRound()
}

// reviewRound lets the clients go on if only excused peers have yet to answer.
func (w *worker) reviewRound() {
	r := &w.p.rounds
	if !r.excusing || r.current == nil {
		return
	}
	silent := false
	for x := range w.p.conns() {
		if _, waiting := x.pings[r.current.number]; waiting {
			if silent = true; !w.p.listing.directory.Excused(x.member.Shard) {
				return
			}
		}
	}
	if silent {
		w.endRound()
	}
}

// suspectSilent tries to excuse the peers that keep clients waiting. A shard that the others
// would go on without must not, since they could then miss its subscriptions for good.
func (w *worker) suspectSilent() {
	p, r := w.p, &w.p.rounds
	if !p.routing.sparse || !r.holdsClients() {
		return
	}
	if due := r.current.began.Add(suspectAfter); !due.Passed(w.Now()) {
		p.broker.Timers().Set(r.timer, due)
		return
	}
	r.excusing = true
	for x := range p.conns() {
		_, waiting := x.pings[r.current.number]
		p.listing.directory.Suspect(x.member.Shard, waiting)
	}
	p.listing.wake()
	w.reviewRound()
}
