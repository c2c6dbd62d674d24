package store

import (
	"testing"

	"github.com/heirmq/heirmq/internal/broker/session"
)

func TestCloseWhileACompactionWaitsForItsTurn(t *testing.T) {
	disk := smallDisk()
	s := open(t, Options{FS: disk})
	granted, turn := s.compactions.TrySchedule()
	if !granted {
		t.Fatal("a new store is compacting already")
	}
	enqueue(t, s, &session.Session{Key: 1}, 1, 11, 10, 100)
	s.users.Go(func() {
		defer turn.Done()
		if s.compact() == nil {
			t.Error("the compaction did not wait")
		}
	})
	tidyUntil(t, s, "the compaction is picked", func() bool {
		waiting, _ := s.db.GetWaitingCompaction()
		return waiting
	})
	check(t, s.Close())
	wantBacklog(t, open(t, Options{FS: disk}), 10, 100)
}
