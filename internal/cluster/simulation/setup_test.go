package simulation

import (
	"strconv"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

const defaultLease = 3 * time.Second

// A setup is how a cluster is deployed.
type setup struct {
	size, voteOnly, groups     int
	backups, minCopies, expect int
	lease                      time.Duration
	// slowest is the longest that a healthy Redis or disk takes for one step.
	slowest time.Duration
	// commitBytes is the size of a commit in memory. If it is large, a backup that stalls soon needs a snapshot.
	commitBytes int
	// anonymous is set if Redis will not tell its identity.
	anonymous bool
	// uneven is set if some nodes have twice the lease, and volatile if none has a folder.
	uneven, volatile bool
	// apart is set if the nodes begin on two Redis servers, and so found two clusters.
	apart bool
	// reckless is set if more disks may be lost than the promise allows. The cluster must still heal.
	reckless bool
}

func (w *world) drawSetup(seed uint64) setup {
	s := setup{
		size: []int{2, 3, 5, 7}[seed%4], groups: pick(w, 1, 1, 2, 3), backups: pick(w, 0, 1, 1, 1, 2, 2, 2, 2), expect: 1,
		lease: pick(w, defaultLease, defaultLease, time.Second), anonymous: w.chance(0.1), apart: w.chance(0.1), reckless: w.chance(0.15),
	}
	s.slowest = pick(w, 2*time.Millisecond, s.lease/300, s.lease/100)
	s.commitBytes = pick(w, 1<<10, 1<<10, 30<<20)
	if s.uneven, s.volatile = w.chance(0.1), w.chance(0.04); s.volatile {
		s.backups = 0
	}
	if s.size > 2 && !s.volatile && w.chance(0.2) {
		s.voteOnly = 1
	}
	if s.backups > 0 && w.chance(0.3) {
		s.minCopies = 1 + w.random.IntN(min(s.backups+1, s.size-s.voteOnly))
	}
	if !s.apart && w.chance(0.3) {
		s.expect = s.size
	}
	return s
}

// addNode adds one with an empty folder, and does not start it.
func (w *world) addNode(voteOnly bool) *node {
	number := len(w.nodes)
	n := &node{
		world: w, server: w.redis, disk: newDisk(), offset: w.between(-time.Hour, time.Hour), rate: 0.98 + 0.04*w.random.Float64(),
		settings: metadata.Settings{
			Name: nameOf(number), Group: string(rune('x' + number%w.groups)), Lease: w.lease, VoteOnly: voteOnly,
		},
	}
	if w.uneven && w.chance(0.5) {
		n.settings.Lease *= 2
	}
	if n.settings.Volatile = w.volatile; !voteOnly && !w.volatile {
		n.settings.Backups, n.settings.MinCopies, n.settings.Capacity = w.backups, w.minCopies, 1<<30
	}
	w.nodes = append(w.nodes, n)
	return n
}

func nameOf(number int) string {
	if number < 26 {
		return string(rune('a' + number))
	}
	return "n" + strconv.Itoa(number)
}

// deploy starts Redis, the clients and, at about the same time, the nodes.
func (w *world) deploy() {
	w.note("setup %+v", w.setup)
	if w.redis = w.newServer(); w.apart {
		w.fork = w.newServer()
	}
	spread := pick(w, 0, w.lease/10, w.lease)
	for i := range w.size {
		n := w.addNode(i >= w.size-w.voteOnly)
		if w.apart && (i == 1 || i > 1 && w.chance(0.5)) {
			n.server = w.fork
		}
		w.after(w.between(0, spread), n.start)
	}
	w.publish()
}
