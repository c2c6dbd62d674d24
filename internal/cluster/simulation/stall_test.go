package simulation

import (
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/testkit/seeds"
)

// longestWait bounds a commit on a healthy node of four, whatever ails another.
const longestWait = 700 * time.Millisecond

var ailments = []fault{
	{"kill", (*node).kill},
	{"freeze", func(n *node) { n.process.paused = true }},
	{"hang", func(n *node) { n.setHang(everythingHangs) }},
	{"stutter", func(n *node) { n.stutter(4, 1800*time.Millisecond, n.between(100*time.Millisecond, time.Second)) }},
}

// deployFour starts a cluster with the default settings, and lets it settle.
func (w *world) deployFour(lease, slowest time.Duration) {
	w.setup = setup{size: 4, groups: 1, backups: 2, expect: 1, lease: lease, slowest: slowest, commitBytes: 1 << 10}
	w.deploy()
	w.heal()
	w.pass(w.between(time.Second, 2*time.Second))
}

// timeCommits has all nodes but one commit again and again for a time, and returns the longest wait.
func (w *world) timeCommits(length time.Duration, but *node) (longest time.Duration) {
	end, began := w.now+length, map[*incarnation]time.Duration{}
	var commit func(s *incarnation)
	commit = func(s *incarnation) {
		if w.now >= end {
			return
		}
		began[s] = w.now
		s.commit(s.store.records, func() {
			longest = max(longest, w.now-began[s])
			delete(began, s)
			w.after(w.between(0, 100*time.Millisecond), func() { commit(s) })
		})
	}
	for _, n := range w.nodes {
		if n != but {
			commit(n.process.shards[0])
		}
	}
	w.pass(length)
	for _, at := range began {
		longest = max(longest, w.now-at)
	}
	return longest
}

func TestASickNodeHoldsUpNoCommitForLong(t *testing.T) {
	first, end := seeds.Chosen(t, "48")
	longest := map[string]time.Duration{}
	for seed := first; seed < end; seed++ {
		w, ailment := newWorld(seed, traceOf(first, end)), ailments[seed%4]
		err := w.play(func() {
			w.deployFour([]time.Duration{defaultLease, defaultLease, 10 * time.Second}[seed/8%3], 2*time.Millisecond)
			victim := pick(w, w.nodes...)
			if seed/4%2 == 0 {
				victim = w.leader()
			}
			w.note("FAULT %s: %s", ailment.name, victim.name())
			snapshots := w.snapshots
			w.stormy = true
			ailment.strike(victim)
			wait := w.timeCommits(10*time.Second, victim)
			if longest[ailment.name] = max(longest[ailment.name], wait); wait > longestWait {
				w.fail("a commit has waited for %v", wait)
			}
			w.stormy = false
			w.calm()
			if w.heal(); ailment.name == "stutter" && w.snapshots > snapshots {
				w.fail("a copy that was only behind has been made anew")
			}
		})
		if err != nil {
			t.Errorf("seed %d, %s: %v", seed, ailment.name, err)
		}
	}
	t.Logf("the longest waits: %v", longest)
}

// Each of these delays all nodes alike, or only the one that would lay the blame.
func TestNoHealthyNodeIsBlamed(t *testing.T) {
	for name, trouble := range map[string]func(*world){
		"every step is slow": func(w *world) { w.slowest = 80 * time.Millisecond },
		"Redis is away for a moment": func(w *world) {
			w.after(time.Second, func() {
				w.redis.down = true
				for _, n := range w.nodes {
					n.process.reviewSoon()
				}
			})
			w.after(1100*time.Millisecond, func() { w.redis.down = false })
		},
		"all nodes are paused": func(w *world) {
			for _, n := range w.nodes {
				w.after(time.Second, func() { n.stutter(3, 600*time.Millisecond, time.Second) })
			}
		},
	} {
		for seed := range uint64(4) {
			w := newWorld(seed, nil)
			err := w.play(func() {
				w.deployFour(defaultLease, 2*time.Millisecond)
				term := w.leader().disk.saved.Log.Term
				w.stormy = true
				trouble(w)
				w.timeCommits(8*time.Second, nil)
				if elections := w.leader().disk.saved.Log.Term - term; w.stalls > 0 || elections > 0 {
					w.fail("there were %d stalls and %d elections", w.stalls, elections)
				}
			})
			if err != nil {
				t.Errorf("%s, seed %d: %v", name, seed, err)
			}
		}
	}
}
