package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// pebbleFormat is part of formatVersion. Before FormatTableFormatV6 a table's
// footer had no checksum, and one wrong byte in it could make Pebble panic.
const pebbleFormat = pebble.FormatValueSeparation

// blockCacheBytes is small because most blocks are read once, as a backlog drains, and Pebble
// cannot keep those out of its cache. A full cache costs twice its size in the collector's
// heap, and with cgo its size again for each thread that has read. The kernel's cache is behind it.
const blockCacheBytes = 2 << 20

// sizes are the amounts that are scaled down for a small disk.
type sizes struct {
	// reserveBytes is the free space that flushes and compactions need.
	reserveBytes uint64
	// memtableBytes is also the usual size of a log and of a table.
	memtableBytes uint64
}

func sizesFor(f *folder) sizes {
	reserve := uint64(256 << 20)
	if usage, err := f.fs.GetDiskUsage(f.dir); err == nil && usage.TotalBytes > 0 {
		reserve = min(reserve, usage.TotalBytes/8)
	}
	return sizes{reserveBytes: reserve, memtableBytes: min(max(reserve/32, 128<<10), 4<<20)}
}

// baseOptions are those that any opening of the database needs.
func baseOptions(g *guard) *pebble.Options {
	return &pebble.Options{
		FS:                 g,
		FormatMajorVersion: pebbleFormat,
		// Pebble stores the merger's name, and refuses to open a database under another.
		Merger: &pebble.Merger{Name: "heirmq.ledger", Merge: mergeCommitRecords},
		Logger: engineLog{g},
		EventListener: &pebble.EventListener{
			DataCorruption: func(info pebble.DataCorruptionInfo) {
				_ = g.fail(damaged("%s: %w", g.PathBase(info.Path), info.Details))
			},
			BackgroundError: func(err error) {
				if !errors.Is(err, pebble.ErrCancelledCompaction) {
					_ = g.fail(err)
				}
			},
		},
	}
}

func (s *Store) engineOptions() *pebble.Options {
	memtable := int64(s.sizes.memtableBytes)
	s.guard.reuseBytes.Store(2 * memtable)

	options := baseOptions(s.guard)
	options.MemTableSize = s.sizes.memtableBytes
	options.MemTableStopWritesThreshold = 3
	// Memtables are charged to the cache. Usually there are two, and blocks have the third's room.
	options.CacheSize = 3*memtable + blockCacheBytes
	options.MaxOpenFiles = 256
	options.MaxManifestFileSize = memtable / 8
	options.LBaseMaxBytes = 8 * memtable
	for level := range options.TargetFileSizes {
		options.TargetFileSizes[level] = memtable
		options.Levels[level].BlockSize = 16 << 10
	}
	// Writes for many sessions touch every table, so each compaction rewrites them all.
	// Pebble starts one at half this overlap.
	options.L0CompactionThreshold = 16
	// Pebble's own stall would never end once the store had failed; see awaitCompactions.
	options.L0StopWritesThreshold = math.MaxInt32
	options.FlushDelayDeleteRange = 5 * time.Second
	options.Experimental.CompactionScheduler = s.compactions
	options.Experimental.SpanPolicyFunc = func(start []byte) (pebble.SpanPolicy, []byte, error) {
		return pebble.SpanPolicy{}, s.keys.regionEnd(start), nil
	}
	options.EventListener.FlushEnd = func(pebble.FlushInfo) { s.gauges.markStale() }
	options.EventListener.CompactionBegin = func(pebble.CompactionInfo) { s.gauges.markStale() }
	options.EventListener.CompactionEnd = func(pebble.CompactionInfo) { s.gauges.markStale() }
	return options
}

// engineLog takes Pebble's log lines. It drops them once the store has failed, because
// they then describe writes that the guard only pretended to make.
type engineLog struct{ guard *guard }

func (l engineLog) write(level slog.Level, format string, args []any) {
	if l.guard.failure() == nil {
		l.guard.log.Log(context.Background(), level, "pebble", "text", fmt.Sprintf(format, args...))
	}
}

func (l engineLog) Infof(format string, args ...any)  { l.write(slog.LevelDebug, format, args) }
func (l engineLog) Errorf(format string, args ...any) { l.write(slog.LevelError, format, args) }

// Fatalf stops the store instead of the process. Pebble does not expect it to return, but
// can do no harm afterwards, because the guard has frozen the disk.
func (l engineLog) Fatalf(format string, args ...any) {
	_ = l.guard.fail(fmt.Errorf(format, args...))
}

// get passes a key's value, which is only lent, to use. It reports whether there is one.
func get(db *pebble.DB, key []byte, use func(value []byte) error) (found bool, err error) {
	value, closer, err := db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, errors.Join(use(value), closer.Close())
}

// A lookup finds records of one kind by message ID, much faster than get if the IDs rise. It
// sees the store as it was at its first use.
type lookup struct {
	db       *pebble.DB
	keys     keys
	of       kind
	iterator *pebble.Iterator
	limit    []byte
}

func (s *Store) lookUp(of kind) lookup { return lookup{db: s.db, keys: s.keys, of: of} }

// find lends a value until its next call.
func (l *lookup) find(id message.ID) (value []byte, found bool, err error) {
	if l.iterator == nil {
		l.iterator, err = l.db.NewIter(&pebble.IterOptions{LowerBound: l.keys.kind(nil, l.of), UpperBound: l.keys.kind(nil, l.of+1)})
		if err != nil {
			return nil, false, err
		}
	}
	// Without a limit, the iterator would pass over all the deleted keys after a missing one.
	l.limit = after(l.keys.byID(l.limit, l.of, id))
	key := l.limit[:len(l.limit)-1]
	arrived := func(state pebble.IterValidityState) bool {
		return state == pebble.IterValid && bytes.Equal(l.iterator.Key(), key)
	}
	// The next record is often the one, and a step costs a fraction of a seek.
	if found = l.iterator.Valid() && arrived(l.iterator.NextWithLimit(l.limit)); !found && l.iterator.Error() == nil {
		found = arrived(l.iterator.SeekGEWithLimit(key, l.limit))
	}
	if !found {
		return nil, false, l.iterator.Error()
	}
	value, err = l.iterator.ValueAndErr()
	return value, true, err
}

func (l *lookup) close() error {
	if l.iterator == nil {
		return nil
	}
	return l.iterator.Close()
}

// scan lends visit each key from lower up to, not including, upper, while it asks for more.
func (s *Store) scan(lower, upper []byte, visit func(key, value []byte) (more bool, err error)) error {
	iterator, err := s.db.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
	if err != nil {
		return err
	}
	for more := iterator.First(); more; more = more && err == nil && iterator.Next() {
		var value []byte
		if value, err = iterator.ValueAndErr(); err == nil {
			more, err = visit(iterator.Key(), value)
		}
	}
	return cmp.Or(iterator.Close(), err)
}

// explain prefers the store's failure to an error that only follows from it.
func (s *Store) explain(err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(s.guard.failure(), err)
}
