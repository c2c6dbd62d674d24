package store

import (
	"bytes"
	"cmp"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2"
)

// A Head names a point in a shard's stream of commits, as a leader epoch and an offset do
// in Kafka. A position alone is not enough: a crash can lose commits that replicas already
// have, and their positions are then used again.
type Head struct {
	// Run is chosen at random each time that the store is opened for writing.
	Run, Position uint64
}

// A Change is one commit, as a [Copy] takes it. It is never altered.
type Change struct {
	From, To Head
	// Writes is a Pebble batch.
	Writes     []byte
	FreedBytes uint64
}

// size is about how much memory it takes.
func (c Change) size() int { return len(c.Writes) + 64 }

// A Log holds the latest commits in memory, for replication. A commit enters it before it
// is written to disk, so that replicas can write it at the same time. Any goroutine may
// use it.
type Log struct {
	// keeps is false if the Log only tracks the head, and holds no commits.
	keeps bool

	mu      sync.Mutex
	head    Head
	changes []Change
	bytes   int
	grown   chan struct{}
}

// Log returns the store's commit log, which holds commits only if [Options.KeepLog] is
// set.
func (s *Store) Log() *Log { return &s.commitLog }

func (l *Log) add(change Change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.head = change.To; l.keeps {
		l.changes, l.bytes = append(l.changes, change), l.bytes+change.size()
	}
	if l.grown != nil {
		close(l.grown)
		l.grown = nil
	}
}

// Head identifies the last commit.
func (l *Log) Head() Head {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.head
}

// Since returns the commits after a head, and a channel that is closed when another is
// added. found is false if the head has been trimmed away, or is not of this stream.
func (l *Log) Since(head Head) (changes []Change, grown <-chan struct{}, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.grown == nil {
		l.grown = make(chan struct{})
	}
	if changes = l.changes[l.after(head.Position):]; len(changes) == 0 {
		return nil, l.grown, head == l.head
	}
	return slices.Clone(changes), l.grown, head == changes[0].From
}

// Trim forgets the commits up to a position.
func (l *Log) Trim(position uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	end := l.after(position)
	for _, change := range l.changes[:end] {
		l.bytes -= change.size()
	}
	l.changes = slices.Delete(l.changes, 0, end)
}

// Bytes returns about how much memory the commits take.
func (l *Log) Bytes() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.bytes
}

func (l *Log) after(position uint64) int {
	first, _ := slices.BinarySearchFunc(l.changes, position, func(c Change, position uint64) int { return cmp.Compare(c.From.Position, position) })
	return first
}

// publish adds a batch to the commit log, at the position in s.lastCommit, and then writes
// it to the database.
func (s *Store) publish(b *Batch, to durability) error {
	change := Change{From: s.commitLog.Head(), To: Head{Run: s.run, Position: s.lastCommit.position}, FreedBytes: b.freedBytes}
	if s.commitLog.keeps {
		change.Writes = bytes.Clone(b.writes.Repr())
	}
	s.publishing.Lock()
	defer s.publishing.Unlock()
	s.commitLog.add(change)
	return s.write(b.writes, to)
}

// A Stretch is one chunk of a snapshot: a range of the store's keys, as they were at one
// head.
type Stretch struct {
	At Head
	// Writes is a Pebble batch that sets them.
	Writes []byte
	// Next is the key after the range; empty if there is none.
	Next []byte
}

// ReadStretch returns about size bytes from a key on. Any goroutine may call it.
//
// A snapshot is sent as one stretch after another, each read at the head of its moment,
// with the commits that were made between them. So no Pebble snapshot stays open to keep
// deleted data on disk, however long the transfer takes.
func (s *Store) ReadStretch(from []byte, size int) (stretch Stretch, err error) {
	if err := s.join(); err != nil {
		return stretch, err
	}
	defer s.users.Done()
	s.publishing.Lock()
	iterator, err := s.db.NewIter(&pebble.IterOptions{LowerBound: from})
	stretch.At = s.commitLog.Head()
	s.publishing.Unlock()
	if err != nil {
		return stretch, s.explain(err)
	}
	var writes pebble.Batch
	for more := iterator.First(); more && err == nil; more = iterator.Next() {
		if writes.Len() >= size && !writes.Empty() {
			stretch.Next = bytes.Clone(iterator.Key())
			break
		}
		var value []byte
		if value, err = iterator.ValueAndErr(); err == nil {
			err = writes.Set(iterator.Key(), value, nil)
		}
	}
	stretch.Writes = writes.Repr()
	return stretch, cmp.Or(iterator.Close(), s.guard.failure(), err)
}
