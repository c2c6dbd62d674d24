package simulation

import (
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/testkit/seeds"
)

func TestATakeoverServesWithinTheLeaseAndASecond(t *testing.T) {
	first, end := seeds.Chosen(t, "200")
	var longest time.Duration
	for seed := first; seed < end; seed++ {
		w := newWorld(seed, traceOf(first, end))
		w.setup = setup{size: w.size, groups: w.groups, backups: max(w.backups, 1), expect: 1, lease: defaultLease, slowest: 2 * time.Millisecond}
		err := w.play(func() {
			w.deploy()
			w.heal()
			w.pass(w.between(w.lease/3, w.lease))
			victim := pick(w, w.nodes...)
			if seed/4%2 == 0 {
				victim = w.leader()
			}
			longest = max(longest, w.timeTakeover(victim))
		})
		if err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
	t.Logf("the longest took %v", longest)
}

// timeTakeover kills a node, and waits until another serves its shard and can acknowledge.
func (w *world) timeTakeover(victim *node) time.Duration {
	shard, began := victim.disk.home, w.now
	for victim.kill(); w.now-began <= w.lease+time.Second; w.pass(time.Millisecond) {
		for _, s := range w.running {
			if s.shard == shard && s.serving() && !s.listed.Short() {
				return w.now - began
			}
		}
		for _, h := range w.history {
			if h.latest.Shard(shard).Phase == metadata.Removed { // It has already moved its sessions on.
				return w.now - began
			}
		}
	}
	w.fail("nobody serves the shard of %s, a lease and a second after its death", victim.name())
	return 0
}

// The control file has not changed meanwhile, so only the copy's mark in Redis shows that the folder has gone back.
func TestAFolderThatWasPutBackWaitsForItsBackup(t *testing.T) {
	const age = 2 * time.Second
	for seed := range uint64(20) {
		w := newWorld(seed, nil)
		w.setup = setup{size: 3, groups: 1, backups: 1, expect: 1, lease: defaultLease, slowest: 2 * time.Millisecond}
		err := w.play(func() {
			w.deploy()
			w.heal()
			w.pass(w.lease)
			owner := w.nodes[0]
			backup := w.withID(owner.process.view.Shard(owner.disk.home).Plan[0])
			owner.old = owner.disk.clone()
			for owner.disk.holds() == owner.old.holds() {
				w.pass(w.lease / 10)
			}
			w.pass(age)
			backup.kill()
			owner.putFolderBack()
			w.pass(10 * w.lease)
			w.heal()
		})
		if err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}
