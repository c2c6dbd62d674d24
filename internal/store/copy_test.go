package store

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A follower keeps a copy in step with a store.
type follower struct {
	t    *testing.T
	disk *vfs.MemFS
	copy *Copy
	next []byte
}

func follow(t *testing.T, s *Store) *follower {
	t.Helper()
	f := &follower{t: t, disk: smallDisk()}
	var err error
	f.copy, err = NewCopy(Options{Dir: testDir, FS: f.disk}, s.Shard(), s.Log().Head())
	check(t, err)
	t.Cleanup(func() { _ = f.copy.Close() })
	return f
}

func (f *follower) catchUp(commitLog *Log) {
	f.t.Helper()
	changes, _, found := commitLog.Since(f.copy.Log().Head())
	if !found {
		f.t.Fatal("the log does not go on from the copy")
	}
	check(f.t, f.copy.Apply(changes))
}

func (f *follower) fill(s *Store, size int) {
	f.t.Helper()
	f.catchUp(s.Log())
	stretch, err := s.ReadStretch(f.next, size)
	check(f.t, err)
	check(f.t, f.copy.Fill(stretch))
	f.next = stretch.Next
}

func expectSameKeys(t *testing.T, original, copied *Store) {
	t.Helper()
	dump := func(s *Store) map[string]string {
		check(t, s.compact()) // which is where a wrong SingleDelete shows
		all := make(map[string]string)
		check(t, s.scan(nil, nil, func(key, value []byte) (bool, error) {
			all[string(key)] = string(value)
			return true, nil
		}))
		return all
	}
	if want, got := dump(original), dump(copied); !maps.Equal(want, got) {
		t.Fatalf("the copy has %d keys, and differs from the store with %d", len(got), len(want))
	}
}

func TestCopyMadeAmidCommitsGoesOnAsTheStore(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64, _ bool) {
		w := newWorld(t, seed)
		w.resume(open(t, Options{FS: smallDisk(), KeepLog: true}), 0)
		check(t, w.run(20))
		for _, reopened := range []bool{false, true} {
			original := w.store
			f := follow(t, original)
			for size := 1; !f.copy.Whole(); size += size/2 + 1 {
				check(t, w.run(w.random.IntN(2)))
				f.fill(original, size)
			}
			check(t, w.run(10))
			f.catchUp(original.Log())
			if reopened {
				cut := powerCut(f.disk)
				check(t, f.copy.Close())
				var err error
				f.copy, err = OpenCopy(Options{Dir: testDir, FS: cut})
				check(t, err)
				f.catchUp(original.Log())
			}
			expectSameKeys(t, original, f.copy.store)
			promoted, err := f.copy.Promote()
			check(t, err)
			w.resume(promoted, w.acknowledged)
		}
		beginIncarnation(t, w.store)
		w.finish()
	})
}

func TestPromotedCopyBringsALaggingOneUpToDate(t *testing.T) {
	s := open(t, Options{FS: smallDisk(), KeepLog: true})
	ahead, behind := follow(t, s), follow(t, s)
	ahead.fill(s, 1<<20)
	behind.fill(s, 1<<20)
	commit(t, s, func(b *Batch) { b.PutRow(TableTags, "sent to one", []byte("x")) })
	ahead.catchUp(s.Log())
	commit(t, s, func(b *Batch) { b.PutRow(TableTags, "sent to none", []byte("x")) })

	promoted, err := ahead.copy.Promote()
	check(t, err)
	behind.catchUp(promoted.Log())
	expectSameKeys(t, promoted, behind.copy.store)

	// The old store has gone as far, by another way.
	if old := s.Log().Head(); old.Position != promoted.Log().Head().Position {
		t.Fatalf("the heads are %v and %v", old, promoted.Log().Head())
	} else if _, _, found := promoted.Log().Since(old); found {
		t.Error("the log goes on from a commit that it never had")
	}
	stale, _, _ := s.Log().Since(Head{Run: s.run, Position: s.lastCommit.position - 1})
	if err := behind.copy.Apply(stale); !errors.Is(err, errOutOfStep) {
		t.Errorf("a commit of the old store: %v", err)
	}
}

func TestReplicaFolderKeepsWholeCopiesThroughADemotion(t *testing.T) {
	disk := smallDisk()
	s, other := open(t, Options{FS: disk}), open(t, Options{FS: smallDisk()})
	whole := Label{Shard: other.Shard(), Name: "WHOLE"}
	for label, size := range map[Label]int{whole: 1 << 20, {Shard: other.Shard(), Name: "BEGUN"}: 1} {
		c, err := NewCopy(s.ReplicaFolder().Options(label), label.Shard, other.Log().Head())
		check(t, err)
		(&follower{t: t, copy: c}).fill(other, size)
		check(t, c.Close())
	}
	check(t, s.Demote("own"))

	disk = powerCut(disk)
	reborn := open(t, Options{FS: disk})
	labels, err := reborn.ReplicaFolder().List()
	check(t, err)
	left, err := disk.List(disk.PathJoin(testDir, replicasName))
	check(t, err)
	demoted := Label{Shard: s.Shard(), Name: "own"}
	if reborn.Shard() == s.Shard() || !slices.Contains(labels, whole) || !slices.Contains(labels, demoted) || len(left) != 2 {
		t.Errorf("shard %d after %d, with the copies %v in %q", reborn.Shard(), s.Shard(), labels, left)
	}
}
