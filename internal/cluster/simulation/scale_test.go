package simulation

import (
	"cmp"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/testkit/seeds"
)

// idleCost returns the messages and the presences that Redis handles for each node in a second.
func (w *world) idleCost() (sent, listed float64) {
	const seconds = 4
	w.sent, w.listed = 0, 0
	w.pass(seconds * time.Second)
	return float64(w.sent) / float64(seconds*w.size), float64(w.listed) / float64(seconds*w.size)
}

// HEIRMQ_TEST_NODES sets the size.
func TestALargeCluster(t *testing.T) {
	size, err := strconv.Atoi(cmp.Or(os.Getenv("HEIRMQ_TEST_NODES"), "32"))
	check(t, err)
	first, end := seeds.Chosen(t, "1")
	for seed := first; seed < end; seed++ {
		w := newWorld(seed, traceOf(first, end+1))
		w.setup = setup{size: size, groups: w.groups, backups: 2, expect: 1, lease: defaultLease, slowest: 2 * time.Millisecond, commitBytes: 1 << 10}
		last := time.Now()
		step := func(what string) {
			t.Logf("seed %d: %s at %v, after %d entries; that took %v", seed, what, w.now.Round(time.Millisecond), w.entries, time.Since(last).Round(time.Millisecond))
			last = time.Now()
		}
		err := w.play(func() {
			w.deploy()
			w.heal()
			step("founded")
			sent, listed := w.idleCost()
			if t.Logf("seed %d: an idle node costs %.1f messages and %.1f presences a second", seed, sent, listed); sent > 20 || listed > 20 {
				w.fail("an idle node costs too much")
			}
			step("idle")
			w.timeTakeover(w.leader())
			step("the leader was taken over")
			w.heal()
			step("whole again")
			w.storm()
			w.calm()
			w.heal()
			step("healed after a storm")
		})
		if err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}
