package store

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A Table is a small table of the operator's, whose rows the store does not read.
type Table byte

// The tables. The numbers are stored.
const (
	TableAssignments Table = iota + 1
	TableBans
	TableTags
	// These are for a cluster: the other shards, their sessions, the time at which each shared
	// row last changed, and settings that have one value each.
	TableMembers
	TableRemoteSessions
	TableStamps
	TableCluster
	TableRoles
	TableAccounts
	TableTokens
	TableAudit

	// Tables is one more than the highest number.
	Tables
)

const (
	// runBytes is the size, by Message.Size, at which a run is cut. A run is some consecutive
	// entries of a lane that are stored under one key.
	runBytes = 32 << 10
	// maxBatchBytes keeps clear of the size at which Pebble panics.
	maxBatchBytes = 2000 << 20
	// flightsGuessBytes is the size assumed for a record of flights, which is deleted without
	// being read.
	flightsGuessBytes = 512
)

var errBatchTooLarge = fmt.Errorf("one commit is over the limit of %d MiB", maxBatchBytes>>20)

// A Batch is a set of changes that are stored all together or not at all. Its
// methods only encode; what needs a read is noted, and done by Commit. They
// copy what they are given, but for large and shared messages, which never change.
//
// A batch that is never committed has no effect and needs no closing.
type Batch struct {
	keys       keys
	writes     *pebble.Batch
	key, value []byte // scratch
	err        error

	stored, counters Counters
	freedBytes       uint64

	sharing         sharing
	blobs           map[message.ID]blobChange
	flights         []flightsChange
	trims           []trim
	deletedSessions []session.Key
	// replacedTopics are the topics whose stored retained message may have a blob, which
	// Commit must look up and release. topicBlobs gives, for each topic that had or got a
	// blob, the blob that this batch leaves it with, or the zero ID for none.
	replacedTopics []string
	topicBlobs     map[string]message.ID
}

// storedRecord is the JSON form of a session's record.
type storedRecord struct {
	Record   *session.Record      `json:"record"`
	Standing *succession.Standing `json:"standing,omitempty"`
}

// NewBatch begins a batch.
func (s *Store) NewBatch() *Batch {
	b := s.spare
	if s.spare = nil; b == nil {
		b = &Batch{keys: s.keys}
	}
	b.writes = s.db.NewBatch()
	b.stored, b.counters = s.lastCommit.Counters, s.lastCommit.Counters
	b.counters.LastSeq = s.lastSeq
	return b
}

// recycle keeps a used batch's buffers for the next, unless they have grown large.
func (s *Store) recycle(b *Batch) {
	_ = b.writes.Close() // It only returns the batch to Pebble's pool.
	clear(b.flights)
	*b = Batch{keys: b.keys, key: b.key, value: b.value, flights: b.flights[:0], trims: b.trims[:0]}
	if cap(b.value) <= 1<<20 && cap(b.flights)+cap(b.trims) <= 8192 {
		s.spare = b
	}
}

// Empty reports whether there is nothing worth a commit. LastSeq alone is not:
// it rises with all traffic, and matters only beside a stored message.
func (b *Batch) Empty() bool {
	return b.writes.Empty() && b.err == nil && len(b.trims) == 0 && len(b.deletedSessions) == 0 &&
		b.counters.LastSession == b.stored.LastSession && b.counters.LastTerm == b.stored.LastTerm
}

// check keeps the first error for Commit.
func (b *Batch) check(err error) { b.err = cmp.Or(b.err, err) }

func (b *Batch) set(key, value []byte) {
	if int64(b.writes.Len())+int64(len(key))+int64(len(value)) > maxBatchBytes {
		b.check(errBatchTooLarge)
		return
	}
	b.check(b.writes.Set(key, value, nil))
}

// delete tells Pebble, and the commit record, how much is freed; 0 if that is unknown.
func (b *Batch) delete(key []byte, valueBytes int) {
	b.freedBytes += uint64(len(key) + valueBytes)
	b.check(b.writes.DeleteSized(key, uint32(valueBytes), nil))
}

func (b *Batch) changeBlob(id message.ID, delta int64, m *message.Message) {
	if b.blobs == nil {
		b.blobs = make(map[message.ID]blobChange)
	}
	change := b.blobs[id]
	if change.delta += delta; m != nil {
		change.message = m
	}
	b.blobs[id] = change
}

func (b *Batch) releaseBlobs(ids ...message.ID) {
	for _, id := range ids {
		b.changeBlob(id, -1, nil)
	}
}

// reserveID keeps the ID of something that is stored apart from being given out again. The new
// message would get the old one's payload.
func (b *Batch) reserveID(id message.ID) {
	if id.Shard == b.keys.shard {
		b.counters.LastSeq = max(b.counters.LastSeq, id.Seq)
	}
}

// SetCounters stores the counters with the batch.
func (b *Batch) SetCounters(counters Counters) { b.counters = counters }

// PutRecord stores a session's record, and its standing if it has one.
func (b *Batch) PutRecord(key session.Key, record *session.Record, standing *succession.Standing) {
	value, err := json.Marshal(storedRecord{Record: record, Standing: standing})
	b.check(err)
	b.key = b.keys.part(b.key, key, partRecord)
	b.set(b.key, value)
}

// PutSubscription stores a subscription in place of any with the same filter.
func (b *Batch) PutSubscription(key session.Key, subscription session.Subscription) {
	b.key = b.keys.subscription(b.key, key, subscription.Filter)
	b.value = binary.AppendUvarint(append(b.value[:0], subscription.Byte()), uint64(subscription.ID))
	b.value = appendSized(b.value, subscription.TagKeys)
	b.set(b.key, b.value)
}

// DeleteSubscription removes a subscription.
func (b *Batch) DeleteSubscription(key session.Key, filter string) {
	b.key = b.keys.subscription(b.key, key, filter)
	b.delete(b.key, 0)
}

// DeleteSession removes all of a session, with whatever this batch stores of it
// before or after. The key must not be used again.
func (b *Batch) DeleteSession(key session.Key) { b.deletedSessions = append(b.deletedSessions, key) }

// PutProgress is part of [session.Writer].
func (b *Batch) PutProgress(key session.Key, progress *session.Progress) {
	b.key, b.value = b.keys.part(b.key, key, partProgress), appendProgress(b.value[:0], progress)
	b.set(b.key, b.value)
}

// AppendLane is part of [session.Writer].
func (b *Batch) AppendLane(lane session.LaneID, end uint64, entries []session.Entry) {
	for len(entries) > 0 {
		count := 0
		for size := int64(0); size < runBytes && count < len(entries); count++ {
			size += entries[count].Message.Size()
		}
		b.putRun(lane, end-uint64(len(entries)-count), entries[:count])
		entries = entries[count:]
	}
}

func (b *Batch) putRun(lane session.LaneID, end uint64, entries []session.Entry) {
	var blobIDs []byte
	var encoder entryEncoder
	refers := false
	b.value = appendCount(append(b.value[:0], referringRun), len(entries))
	for i := range entries {
		m := entries[i].Message
		reference := b.refer(m)
		if b.value = encoder.appendEntry(b.value, &entries[i], reference); reference {
			refers = true
		} else if hasBlob(m) {
			b.changeBlob(m.ID, 1, m)
			blobIDs = appendID(blobIDs, m.ID)
		}
	}
	b.key = b.keys.run(b.key, kindRun, lane, end)
	if refers {
		b.set(b.key, b.value)
		b.sharing.referrers = append(b.sharing.referrers, lane.Session)
	} else {
		b.set(b.key, b.value[1:])
	}
	if blobIDs != nil {
		b.set(b.keys.run(b.key, kindRunBlobs, lane, end), blobIDs)
	}
}

// TrimLane is part of [session.Writer]. Tidy does the freeing.
func (b *Batch) TrimLane(lane session.LaneID, from, head uint64) {
	b.trims = append(b.trims, trim{lane: lane, from: from, head: head})
}

// PutFlights is part of [session.Writer]. A position is stored only once.
func (b *Batch) PutFlights(key session.Key, flights []session.Flight) {
	change := flightsChange{key, flightsRecord{last: flights[len(flights)-1].Position}}
	var encoder entryEncoder
	b.value = appendCount(b.value[:0], len(flights))
	for i := range flights {
		m := flights[i].Message
		reference := b.refer(m)
		if b.value = encoder.appendFlight(b.value, &flights[i], reference); reference {
			change.shared = append(change.shared, m.ID)
		} else if hasBlob(m) {
			b.changeBlob(m.ID, 1, m)
			change.blobs = append(change.blobs, m.ID)
		}
	}
	b.key = b.keys.flights(b.key, key, change.last)
	b.set(b.key, b.value)
	if change.refers() {
		b.flights = append(b.flights, change)
	}
}

// DeleteFlights is part of [session.Writer].
func (b *Batch) DeleteFlights(key session.Key, last uint64) {
	// The key was set once, so the two can cancel out and neither reach a table.
	b.key = b.keys.flights(b.key, key, last)
	b.check(b.writes.SingleDelete(b.key, nil))
	b.flights = append(b.flights, flightsChange{key, flightsRecord{last: last}})
	b.freedBytes += flightsGuessBytes
}

// PutRetained is part of [retained.Writer].
func (b *Batch) PutRetained(m *message.Message, replacedSize int64) {
	var blob message.ID
	if hasBlob(m) {
		blob = m.ID
		b.changeBlob(m.ID, 1, m)
	}
	b.replaceRetained(m.Topic, replacedSize, blob)
	nameless := *m
	nameless.Topic = ""
	b.key, b.value = b.keys.retained(b.key, m.Topic), appendMessage(b.value[:0], &nameless)
	b.set(b.key, b.value)
}

// DeleteRetained is part of [retained.Writer].
func (b *Batch) DeleteRetained(topic string, replacedSize int64) {
	b.replaceRetained(topic, replacedSize, message.ID{})
	b.key = b.keys.retained(b.key, topic)
	b.delete(b.key, 0)
}

func (b *Batch) replaceRetained(topic string, replacedSize int64, blob message.ID) {
	b.freedBytes += uint64(min(replacedSize, blobThresholdBytes))
	earlier, noted := b.topicBlobs[topic]
	switch {
	case earlier.Seq != 0:
		b.releaseBlobs(earlier)
	case noted:
	case replacedSize >= blobThresholdBytes:
		b.replacedTopics = append(b.replacedTopics, topic)
	case blob.Seq == 0:
		return
	}
	if b.topicBlobs == nil {
		b.topicBlobs = make(map[string]message.ID)
	}
	b.topicBlobs[topic] = blob
}

// PutRow stores a row of a table.
func (b *Batch) PutRow(table Table, key string, value []byte) {
	b.key = b.keys.row(b.key, table, key)
	b.set(b.key, value)
}

// DeleteRow removes a row of a table.
func (b *Batch) DeleteRow(table Table, key string) {
	b.key = b.keys.row(b.key, table, key)
	b.delete(b.key, 0)
}
