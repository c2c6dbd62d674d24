// Package store owns a node's data folder: the Pebble database that holds one shard's
// sessions, queues and retained messages, the formats of its keys and records, backups of
// it, and the copies of other nodes' shards. What to store, and when, is for the broker to
// decide.
//
// Every change is a [Batch], and the committed batches form one numbered stream. One
// goroutine, the writer, calls Load, NewBatch, Commit, ReadPage, ReadRetained, Tidy and
// Close, one at a time. Any goroutine may call the other methods.
//
// After the first failed write, or the first sight of a damaged file, the store
// changes nothing more on disk and every call returns that error. Close it, and
// open it again when the cause is gone.
package store

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heirmq/heirmq/internal/broker/session"
)

// The errors that a caller may want to tell apart.
var (
	ErrDamaged     = errors.New("the store is damaged")
	ErrInUse       = errors.New("another process is using it")
	ErrNewerFormat = errors.New("a newer HeirMQ wrote it")
	ErrClosed      = errors.New("the store is closed")
)

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrDamaged, fmt.Errorf(format, args...))
}

// Options say where and how to store.
type Options struct {
	Dir string
	// Async lets a commit return once the operating system has it, which
	// survives a kill but not a power cut.
	Async bool
	// KeepLog keeps each commit in the [Log], for replication, until it is trimmed.
	KeepLog bool
	// Watch may be nil. The copies in the replica folder share it.
	Watch *Watch
	// FS is nil for the real disk.
	FS vfs.FS
	// Log may be nil.
	Log *slog.Logger
}

// A Store is an open data folder.
type Store struct {
	log    *slog.Logger
	async  bool
	watch  *Watch
	folder *folder
	guard  *guard
	db     *pebble.DB
	keys   keys
	sizes  sizes

	compactions pebble.CompactionScheduler

	// Only the writer uses the fields from here to reclaim.
	lastCommit commitRecord
	run        uint64
	// lastSeq is the last message sequence number that the broker has reported. It may be
	// ahead of lastCommit's, because it is not worth a commit of its own.
	lastSeq uint64
	// promised is the position of the last commit that a caller asked for, and so may have
	// acknowledged to a client. The store's own cleanup makes commits too, but those may be
	// lost. synced is the position of the last commit known to be on disk.
	promised, synced uint64
	syncMarker       *syncMarker
	syncedAt         time.Time
	spare            *Batch
	inFlight         inFlight
	// referrers are the sessions whose runs may refer to shared messages.
	referrers map[session.Key]bool
	recent    recent
	garbage   garbage
	space     space
	reclaim   reclaim

	commitLog Log
	// publishing is held from when a commit enters commitLog until the database has it, so
	// that a snapshot can tell exactly which commits it includes.
	publishing sync.Mutex

	// logged is the last promised commit that is sure to be in Pebble's write-ahead log, and
	// so in a backup that starts now.
	logged    atomic.Uint64
	gauges    gauges
	backingUp atomic.Bool

	// users are the goroutines, other than the writer, that are using db. The
	// mutex keeps one from joining them after stop.
	users   sync.WaitGroup
	joining sync.Mutex
	running context.Context
	stop    context.CancelFunc
}

// Open opens a data folder, or makes one where there is none.
func Open(options Options) (*Store, error) {
	return openWith(options, func(s *Store, fresh bool) error {
		if fresh {
			s.log.Info("making a new data folder", "folder", s.folder.dir)
			s.keys = keys{shard: 1 + rand.Uint32N(math.MaxUint32)}
		}
		if err := s.openEngine(); err != nil {
			return err
		}
		if err := s.begin(); err != nil {
			return err
		}
		return s.folder.finish(fresh)
	})
}

// openWith locks a folder and checks it for damage. Then it calls finish, which does the
// part that differs between a shard's own store and a copy.
func openWith(options Options, finish func(s *Store, fresh bool) error) (*Store, error) {
	s := &Store{log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)), async: options.Async, watch: options.Watch}
	s.inFlight = make(inFlight)
	s.commitLog.keeps = options.KeepLog
	s.running, s.stop = context.WithCancel(context.Background())
	// Despite its name, this is Pebble's usual scheduler, without a timer that is needed only
	// if the number of concurrent compactions varies. Pebble exports no other, and release
	// needs one that it can unregister.
	s.compactions = pebble.NewConcurrencyLimitSchedulerWithNoPeriodicGrantingForTest()
	s.gauges.stale = make(chan struct{}, 1)
	fresh, err := s.openFolder(options)
	if err == nil {
		err = finish(s, fresh)
	}
	if err != nil {
		_ = s.release() // Its error would only repeat err.
		return nil, fmt.Errorf("data folder %s: %w", options.Dir, err)
	}
	s.checkSpace()
	s.readGauges()
	s.users.Go(s.watchGauges)
	return s, nil
}

func (s *Store) openFolder(options Options) (fresh bool, err error) {
	if s.folder, err = lockFolder(options.FS, options.Dir); err != nil {
		return false, err
	}
	if fresh, err = s.folder.prepare(); err != nil {
		return false, err
	}
	s.guard = newGuard(s.folder, s.log)
	if s.sizes = sizesFor(s.folder); !fresh {
		s.keys, s.lastCommit, err = inspect(s.guard, s.folder, s.log)
		s.lastSeq = s.lastCommit.LastSeq
	}
	if !fresh && err == nil {
		err = s.folder.upgrade()
	}
	return fresh, err
}

func (s *Store) openEngine() (err error) {
	if s.db, err = pebble.Open(s.folder.path(databaseName), s.engineOptions()); err != nil {
		return cmp.Or(s.guard.failure(), err)
	}
	if s.syncMarker, err = openSyncMarker(s.guard, s.folder); err != nil {
		return err
	}
	s.commitLog.head.Position = max(s.commitLog.head.Position, s.lastCommit.position)
	_, err = get(s.db, runKey(), func(value []byte) error {
		d := decoder{data: value}
		s.commitLog.head.Run = d.uint64()
		return d.finish()
	})
	return cmp.Or(s.guard.failure(), err)
}

// begin starts a new run of commits (see [Head]). The run's first commit also shows that
// the disk takes writes, before anybody relies on it.
func (s *Store) begin() error {
	if err := cmp.Or(s.loadGarbage(), s.loadReferrers()); err != nil {
		return err
	}
	s.lastSeq, s.promised, s.run = s.lastCommit.LastSeq, s.lastCommit.position, rand.Uint64()
	first := s.NewBatch()
	first.set(shardKey(), s.keys.prefix(nil))
	first.set(runKey(), binary.BigEndian.AppendUint64(nil, s.run))
	if s.commitLog.keeps {
		if err := s.noteOpening(first); err != nil {
			return err
		}
	}
	if err := s.commit(first, toDisk); err != nil {
		return err
	}
	s.syncMarker.sync()
	return s.guard.failure()
}

// Shard is the random, non-zero number that the folder was given when it was made.
func (s *Store) Shard() uint32 { return s.keys.shard }

// Close syncs what is not yet synced and unlocks the folder. It does the latter
// even if the store has failed, and then returns the failure.
func (s *Store) Close() error {
	if s.running.Err() != nil {
		return ErrClosed
	}
	return cmp.Or(s.Sync(), s.release())
}

// Sync puts every commit on the disk. It is for the writer.
func (s *Store) Sync() (err error) {
	if s.lastSeq != s.lastCommit.LastSeq {
		err = s.commit(s.NewBatch(), toBuffer)
	}
	return cmp.Or(err, s.sync())
}

func (s *Store) release() error {
	// Pebble panics if it starts a manual compaction that was cancelled once picked.
	s.compactions.Unregister()
	s.joining.Lock()
	s.stop()
	s.joining.Unlock()
	s.users.Wait()

	var err error
	if s.db != nil {
		err = s.db.Close()
	}
	if s.syncMarker != nil {
		err = errors.Join(err, s.syncMarker.file.Close())
	}
	if s.guard != nil {
		err = cmp.Or(s.guard.failure(), err)
	}
	if s.folder != nil {
		err = errors.Join(err, s.folder.lock.Close())
	}
	return err
}

// usable returns why the store cannot be used any more, or nil.
func (s *Store) usable() error {
	if s.running.Err() != nil {
		return ErrClosed
	}
	return s.guard.failure()
}

// join makes Close wait until the caller has called s.users.Done.
func (s *Store) join() error {
	s.joining.Lock()
	defer s.joining.Unlock()
	err := s.usable()
	if err == nil {
		s.users.Add(1)
	}
	return err
}
