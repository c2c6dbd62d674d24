package roaming

import (
	"fmt"
	"slices"
	"time"
)

func (w *world) found(shards int, sparse func() bool) {
	for range shards {
		w.start(w.addShard(sparse()), false)
	}
	w.await("heal", 10*time.Second, w.unready)
}

func always() bool { return true }

// storms is a cluster's life under faults of every kind.
func storms(w *world) {
	mixed := w.oneIn(3)
	w.found(2+w.random.IntN(6), func() bool { return !mixed || w.oneIn(2) })
	for range 1 + w.random.IntN(2) {
		w.clients.begin(pick(w, 10*ms, 40*ms))
		w.run(time.Second)
		for range 1 + w.random.IntN(10) {
			w.strike()
			w.run(w.upTo(pick(w, 100*ms, 1500*ms)))
		}
		w.run(3 * time.Second)
		w.heal()
	}
}

// longFork has shards stay on both sides of a fork while sessions move.
func longFork(w *world) {
	w.found(2+w.random.IntN(3), always)
	w.clients.begin(20 * ms)
	w.run(time.Second)
	w.redis.fork(4 * time.Second)
	w.run(4 * time.Second)
	w.heal()
}

// brokenJoin has a shard die before one that is joining has heard the last of it.
func brokenJoin(w *world) {
	w.found(2+w.random.IntN(3), func() bool { return w.oneIn(2) })
	w.clients.begin(10 * ms)
	w.run(500 * ms)
	dying, joiner := pick(w, w.running()...), w.addShard(true)
	w.start(joiner, false)
	w.run(w.upTo(200 * ms))
	w.stream(dying, joiner.process).slowUntil = w.now + time.Second
	w.stream(joiner.process, dying).slowUntil = w.now + time.Second
	w.run(500 * ms)
	w.crash(dying, w.upTo(time.Second))
	w.run(3 * time.Second)
	w.heal()
}

// oneSilent has one shard freeze, stutter, hang or die, and times the clients of the others.
func oneSilent(w *world) {
	w.found(3+w.random.IntN(5), always)
	w.clients.begin(20 * ms)
	w.run(time.Second)
	silent := pick(w, w.running()...)
	// Its own clients wait for it, and so do those whose sessions are on their way to or from it.
	own := make(map[string]bool)
	var watch func()
	watch = func() {
		for _, id := range w.clients.ids {
			own[id] = own[id] || silent.holds(id) || w.redis.lists(id, silent.member.Shard)
		}
		if w.clients.timed != nil {
			w.after(10*ms, watch)
		}
	}
	w.clients.timed = func(p *process, id string) bool { return p.shard != silent.shard && !own[id] }
	w.clients.avoided = silent.shard
	w.ledger.noticeFor = func(p *process) bool { return p == silent }
	watch()
	switch w.random.IntN(4) {
	case 0:
		w.pause(silent, 2900*ms)
	case 1:
		w.stutter(silent, 1800*ms, 2)
	case 2:
		silent.hungUntil = w.now + 2900*ms
	default:
		w.crash(silent, controlLease)
	}
	w.run(5 * time.Second)
	w.clients.timed = nil
	w.heal()
}

// slowStreams has shards suspect each other while all of them keep renewing.
func slowStreams(w *world) {
	w.found(2+w.random.IntN(6), always)
	w.clients.begin(20 * ms)
	w.ledger.noticeFor = func(*process) bool { return false }
	for range 3 {
		w.run(w.upTo(time.Second))
		w.slow(pick(w, w.running()...), w.upTo(2*time.Second))
	}
	w.run(2 * time.Second)
	w.heal()
}

// heal lets the clients rest, and expects the cluster to settle with every message delivered.
func (w *world) heal() {
	w.clients.pace, w.lurking = 0, 0
	w.run(100 * ms)
	w.await("heal", 40*time.Second, func() string {
		if r := &w.redis; len(r.sides) > 1 || w.now < max(r.awayUntil, r.lossyUntil) {
			return "Redis is not well"
		}
		if lacking := w.unready(); lacking != "" {
			return lacking
		}
		return w.unsettled()
	})
	w.checkDeliveries()
	w.await("stale", 10*time.Second, w.staleEntry)
}

func (w *world) unready() string {
	for _, s := range w.shards {
		switch p := s.process; {
		case s.phase == removed:
		case !p.serves() || s.draining || !p.allServe():
			return fmt.Sprintf("shard %d does not serve with all its peers", s.Shard)
		case !p.directory.Usable() || !p.knowsRoutes():
			return fmt.Sprintf("%v cannot use the directory or its routes", p)
		}
	}
	return ""
}

func (w *world) unsettled() string {
	for _, p := range w.running() {
		s := p.shard
		if len(p.claims)+len(s.stubs)+len(s.gates)+len(p.ended)+len(p.flushing) > 0 || p.current != nil || p.table.Purge(0) {
			return fmt.Sprintf("%v has work left", p)
		}
		if slices.ContainsFunc(p.peers, func(l *peer) bool { return len(l.queue) > 0 }) {
			return fmt.Sprintf("%v has frames left", p)
		}
		for _, id := range sortedKeys(s.locals) {
			if p.mayBePlain(s.locals[id]) {
				return fmt.Sprintf("%v has not made %s plain", p, id)
			}
		}
		for _, base := range sortedIDs(s.remotes) {
			r := s.remotes[base]
			if l := w.shards[r.home-1].locals[r.ClientID]; l == nil || l.Plain() || l.SessionID != r.SessionID {
				return fmt.Sprintf("%v still knows %s %v", p, r.ClientID, r.SessionID)
			}
		}
	}
	return ""
}

// staleEntry finds one for a shard that has nothing of the id, or for an incarnation that is over.
func (w *world) staleEntry() string {
	strayed := 0
	for i := range w.redis.sides[0] {
		k := &w.redis.sides[0][i]
		for _, id := range sortedKeys(k.Lists) {
			for _, m := range k.Lists[id] {
				switch s := w.shards[m.Shard-1]; {
				case s.phase != removed && s.Member == m && s.locals[id] != nil:
				case w.redis.strayed(k, entry{id, m}):
					strayed++
				default:
					return fmt.Sprintf("partition %d lists %v for %s", i, m, id)
				}
			}
		}
	}
	w.ledger.strayed += strayed
	return ""
}
