package store

import (
	"bytes"
	"math"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heirmq/heirmq/internal/broker/session"
)

// A durability is how far a commit must get before it returns.
type durability int

const (
	toBuffer durability = iota // Pebble's buffer, which is lost if the process is killed
	toKernel
	toDisk
)

// syncInterval is how long a commit may stay unsynced. Tidy does the sync, so the time
// until its next call comes on top.
const syncInterval = time.Second

// Commit stores a batch, which must not be used again. After an error the batch
// may or may not have been stored, whole, and the store has failed. An Empty
// batch costs no I/O: its LastSeq goes with the next commit, or with Close.
func (s *Store) Commit(b *Batch) error {
	if b.Empty() {
		s.lastSeq = b.counters.LastSeq
		s.recycle(b)
		return s.usable()
	}
	s.promised = s.lastCommit.position + 1
	return s.commit(b, s.promisedDurability())
}

func (s *Store) promisedDurability() durability {
	if s.async {
		return toKernel
	}
	return toDisk
}

func (s *Store) commit(b *Batch, to durability) error {
	defer s.recycle(b)
	s.awaitCompactions()
	if err := s.usable(); err != nil {
		return err
	}
	if err := s.settle(b); err != nil {
		return s.guard.fail(err)
	}
	s.lastCommit = commitRecord{
		commits: 1, position: s.lastCommit.position + 1,
		Counters: b.counters, freedBytes: s.lastCommit.freedBytes + b.freedBytes,
	}
	s.lastSeq = b.counters.LastSeq
	b.key, b.value = s.keys.kind(b.key, kindCommitRecord), s.lastCommit.encode(b.value[:0])
	if b.check(b.writes.Merge(b.key, b.value, nil)); b.err != nil {
		return s.guard.fail(b.err)
	}
	size := uint64(b.writes.Len())
	if err := s.publish(b, to); err != nil {
		return err
	}
	s.noteWritten(size)
	return nil
}

func (s *Store) write(writes *pebble.Batch, to durability) error {
	s.watch.begin(s)
	defer s.watch.end(s)
	options := pebble.NoSync
	if to != toBuffer {
		// Only a sync makes Pebble empty its buffer.
		options = pebble.Sync
		s.guard.deferSync.Store(to == toKernel)
	}
	if err := writes.Commit(options); err != nil {
		return s.guard.fail(err)
	}
	if err := s.guard.failure(); err != nil || to == toBuffer {
		return err
	}
	s.logged.Store(s.promised)
	if to == toDisk {
		s.synced = s.lastCommit.position
		s.syncMarker.note(s.promised)
	}
	return nil
}

// sync syncs every commit so far, and then the sync marker.
func (s *Store) sync() error {
	s.syncedAt = time.Now()
	if s.synced != s.lastCommit.position && s.guard.failure() == nil {
		b := s.NewBatch()
		defer s.recycle(b)
		if err := b.writes.LogData(nil, nil); err != nil {
			return err
		}
		if err := s.write(b.writes, toDisk); err != nil {
			return err
		}
	}
	s.watch.begin(s)
	defer s.watch.end(s)
	s.syncMarker.sync()
	return s.guard.failure()
}

// settle adds to a batch the changes that depend on what is already stored, such as the
// reference counts of blobs. It does not undo its changes in memory if the commit fails,
// because a failed commit stops the store for good.
func (s *Store) settle(b *Batch) error {
	for _, change := range b.flights {
		s.inFlight.settle(b, change)
	}
	for _, trimmed := range b.trims {
		s.addGarbage(b, trimmed)
	}
	if err := s.settleDeletedSessions(b); err != nil {
		return err
	}
	for _, topic := range b.replacedTopics {
		b.key = s.keys.retained(b.key, topic)
		_, err := get(s.db, b.key, func(value []byte) error {
			replaced, err := decodeRetained(topic, value)
			if replaced.blobBytes > 0 {
				b.releaseBlobs(replaced.ID)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	// A shared message refers to its blob, so the blobs come last.
	if err := s.settleShared(b); err != nil {
		return err
	}
	return s.settleBlobs(b)
}

// settleDeletedSessions deletes key by key. A range tombstone for each session
// would slow every later read of the memtable.
func (s *Store) settleDeletedSessions(b *Batch) error {
	if len(b.deletedSessions) == 0 {
		return nil
	}
	slices.Sort(b.deletedSessions)
	b.deletedSessions = slices.Compact(b.deletedSessions)
	pending, err := b.setKeysOf(b.deletedSessions)
	if err != nil {
		return err
	}
	for _, key := range pending {
		b.delete(key, 0)
	}
	for _, key := range b.deletedSessions {
		err := s.scan(s.keys.part(nil, key, 0), s.keys.part(nil, key, math.MaxUint8), func(key, value []byte) (bool, error) {
			b.delete(key, len(value))
			return true, nil
		})
		if err != nil {
			return err
		}
		for _, record := range s.inFlight[key] {
			b.releaseFlights(record)
		}
		delete(s.inFlight, key)
		s.addGarbage(b, trim{lane: session.LaneID{Session: key, Lane: everyLane}, head: math.MaxUint64})
	}
	return nil
}

// setKeysOf returns the keys that the batch itself sets for any of the sessions, which
// must be sorted.
func (b *Batch) setKeysOf(sessions []session.Key) (found [][]byte, _ error) {
	for reader := b.writes.Reader(); ; {
		operation, key, _, more, err := reader.Next()
		if !more {
			return found, err
		}
		if operation != pebble.InternalKeyKindSet || kind(key[shardBytes]) != kindSession {
			continue
		}
		fields := keyFields(key)
		if _, deleted := slices.BinarySearch(sessions, session.Key(fields.uint64())); deleted {
			found = append(found, bytes.Clone(key))
		}
	}
}
