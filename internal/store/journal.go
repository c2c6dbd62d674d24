package store

import (
	"bytes"
	"cmp"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2"
)

// A Head names a point in a shard's stream of commits. A position alone does not:
// a crash can lose commits that were sent on, and their positions are used again.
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

// A Log is the latest commits, in memory. It has each before the disk does, so
// that other disks can store it meanwhile. Any goroutine may use it.
type Log struct {
	// keeps is false if it only follows the head.
	keeps bool

	mu      sync.Mutex
	head    Head
	changes []Change
	grown   chan struct{}
}

// Log returns the store's, which is empty unless its Options say Journaled.
func (s *Store) Log() *Log { return &s.journal }

func (j *Log) add(change Change) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.head = change.To; j.keeps {
		j.changes = append(j.changes, change)
	}
	if j.grown != nil {
		close(j.grown)
		j.grown = nil
	}
}

// Head is that of the last commit.
func (j *Log) Head() Head {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.head
}

// Since returns the commits after a head, and a channel that is closed at the
// next. It finds none if the head is too old, or is not of this stream.
func (j *Log) Since(head Head) (changes []Change, grown <-chan struct{}, found bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.grown == nil {
		j.grown = make(chan struct{})
	}
	if changes = j.changes[j.after(head.Position):]; len(changes) == 0 {
		return nil, j.grown, head == j.head
	}
	return slices.Clone(changes), j.grown, head == changes[0].From
}

// Trim forgets the commits up to a position.
func (j *Log) Trim(position uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.changes = slices.Delete(j.changes, 0, j.after(position))
}

func (j *Log) after(position uint64) int {
	first, _ := slices.BinarySearchFunc(j.changes, position, func(c Change, position uint64) int { return cmp.Compare(c.From.Position, position) })
	return first
}

// publish writes a batch whose position is the ledger's, and puts it in the journal.
func (s *Store) publish(b *Batch, to reach) error {
	change := Change{From: s.journal.Head(), To: Head{Run: s.run, Position: s.ledger.position}, FreedBytes: b.freedBytes}
	if s.journal.keeps {
		change.Writes = bytes.Clone(b.writes.Repr())
	}
	s.publishing.Lock()
	defer s.publishing.Unlock()
	s.journal.add(change)
	return s.write(b.writes, to)
}

// A Stretch is a range of the store's keys, as they stood at one head.
type Stretch struct {
	At Head
	// Writes is a Pebble batch that sets them.
	Writes []byte
	// Next is the key after the range; empty if there is none.
	Next []byte
}

// ReadStretch returns about size bytes from a key on. Any goroutine may call it.
//
// A snapshot is one stretch after another, each at a head of its own, with the
// commits between them. So it holds nothing back, however long it takes.
func (s *Store) ReadStretch(from []byte, size int) (stretch Stretch, err error) {
	if err := s.join(); err != nil {
		return stretch, err
	}
	defer s.users.Done()
	s.publishing.Lock()
	iterator, err := s.db.NewIter(&pebble.IterOptions{LowerBound: from})
	stretch.At = s.journal.Head()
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
