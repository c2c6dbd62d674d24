package roaming

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/routes"
)

// A handler is a frame's content: what the receiver does with it, on its own end of the connection.
type handler func(p *process, x *conn)

type frame struct {
	handle handler
	at     time.Duration
	// queued is set if it has come by the outbound queue, and position if it is durable too.
	queued   bool
	position uint64
}

// A link is what a shard stores for another.
type link struct {
	queue          []frame
	last, received uint64
	heard          session.Version
	sparse         bool
}

// A stream carries frames one way and in order.
type stream struct {
	frames []frame
	// reader is nil until the receiver has connected.
	reader    *conn
	woken     bool
	slowUntil time.Duration
}

type conn struct {
	p, to   *process
	peer    *peer
	in, out *stream
	// held wait until the process knows the rosters.
	held []frame

	counted, listed bool
	pings           map[uint64]ping
	news, known     uint64
	routes          *routes.Source[*peer]
}

func (w *world) stream(from, to *process) *stream {
	s := w.streams[[2]*process{from, to}]
	if s == nil {
		s = new(stream)
		w.streams[[2]*process{from, to}] = s
	}
	return s
}

func (p *process) connect(l *peer) {
	x := &conn{p: p, to: l.runs, peer: l, in: p.w.stream(l.runs, p), out: p.w.stream(p, l.runs), pings: make(map[uint64]ping), news: 1, routes: routes.NewSource(l)}
	p.announceDue()
	l.conn, l.connected, x.in.reader = x, l.Incarnation, x
	x.in.wake()
	p.sendRoster(x)
	for _, f := range l.queue {
		x.write(f)
	}
	l.tell(func(_ *process, x *conn) { // caught up
		x.peer.tell(func(_ *process, x *conn) { x.counted = true })
	})
}

func (p *process) disconnect(x *conn) {
	l := x.peer
	l.conn, l.changedAt, x.in.reader = nil, p.w.now, nil
	for base, r := range p.shard.remotes {
		if r.home == l.Shard && !r.durable {
			delete(p.shard.remotes, base)
		}
	}
	if p.loseRoutes(x); p.stage != serving && x.known == 0 { // It has answered no ping, so it may have gone on without this shard.
		p.table.Retire(l.routes)
		p.stage, l.rosterKnown, l.routes, l.guessed = awaitingRosters, false, nil, false
		p.directory.Missed(l.Shard)
	}
	for _, number := range sortedKeys(x.pings) {
		p.answered(x, number)
	}
	p.meet(l.record)
	p.resumeParked()
}

func (x *conn) write(f frame) {
	f.at = max(x.p.w.now, x.p.hungUntil, x.out.slowUntil) + x.p.w.delay()
	x.out.frames = append(x.out.frames, f)
	x.out.wake()
}

func (x *conn) say(h handler) { x.write(frame{handle: h}) }

func (l *peer) tell(h handler) {
	if l.conn != nil {
		l.conn.write(frame{handle: h, queued: true})
	}
}

func (l *peer) tellDurably(h handler) {
	l.last++
	f := frame{handle: h, queued: true, position: l.last}
	if l.queue = append(l.queue, f); l.conn != nil {
		l.conn.news++
		l.conn.write(f)
	}
}

// loseTail drops some of what a process had yet to get out when it died.
func (s *stream) loseTail(w *world) { s.frames = s.frames[:w.random.IntN(len(s.frames)+1)] }

func (s *stream) wake() {
	x := s.reader
	if x == nil || s.woken || len(s.frames) == 0 && !x.over() {
		return
	}
	var wait time.Duration
	if len(s.frames) > 0 {
		wait = max(s.frames[0].at-x.p.w.now, 0)
	}
	s.woken = true
	x.p.after(wait, x.read)
}

func (x *conn) over() bool { return !x.peer.live() || x.peer.runs != x.to }

func (x *conn) read() {
	s := x.in
	for len(s.frames) > 0 && s.frames[0].at <= x.p.w.now {
		f := s.frames[0]
		if s.frames = s.frames[1:]; f.queued && x.p.stage == awaitingRosters {
			x.held = append(x.held, f)
		} else {
			x.take(f)
			x.p.settle()
		}
	}
	if s.woken = false; len(s.frames) == 0 && x.over() {
		x.p.disconnect(x)
	}
	s.wake()
}

func (x *conn) takeHeld() {
	for _, f := range x.held {
		x.take(f)
		x.p.settle()
	}
	x.held = nil
}

func (x *conn) take(f frame) {
	if f.position == 0 || f.position > x.peer.received {
		x.peer.received = max(x.peer.received, f.position)
		f.handle(x.p, x)
	}
	if f.position != 0 {
		x.say(func(_ *process, x *conn) {
			x.peer.queue = slices.DeleteFunc(x.peer.queue, func(sent frame) bool { return sent.position <= f.position })
		})
	}
}
