package store

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

var seeds = flag.Uint64("seeds", 6, "how many seeds each random test runs")

func eachSeed(t *testing.T, test func(t *testing.T, seed uint64, async bool)) {
	for seed := range *seeds {
		async := seed%3 == 2
		t.Run(fmt.Sprintf("seed=%d,async=%t", seed, async), func(t *testing.T) { test(t, seed, async) })
	}
}

func TestStoreAgreesWithModelAcrossRestarts(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64, async bool) {
		w, disk := newWorld(t, seed), smallDisk()
		w.resume(open(t, Options{FS: disk, Async: async}), 0)
		for range 6 {
			check(t, w.run(w.random.IntN(40)))
			switch old := w.store; w.random.IntN(3) {
			case 0:
				check(t, old.Close())
				disk = powerCut(disk)
			case 1:
				disk = killed(disk)
				check(t, old.Close())
			default:
				if !async {
					disk = powerCut(disk)
				}
				check(t, old.Close())
			}
			w.resume(open(t, Options{FS: disk, Async: async}), w.acknowledged)
		}
		w.finish()
	})
}

// The cut comes before a random operation of any goroutine, opening included,
// and leaves a random part of what was not synced.
func TestPowerCutAtAnyMoment(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64, async bool) {
		w, disk := newWorld(t, seed), smallDisk()
		for range 5 {
			var countdown atomic.Int64
			var cut atomic.Pointer[vfs.MemFS]
			countdown.Store(1 + w.random.Int64N([]int64{100, 800}[w.random.IntN(2)]))
			loss := vfs.CrashCloneCfg{UnsyncedDataPercent: 45 * w.random.IntN(3), RNG: rand.New(rand.NewPCG(seed, 1))}
			live := disk
			s := open(t, Options{Async: async, FS: errorfs.Wrap(live, errorfs.InjectorFunc(func(errorfs.Op) error {
				if countdown.Add(-1) == 0 {
					cut.Store(small(live.CrashClone(loss)))
				}
				return nil
			}))})
			w.resume(s, w.acknowledged)
			promised := w.acknowledged
			for countdown.Load() > 0 {
				if !async {
					promised = w.acknowledged
				}
				check(t, w.run(1))
			}
			check(t, s.Close())
			disk, w.acknowledged = cut.Load(), promised
		}
		w.resume(open(t, Options{FS: disk}), w.acknowledged)
		w.finish()
	})
}
