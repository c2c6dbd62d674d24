package store

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heirmq/heirmq/internal/broker/session"
)

func TestDrainingABacklogLeavesLittleInTheCache(t *testing.T) {
	t.Parallel()
	const count, payloadBytes, mostBytes = 8000, 2000, 6 << 20
	s, absent := open(t, Options{FS: vfs.NewMem()}), &session.Session{Key: 1}
	enqueue(t, s, absent, 1, count+1, 100, payloadBytes)
	check(t, s.db.Flush())
	entries, err := drain(s, absent)
	check(t, err)
	wantNumbered(t, entries, count, payloadBytes)
	// Pebble evicts before it adds a block, so it may be a few blocks over.
	if size := s.db.Metrics().BlockCache.Size; size == 0 || size > mostBytes+256<<10 {
		t.Errorf("the cache holds %d bytes; want some, up to about %d", size, mostBytes)
	}
}
