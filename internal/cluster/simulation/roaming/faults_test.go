package roaming

import (
	"slices"
	"time"
)

func (w *world) running() (all []*process) {
	for _, s := range w.shards {
		if s.process != nil && !s.process.dead {
			all = append(all, s.process)
		}
	}
	return all
}

// staying counts the shards that are not on their way out.
func (w *world) staying() (count int) {
	for _, s := range w.shards {
		if s.phase != removed && !s.draining {
			count++
		}
	}
	return count
}

// strike begins one fault, which is over within some seconds.
func (w *world) strike() {
	if running := w.running(); w.oneIn(4) {
		w.lurking++
	} else if len(running) > 0 && !w.oneIn(3) {
		w.strikeProcess(pick(w, running...))
	} else {
		w.redis.strike()
	}
}

// step is where a lurking fault may strike, before the others have heard of what a process has done.
func (p *process) step(verb string, l *state) {
	w := p.w
	if w.note("%v %s %s %v", p, verb, l.ClientID, l.SessionID); w.lurking > 0 && w.oneIn(4) {
		w.lurking--
		w.after(w.upTo(w.latency), func() {
			if w.oneIn(2) {
				w.crash(p, w.upTo(time.Second))
			} else {
				w.strike()
			}
		})
	}
}

func (w *world) strikeProcess(p *process) {
	length := w.upTo(pick(w, 600*ms, 2500*ms))
	switch w.random.IntN(12) {
	case 0, 1:
		w.pause(p, length)
	case 2:
		w.stutter(p, length/2, 3)
	case 3:
		w.note("%v has a hung disk for %v", p, length)
		p.hungUntil = max(p.hungUntil, w.now+length)
	case 4:
		w.note("%v cannot use the directory for %v", p, length)
		p.cutUntil = w.now + length
	case 5, 6:
		w.slow(p, length)
	case 7: // Both at once, so that it is excused while it goes on serving.
		w.slow(p, length)
		p.cutUntil = w.now + w.upTo(length+1)
	case 8, 9:
		if w.oneIn(2) {
			w.pause(p, controlLease)
			w.after(controlLease-ms, func() { w.crash(p, 0) })
		} else {
			w.crash(p, w.upTo(controlLease))
		}
	case 10:
		if w.staying() < 7 {
			w.start(w.addShard(!w.oneIn(4)), false)
		}
	default:
		if w.staying() > 2 {
			w.note("%v drains", p)
			p.shard.draining = true
		}
	}
}

func (w *world) pause(p *process, length time.Duration) {
	w.note("%v pauses for %v", p, length)
	p.pausedUntil = max(p.pausedUntil, w.now+length)
}

func (w *world) stutter(p *process, length time.Duration, times int) {
	if times > 0 {
		w.pause(p, length)
		w.after(length+w.upTo(200*ms), func() { w.stutter(p, length, times-1) })
	}
}

// slow holds up some of the streams to and from a process.
func (w *world) slow(p *process, length time.Duration) {
	w.note("%v has slow streams for %v", p, length)
	for _, l := range p.peers {
		if l.conn != nil && !w.oneIn(3) {
			pick(w, l.conn.in, l.conn.in, l.conn.out).slowUntil = w.now + length
		}
	}
}

// crash kills a process. Once that has been noticed, its shard starts again or is promoted.
func (w *world) crash(p *process, noticedIn time.Duration) {
	if p.dead {
		return
	}
	w.kill(p)
	w.after(noticedIn, func() {
		w.endIncarnation(p, w.oneIn(2))
		w.after(w.upTo(pick(w, 200*ms, 3*time.Second)), func() { w.start(p.shard, w.staying() > 2 && w.oneIn(2)) })
	})
}

func (r *redis) strike() {
	w := r.w
	side := pick(w, r.sides...)
	at, length := w.random.IntN(len(side)), w.upTo(3*time.Second)
	switch w.random.IntN(10) {
	case 0:
		r.flush(side)
	case 1:
		w.note("Redis evicts partition %d", at)
		side[at] = key{server: side[at].server}
	case 2:
		w.note("Redis moves partition %d", at)
		side[at].server = r.name()
	case 3:
		w.note("Redis goes back to a snapshot")
		copy(side, r.elsewhere(r.snapshot))
	case 4:
		w.note("Redis is away for %v", length/2)
		r.awayUntil = w.now + length/2
	case 5, 6:
		w.note("Redis loses and delays for %v", length)
		r.lossyUntil = w.now + length
	default:
		r.fork(length + w.upTo(2*time.Second))
	}
	if w.oneIn(2) {
		r.snapshot = r.elsewhere(r.sides[0])
	}
}

func (r *redis) flush(side []key) {
	r.w.note("Redis is flushed")
	for i := range side {
		side[i] = key{server: side[i].server}
	}
}

// fork promotes a replica while the old primary goes on. Processes change sides until one side is given up.
func (r *redis) fork(length time.Duration) {
	w := r.w
	if len(r.sides) > 1 {
		return
	}
	w.note("Redis forks for %v", length)
	r.sides = append(r.sides, r.elsewhere(pick(w, r.sides[0], r.snapshot)))
	for _, p := range w.running() {
		p.side = 0
	}
	for range w.random.IntN(16) {
		w.after(w.upTo(length+1), func() {
			all := w.oneIn(4)
			for side, running := w.random.IntN(2), w.running(); len(running) > 0; running = running[1:] {
				if p := running[0]; p.side != side && (all || w.oneIn(3)) {
					w.note("%v goes to side %d", p, side)
					p.side = side
				}
			}
		})
	}
	w.after(length, func() {
		lost := w.random.IntN(2)
		w.note("Redis gives up side %d", lost)
		r.sides = slices.Delete(r.sides, lost, lost+1)
	})
}
