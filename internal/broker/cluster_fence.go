package broker

import "github.com/heirmq/heirmq/internal/cluster/wire"

// A fence is a ping through every link that is up. Once all have been answered,
// each other node has acted on all that this one had told it, and this one on
// all that they had sent by then. A node that has died holds it up until its
// lease ends.
type fence struct {
	unanswered int
	then       func(*Worker)
}

// A ping is one wire's part in a fence.
type ping struct {
	fence *fence
	news  uint64
}

// later has something done once the other nodes have been sent all the changes
// so far, before the exclusive state lock is released.
func (w *Worker) later(do func(*Worker)) { w.afterTelling = append(w.afterTelling, do) }

// fence has then called, under the exclusive state lock, once a fence is complete.
func (w *Worker) fence(request wire.Ping, then func(*Worker)) {
	w.fenceAmong(func(*peerConn) bool { return true }, request, then)
}

func (w *Worker) fenceAmong(chosen func(*peerConn) bool, request wire.Ping, then func(*Worker)) {
	w.later(func(w *Worker) {
		p, f := w.broker.cluster, &fence{then: then}
		p.lastPing++
		request.Number, request.Clocks = p.lastPing, w.clocks()
		for x := range p.wires() {
			if x.counted && chosen(x) {
				f.unanswered++
				x.pings[request.Number] = ping{fence: f, news: x.news}
				tell(w, x.link, wire.KindPing, request)
			}
		}
		if f.unanswered == 0 {
			then(w)
		}
	})
}

func (w *Worker) onPing(x *peerConn, request wire.Ping) {
	w.setClocks(request.Clocks)
	pong := func(w *Worker) {
		if b := w.broker; x.link.wire == x {
			if request.Leaving {
				x.link.parting = true
				x.hold(w)
			}
			tell(w, x.link, wire.KindPong, wire.Pong{
				Number: request.Number, Clocks: w.clocks(), DiskFull: b.diskFull(), Owes: request.Leaving && x.link.owes(),
			})
		}
	}
	answer := func(w *Worker) { w.later(pong) }
	if request.Deep {
		answer = func(w *Worker) {
			w.fenceAmong(func(other *peerConn) bool { return other != x && other.news != other.known }, wire.Ping{},
				func(w *Worker) { w.later(pong) })
		}
	}
	if request.Claim == nil || !w.yields(request.Claim, answer) {
		answer(w)
	}
}

func (w *Worker) onPong(x *peerConn, pong wire.Pong) {
	w.setClocks(pong.Clocks)
	if x.link.diskFull = pong.DiskFull; pong.Owes {
		w.broker.cluster.evacuation.farewell.spoilt = true
	}
	if x.caughtUp {
		w.broker.cluster.tables.hear(x.member.Shard, pong.Time)
	}
	w.answered(x, pong.Number)
}

func (w *Worker) answered(x *peerConn, number uint64) {
	sent, known := x.pings[number]
	if !known {
		return
	}
	delete(x.pings, number)
	x.known = max(x.known, sent.news)
	if sent.fence.unanswered--; sent.fence.unanswered == 0 {
		w.later(sent.fence.then)
	}
}

// fenceOutput keeps back all that a connection is sent from now on, until every
// other node knows what has been done so far. Then it calls then, if there is one.
func (c *Conn) fenceOutput(w *Worker, then func(*Worker)) {
	p := w.broker.cluster
	if p == nil {
		return
	}
	o := &c.out
	o.mu.Lock()
	if o.fences++; o.fences == 1 {
		o.unfenced = int32(o.size)
	}
	o.mu.Unlock()
	p.fenced[c] = struct{}{}
	w.fence(wire.Ping{}, func(w *Worker) {
		o.mu.Lock()
		if o.fences--; o.fences == 0 {
			delete(p.fenced, c)
		}
		o.mu.Unlock()
		if c.Writable(w); then != nil {
			then(w)
		}
	})
}

// everywhere returns a channel that is closed once all that has been done so far
// is stored, and known to every other node. It is nil if there is nothing to wait for.
func (w *Worker) everywhere() <-chan struct{} {
	stored, b := w.nextCommit(), w.broker
	if b.cluster == nil {
		return stored
	}
	done := make(chan struct{})
	w.fence(wire.Ping{}, func(*Worker) {
		b.running.Go(func() {
			if b.journal.await(b.cluster.ctx, stored) == nil {
				close(done)
			}
		})
	})
	return done
}
