package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// A fault fails an operation, after letting some like it pass.
type fault struct {
	matches func(errorfs.Op) bool
	passes  atomic.Int64
	// lasting fails every later write too.
	lasting bool
}

func (f *fault) struck() bool { return f.passes.Load() < 0 }

func (f *fault) inject(op errorfs.Op) error {
	if f.lasting && f.struck() && op.Kind.ReadOrWrite() == errorfs.OpIsWrite || f.matches(op) && f.passes.Add(-1) == -1 {
		return syscall.EIO
	}
	return nil
}

func on(part string, kinds ...errorfs.OpKind) func(errorfs.Op) bool {
	return func(op errorfs.Op) bool { return strings.Contains(op.Path, part) && slices.Contains(kinds, op.Kind) }
}

func TestFaultComesOutAsAnError(t *testing.T) {
	syncs := []errorfs.OpKind{errorfs.OpFileSync, errorfs.OpFileSyncData}
	for _, place := range []struct {
		name    string
		matches func(errorfs.Op) bool
		// within is how many may pass: enough to get beyond opening.
		within int64
	}{
		{"log write", on(".log", errorfs.OpFileWrite), 100},
		{"log sync", on(".log", syncs...), 8},
		{"new log", on(".log", errorfs.OpCreate, errorfs.OpRename), 6},
		{"reused log", on(".log", errorfs.OpFileStat), 3},
		{"new table", on(".sst", errorfs.OpCreate), 40},
		{"table write", on(".sst", errorfs.OpFileWrite), 100},
		{"table sync", on(".sst", syncs...), 40},
		{"table read", on(".sst", errorfs.OpFileReadAt), 60},
		{"manifest write", on("MANIFEST", errorfs.OpFileWrite), 12},
		{"manifest sync", on("MANIFEST", syncs...), 12},
		{"marker", on("marker", errorfs.OpCreate), 8},
		{"sync marker", on(syncMarkerName, errorfs.OpFileWriteAt), 2},
		{"folder sync", func(op errorfs.Op) bool { return op.Path == testDir+"/db" && slices.Contains(syncs, op.Kind) }, 25},
	} {
		t.Run(place.name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64, async bool) {
				w, disk := newWorld(t, seed), smallDisk()
				f := &fault{matches: place.matches, lasting: seed%2 == 0}
				f.passes.Store(w.random.Int64N(place.within))
				s, err := Open(Options{Dir: testDir, Async: async, FS: errorfs.Wrap(disk, errorfs.InjectorFunc(f.inject))})
				if err == nil {
					w.resume(s, 0)
					// Once the fault has struck, some more commits give its goroutine time to tell.
					for more := 200; err == nil && more > 0; err = w.run(1) {
						if f.struck() {
							more--
						}
					}
					_ = s.Close()
				}
				if !errors.Is(err, syscall.EIO) {
					t.Fatalf("got %v", err)
				}
				if !async && seed%4 < 2 {
					disk = powerCut(disk)
				}
				w.resume(open(t, Options{FS: disk}), w.acknowledged)
				check(t, w.run(3))
				w.finish()
			})
		})
	}
}

func TestFaultAtEachStepOfOpening(t *testing.T) {
	for _, commits := range []int{0, 4} {
		t.Run(fmt.Sprint(commits, " commits before"), func(t *testing.T) {
			w, original := newWorld(t, 1), smallDisk()
			if commits > 0 {
				w.resume(open(t, Options{FS: original}), 0)
				check(t, w.run(commits))
				original = killed(original)
			}
			for passes := int64(0); ; passes++ {
				disk, f := killed(original), &fault{matches: func(errorfs.Op) bool { return true }, lasting: passes%2 == 0}
				f.passes.Store(passes)
				if s, err := Open(Options{Dir: testDir, FS: errorfs.Wrap(disk, errorfs.InjectorFunc(f.inject))}); err == nil {
					_ = s.Close()
				} else if errors.Is(err, ErrDamaged) || errors.Is(err, ErrInUse) {
					t.Errorf("after %d operations, the blame is wrong: %v", passes, err)
				}
				if !f.struck() {
					return
				}
				s := open(t, Options{FS: disk})
				w.resume(s, w.acknowledged)
				check(t, s.Close())
			}
		})
	}
}
