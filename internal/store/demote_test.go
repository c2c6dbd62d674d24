package store

import (
	"errors"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/heirmq/heirmq/internal/broker/session"
)

const demotedMessages = 20

// toDemote returns a store with a backlog and a control file.
func toDemote(t *testing.T, disk vfs.FS) *Store {
	t.Helper()
	s := open(t, Options{FS: disk, KeepLog: true})
	enqueue(t, s, &session.Session{Key: 1}, 1, demotedMessages+1, 5, 100)
	check(t, s.ControlFile("test").Write([]byte("votes")))
	return s
}

// wantShardWhole wants a shard's backlog in exactly one place, and reports whether that is the replica folder.
func wantShardWhole(t *testing.T, disk vfs.FS, shard uint32) (demoted bool) {
	t.Helper()
	s, err := Open(Options{Dir: testDir, FS: disk})
	check(t, err)
	defer func() { check(t, s.Close()) }()
	wantControlFile(t, s.ControlFile("test"), "votes")
	labels, err := s.ReplicaFolder().List()
	check(t, err)
	if s.Shard() == shard {
		wantEqual(t, len(labels), 0)
		wantBacklog(t, s, demotedMessages, 100)
		return false
	}
	wantNothingStored(t, s)
	wantEqual(t, labels, []Label{{Shard: shard, Name: "own"}})
	copied, err := OpenCopy(s.ReplicaFolder().Options(labels[0]))
	check(t, err)
	promoted, err := copied.Promote()
	check(t, err)
	wantBacklog(t, promoted, demotedMessages, 100)
	check(t, promoted.Close())
	return true
}

func TestCrashAtEachStepOfADemotion(t *testing.T) {
	disk := recordCrashes(smallDisk())
	s := toDemote(t, disk)
	for _, remains := range disk.during(func() { check(t, s.Demote("own")) }) {
		wantShardWhole(t, remains, s.Shard())
	}
	for step, remains := range disk.during(func() { open(t, Options{FS: disk}) }) {
		if !wantShardWhole(t, remains, s.Shard()) {
			t.Fatalf("crash %d has undone the demotion", step)
		}
	}
}

func TestFaultAtEachStepOfFinishingADemotion(t *testing.T) {
	original := smallDisk()
	s := toDemote(t, original)
	check(t, s.Demote("own"))
	for passes := int64(0); ; passes++ {
		disk, f := killed(original), &fault{matches: func(errorfs.Op) bool { return true }, lasting: passes%2 == 0}
		f.passes.Store(passes)
		if next, err := Open(Options{Dir: testDir, FS: errorfs.Wrap(disk, errorfs.InjectorFunc(f.inject))}); err == nil {
			_ = next.Close()
		} else if errors.Is(err, ErrDamaged) {
			t.Errorf("after %d operations, the blame is wrong: %v", passes, err)
		}
		if !wantShardWhole(t, disk, s.Shard()) {
			t.Fatalf("a fault after %d operations has undone the demotion", passes)
		}
		if !f.struck() {
			return
		}
	}
}

func TestDemotionThatFailsClosesTheStoreAndKeepsItsShard(t *testing.T) {
	disk, f := smallDisk(), &fault{matches: on(demotedName, errorfs.OpFileSync)}
	s := toDemote(t, errorfs.Wrap(disk, errorfs.InjectorFunc(f.inject)))
	if err := s.Demote("own"); !errors.Is(err, syscall.EIO) || wantShardWhole(t, disk, s.Shard()) {
		t.Errorf("got %v", err)
	}
}
