package store

import (
	"sync/atomic"
	"time"
)

// gauges are copies of Pebble's metrics, kept by a goroutine of their own
// because reading those can wait for a sync of the manifest.
type gauges struct {
	stale     chan struct{}
	diskBytes atomic.Uint64
	// tableBytes counts live tables alone.
	tableBytes atomic.Uint64
	logBytes   atomic.Uint64
	// overlap is how many flushed tables a read may have to look into.
	overlap    atomic.Int32
	compacting atomic.Bool
}

// maxOverlap is where commits wait for compactions to catch up.
const maxOverlap = 24

// DiskBytes is about how much disk the store takes, as of its last upkeep.
func (s *Store) DiskBytes() uint64 { return s.gauges.diskBytes.Load() }

// LiveBytes is DiskBytes without the files that wait to be deleted or reused.
func (s *Store) LiveBytes() uint64 { return s.gauges.tableBytes.Load() + s.gauges.logBytes.Load() }

func (g *gauges) markStale() {
	select {
	case g.stale <- struct{}{}:
	default:
	}
}

func (s *Store) watchGauges() {
	for {
		select {
		case <-s.gauges.stale:
			s.readGauges()
		case <-s.running.Done():
			return
		}
	}
}

func (s *Store) readGauges() {
	metrics := s.db.Metrics()
	s.gauges.diskBytes.Store(metrics.DiskSpaceUsage())
	s.gauges.tableBytes.Store(metrics.Table.Local.LiveSize)
	s.gauges.logBytes.Store(metrics.WAL.Size)
	s.gauges.overlap.Store(metrics.Levels[0].Sublevels)
	s.gauges.compacting.Store(metrics.Compact.NumInProgress > 0)
}

// awaitCompactions holds the writer back while compactions are behind, unless the store
// has failed. It waits only while a compaction is running, because there may never be one:
// Pebble starts them by the overlap at a single key, which may stay low however many
// sublevels there are.
func (s *Store) awaitCompactions() {
	for s.gauges.overlap.Load() >= maxOverlap && s.gauges.compacting.Load() && s.usable() == nil {
		s.gauges.markStale()
		time.Sleep(retryPause)
	}
}
