package peering

import (
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A barrier is a ping through every peer that is up. Once all have been answered,
// each other node has acted on all that this one had told it, and this one on
// all that they had sent by then. A node that has died holds it up until its
// lease ends, so clients wait for a round instead; see round.go.
type barrier struct {
	unanswered int
	then       func(*worker)
}

// A ping is one connection's part in a barrier.
type ping struct {
	barrier    *barrier
	news, sent uint64
}

// later has something done once the other nodes have been sent all the changes
// so far, before the exclusive state lock is released.
func (w *worker) later(do func(*worker)) { w.afterTelling = append(w.afterTelling, do) }

// barrier has then called, under the exclusive state lock, once a barrier is complete.
func (w *worker) barrier(request wire.Ping, then func(*worker)) {
	w.later(func(w *worker) {
		w.announceDue()
		w.pingNow(everyConn, request, then)
	})
}

func everyConn(*Conn) bool { return true }

func (w *worker) barrierAmong(chosen func(*Conn) bool, request wire.Ping, then func(*worker)) {
	w.later(func(w *worker) { w.pingNow(chosen, request, then) })
}

// pingNow begins a barrier, all changes so far having been told, and returns the number of its pings.
func (w *worker) pingNow(chosen func(*Conn) bool, request wire.Ping, then func(*worker)) (number uint64) {
	p, f := w.p, &barrier{then: then}
	p.lastPing++
	request.Number, request.Clocks = p.lastPing, w.clocks()
	var m *message.Message
	for x := range p.conns() {
		if x.counted && chosen(x) {
			if f.unanswered++; m == nil {
				m = &message.Message{Payload: mustJSON(request)}
			}
			x.pings[request.Number] = ping{barrier: f, news: x.news, sent: x.sent}
			w.post(x.peer, []byte{byte(wire.KindPing)}, m, false)
		}
	}
	if f.unanswered == 0 {
		w.later(then)
	}
	return request.Number
}

func (w *worker) onPing(x *Conn, request wire.Ping) {
	w.setClocks(request.Clocks)
	pong := func(w *worker, unflushed map[uint32]uint64) {
		if x.peer.conn == x {
			// What the other has said of its sessions and the tables must outlast a crash of all nodes.
			unstored := w.p.stage == serving && x.peer.learnedIn > w.p.broker.Commits().Committed()
			if x.peer.retiring = x.peer.retiring || request.Leaving; request.Leaving || unstored {
				x.hold(w)
			}
			tell(w, x.peer, wire.KindPong, wire.Pong{
				Number: request.Number, Clocks: w.clocks(), Unflushed: unflushed, Owes: request.Leaving && x.peer.owes(),
			})
		}
	}
	answer := func(w *worker) { pong(w, nil) }
	switch {
	case request.Claim != nil:
		w.yield(*request.Claim, func(w *worker) { w.flush(x.peer, pong) })
	case request.Deep:
		w.later(func(w *worker) { w.spreadNews(x, answer) })
	default:
		w.later(answer)
	}
}

// spreadNews has then called once the peers but one have all that this node has had to tell.
func (w *worker) spreadNews(except *Conn, then func(*worker)) {
	w.announceDue()
	for x := range w.p.conns() {
		if x != except && x.counted && x.news != x.known {
			w.afterRound(then)
			return
		}
	}
	then(w)
}

func (w *worker) onPong(x *Conn, pong wire.Pong) {
	if w.setClocks(pong.Clocks); pong.Owes {
		w.p.drain.retirement.failed = true
	}
	if x.caughtUp {
		w.p.tables.hear(x.member.Shard, pong.Time)
	}
	w.queueBehind(x, pong.Unflushed)
	w.answered(x, pong.Number)
}

func (w *worker) answered(x *Conn, number uint64) {
	sent, known := x.pings[number]
	if !known {
		return
	}
	delete(x.pings, number)
	x.known, x.arrived = max(x.known, sent.news), max(x.arrived, sent.sent)
	if sent.barrier.unanswered--; sent.barrier.unanswered == 0 {
		w.later(sent.barrier.then)
	}
	w.heardInRound(x)
}
