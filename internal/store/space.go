package store

import (
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"time"
)

// space is what the writer knows of the disk's free space.
type space struct {
	full                  atomic.Bool
	freeBytes, totalBytes atomic.Uint64
	checkedAt             time.Time
	// uncheckedBytes have been committed since.
	uncheckedBytes uint64
}

const spaceInterval = 250 * time.Millisecond

// Full reports whether the disk is too full to take new messages. Commits
// still work, out of a reserve, so that messages can be delivered and deleted.
func (s *Store) Full() bool { return s.space.full.Load() }

// Space is the room on a store's disk. It is zero if that is not known.
type Space struct {
	FreeBytes, TotalBytes uint64
	// Low is set well before the disk is full: when the store could not grow by half, or the
	// free space is less than four times its reserve.
	Low bool
}

// Space is as of the last upkeep.
func (s *Store) Space() Space {
	free, total := s.space.freeBytes.Load(), s.space.totalBytes.Load()
	return Space{FreeBytes: free, TotalBytes: total, Low: total > 0 && free < max(4*s.sizes.reserveBytes, s.DiskBytes()/2)}
}

func (s *Store) noteWritten(size uint64) {
	s.reclaim.recentBytes += size
	if s.space.uncheckedBytes += size; s.space.uncheckedBytes >= s.sizes.reserveBytes/256 {
		s.checkSpace()
	}
}

func (s *Store) checkSpace() {
	if now := time.Now(); now.Sub(s.space.checkedAt) >= spaceInterval {
		s.space.checkedAt = now
		s.gauges.markStale()
	}
	s.space.uncheckedBytes = 0
	usage, err := s.folder.fs.GetDiskUsage(s.folder.path(databaseName))
	if errors.Is(err, fs.ErrNotExist) {
		// Writes to its open files would go on succeeding.
		_ = s.guard.fail(fmt.Errorf("the data folder has been removed: %w", err))
	}
	if err != nil || usage.TotalBytes == 0 {
		return
	}
	s.space.freeBytes.Store(usage.AvailBytes)
	s.space.totalBytes.Store(usage.TotalBytes)
	// The margin keeps the answer from changing with every file that comes and goes.
	reserve := s.sizes.reserveBytes
	switch wanted := reserve + reserve/4; {
	case !s.Full() && usage.AvailBytes < reserve:
		s.space.full.Store(true)
		s.log.Error("the disk is full", "folder", s.folder.dir, "free_bytes", usage.AvailBytes, "wanted_bytes", wanted)
	case s.Full() && usage.AvailBytes >= wanted:
		s.space.full.Store(false)
		s.log.Info("the disk has room again", "folder", s.folder.dir, "free_bytes", usage.AvailBytes)
	}
}
