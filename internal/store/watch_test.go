package store

import (
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

func TestWatchShowsAWriteThatHangs(t *testing.T) {
	var hang sync.RWMutex
	disk := errorfs.Wrap(smallDisk(), errorfs.InjectorFunc(func(errorfs.Op) error {
		hang.RLock()
		defer hang.RUnlock()
		return nil
	}))
	watch, other := new(Watch), open(t, Options{FS: smallDisk(), KeepLog: true})
	s := open(t, Options{FS: disk, Watch: watch})
	copied, err := NewCopy(s.ReplicaFolder().Options(Label{Shard: other.Shard(), Name: "A"}), other.Shard(), other.Log().Head())
	check(t, err)
	t.Cleanup(func() { _ = copied.Close() })
	(&follower{t: t, copy: copied}).fill(other, 1<<20)
	commit(t, other, func(b *Batch) { b.PutRow(TableTags, "a", []byte("x")) })
	changes, _, _ := other.Log().Since(copied.Log().Head())

	for name, write := range map[string]func() error{
		"the store's": func() error {
			b := s.NewBatch()
			b.PutRow(TableTags, "a", []byte("x"))
			return s.Commit(b)
		},
		"a copy's": func() error { return copied.Apply(changes) },
	} {
		hang.Lock()
		done := make(chan error)
		go func() { done <- write() }()
		const overdue = 20 * time.Millisecond
		for deadline := time.Now().Add(30 * time.Second); watch.Longest() < overdue && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
		hung := watch.Longest()
		hang.Unlock()
		if check(t, <-done); hung < overdue || watch.Longest() != 0 {
			t.Errorf("%s write showed as %v while it hung, and as %v afterwards", name, hung, watch.Longest())
		}
	}
}
