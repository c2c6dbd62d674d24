package peering

import (
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster/wire"
)

// A barrier is a ping through every peer that is up. Once all have been answered,
// each other node has acted on all that this one had told it, and this one on
// all that they had sent by then. A node that has died holds it up until its
// lease ends.
type barrier struct {
	unanswered int
	then       func(*worker)
}

// A ping is one connection's part in a barrier.
type ping struct {
	barrier *barrier
	news    uint64
}

// later has something done once the other nodes have been sent all the changes
// so far, before the exclusive state lock is released.
func (w *worker) later(do func(*worker)) { w.afterTelling = append(w.afterTelling, do) }

// barrier has then called, under the exclusive state lock, once a barrier is complete.
func (w *worker) barrier(request wire.Ping, then func(*worker)) {
	w.barrierAmong(func(*Conn) bool { return true }, request, then)
}

func (w *worker) barrierAmong(chosen func(*Conn) bool, request wire.Ping, then func(*worker)) {
	w.later(func(w *worker) {
		p, f := w.p, &barrier{then: then}
		p.lastPing++
		request.Number, request.Clocks = p.lastPing, w.clocks()
		for x := range p.conns() {
			if x.counted && chosen(x) {
				f.unanswered++
				x.pings[request.Number] = ping{barrier: f, news: x.news}
				tell(w, x.peer, wire.KindPing, request)
			}
		}
		if f.unanswered == 0 {
			then(w)
		}
	})
}

func (w *worker) onPing(x *Conn, request wire.Ping) {
	w.setClocks(request.Clocks)
	pong := func(w *worker) {
		if x.peer.conn == x {
			// What the other has said of its sessions and the tables must outlast a crash of all nodes.
			unstored := w.p.stage == serving && x.peer.learnedIn > w.p.broker.Commits().Committed()
			if x.peer.retiring = x.peer.retiring || request.Leaving; request.Leaving || unstored {
				x.hold(w)
			}
			tell(w, x.peer, wire.KindPong, wire.Pong{
				Number: request.Number, Clocks: w.clocks(), DiskFull: w.p.broker.DiskFull(), Owes: request.Leaving && x.peer.owes(),
			})
		}
	}
	answer := func(w *worker) { w.later(pong) }
	if request.Deep {
		answer = func(w *worker) {
			w.barrierAmong(func(other *Conn) bool { return other != x && other.news != other.known }, wire.Ping{},
				func(w *worker) { w.later(pong) })
		}
	}
	if request.Claim == nil || !w.yields(request.Claim, answer) {
		answer(w)
	}
}

func (w *worker) onPong(x *Conn, pong wire.Pong) {
	w.setClocks(pong.Clocks)
	if x.peer.diskFull = pong.DiskFull; pong.Owes {
		w.p.drain.retirement.failed = true
	}
	if x.caughtUp {
		w.p.tables.hear(x.member.Shard, pong.Time)
	}
	w.answered(x, pong.Number)
}

func (w *worker) answered(x *Conn, number uint64) {
	sent, known := x.pings[number]
	if !known {
		return
	}
	delete(x.pings, number)
	x.known = max(x.known, sent.news)
	if sent.barrier.unanswered--; sent.barrier.unanswered == 0 {
		w.later(sent.barrier.then)
	}
}

func (w *worker) Barrier(then func(*broker.Worker)) {
	w.barrier(wire.Ping{}, func(w *worker) { then(w.Worker) })
}
