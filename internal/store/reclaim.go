package store

import (
	"bytes"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// reclaim decides when deleted data is cleared off the disk. Pebble does that
// by itself only under the pressure of new writes.
type reclaim struct {
	busy atomic.Bool
	// clearedBytes is the part of the commit record's freedBytes that has been dealt with.
	clearedBytes atomic.Uint64
	// recentBytes have been committed since judgedAt.
	judgedAt    time.Time
	recentBytes uint64
	// dueSince is when reclaiming became worthwhile; zero if it is not.
	dueSince time.Time
}

const (
	// A store is quiet if it commits less than quietBytes in a quietInterval.
	quietInterval = 500 * time.Millisecond
	quietBytes    = 128 << 10
	// reclaimPatience is how long reclaiming waits for the store to be quiet.
	reclaimPatience = 30 * time.Second
	// keptLogs is how many old logs Pebble may hold for reuse, and the present one.
	keptLogs = 5
)

func (s *Store) maybeReclaim(now time.Time) {
	r := &s.reclaim
	if now.Sub(r.judgedAt) < quietInterval || r.busy.Load() {
		return
	}
	s.lastCommit.freedBytes -= r.clearedBytes.Swap(0)
	quiet := r.recentBytes < quietBytes
	r.judgedAt, r.recentBytes = now, 0

	// A compaction rewrites the whole store, so it waits until an eighth of that can be freed.
	worthwhile := s.sizes.memtableBytes / 8
	if !s.Full() {
		worthwhile = max(worthwhile, s.gauges.tableBytes.Load()/8)
	}
	if s.lastCommit.freedBytes < worthwhile {
		r.dueSince = time.Time{}
		return
	}
	if r.dueSince.IsZero() {
		r.dueSince = now
	}
	if !quiet && !s.Full() && now.Sub(r.dueSince) < reclaimPatience {
		return
	}
	r.dueSince = time.Time{}
	freedBytes := s.lastCommit.freedBytes
	r.busy.Store(true)
	s.users.Go(func() {
		defer r.busy.Store(false)
		err := s.compact()
		if err == nil && quiet {
			err = s.shrinkLogs()
		}
		if err == nil {
			r.clearedBytes.Store(freedBytes)
		} else if s.running.Err() == nil {
			_ = s.guard.fail(err)
		}
	})
}

// compact takes every deletion down to the data that it deletes. It goes piece
// by piece, because a compaction frees its input only when its output is whole,
// and the disk may have no more room than the reserve.
func (s *Store) compact() error {
	if err := s.db.Flush(); err != nil {
		return err
	}
	levels, err := s.db.SSTables()
	if err != nil {
		return err
	}
	tables := slices.Concat(levels...)
	slices.SortFunc(tables, func(a, b pebble.SSTableInfo) int { return bytes.Compare(a.Largest.UserKey, b.Largest.UserKey) })
	start, size := shardKey(), uint64(0)
	for i, table := range tables {
		if size += table.Size; size < 4*s.sizes.memtableBytes && i < len(tables)-1 {
			continue
		}
		end := after(bytes.Clone(table.Largest.UserKey))
		if bytes.Equal(start, end) {
			continue
		}
		if err := s.usable(); err != nil {
			return err
		}
		if err := s.db.Compact(s.running, start, end, false); err != nil {
			return err
		}
		start, size = end, 0
	}
	return nil
}

// shrinkLogs replaces the logs that are kept for reuse by empty ones. Each
// flush begins a new log in place of the oldest.
func (s *Store) shrinkLogs() error {
	defer s.guard.reuseBytes.Store(s.guard.reuseBytes.Swap(0))
	for range keptLogs {
		if err := s.usable(); err != nil {
			return err
		}
		if err := s.db.Flush(); err != nil {
			return err
		}
	}
	return nil
}
