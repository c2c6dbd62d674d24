package simulation

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// A fault strikes one node, or something that all of them share. Most end by themselves.
type fault struct {
	name   string
	strike func(*node)
}

var faults = []fault{
	{"kill", (*node).crash},
	{"kill at a save", (*node).crashAtSave},
	{"stop", (*node).stopForAWhile},
	{"kill many", func(n *node) { n.strikeMany((*node).crash) }},
	{"stop many", func(n *node) { n.strikeMany((*node).stopForAWhile) }},
	{"pause", (*node).pause},
	{"stutter", func(n *node) { n.stutter(2+n.random.IntN(4), n.between(0, n.lease), n.between(0, n.lease/3)) }},
	{"cut", (*node).cutOff},
	{"cut many", func(n *node) { n.strikeMany((*node).cutOff) }},
	{"hang", (*node).hangDisk},
	{"full disk", (*node).fillDisk},
	{"drain", (*node).drain},
	{"join", (*node).join},
	{"bad network", (*node).spoilNetwork},
	{"Redis restarts empty", func(n *node) { n.restartRedis(dataset{}) }},
	{"Redis restarts from a snapshot", func(n *node) { n.restartRedis(n.server.saved) }},
	{"Redis is flushed", func(n *node) { n.reset(n.server, dataset{}) }},
	{"Redis fails over", func(n *node) { n.reset(n.server, n.server.dataset) }},
	{"Redis is away", (*node).interruptRedis},
	{"Redis forks", (*node).forkRedis},
}

var diskLosses = []fault{
	{"wipe", (*node).wipe},
	{"put back", (*node).putFolderBack},
	{"put back", (*node).putFolderBack},
	{"take away", (*node).takeAway},
	{"remove", (*node).removeTooSoon},
}

// storm lets faults overlap. Each storm has only some kinds, so that rare sequences of those come up.
func (w *world) storm() {
	var kinds []fault
	for range 2 + w.random.IntN(6) {
		kinds = append(kinds, pick(w, faults...))
	}
	w.stormy = true
	length := 2 + w.random.IntN(24)
	// Few disks may be lost, so that is put off until a random point of the storm, if not for ever.
	losesFrom := w.random.IntN(length * 3 / 2)
	for i := range length {
		w.takeCopies()
		if w.chance(0.5) { // It strikes in the middle of a takeover, a join or the like.
			entries := w.entries + 1 + w.random.IntN(8)
			w.passUntil(2*w.lease, func() bool { return w.entries >= entries })
			w.pass(w.between(0, pick(w, 0, 5*w.slowest)))
		} else {
			w.pass(w.between(0, pick(w, w.lease/100, w.lease/3, w.lease, 2*w.lease)))
		}
		n, f := pick(w, w.present()...), pick(w, kinds...)
		if i >= losesFrom && n.mayLoseDisk() && w.chance(0.5) {
			f = pick(w, diskLosses...)
		}
		if leader := w.leader(); leader != nil && w.chance(0.25) {
			n = leader
		}
		w.note("FAULT %s: %s", f.name, n.name())
		f.strike(n)
	}
	w.pass(w.between(0, 2*w.lease))
	w.stormy = false
}

func (w *world) leader() *node {
	for _, n := range w.nodes {
		if p := n.process; p != nil && p.status.Leader != 0 && p.status.Leader == p.status.ID {
			return n
		}
	}
	return nil
}

// later ends a fault, at once or after several leases.
func (w *world) later(do func()) {
	w.after(w.between(0, pick(w, w.lease/10, w.lease, 2*w.lease, 4*w.lease)), do)
}

func (w *world) strikeMany(strike func(*node)) {
	share, spread := pick(w, 0.5, 1), pick(w, 0, w.lease/3, w.lease)
	for _, n := range w.present() {
		if w.chance(share) {
			w.after(w.between(0, spread), func() {
				if w.stormy {
					strike(n)
				}
			})
		}
	}
}

func (n *node) crash() {
	n.kill()
	n.later(n.start)
}

func (n *node) crashAtSave() {
	if n.process != nil {
		n.process.doomed = true
		n.later(n.start)
	}
}

func (n *node) stopForAWhile() {
	if p := n.process; p != nil {
		p.after(0, p.stop)
		n.later(n.start)
	}
}

func (n *node) pause() {
	if p := n.process; p != nil {
		p.paused = true
		n.later(p.resume)
	}
}

// stutter pauses a process so many times, and lets it run for a gap in between.
func (n *node) stutter(times int, length, gap time.Duration) {
	if p := n.process; p != nil && times > 0 && n.stormy {
		p.paused = true
		n.after(length, p.resume)
		n.after(length+gap, func() { n.stutter(times-1, length, gap) })
	}
}

func (n *node) cutOff() {
	n.note("%s is cut off", n.name())
	n.cut = true
	n.later(func() {
		n.note("%s is connected", n.name())
		n.cut = false
	})
}

func (n *node) hangDisk() {
	n.setHang(pick(n.world, storesHang, everythingHangs))
	n.after(n.between(0, 5*n.lease), func() {
		n.note("%s's disk works", n.name())
		n.setHang(nothingHangs)
	})
}

func (n *node) fillDisk() {
	n.full = true
	n.later(func() { n.full = false })
}

func (n *node) drain() {
	others := slices.ContainsFunc(n.present(), func(other *node) bool {
		return other != n && other.holdsData() && other.process != nil && !other.process.draining
	})
	if p := n.process; p != nil && n.holdsData() && p.leased() && others {
		p.draining = true
		p.reviewSoon()
	}
}

func (n *node) join() {
	if len(n.nodes) < n.size+2 {
		joiner := n.addNode(false)
		if joiner.server = n.server; n.chance(0.25) {
			joiner.settings = metadata.Settings{Name: joiner.name(), Lease: n.lease, Volatile: true}
		}
		joiner.start()
	}
}

func (n *node) spoilNetwork() {
	w := n.world
	w.network = network{loss: pick(w, 0, 0.05, 0.3), repeats: pick(w, 0, 0.3), delays: pick(w, 0, 0.05, 0.3)}
	w.after(w.between(w.lease, 6*w.lease), func() { w.network = network{} })
}

func (n *node) restartRedis(data dataset) {
	n.reset(n.server, data)
	n.interruptRedis()
}

func (n *node) interruptRedis() {
	s := n.server
	s.down = true
	n.later(func() {
		n.note("Redis is back")
		s.down = false
	})
}

// forkRedis promotes a replica while the old primary goes on.
func (n *node) forkRedis() {
	w := n.world
	if w.fork != nil {
		return
	}
	w.fork = w.newServer()
	w.reset(w.fork, pick(w, dataset{}, w.redis.saved, w.redis.dataset))
	for _, other := range w.nodes {
		if other == n || w.chance(0.3) {
			w.note("%s is on the fork", other.name())
			other.server = w.fork
		}
	}
	w.after(w.between(0, 5*w.lease), w.mergeRedis)
}

// mergeRedis leaves one of two primaries, and all that the other has taken is lost.
func (w *world) mergeRedis() {
	if w.fork == nil {
		return
	}
	w.note("Redis has one primary again")
	w.redis, w.fork = pick(w, w.redis, w.fork), nil
	for _, n := range w.nodes {
		n.server = w.redis
	}
}
