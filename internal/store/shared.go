package store

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A shared message is one for several sessions. It is stored once, under its ID, and entries
// hold only that ID. If it has a blob, it counts as one reference to that.
//
// The references to it are counted in a tally, together with those to its neighbours in the
// order of IDs. A backlog is freed in that order, so one read and one write serve many messages.
// A tally lists the messages that are stored:
//
//	tally: (Seq % tallySlots (1) | references | the message's stored length | has a blob (1))...
//
// A run's references are not listed apart, as its blobs are, since a second key would take as
// much room as the run. So it must be read to be freed. A session that has ever had such a run
// has an empty record that says so, and the backlogs of all others are freed unread.
const tallySlots = 32

// To store a message apart takes about as long as to write some hundred bytes more. So one that
// is under smallBytes is copied into its first entries, until those copies take copiesBytes.
const (
	smallBytes  = 256
	copiesBytes = 512
)

// referenceBytes is about what a reference adds to a batch, with its entry in memory until then.
const referenceBytes = 64

func sharable(m *message.Message) bool { return m.Shared && m.ID.Seq != 0 }

func copiedBytes(m *message.Message) int64 { return m.Size() + int64(len(m.Publisher)) }

// CopyBytes is about what each further receiver of a message adds to a batch.
func CopyBytes(m *message.Message) int64 {
	if sharable(m) {
		return referenceBytes
	}
	return copiedBytes(m) - int64(blobLength(m))
}

// A tallyChange is what one batch does to one tally.
type tallyChange struct {
	first message.ID
	slots [tallySlots]slotChange
}

type slotChange struct {
	// message is set if the batch adds a reference.
	message *message.Message
	delta   int32
	// copiedBytes counts the copies that the batch has made in place of references.
	copiedBytes int32
}

// sharing is what one batch does to shared messages.
type sharing struct {
	tallies map[message.ID]*tallyChange
	// last is the one that was used last, and is likely to be next.
	last     *tallyChange
	released int
	// referrers are the sessions for which it stores runs with references.
	referrers []session.Key
}

func (s *sharing) slot(id message.ID) *slotChange {
	first := message.ID{Shard: id.Shard, Seq: id.Seq - id.Seq%tallySlots}
	if s.last == nil || s.last.first != first {
		if s.last = s.tallies[first]; s.last == nil {
			if s.tallies == nil {
				s.tallies = make(map[message.ID]*tallyChange)
			}
			s.last = &tallyChange{first: first}
			s.tallies[first] = s.last
		}
	}
	return &s.last.slots[id.Seq%tallySlots]
}

func (s *sharing) release(id message.ID) {
	s.slot(id).delta--
	s.released++
}

// refer reports whether an entry is to refer to its message, and if so counts the reference.
func (b *Batch) refer(m *message.Message) bool {
	if !sharable(m) {
		return false
	}
	slot := b.sharing.slot(m.ID)
	// An older message may be stored apart already, and then no copy is worth making.
	fresh := m.ID.Shard == b.keys.shard && m.ID.Seq > b.stored.LastSeq
	if size := copiedBytes(m); fresh && size < smallBytes && int64(slot.copiedBytes)+size <= copiesBytes {
		slot.copiedBytes += int32(size)
		return false
	}
	slot.message = m
	slot.delta++
	return true
}

// A tallySlot describes a stored message, unless it has no references.
type tallySlot struct {
	references int64
	length     int
	hasBlob    bool
}

type tally [tallySlots]tallySlot

func (t *tally) encode(data []byte) []byte {
	for i := range t {
		if slot := &t[i]; slot.references > 0 {
			data = append(appendNumbers(append(data, byte(i)), uint64(slot.references), uint64(slot.length)), bitIf(slot.hasBlob, 1))
		}
	}
	return data
}

func (t *tally) decode(data []byte) error {
	d := decoder{data: data}
	for len(d.data) > 0 {
		i, references := d.byte(), d.upTo(math.MaxInt64/2)
		if i >= tallySlots || references == 0 {
			return errMalformed
		}
		t[i] = tallySlot{references: int64(references), length: int(d.upTo(math.MaxInt32)), hasBlob: d.byte() != 0}
	}
	return d.finish()
}

// settleShared adds the new tallies to a batch, with the messages that come and go.
func (s *Store) settleShared(b *Batch) error {
	for _, key := range b.sharing.referrers {
		if !s.referrers[key] {
			s.referrers[key] = true
			b.key = s.keys.referrer(b.key, key)
			b.set(b.key, nil)
		}
	}
	if len(b.sharing.tallies) == 0 {
		return nil
	}
	stored := s.lookUp(kindTally)
	for _, change := range slices.SortedFunc(maps.Values(b.sharing.tallies), func(a, b *tallyChange) int {
		return cmp.Or(cmp.Compare(a.first.Shard, b.first.Shard), cmp.Compare(a.first.Seq, b.first.Seq))
	}) {
		if err := s.settleTally(b, &stored, change); err != nil {
			return cmp.Or(stored.close(), err)
		}
	}
	return stored.close()
}

func (s *Store) settleTally(b *Batch, stored *lookup, change *tallyChange) error {
	if !slices.ContainsFunc(change.slots[:], func(slot slotChange) bool { return slot.delta != 0 }) {
		return nil
	}
	before, _, err := stored.find(change.first)
	var counts tally
	if err = cmp.Or(err, counts.decode(before)); err != nil {
		return err
	}
	for i, changed := range &change.slots {
		slot, id := &counts[i], message.ID{Shard: change.first.Shard, Seq: change.first.Seq + uint64(i)}
		existed := slot.references > 0
		switch slot.references += int64(changed.delta); {
		case slot.references < 0:
			return damaged("message %d is freed more often than it is used", id.Seq)
		case slot.references > 0 && !existed:
			slot.length, slot.hasBlob = b.putShared(changed.message), hasBlob(changed.message)
		case slot.references == 0 && existed:
			b.key = s.keys.byID(b.key, kindShared, id)
			if b.delete(b.key, slot.length); slot.hasBlob {
				b.releaseBlobs(id)
			}
		}
	}
	b.key, b.value = s.keys.byID(b.key, kindTally, change.first), counts.encode(b.value[:0])
	if len(b.value) == 0 {
		b.delete(b.key, len(before))
	} else {
		b.set(b.key, b.value)
	}
	return nil
}

func (b *Batch) putShared(m *message.Message) (length int) {
	b.key, b.value = b.keys.byID(b.key, kindShared, m.ID), appendMessage(b.value[:0], m)
	if b.set(b.key, b.value); hasBlob(m) {
		b.changeBlob(m.ID, 1, m)
	}
	b.reserveID(m.ID)
	return len(b.value)
}

func (s *Store) loadReferrers() error {
	s.referrers = make(map[session.Key]bool)
	return s.explain(s.scanKind(kindReferrer, func(fields decoder, _ []byte) error {
		s.referrers[session.Key(fields.uint64())] = true
		return fields.finish()
	}))
}

// forgetReferrer is for a deleted session whose last run has been freed.
func (s *Store) forgetReferrer(b *Batch, key session.Key) {
	if s.referrers[key] {
		delete(s.referrers, key)
		b.delete(s.keys.referrer(nil, key), 0)
	}
}
